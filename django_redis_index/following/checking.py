"""Whether an entry still holds: by its tables' versions, or else by asking their reads again."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from django.apps import apps
from django.db import Error
from django.db.models import Model
from django.utils import timezone
from msgspec.structs import replace

from django_redis_index import _context
from django_redis_index._process import owned
from django_redis_index.exceptions import NoLease, NotServed
from django_redis_index.following import tenants
from django_redis_index.following.entries import Entry, Followed, Table
from django_redis_index.following.known_answers import Asked
from django_redis_index.following.questions import ToIndexes, ToSQL, unpickled
from django_redis_index.following.recording import require_commits
from django_redis_index.query import replicas, surviving, visibility
from django_redis_index.query.execution.steps import Steps, drive, together
from django_redis_index.query.scope import current_scope
from django_redis_index.query.surviving import Basis
from django_redis_index.query.verifying import quarantine
from django_redis_index.query.versions import Versions
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import tally
from django_redis_index.sync.mirror import Mirror

#: Values that are nested deeper count as changed. It also ends a circle of values that have read each other.
MAX_DEPTH = 8


class Renewing(NoLease):
    """A table has no lease yet, but is likely to get one soon."""


def may_renew(mirrors: Iterable[Mirror]) -> bool:
    return all(
        each.database.sees_only_commits() and not (each.lease.budget.spent() or each.lease.paused())
        for each in mirrors
    )


@owned
@lru_cache(maxsize=4096)
def _lately_read(name: Hashable) -> list[Mirror]:
    """One table of the last such entry, if there was one. It names the database whose versions to fetch."""
    return []


class Checker:
    """Checks entries against one look at the versions. Its methods may block, so they need a thread."""

    def __init__(self, name: Hashable) -> None:
        """`name` tells entries apart that tend to read different tables, or those of different tenants."""
        scope = current_scope()
        self._versions = scope.versions if scope else Versions(lambda: name)
        self._sample, self.depth = _lately_read(name), 0

    def look(self) -> Steps[None]:
        """Run it along with the entry's own call. Then a hit needs no second round trip."""
        self._versions.clear()  # a write must show at once, even in a scope that began before it
        looks = list(map(self._versions.prefetch, self._sample.copy()))
        if quarantine.is_outdated():
            yield from together([quarantine.refresh(), *looks])
        elif looks:
            yield from looks[0]

    def begin(self, entry: Entry) -> "Check | None":
        """None if the entry is not for whoever is asking. Raises NotServed if we cannot tell its state."""
        declarations = _declarations(entry.tables)
        if declarations is None or any(
            tenants.session_of(alias) != own for alias, own in entry.sessions.items()
        ):
            return None
        labels = (each.label for each in entry.tables)
        if entry.differences != quarantine.stamp_for(labels, quarantine.known.listing):
            return None
        mirrors: list[Mirror] = []
        for table, declaration in zip(entry.tables, declarations, strict=True):
            if tenants.route_of(declaration.model) != table.routed_to:
                return None
            mirrors.append(visibility.readable(declaration, table.alias))
            mirrors[-1].usage.followed += 1
            tally.note_read(declaration.model)
        if mirrors and not self.depth:
            self._sample[:] = mirrors[:1]
        return Check(self, entry, mirrors, self._versions_of(mirrors))

    def _versions_of(self, mirrors: Sequence[Mirror]) -> list[bytes]:
        found: dict[Mirror, bytes] = {}
        try:
            for place in {each.place for each in mirrors}:
                own = [each for each in mirrors if each.place == place]
                found.update(zip(own, self._versions.of(own), strict=True))
        except NoLease as refusal:
            if may_renew(mirrors):
                raise Renewing(refusal.reason) from None
            raise
        return [found[each] for each in mirrors]


def _declarations(tables: tuple[Table, ...]) -> list[Declaration] | None:
    try:
        return [registry.declaration_of(model) for model in _models(tables)]
    except (LookupError, NotServed):  # other code has made the entry
        return None


@lru_cache(maxsize=1024)
def _models(tables: tuple[Table, ...]) -> list[type[Model]]:
    return [apps.get_model(each.label) for each in tables]


class Check:
    """One entry, and the versions that its tables have now."""

    def __init__(self, checker: Checker, entry: Entry, mirrors: list[Mirror], versions: list[bytes]) -> None:
        self._checker, self.entry, self._mirrors, self._versions = checker, entry, mirrors, versions
        self.has_moved = versions != entry.versions

    def holds(self) -> bool:
        """Whether all that went into the value would come out the same. It asks only what may differ."""
        if not (self.has_moved or self.entry.nested):
            return True
        now, then = self._versions, self.entry.versions
        reads = self.entry.reads() if self.has_moved else []
        due = [each for each in reads if any(now[at] != then[at] for at in each.tables)]
        try:
            # SQL comes last and in its old order, so each statement is one that the computation would send.
            with _context.Override(recording=None):
                return (
                    all(each.question for each in due)
                    and self._indexes_agree(due)
                    and self._nested_agree()
                    and self._sql_agrees(due)
                )
        except (NotServed, Error):
            return False

    def versions(self) -> dict[Mirror, bytes]:
        return dict(zip(self._mirrors, self._versions, strict=True))

    def renewed(self) -> Entry:
        """Once it `holds()`. The versions were taken before the reads were asked again."""
        return replace(self.entry, versions=self._versions)

    def _indexes_agree(self, due: list[Followed]) -> bool:
        asked = [(each.question, each) for each in due if isinstance(each.question, ToIndexes)]
        for zone, own in groupby(asked, lambda pair: pair[0].zone):
            with timezone.override(unpickled(zone)):
                if not all(drive(together([self._index_agrees(*pair) for pair in own]))):
                    return False
        return True

    def _index_agrees(self, question: ToIndexes, read: Followed) -> Steps[bool]:
        asked, versions = self._asked(question, read)
        answer = asked.known(versions) or asked.remember((yield from question.ask()), Basis(versions, []))
        return answer == read.answer

    def _sql_agrees(self, due: list[Followed]) -> bool:
        return all(
            self._sql_answer(each.question, each) == each.answer
            for each in due
            if isinstance(each.question, ToSQL)
        )

    def _sql_answer(self, question: ToSQL, read: Followed) -> bytes | None:
        asked, versions = self._asked(question, read)
        require_commits(question.using)
        if known := asked.known(versions):
            return known
        rows, _ = replicas.read(
            question.using, asked.mirrors, versions, lambda is_level: question.ask() if is_level else None
        )
        if rows is None:
            return None
        basis = surviving.basis_of(surviving.Query(asked.mirrors, question.sql, None, rows), versions)
        return asked.remember(rows, basis or Basis(versions, []))

    def _asked(self, question: ToIndexes | ToSQL, read: Followed) -> tuple[Asked, list[bytes]]:
        mirrors = [self._mirrors[at] for at in read.tables]
        versions = [self._versions[at] for at in read.tables]
        return Asked(question, self.entry.sessions[question.alias], mirrors), versions

    def _nested_agree(self) -> bool:
        nested, checker = self.entry.nested, self._checker
        if not nested or checker.depth >= MAX_DEPTH:
            return not nested
        slots = list(map(unpickled, nested))
        checker.depth += 1
        try:
            return drive(together([each.digest(checker) for each in slots])) == list(nested.values())
        finally:
            checker.depth -= 1
