"""Answers a plain queryset's statement: from memory, the indexes, a remembered answer, or SQL."""

from asyncio import _get_running_loop
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.utils import timezone

from django_redis_index._orm.compilers import NO_SELECTION, Selection, Statement
from django_redis_index._orm.shapes import Request, Shape, compared_fields
from django_redis_index._process import owned
from django_redis_index.capture.writes import writes_of
from django_redis_index.columns.codecs import overrides, value_field
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import AboutTheQuery, Failed, KeptToSQL, NoLease, NotServed
from django_redis_index.query import fallback, reporting
from django_redis_index.query.cache_keys import spelled
from django_redis_index.query.execution import asking, steps
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.planning.planner import MAX_PLANS, declaration_of
from django_redis_index.query.reporting import Read
from django_redis_index.query.scopes import moments
from django_redis_index.query.scopes.memory import Entry, Memory, freeze, memory
from django_redis_index.query.scopes.remembering import Question, Record
from django_redis_index.query.scopes.scope import Scope
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import Mirror, primary

Key = tuple[object, ...]
_PATIENCE, _REST_SECONDS = 8, 1.0


class _Kind:
    """Stands for one shape on one mirror, and is quicker to hash."""

    selection: Selection | None = None
    #: Memory is left out until then, because writes outdate each answer before it is used.
    rests_until = 0.0
    outdated, _outdated_by = 0, [b""]  # how often in a row, and by which versions last

    def __init__(self, shape: Shape) -> None:
        #: No field changes a value on its way to the database, as one that hashes by the tenant's key does.
        self.has_plain_values = not any(
            overrides(each, "get_db_prep_value")
            for field in compared_fields(shape)
            for each in (field, value_field(field))
        )

    def note_outdated(self, versions: list[bytes]) -> None:
        self.outdated, self._outdated_by = self.outdated + (versions != self._outdated_by), versions
        if self.outdated >= _PATIENCE:
            self.outdated, self.rests_until = 0, monotonic() + _REST_SECONDS


@owned
@lru_cache(maxsize=MAX_PLANS)
def _kind_of(mirror: Mirror, shape: Shape) -> _Kind:
    return _Kind(shape)


def _begin(scope: Scope, statement: Statement, read: Read, kept: Memory | None) -> "Answering":
    alias = read.alias or primary(statement.using)
    scope.require_leave(writes_of(connections[alias]))
    read.mirror = asking.readable(declaration_of(read.model), alias, statement.using)
    return Answering(scope, statement, read, read.mirror, kept)


def answer(scope: Scope, statement: Statement) -> object:
    model = statement.query.model
    if not (scope.open and model) or _get_running_loop():  # there, Django raises
        return statement.by_sql()
    read = Read(model, statement.using, statement=statement)
    try:
        # Before all else, because a SimpleTestCase forbids even a look at the table.
        if registry.find(model) and not statement.needs_no_database():
            return _begin(scope, statement, read, memory()).answer()
    except Exception as error:
        refusal = _refusal_for(error, statement)
    else:
        return statement.by_sql()
    return _by_sql(scope, statement, read, refusal)


def remembered(scope: Scope, statement: Statement, read: Read, refusal: NotServed) -> object:
    """For a `redis_filter()` that the indexes have refused. It takes its versions anew, and skips memory."""
    if scope.open and isinstance(refusal, AboutTheQuery):
        try:
            return _begin(scope, statement, read, None).by_text(refusal, afresh=True)
        except Exception as error:
            further = _refusal_for(error, statement)
            refusal = further if isinstance(further, Failed) else refusal
    return _by_sql(scope, statement, read, refusal)


def _by_sql(scope: Scope, statement: Statement, read: Read, refusal: NotServed) -> object:
    mirrors = [read.mirror] if read.mirror else []
    scope.versions.note_sql(mirrors, just_now=True, catching_up=isinstance(refusal, NoLease))
    return reporting.by_sql(read, refusal, statement.by_sql)


def _refusal_for(error: Exception, statement: Statement) -> NotServed:
    if error is statement.failure:
        raise error
    return fallback.refusal_for(error)


def source_of(scope: Scope, statement: Statement, *, plain: bool, indexed: bool) -> str:
    """Who would answer now. Raises NotServed if SQL would, and the answer would not be kept."""
    if (indexed and not plain) or statement.query.model is None:
        return "indexes"
    job = _begin(scope, statement, Read(statement.query.model, statement.using), memory() if plain else None)
    with suppress(AboutTheQuery):
        request = job.request()
        if job.kept():
            return "memory"
        if indexed and not asking.readable_plan(request, job.mirror.alias, statement.using).defers:
            return "indexes"
    question = Question(statement, job.mirror.alias)
    job.key = job.key or (question.key,)
    if job.kept():
        return "memory"
    return "sql" if question.recall(scope.versions.of(question.mirrors)) is None else "remembered"


class Answering:
    def __init__(
        self, scope: Scope, statement: Statement, read: Read, mirror: Mirror, memory: Memory | None
    ) -> None:
        self.versions, self.statement, self.read = scope.versions, statement, read
        self.mirror, self.memory = mirror, memory
        self.key: Key | None = None
        self.kind: _Kind | None = None

    def answer(self) -> object:
        try:
            request = self.request()
            if (entry := self.kept()) is not None:
                return self._from_memory(entry)
            return self._from_indexes(request)
        except AboutTheQuery as error:
            refusal = error
        return self.by_text(refusal)

    def request(self) -> Request:
        request = self.statement.request(plain=True)
        if request.is_large:
            return request
        self.read.shape, self.kind = request.shape, _kind_of(self.mirror, request.shape)
        if self.memory and self.kind.has_plain_values and monotonic() >= self.kind.rests_until:
            with suppress(TypeError):
                zone = repr(timezone.get_current_timezone())
                self.key = (self.kind, spelled(request.values), request.start, request.stop, zone)
        return request

    def kept(self) -> Entry | None:
        entry = self.memory.get(self.key) if self.memory and self.key else None
        if entry is None or entry.versions == (versions := self.versions.of(entry.mirrors)):
            return entry
        if self.kind:
            self.kind.note_outdated(versions)
        return None

    def _confirmed(self, rows: Sequence[Row]) -> Sequence[Row]:
        if self.statement.lacks_a_target(rows):
            raise KeptToSQL("A row that a foreign key may name is missing, which is for SQL to confirm.")
        return rows

    def _from_memory(self, entry: Entry) -> object:
        assert self.memory
        rows = self._confirmed(entry.rows())
        self.memory.hits += 1
        if self.kind:
            self.kind.outdated = 0
        key = entry.origin.root if isinstance(entry.origin, Plan) else entry.origin
        reporting.from_memory(self.read, key, entry.mirrors, self.memory)
        if isinstance(entry.origin, Plan):
            return self._as_planned(entry.origin, rows)
        entry.origin.unused = 0
        self.versions.note_sql(entry.mirrors, just_now=False)
        return self._as_selected(rows)

    def _from_indexes(self, request: Request) -> object:
        plan = asking.readable_plan(request, self.mirror.alias, self.statement.using)
        if plan.defers:
            raise advice.not_stored(plan.defers[0].layout, plan.defers[1])
        versions = self.versions.of(plan.mirrors) if self.key or self.mirror.store.watches else []
        if self.mirror.store.watches:
            raise advice.only_watched(self.mirror.declaration)
        binding, using = Binding(request.values), self.statement.using
        rows, unchanged = steps.drive(moments.run(self.versions, plan, binding, request, using))
        if unchanged:
            self._keeper(plan.mirrors, versions, rows, plan)()
        self._confirmed(rows)
        reporting.from_indexes(self.read, plan, binding)
        return self._as_planned(plan, rows)

    def by_text(self, refusal: AboutTheQuery, afresh: bool = False) -> object:
        """`refusal` is that of the indexes."""
        statement = self.statement
        try:
            question = Question(statement, self.mirror.alias)
        except EmptyResultSet:
            return statement.by_sql()
        except AboutTheQuery as further:
            raise type(refusal)(f"{refusal.reason} {further.reason}", refusal.hint or further.hint) from None
        if not self.key:
            self.key = (question.key,)
            if (entry := self.kept()) is not None:
                return self._from_memory(entry)
        if not ((self.memory or question.shared) and question.record.is_worth_it(question.key)):
            raise refusal
        versions = self.versions.of(question.mirrors, afresh=afresh)
        if (rows := question.recall(versions)) is not None:
            self._keeper(question.mirrors, versions, rows, question.record)()
            self._confirmed(rows)
            self.versions.note_sql(question.mirrors, just_now=False)
            reporting.remembered(self.read, question.record, question.mirrors)
            return self._as_selected(rows)
        self.versions.note_sql(question.mirrors, just_now=True)
        fresh = reporting.by_sql(self.read, refusal, statement.rows_by_sql)
        question.store(versions, fresh, self._keeper(question.mirrors, versions, fresh, question.record))
        return self._as_selected(fresh)

    def _keeper(
        self, mirrors: Sequence[Mirror], versions: list[bytes], rows: Sequence[Row], origin: Plan | Record
    ) -> Callable[[], None]:
        """The rows are frozen at once, since the caller may change a value before they are kept."""
        if self.memory and self.key and (frozen := freeze(rows)):
            return partial(self.memory.keep, self.key, Entry(mirrors, versions, origin, *frozen))
        return lambda: None

    def _as_planned(self, plan: Plan, rows: Sequence[Row]) -> object:
        selection = plan.selection if plan.selection.klass_info else self._selection()
        return self.statement.answer(plan.loaded(rows, self.statement.using), selection, loaded=True)

    def _as_selected(self, rows: Sequence[Row]) -> object:
        return self.statement.answer(rows, self._selection(), loaded=False)

    def _selection(self) -> Selection:
        statement, kind = self.statement, self.kind
        if statement.single:
            return NO_SELECTION
        if kind is None or statement.query.annotations:
            return statement.selection()
        kind.selection = kind.selection or statement.selection()
        return kind.selection
