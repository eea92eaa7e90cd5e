"""A leaderboard's totals against SQL, in memory that does not grow with the number of groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from django_redis_index.columns.column import Row
from django_redis_index.database.totals import totals
from django_redis_index.drift.audit import Audit
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.store import auditing
from django_redis_index.store.keys import Generation
from django_redis_index.store.writing import group_name

_BUCKETS = 2**15
_SUSPECTS = 500  # per SQL statement
_ROUNDS, _CONVINCING = 12, 8

Group = tuple[bytes, bytes]  # scope and name
Total = tuple[int, int]  # rows and amount


class Scores:
    """Adds SQL's rows to a checksum per bucket of groups, and subtracts Redis's totals.

    The groups of a bucket that does not come to zero are then asked of SQL one by one.
    """

    def __init__(self, audit: Audit, board: Board) -> None:
        self.audit, self.board = audit, board
        self.buckets: dict[int, int] = defaultdict(int)
        self.overflowed = 0
        self.suspects: dict[Group, Any] = {}
        self.reported: set[int] = set()  # hashes, so that a group counts once

    def _book(self, group: Group, rows: int, amount: int) -> None:
        self.buckets[hash(group) % _BUCKETS] += (hash(group) | 1) * ((amount << 64) + rows)

    def add(self, rows: Sequence[Row]) -> None:
        board, values = self.board, {}
        columns = [each.position for each in (board.column, board.within, board.summed) if each]
        alike = list(map(itemgetter(*columns), rows))
        examples = dict(zip(alike, rows, strict=True))
        groups: dict[tuple[bytes, Any], list[int]] = defaultdict(lambda: [0, 0])
        for key, count in Counter(alike).items():
            row = examples[key]
            amount, sums = board.amount(row), groups[board.scope(row), row[board.column.position]]
            self.overflowed += count * (amount is None)
            sums[0] += count
            sums[1] += count * (amount or 0)
        for (scope, value), (count, amount) in groups.items():
            values[group := (scope, group_name(board, value))] = value
            self._book(group, count, amount)
        # A group that Redis lacks altogether would not come up when its totals are walked.
        lacking = list(values)
        for each in self.audit.generations:
            found = auditing.values(each.totals[board], list(map(b"".join, lacking)))
            lacking = [group for group, total in zip(lacking, found, strict=True) if total is None]
        for group in lacking:
            self._suspect(group, values[group])

    def finish(self) -> None:
        for each in self.audit.generations:
            self._subtract(each)
        for each in self.audit.generations if any(self.buckets.values()) else ():
            for group, value in self._groups(each):
                if self.buckets[hash(group) % _BUCKETS]:
                    self._suspect(group, value)
        self._recheck()
        if self._stored_unkept() != self.overflowed and self.audit.was_quiet():
            self.audit.score_fault(self.board.name)

    def _groups(self, generation: Generation, strict: bool = False) -> Iterator[tuple[Group, Any]]:
        for field, _ in auditing.fields(generation.totals[self.board]):
            name = None
            with suppress(ValueError):
                value = self.board.column.from_json(field.rpartition(b"\0")[2])
                name = group_name(self.board, value)
            if name and field.endswith(name):
                yield (field.removesuffix(name), name), value
            elif strict:
                self.audit.score_fault(self.board.name)

    def _subtract(self, generation: Generation) -> None:
        board, misplaced = self.board, 0
        for chunk in auditing.chunks(group for group, _ in self._groups(generation, strict=True)):
            for group, score in zip(chunk, auditing.scores(generation, board, chunk), strict=True):
                self._book(group, -score.rows, -score.total)
                if not score.ranked:
                    misplaced += 1
                    self._fault(group)
        sizes = auditing.census(generation).sizes
        if not misplaced and (strays := sizes[generation.index[board]] - sizes[generation.totals[board]]) > 0:
            self.audit.score_fault(board.name, strays)

    def _fault(self, group: Group) -> None:
        if hash(group) not in self.reported:
            if len(self.reported) < _BUCKETS:
                self.reported.add(hash(group))
            self.audit.score_fault(self.board.name)

    def _suspect(self, group: Group, value: object) -> None:
        if hash(group) not in self.reported:
            self.suspects[group] = value
        if len(self.suspects) >= _SUSPECTS:
            self._recheck()

    def _recheck(self) -> None:
        """A total has no ticket. It has drifted if it differs while nothing is written, or else if it
        never once agrees with SQL, and stands still at the same distance most times."""
        audit, suspects, self.suspects = self.audit, self.suspects, {}
        distances: dict[Group, Counter[Total]] = defaultdict(Counter)
        for _ in range(_ROUNDS):
            if not suspects:
                return
            audit.follow()
            tickets, exact = audit.tickets(), not self._stored_unkept()
            before, truth = self._in_redis(suspects, exact), self._in_sql(suspects, exact)
            audit.follow()
            after = self._in_redis(suspects, exact)
            quiet = audit.tickets() == tickets
            for group in list(suspects):
                rows, amount = truth.get(group, (0, 0))
                if (rows, amount) in (before[group], after[group]):
                    del suspects[group]
                elif before[group] == after[group]:
                    distances[group][rows - after[group][0], amount - after[group][1]] += 1
                    if quiet or max(distances[group].values()) >= _CONVINCING:
                        del suspects[group]
                        self._fault(group)
        audit.report.unsettled += len(suspects)

    def _stored_unkept(self) -> int:
        counts = [auditing.overflowed(each, self.board) or b"" for each in self.audit.generations]
        return sum(map(int, counts)) if all(each.isdigit() for each in counts) else -1

    def _in_redis(self, groups: dict[Group, Any], exact: bool) -> dict[Group, Total]:
        parts = [auditing.scores(each, self.board, list(groups)) for each in self.audit.generations]
        return {
            group: (sum(each.rows for each in scores), exact * sum(each.total for each in scores))
            for group, *scores in zip(groups, *parts, strict=True)
        }

    def _in_sql(self, groups: dict[Group, Any], exact: bool) -> dict[Group, Total]:
        mirror, values = self.audit.mirror, {name: value for (_, name), value in groups.items()}
        found = totals(mirror.database, mirror.table, self.board, list(values.values()))
        return {
            (scope, group_name(self.board, value)): (rows, exact * (amount or 0))
            for scope, value, rows, amount in found
        }
