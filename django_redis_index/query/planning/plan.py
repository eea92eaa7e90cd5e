"""A plan: a small tree that is built from a shape with no I/O, and explains itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from django_redis_index._orm.compilers import NO_SELECTION, Selection
from django_redis_index._orm.shapes import Comparison, Condition, Sort, filled
from django_redis_index.columns.codecs import ModelField
from django_redis_index.columns.column import Column, Row
from django_redis_index.exceptions import AboutTheQuery, NoIndex, PastLimit, Unsupported, unsupported
from django_redis_index.indexes.geo import Cells, Circle
from django_redis_index.indexes.leaderboards import Board, scope_of
from django_redis_index.indexes.predicates import TRUE, Leaf, Predicate, Term, combine, conjuncts, leaves
from django_redis_index.indexes.structures import Facet, Filter, Sorted
from django_redis_index.query.planning import access, advice, templates
from django_redis_index.query.planning.access import Access
from django_redis_index.query.planning.conditions import Translator
from django_redis_index.query.planning.loading import Loader
from django_redis_index.schema.declaration import Addition
from django_redis_index.store.searching import MAX_ROWS
from django_redis_index.sync import tally
from django_redis_index.sync.mirror import Mirror


class Binding(Struct):
    """The values of one read, and what has been worked out from them so far."""

    values: Sequence[Any]
    wait: bool = False  # for a lease, rather than leave the read to SQL
    keys: dict["Keys", Leaf] = {}
    chosen: dict["Find", Access] = {}
    took: dict["Either", "Node"] = {}
    asked: bool = False  # Redis was. Conditions that contradict each other need nobody.
    small: bool = False  # a table was read whole
    lacking: list[Column] = []  # in the mirrors that were asked
    #: For a scope: per reply, a part of the version that it was given under.
    stamps: list[tuple[Mirror, bytes]] | None = None


@dataclass(eq=False)
class Find:
    """One mirror's rows that meet a condition, in an order."""

    mirror: Mirror
    conditions: tuple[Condition, ...]
    semijoins: tuple["Semijoin", ...]
    distinct: bool  # or repeats do not count
    order: tuple[Sort, ...] | None = None
    backwards: bool = False
    paged: bool = False
    not_null: Column | None = None
    any_mirrored_row: bool = False  # the query need not imply the declaration's condition
    keyed: "Keys | None" = None
    _template: templates.Template | None = None
    _likely: Sorted | None = None
    _learned: Access | None = None  # what the template was made from. It explains all that that makes.
    _explained: dict[bool, str] = field(default_factory=dict, init=False)

    @property
    def given(self) -> tuple["Keys", ...]:
        return (*self.semijoins, self.keyed) if self.keyed else self.semijoins

    def predicate(self, binding: Binding) -> Predicate:
        conditions = [filled(each, binding.values) for each in self.conditions]
        translator = Translator(self.mirror.layout, self.mirror.alias)
        parts = [translator.predicate(conditions, self.distinct, self.any_mirrored_row)]
        # Only Redis can supply the keys. Until it has, one stands in for them.
        parts += (binding.keys.get(each) or Leaf(each.column, {b"\x80": None}) for each in self.given)
        if self.not_null:
            parts.append(Leaf(self.not_null, {self.not_null.null: None}, negated=True))
        return combine(parts) if len(parts) > 1 else parts[0]

    def access(self, binding: Binding) -> Access:
        if self._template and self._learned:
            try:
                binding.chosen[self] = self._learned
                return self._template(binding.values)
            except (ValueError, ArithmeticError):
                del binding.chosen[self]  # `_choose` also says why a value is one for SQL
        binding.chosen[self] = chosen = self._choose(binding)
        return chosen

    def _choose(self, binding: Binding) -> Access:
        layout, predicate = self.mirror.layout, self.predicate(binding)
        translator = Translator(layout, self.mirror.alias)
        terms = () if self.order is None else translator.terms(self.order, self.backwards, predicate)
        chosen = access.choose(layout, predicate, terms, self.paged, self._likely)
        tally.note_used(self.mirror, access.indexes_in(chosen.scan, chosen.filter, *chosen.sources))
        if chosen.scan:
            self._likely = None if chosen.filter or chosen.scan.whole else chosen.scan.index
        # Values that contradict each other say nothing about the shape.
        if not self._learned and chosen.names != [] and not (self.given or self.not_null or chosen.lacking):
            self._template, self._learned = (
                templates.learn(layout, self.conditions, binding.values, chosen),
                chosen,
            )
        return chosen

    def explain(self, binding: Binding, counting: bool = False) -> list[str]:
        chosen, total = binding.chosen.get(self) or self.access(binding), self.mirror.layout.partitions
        if chosen.lacking and not binding.small:
            raise chosen.lacking
        known = self._explained if chosen is self._learned else {}
        if counting not in known:
            spread = f" in {len(chosen.partitions)} of {total} partitions" if total > 1 else ""
            known[counting] = f"{chosen.explain(counting)} ({self.mirror.declaration.label}{spread})"
        return [*self.explain_joins(binding), known[counting]]

    def explain_joins(self, binding: Binding) -> list[str]:
        return [step for each in self.semijoins for step in each.source.explain(binding)]


@dataclass(eq=False)
class Keys:
    """A column whose values come from other rows."""

    column: Column


@dataclass(eq=False)
class Semijoin(Keys):
    """A condition on a related model, turned into the keys that meet it."""

    source: Find
    target: Column


@dataclass(eq=False)
class Project:
    """One mirror's stored rows."""

    source: Find

    def explain(self, binding: Binding) -> list[str]:
        return self.source.explain(binding)


class Vicinity(NamedTuple):
    index: Cells  # type: ignore[assignment]
    circle: Circle
    among: Filter | None
    predicate: Predicate


@dataclass(eq=False)
class Nearest:
    """A mirror's rows by their distance from the centre that is at this position among the values."""

    source: Find
    centre: int

    def vicinity(self, binding: Binding) -> Vicinity:
        layout, predicate = self.source.mirror.layout, self.source.predicate(binding)
        for leaf in conjuncts(predicate):
            circle = leaf.test if isinstance(leaf, Leaf) and not leaf.negated else None
            if isinstance(circle, Circle) and circle.centre == binding.values[self.centre]:
                others = combine(each for each in conjuncts(predicate) if each is not leaf)
                for index in layout.sorted:
                    if (
                        isinstance(index, Cells)
                        and index.has(circle)
                        and not any(e.unsure for e in leaves(others))
                    ):
                        among = access.candidates(layout, others)
                        tally.note_used(self.source.mirror, [index, *access.indexes_in(among)])
                        return Vicinity(index, circle, among, predicate)
        raise unsupported("this order by a distance")

    def explain(self, binding: Binding) -> list[str]:
        index, _, among, _ = self.vicinity(binding)
        kept = f", keeping the rows in {among}" if among else ""
        found = f"search {index.name} outwards{kept} ({self.source.mirror.declaration.label})"
        return [*self.source.explain_joins(binding), found]


class Cell(NamedTuple):
    """A column in one of the tables of a `Joined`."""

    table: int
    column: Column


@dataclass(eq=False)
class Join:
    """For each row so far, the rows of another table that have its value."""

    table: int
    source: Find  # keyed
    by: Cell
    optional: bool  # a LEFT JOIN
    certain: bool  # a value that finds no row shows that the other mirror lags

    def explain(self, binding: Binding) -> list[str]:
        source = self.source
        if source.keyed and (source.keyed.column,) == source.mirror.layout.pk and not source.conditions:
            return [
                f"fetch each {self.by.column.field.name} by primary key ({source.mirror.declaration.label})"
            ]
        return source.explain(binding)


@dataclass(eq=False)
class Existence:
    """Whether a subquery has the cell's value among its own."""

    by: Cell
    source: "Joined"  # keyed, with those values as its one output


class Test(NamedTuple):
    """A comparison that Python makes on joined rows."""

    cell: Cell
    mirror: Mirror
    comparison: Comparison


class Tests(NamedTuple):
    children: tuple["Test | Tests | Existence", ...]
    any: bool = False
    negated: bool = False

    def subqueries(self) -> Iterator[Existence]:
        for child in self.children:
            if not isinstance(child, Test):
                yield from child.subqueries() if isinstance(child, Tests) else [child]


_NO_TESTS = Tests(())


class DistanceCell(NamedTuple):
    """The kilometres between a row's place and the centre that is at this position among the values."""

    latitude: Cell
    longitude: Cell
    centre: int


class Raw(NamedTuple):
    """A cell as the driver would give it."""

    cell: Cell


Result = Cell | Raw | Tests | DistanceCell


@dataclass(eq=False)
class Joined:
    """Rows of several tables. From the first, each tier of joins takes one round trip."""

    mirrors: tuple[Mirror, ...]  # per table
    first: int
    source: Find
    outputs: tuple[Result, ...]
    seed: "Joined | None" = None  # gives the keys of `source`
    tiers: Sequence[Sequence[Join]] = ()
    where: Tests = _NO_TESTS
    distinct: Sequence[Cell] = ()
    #: None if `source` has the order and every condition, and so can take the slice.
    order: Sequence[tuple[int, Term]] | None = None
    later: Sequence[Sequence[Join]] = ()  # joins that neither drop nor repeat a row
    nearest: Nearest | None = None  # gives the rows of `source` their order

    def explain(self, binding: Binding) -> list[str]:
        found = [
            *(self.seed.explain(binding) if self.seed else ()),
            *(self.nearest or self.source).explain(binding),
        ]
        found += (step for tier in self.tiers for join in tier for step in join.explain(binding))
        found += (step for each in self.where.subqueries() for step in each.source.explain(binding))
        found += ["join and sort them in Python" if self.tiers else "sort them in Python"] * bool(self.order)
        found += (step for tier in self.later for join in tier for step in join.explain(binding))
        asked = Tests(tuple(each for each in self.outputs if isinstance(each, Tests)))
        return found + [step for each in asked.subqueries() for step in each.source.explain(binding)]


class Share(NamedTuple):
    """The part of a ranking that one database's leaderboard holds."""

    mirror: Mirror
    board: Board
    scope: bytes
    partitions: Sequence[int]


class SetSizes(NamedTuple):
    """The sizes of a facet's sets."""

    facet: Facet
    among: Filter | None


@dataclass(eq=False)
class Groups:
    """A count or a total per value. Ties, and groups in no order, go by their value with NULL first."""

    source: Find
    board: Board  # describes the groups, whether or not one like it is declared
    order: tuple[Sort, ...]
    loader: Loader
    totals: tuple[bool, ...] = (False, True)  # per column of a result, whether it is the total or the value

    def way(self, binding: Binding) -> Share | SetSizes | Find:
        """A declared leaderboard, else a facet, else the few rows themselves."""
        constant = not (self.source.conditions or self.source.semijoins)
        return self._only_way if constant else self._way(binding)

    @cached_property
    def _only_way(self) -> Share | SetSizes | Find:
        return self._way(Binding(()))

    def _way(self, binding: Binding) -> Share | SetSizes | Find:
        mirror, wanted = self.source.mirror, self.board
        layout, predicate = mirror.layout, self.source.predicate(binding)
        if scoped := scope_of(predicate):
            within, scope = scoped
            for board in layout.boards:
                if (board.column, board.summed, board.within) == (wanted.column, wanted.summed, within):
                    tally.note_used(mirror, [board])
                    alone = within is not None and within is layout.partition_by
                    return Share(
                        mirror, board, scope, [layout.partition(scope)] if alone else range(layout.partitions)
                    )
        for facet in () if wanted.summed else layout.facets:
            if facet.column is wanted.column and facet.whole_values:
                possible, among = access.sizes_filter(layout, predicate)
                if possible:
                    tally.note_used(mirror, [facet, *access.indexes_in(among)])
                    return SetSizes(facet, among)
        if predicate is TRUE:
            raise self.no_board(binding)
        return self.source

    def no_board(self, binding: Binding) -> NoIndex:
        return advice.no_board(self.source.mirror.layout, self.board, self.source.predicate(binding))

    def obstacle(self, to_rows: AboutTheQuery, binding: Binding) -> AboutTheQuery:
        """The lack of a leaderboard if one could rank these rows, or else why they cannot be fetched."""
        lack = self.no_board(binding)
        if isinstance(lack.hint, Addition):
            return lack
        if not isinstance(to_rows.hint, Addition):
            return to_rows
        # Python would still have to group every row, so no index can be promised.
        hint = f"An index for these conditions helps only if at most {MAX_ROWS:,} rows match. {lack.hint}"
        return type(to_rows)(to_rows.reason, hint)

    def explain(self, binding: Binding) -> list[str]:
        way, label = self.way(binding), self.source.mirror.declaration.label
        if isinstance(way, Find):
            try:
                return [*way.explain(binding), "group them in Python"]
            except (NoIndex, PastLimit) as refusal:
                raise self.obstacle(refusal, binding) from None
        if isinstance(way, Share):
            return [*self.source.explain_joins(binding), f"read {way.board.name} ({label})"]
        among = f" among {way.among}" if way.among else ""
        return [*self.source.explain_joins(binding), f"count each value of {way.facet.name}{among} ({label})"]


@dataclass(eq=False)
class Count:
    """The number of rows or groups in the slice. With `any`, only whether there is one."""

    source: Find | Groups | Joined
    any: bool = False

    def explain(self, binding: Binding) -> list[str]:
        source = self.source
        return (
            source.explain(binding, counting=not source.paged)
            if isinstance(source, Find)
            else source.explain(binding)
        )


@dataclass(eq=False)
class Aggregates:
    """One row: of counts, and of the first value in some order."""

    parts: tuple["Count | First", ...]

    def explain(self, binding: Binding) -> list[str]:
        return [step for part in self.parts for step in part.explain(binding)]


@dataclass(eq=False)
class First(Project):
    loader: Loader


@dataclass(eq=False)
class Totals:
    """One row of aggregates, worked out in Python. The source has an output for each that has a column."""

    source: Joined
    functions: tuple[tuple[str, Column | None], ...]
    loader: Loader

    def explain(self, binding: Binding) -> list[str]:
        return [*self.source.explain(binding), "add them up in Python"]


@dataclass(eq=False)
class Ranking:
    """The groups of one or more databases, added up. With `place_of`, only the place of that value."""

    parts: tuple[Groups, ...]
    place_of: tuple[object] | None = None

    def explain(self, binding: Binding) -> list[str]:
        return [step for part in self.parts for step in part.explain(binding)]


@dataclass(eq=False)
class Either:
    """Ways to the same rows. Which is within the limits depends on the data, so each is tried in turn."""

    ways: tuple["Node", ...]

    def explain(self, binding: Binding) -> list[str]:
        refusals = []
        for way in [binding.took[self]] if self in binding.took else self.ways:
            try:
                return way.explain(binding)
            except AboutTheQuery as refusal:
                refusals.append(refusal)
        raise most_useful(refusals)


def most_useful(refusals: Sequence[AboutTheQuery]) -> AboutTheQuery:
    """Of several ways that have failed: the first that an index would open, or else the most promising."""
    if isinstance(refusals[0], Unsupported):  # such as a collation, which the other ways would meet later
        return refusals[0]
    return next((each for each in refusals if isinstance(each.hint, Addition)), refusals[0])


Node = Project | Joined | Groups | Count | Aggregates | Totals | Ranking | Either


class Plan(NamedTuple):
    root: Node
    mirrors: tuple[Mirror, ...]  # all that it reads, the model's own first
    #: Those that it tests, sorts or groups by.
    compared: frozenset[ModelField] = frozenset()
    loader: Loader | None = None  # for the root's rows, unless they are loaded already
    selection: Selection = NO_SELECTION
    names: tuple[str, ...] = ()  # of the attributes, where the rows are the model's own
    #: The columns that Django would load, and that its instances lack.
    defers: tuple[tuple[Mirror, Column], ...] = ()
    #: What the root's rows that tie have in common. None if it does not matter, or none can.
    ties: Callable[[Row], object] | None = None

    def explain(self, binding: Binding) -> str:
        """Raises NotServed if no index serves these values."""
        return "; then ".join(self.root.explain(binding))

    def decoded(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The root's rows as the results need them, but for the loader's converters."""
        if self.loader is None:
            return rows
        rows = self.loader.decoded(rows)
        return rows if self.selection.klass_info else self.trimmed(rows)

    def trimmed(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Decoded rows with only the values that were asked for.

        To save time, an instance's row keeps what follows them in Redis: other columns, and its ticket.
        """
        if self.loader is None or not rows or len(rows[0]) == (width := self.loader.width):
            return rows
        return [row[:width] for row in rows]
