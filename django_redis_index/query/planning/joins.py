"""Plans a query over several tables: where to start, which joins follow, and what Python must test."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from django.db.models import Model

from django_redis_index._orm.shapes import (
    Comparison,
    Condition,
    Distance,
    Hop,
    Junction,
    Path,
    Reach,
    Sort,
    Subquery,
    path_of,
    tests,
)
from django_redis_index.columns.codecs import ModelField
from django_redis_index.exceptions import unsupported
from django_redis_index.indexes.predicates import Term
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.conditions import factors
from django_redis_index.query.planning.plan import (
    Cell,
    DistanceCell,
    Existence,
    Find,
    Join,
    Joined,
    Keys,
    Raw,
    Result,
    Test,
    Tests,
)
from django_redis_index.sync.mirror import Mirror

_STARTS = 3  # that are tried for one query

Mirrors = Callable[[type[Model]], Mirror]


class Unconverted(NamedTuple):
    reach: Reach


Wanted = Reach | Unconverted | Junction | Distance


@dataclass(eq=False)
class _Table:
    at: int
    mirror: Mirror
    parent: "_Table | None" = None
    hop: Hop | None = None
    needed: bool = False  # before the slice is taken
    conditions: list[Condition] = field(default_factory=list)

    @property
    def inner(self) -> bool:
        return self.hop is None or self.hop.inner

    @property
    def always(self) -> bool:
        """Whether every result has a row of it."""
        return self.inner and (self.parent is None or self.parent.always)

    def cell(self, of: ModelField) -> Cell:
        return Cell(self.at, advice.stored(self.mirror.layout, of))

    def find(self, keyed: Cell | None = None) -> Find:
        only = [self.hop.only] if self.hop and self.hop.only else []
        return Find(self.mirror, (*self.conditions, *only), (), True, keyed=keyed and Keys(keyed.column))


class Tables:
    """The tables of one query or subquery."""

    def __init__(self, mirror: Mirror, mirrors: Mirrors) -> None:
        self._mirrors, self._root = mirrors, _Table(0, mirror, needed=True)
        self._by_path: dict[Path, _Table] = {(): self._root}
        self._rest: list[Condition] = []

    def table(self, path: Path, needed: bool = False) -> _Table:
        key = tuple(hop._replace(inner=False) for hop in path)
        if path:
            parent, hop = self.table(path[:-1], needed), path[-1]
            if key not in self._by_path:
                self._by_path[key] = _Table(len(self._by_path), self._mirrors(hop.far.model), parent, hop)
            elif hop.inner:
                self._by_path[key].hop = hop
        self._by_path[key].needed |= needed
        return self._by_path[key]

    def cell(self, reach: Reach, needed: bool = False) -> Cell:
        return self.table(reach.path, needed).cell(reach.field)

    def outputs(self, wanted: Iterable[Wanted], filtered: Junction | None = None) -> tuple[Result, ...]:
        """`filtered`: conditions that some index takes care of, and with them their inner joins."""
        known = {path_of(test)[:n] for test in tests(filtered or Junction(())) for n in range(9)}

        def cell(reach: Reach) -> Cell:
            single = True
            for depth, hop in enumerate(reach.path, 1):
                single = single and self._is_to_one(hop)
                stays = not hop.inner or (hop.certain and not hop.near.null) or reach.path[:depth] in known
                self.table(reach.path[:depth], not (stays and single))
            return self.cell(reach)

        def output(each: Wanted) -> Result:
            if isinstance(each, Junction):
                return self._tests(each, True, cell)
            if isinstance(each, Reach):
                return cell(each)
            if isinstance(each, Distance):
                return DistanceCell(cell(Reach(each.latitude)), cell(Reach(each.longitude)), each.centre)
            if (found := cell(each.reach)).column.codec.kind not in ("integer", "text", "uuid"):
                raise unsupported("extra()")
            return Raw(found)

        return tuple(map(output, wanted))

    def _is_to_one(self, hop: Hop) -> bool:
        return hop.forward or self._mirrors(hop.far.model).layout.column(hop.far).unique

    def decorated(self, source: Find, outputs: tuple[Result, ...]) -> Joined:
        """The rows of `source`, each with what the outputs need of other tables."""
        if any(each.needed for each in self._by_path.values() if each.parent):
            raise unsupported("values of a relation to many rows")
        return Joined(self._all_mirrors(), 0, source, outputs, later=self._later())

    def filter(self, where: Junction) -> None:
        for factor in factors(where):
            own = list(tests(factor))
            tables = {self.table(path_of(test), True) for test in own}
            table = tables.pop() if len(tables) == 1 else self._root
            if not tables and table.inner and all(isinstance(test, Comparison) for test in own):
                table.conditions.append(_without_paths(factor))
            else:
                self._rest.append(factor)

    def _whole(
        self,
        outputs: tuple[Result, ...],
        order: Sequence[Sort] | None = None,
        backwards: bool = False,
        distinct: bool = False,
    ) -> Joined:
        """All of a plan but where it starts."""
        terms = [] if order is None else self._order(order, backwards)
        where = self._tests(Junction(tuple(self._rest)), False, lambda reach: self.cell(reach, True))
        cells = self._distinct(outputs) if distinct else ()
        return Joined(
            self._all_mirrors(), 0, self._root.find(), outputs, None, (), where, cells, terms, self._later()
        )

    def ways(
        self, outputs: tuple[Result, ...], order: Sequence[Sort] | None, backwards: bool, distinct: bool
    ) -> list[Joined]:
        """A plan for each of the most promising tables to start from."""
        whole = self._whole(outputs, order, backwards, distinct)
        starts = [each for each in self._by_path.values() if each.always and each.conditions]
        found = [(_promise(each), self._from(each, whole)) for each in starts]
        found += ((1.5, each) for each in self._seeded(whole))
        if self._root not in starts:
            found.append((4, self._from(self._root, whole)))
        return [way for _, way in sorted(found, key=lambda pair: pair[0])[:_STARTS]]

    def _all_mirrors(self) -> tuple[Mirror, ...]:
        return tuple(each.mirror for each in self._by_path.values())

    def _from(self, start: _Table, whole: Joined, keyed: Cell | None = None) -> Joined:
        tiers, reached, edge = [], {start}, [start]
        while edge:
            upwards = [
                (each.parent, _join(each.parent, each))
                for each in edge
                if each.parent and each.parent not in reached
            ]
            children = [
                each for each in self._by_path.values() if each.parent in edge and each not in reached
            ]
            tier = upwards + [(each, _join(each)) for each in children if each.needed]
            edge = [table for table, _ in tier]
            reached.update(edge)
            tiers += [[join for _, join in tier]] * bool(tier)
        return replace(whole, first=start.at, source=start.find(keyed), tiers=tiers, seed=None)

    def _later(self) -> list[list[Join]]:
        depths: dict[int, list[Join]] = {}
        for path, table in self._by_path.items():
            if not table.needed:
                depths.setdefault(len(path), []).append(replace(_join(table), optional=True))
        return [depths[depth] for depth in sorted(depths)]

    def _seeded(self, whole: Joined) -> Iterator[Joined]:
        """Ways that start with the rows of a subquery. It is not asked again, when it might say otherwise."""
        for at, factor in enumerate(self._rest):
            if isinstance(factor, Subquery) and (table := self.table(factor.outer.path)).always:
                inner = Tables(self._mirrors(factor.model), self._mirrors)
                inner.filter(factor.where)
                values = (inner.cell(factor.inner, True),)
                way = self._from(table, whole, table.cell(factor.outer.field))
                others = Tests(whole.where.children[:at] + whole.where.children[at + 1 :])
                yield replace(way, seed=inner.ways(values, None, False, False)[0], where=others)

    def _tests(self, node: Junction, two_valued: bool, cell: Callable[[Reach], Cell]) -> Tests:
        """`two_valued`: it matters whether a condition is false or unknown."""
        two_valued, children = two_valued or node.negated, []
        for child in node.children:
            if isinstance(child, Junction):
                found: Test | Tests | Existence = self._tests(child, two_valued, cell)
            elif isinstance(child, Subquery):
                found = self._existence(child, cell(child.outer), two_valued)
            else:
                found = Test(cell(Reach(child.field, child.path)), self.table(child.path).mirror, child)
            children.append(found)
        return Tests(tuple(children), node.any, node.negated)

    def _existence(self, node: Subquery, by: Cell, two_valued: bool) -> Existence:
        inner = Tables(self._mirrors(node.model), self._mirrors)
        inner.filter(node.where)
        own, table = inner.cell(node.inner, True), inner.table(node.inner.path)
        _require_comparable(by, own)
        nulls = by.column.nullable or own.column.nullable or not self.table(node.outer.path).always
        if not table.always or (node.listed and two_valued and nulls):
            raise unsupported("a subquery whose NULLs may decide")
        return Existence(by, inner._from(table, inner._whole((own,)), own))

    def _order(self, order: Sequence[Sort], backwards: bool) -> list[tuple[int, Term]]:
        """Made total by the pks."""
        terms, descending = [], backwards
        for of, descending, nulls_first, path in order:
            assert of
            table = self.table(path, True)
            column, layout = table.cell(of).column, table.mirror.layout
            if not (column.codec.ordered or column.codec.kind == "text"):
                raise advice.incomparable(layout, column, "ordering by")
            usual = layout.dialect.nulls_last == descending
            terms.append((table.at, Term(column, descending, nulls_first not in (None, usual))))
        for table in self._by_path.values():
            if table.needed and not (table.hop and table.hop.forward):
                keys = (
                    replace(each, codec=replace(each.codec, ordered=True)) for each in table.mirror.layout.pk
                )
                terms += ((table.at, Term(each, descending and not table.parent)) for each in keys)
        return terms

    def _distinct(self, outputs: Sequence[Result]) -> list[Cell]:
        """Besides the pk, only outputs from a relation to many rows can tell two results apart."""
        cells = [Cell(0, each) for each in self._root.mirror.layout.pk]
        tables = list(self._by_path.values())
        for output in (each for each in outputs if not isinstance(each, DistanceCell)):
            own = [each.by for each in output.subqueries()] if isinstance(output, Tests) else [output]
            for cell in (each.cell if isinstance(each, Raw) else each for each in own):
                if cell.table and tables[cell.table].needed:
                    if isinstance(output, Tests) or not cell.column.codec.equal:
                        raise unsupported(f"distinct() on {cell.column.field.name!r}")
                    cells.append(cell)
        return cells


def _join(table: _Table, child: _Table | None = None) -> Join:
    """To `table`: from its parent, or else from this child."""
    below = child or table
    assert below.hop and below.parent
    near, far = below.parent.cell(below.hop.near), below.cell(below.hop.far)
    _require_comparable(near, far)
    by, own = (far, near) if child else (near, far)
    backwards = Hop(below.hop.far, below.hop.near, True)
    source = table.find(own)
    certain = (backwards if child else below.hop).certain and not source.conditions
    return Join(table.at, replace(source, any_mirrored_row=certain), by, not (child or table.inner), certain)


def _require_comparable(first: Cell, second: Cell) -> None:
    codecs = first.column.codec, second.column.codec
    if codecs[0].kind != codecs[1].kind or not all(each.equal for each in codecs):
        raise unsupported(f"a join of {first.column.field.name!r} with {second.column.field.name!r}")


def _promise(table: _Table) -> float:
    """Lower for a table whose conditions are likely to leave few rows."""
    ranks = [3]
    for test in table.conditions:
        if isinstance(test, Comparison) and test.lookup in ("exact", "in"):
            ranks.append(0 if test.field.unique else 1 if test.field.is_relation else 2)
    return min(ranks)


def _without_paths(node: Condition) -> Condition:
    if isinstance(node, Junction):
        return node._replace(children=tuple(map(_without_paths, node.children)))
    assert isinstance(node, Comparison)
    return node._replace(path=())
