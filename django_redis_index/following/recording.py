"""Notes the reads that make a value or a page, whoever answers them, or else why it cannot be stored."""

import pickle
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from typing import ParamSpec, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.utils import timezone
from msgspec.structs import replace

from django_redis_index import _context
from django_redis_index._boundary import log_once, refusal_for
from django_redis_index._orm.compilers import Statement
from django_redis_index.capture.effects import Effect
from django_redis_index.capture.writes import writes_of
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import KeptToSQL, NoLease, NotServed, NotStored
from django_redis_index.following import entries, questions, tenants
from django_redis_index.following.entries import UNKNOWN, Entry, Followed, Table
from django_redis_index.following.expectations import Expectations
from django_redis_index.following.known_answers import Asked
from django_redis_index.following.questions import Question, ViewInUse
from django_redis_index.query import replicas, surviving, visibility
from django_redis_index.query.cacheable import CacheableQuery
from django_redis_index.query.local_cache import MAX_ROWS
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.scope import current_scope
from django_redis_index.query.surviving import Basis
from django_redis_index.query.verifying import quarantine
from django_redis_index.query.versions import Versions
from django_redis_index.schema.registry import find
from django_redis_index.sync.mirror import Mirror, primary

P = ParamSpec("P")
T = TypeVar("T")

#: Further reads are followed by their tables alone, and so is an answer of more than MAX_ROWS.
MAX_QUESTIONS = 1000
MAX_NESTED = 200
_GIVES_ROWS = re.compile(r"[(\s]*SELECT", re.IGNORECASE)


class Recording:
    """The context holds it, so that reads in the threads and tasks which inherit that count too.

    Until `follow()` is called it keeps only the digests of the answers, and needs no read to be repeatable.
    """

    def __init__(self, *, of_page: bool = False) -> None:
        #: The first reason why it cannot be stored. From then on nothing is noted.
        self.refusal: NotServed | None = None
        self.answers: list[bytes] = []
        #: What has tested a secret column, if anything has. The entry then stays in this process.
        self.private_because = ""
        self._of_page, self._open = of_page, True
        self._began = timezone.now()
        self._versions: Versions | None = None
        self._sessions: dict[str, bytes] = {}
        self._tables: dict[Mirror, Table] = {}
        self._stamps: dict[Mirror, bytes] = {}
        self._asked: dict[Question, tuple[Sequence[Mirror], bytes]] = {}
        self._whole: set[Mirror] = set()  # any write to these counts as a change
        self._nested: dict[bytes, bytes] = {}
        self._reads = 0
        self._differences = quarantine.known.listing
        #: Those of the entry that this render is compared with.
        self.expectations: Expectations | None = None

    def follow(self, name: Hashable, sessions: dict[str, bytes] | None = None) -> "Recording":
        """`name` is that of its reads outside a scope. `sessions` are those that will check the entry."""
        self._versions, self._sessions = Versions(lambda: name), sessions or {}
        return self

    def __bool__(self) -> bool:
        return self._open

    def close(self) -> None:
        self._open = False

    def refuse(self, refusal: NotServed, *, even_if_closed: bool = False) -> None:
        """A task that outlives the recording can no longer have a say in the value."""
        if self._open or (even_if_closed and not self.refusal):
            self.refusal, self._open = copy(refusal), False  # without the frames of its traceback

    def note_statement(self, sql: str, effect: Effect | None) -> None:
        """One that `run()` has not sent."""
        if effect == "writes":
            self.refuse(NotStored("write", "It has written to the database."))
        elif effect != "" or _GIVES_ROWS.match(sql):
            self.refuse(NotStored("read", "It has run raw SQL, which cannot be followed."))

    def note_nested(self, slot: bytes, value: bytes, private: bool) -> None:
        """A cache group has given a value with this digest."""
        if private:
            self.private_because = "a cache group's value"
        if not self._versions:
            self.answers.append(value)
        elif self._nested.setdefault(slot, value) != value:
            self.refuse(NotStored("changing", "A cache group has given two values for one key."))
        elif len(self._nested) > MAX_NESTED:
            self.refuse(NotStored("size", f"It is made of more than {MAX_NESTED} values of cache groups."))

    def lacks_versions(self, mirrors: Sequence[Mirror]) -> bool:
        return self._versions is not None and not all(map(self._stamps.__contains__, mirrors))

    def take_versions(self, mirrors: Sequence[Mirror]) -> None:
        """Call it before the tables are read. If a write comes in between, the first check asks again."""
        self._guarded(mirrors[0].declaration.label, self._take_versions, mirrors)

    def note_served(self, read: Read, found: Answer) -> None:
        self._guarded(read.model._meta.label, self._note_served, read, found)

    def run(self, statement: Statement) -> object:
        """What the statement gives when SQL answers it."""
        label = statement.model._meta.label if statement.model else "no model"
        try:
            with _context.Override(recording=None):
                query = self._guarded(label, self._prepare, statement)
                result = self._execute(statement, query)
        except BaseException:
            self.refuse(NotStored("read", f"A read of {label} has failed."))
            raise
        if self._open:
            self._guarded(label, self._note_answer, statement, query, result)
        return result

    def entry(self, value: bytes) -> Entry:
        """Ends the recording. Raises NotServed if the value cannot be stored."""
        self.close()
        if self.refusal:
            raise copy(self.refusal)
        mirrors = list(self._tables)
        places = {mirror: at for at, mirror in enumerate(mirrors)}
        reads = [Followed((places[mirror],)) for mirror in self._whole.copy()]
        reads += (
            Followed(tuple(map(places.__getitem__, own)), question, answer)
            for question, (own, answer) in self._asked.copy().items()
        )
        tables = tuple(self._tables[each] for each in mirrors)
        versions = [self._stamps[each] for each in mirrors]
        return Entry(
            self._sessions,
            tables,
            versions,
            self._nested,
            entries.pack_reads(reads),
            value,
            bool(self.private_because),
            quarantine.stamp_for((each.label for each in tables), self._differences),
            self._reads,
        )

    def _guarded(self, label: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """A failure here must not keep the read from its answer."""
        try:
            return work(*args, **kwargs)
        except EmptyResultSet:  # no database will be asked
            pass
        except NotStored as refusal:
            self.refuse(refusal)
        except Exception as error:
            why = refusal_for(error)
            if (
                why is not error and work != self._prepare
            ):  # a query that does not compile is the caller's fault
                log_once(error, f"A read of {label} could not be followed.")
            self.refuse(NotStored.because_of(why, "read", f"A read of {label} cannot be followed."))
        return None

    def _execute(self, statement: Statement, query: CacheableQuery | None) -> object:
        """What a replica answers while it lags counts under no version."""
        if query is None or statement.using == query.mirrors[0].alias:
            return statement.execute()
        stamps = [self._stamps[each] for each in query.mirrors]
        if statement.level_with is None:
            result, is_level = replicas.read(
                statement.using, query.mirrors, stamps, lambda _: statement.execute()
            )
        else:
            result, is_level = statement.execute(), statement.level_with == stamps
        if not is_level:
            self._stamps |= dict.fromkeys(query.mirrors, UNKNOWN)
        return result

    def _take_versions(self, mirrors: Sequence[Mirror]) -> None:
        assert self._versions
        scope, found = current_scope(), [UNKNOWN] * len(mirrors)
        with suppress(NoLease, KeptToSQL):
            found = (scope.versions if scope else self._versions).of(mirrors)
        for mirror, version in zip(mirrors, found, strict=True):
            self._stamps.setdefault(mirror, version)

    def _note_served(self, read: Read, found: Answer) -> None:
        self._require_unchosen()
        answer = questions.digest_of(found.trimmed_rows())
        if not self._versions:
            return self._keep_answer(answer)
        if found.source != "indexes":  # an earlier answer, which is as old as its versions
            for mirror, version in zip(found.mirrors, found.versions or (), strict=True):
                if self._stamps.setdefault(mirror, version) != version:
                    self._stamps[mirror] = UNKNOWN
        asked: list[Question] = []
        if found.plan is None:
            basis = Basis(found.versions, found.answered) if found.versions and found.answered else None
            asked = self._to_sql(read.statement(), read.cacheable, found.rows, basis)
        elif read.request and read.is_just_its_request:
            asked = questions.to_indexes(read.alias, read.request, self._began)
        return self._keep(read, found, asked, answer)

    def _prepare(self, statement: Statement) -> CacheableQuery | None:
        self._require_unchosen()
        if not statement.compiled()[0] or not self._versions:
            return None
        alias, model = primary(statement.using), statement.model
        if model is None:
            raise NotStored("read", "It has run a query of no model, which cannot be followed.")
        if (declaration := find(model)) is None:
            visibility.require_possible_view(model, alias, statement.using)
        own = visibility.readable(declaration, alias, statement.using) if declaration else None
        query = CacheableQuery(statement, alias, own)
        require_commits(statement.using)
        if self.lacks_versions(query.mirrors):
            self._take_versions(query.mirrors)
        return query

    def _note_answer(self, statement: Statement, query: CacheableQuery | None, result: object) -> None:
        rows = None if statement.chunk_size else statement.rows_in(result)
        answer = None if rows is None else questions.digest_of(rows)
        if not self._versions:
            self._keep_answer(answer)
        elif query and not statement.was_sent:
            raise NotStored("read", "Another cache has answered one of its reads, which cannot be followed.")
        elif query:
            asked = self._to_sql(
                statement, query, rows or (), None if rows is None else self._basis_of(query)
            )
            self._keep(
                _context.current().falling_back, Answer("sql", rows or (), query.mirrors), asked, answer
            )

    def _basis_of(self, query: CacheableQuery) -> Basis | None:
        """Of the answer that SQL has just given, if it may outlast its versions."""
        stamps = [self._stamps[each] for each in query.mirrors]
        is_certain = UNKNOWN not in stamps and query.mirrors[0].database.sees_only_commits()
        return surviving.basis_of(query.answered_with(()), stamps) if is_certain else None

    def _to_sql(
        self,
        statement: Statement,
        query: CacheableQuery,
        rows: Sequence[Row],
        basis: Basis | None,
    ) -> list[Question]:
        alias, using = query.mirrors[0].alias, statement.using
        if query.compares_secret:
            self.private_because = f"a read of {query.mirrors[0].declaration.label}"
        for name, view in query.views.items():
            self.note_nested(pickle.dumps(ViewInUse(using, name)), questions.digest_of_view(view), False)
        if using != alias:
            self._note_session(using)
        asked = questions.to_sql(alias, statement, rows, self._began)
        if asked and basis:  # so that not even the first check asks SQL after a write to other rows
            Asked(asked[0], tenants.session_of(alias), query.mirrors).remember(rows, basis)
        return asked

    def _note_session(self, alias: str) -> None:
        session = tenants.session_of(alias)
        if self._sessions.setdefault(alias, session) != session:
            raise NotStored("tenant", f"It has changed the tenant, the role or a setting of {alias!r}.")

    def _require_unchosen(self) -> None:
        if self._of_page and _context.current().sql_only:
            raise NotStored("sql-only", "It reads under sql_only().")

    def _keep_answer(self, answer: bytes | None) -> None:
        if answer is None:
            raise NotStored(
                "read", "It has read rows that cannot be compared, as those of a long iterator() cannot."
            )
        self.answers.append(answer)

    def _keep(self, read: Read | None, found: Answer, asked: list[Question], answer: bytes | None) -> None:
        mirrors, self._reads = found.mirrors, self._reads + 1
        for alias in {each.alias for each in mirrors}:
            self._note_session(alias)
        for mirror in mirrors:
            if mirror not in self._tables:
                model = mirror.declaration.model
                self._stamps.setdefault(mirror, UNKNOWN)
                self._tables[mirror] = Table(mirror.alias, model._meta.label, tenants.route_of(model))
        if self.expectations and asked and answer:
            stamps = [self._stamps[each] for each in mirrors]
            self.expectations.note(asked[0], answer, read, replace(found, versions=stamps))
        if not asked or answer is None or len(found.rows) > MAX_ROWS or len(self._asked) >= MAX_QUESTIONS:
            self._whole.update(mirrors)
        elif any(self._asked.setdefault(each, (mirrors, answer))[1] != answer for each in asked):
            raise NotStored("changing", f"One read of {mirrors[0].declaration.label} has given two answers.")


def require_commits(using: str) -> None:
    """Raises NotServed unless SQL on this connection shows all that its server has committed, and no more."""
    writes = writes_of(connections[using])
    if writes.has_effects():
        raise KeptToSQL("This transaction has written or taken a lock.")
    if not (writes.database.in_transaction() or writes.database.sees_only_commits()):
        raise KeptToSQL("This connection may not see every commit, as during an iterator() on SQLite.")
