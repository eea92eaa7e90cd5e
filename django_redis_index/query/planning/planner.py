"""Builds the plan for a shape, once. This is the only cache of plans."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter

from django.db import connections
from django.db.models import Model

from django_redis_index._orm import compilers
from django_redis_index._orm.compilers import Selected
from django_redis_index._orm.shapes import (
    Junction,
    Path,
    Reach,
    Shape,
    Sort,
    Subquery,
    compared_fields,
    path_of,
    tests,
)
from django_redis_index._process import owned
from django_redis_index.columns.codecs import scale, sqlite_decimal, value_field
from django_redis_index.columns.column import Column, Row
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import AboutTheQuery, Unsupported, unsupported
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.conditions import Translator, split_joins
from django_redis_index.query.planning.joins import Mirrors, Tables, Unconverted, Wanted
from django_redis_index.query.planning.loading import Loader
from django_redis_index.query.planning.plan import (
    Aggregates,
    Cell,
    Count,
    Either,
    Find,
    First,
    Groups,
    Joined,
    Nearest,
    Node,
    Plan,
    Project,
    Ranking,
    Semijoin,
    Totals,
)
from django_redis_index.schema.registry import declaration_of
from django_redis_index.sync.mirror import Mirror, locate

MAX_PLANS = 4096
_HAS_EXTREMES = ("integer", "float", "decimal", "date", "time", "datetime", "duration", "text")


def new_plan(mirror: Mirror, shape: Shape, mirrors: Mirrors | None = None) -> Plan:
    """Raises NotServed for a shape that Redis never serves. `mirrors` stands in for the related models'."""
    _require_rows(mirror)
    return _Planner(mirror, shape, mirrors or partial(_serving, mirror.alias)).plan()


def _serving(alias: str, model: type[Model]) -> Mirror:
    found = locate(declaration_of(model), database_of(connections[alias]))
    return found.earlier or found


plan_for = owned(lru_cache(maxsize=MAX_PLANS)(new_plan))


def _require_rows(mirror: Mirror) -> None:
    if mirror.declaration.watched:
        raise advice.only_watched(mirror.declaration)


def _key_of(places: Sequence[tuple[Column, int]]) -> Callable[[Row], object]:
    return lambda row: [column.key(row[at]) for column, at in places]


class _Planner:
    def __init__(self, mirror: Mirror, shape: Shape, mirrors: Mirrors) -> None:
        self.mirror, self.layout, self.shape, self._mirrors = mirror, mirror.layout, shape, mirrors
        self.others: list[Mirror] = []
        self.left_out: list[tuple[Mirror, Column]] = []

    def plan(self) -> Plan:
        shape, plan = self.shape, Plan(Either(()), (), frozenset(compared_fields(self.shape)))
        own = {
            self.layout.column(c.field) for c in shape.columns or () if isinstance(c, Reach) and not c.path
        }
        if (
            shape.distinct
            and shape.columns is not None
            and (shape.grouping or not own >= set(self.layout.pk))
        ):
            raise unsupported("distinct() on values without the primary key")
        if shape.returns == "ranking":
            board = self.board()
            source = replace(self.rows(), any_mirrored_row=True)
            loader = Loader((board.column,), self.mirror.alias)
            plan = plan._replace(root=Ranking((Groups(source, board, (Sort(None, True),), loader),)))
        elif shape.grouping:
            groups = self.groups(self.rows())
            plan = plan._replace(
                root=groups if shape.returns == "values" else Count(groups, shape.returns == "exists"),
                ties=self.group_ties(groups),
            )
        elif shape.returns in ("count", "exists"):
            plan = plan._replace(root=self.either(self.count, self.count_joined))
        elif shape.returns == "aggregates":
            plan = plan._replace(root=self.either(self.aggregates, self.totals))
        else:
            plan = self.results(plan)
        return plan._replace(mirrors=tuple(dict.fromkeys([self.mirror, *self.others])))

    def either(self, *makers: Callable[[], Sequence[Node]]) -> Node:
        ways: list[Node] = []
        refusals = []
        for make in makers:
            before = len(self.others)
            try:
                ways += make()
            except AboutTheQuery as refusal:
                refusals.append(refusal)
                del self.others[before:]
        if not ways:  # one that has a fix to offer comes first
            raise max(refusals, key=lambda refusal: bool(refusal.hint))
        return Either(tuple(ways)) if ways[1:] else ways[0]

    def other(self, model: type[Model]) -> Mirror:
        self.others.append(self._mirrors(model))
        _require_rows(self.others[-1])
        return self.others[-1]

    def rows(self) -> Find:
        """The rows by the model's own indexes, with conditions on foreign keys turned into keys."""
        return self.find(self.mirror, self.shape.where)

    def find(self, mirror: Mirror, where: Junction) -> Find:
        own, joined = split_joins(where)
        Translator(mirror.layout, mirror.alias).require_own(own)
        semijoins = []
        for hop, conditions in joined.items():
            other, column = self.other(hop.far.model), mirror.layout.column(hop.near)
            target = other.layout.column(hop.far)
            if target.position < 0 or not column.codec.equal or hop.only:
                raise unsupported(f"a join through {hop.near.name!r}")
            semijoins.append(Semijoin(column, replace(self.find(other, conditions), paged=True), target))
        return Find(mirror, tuple(own), tuple(semijoins), self.shape.distinct)

    @property
    def has_joins(self) -> bool:
        return any(isinstance(each, Subquery) or each.path for each in tests(self.shape.where))

    def joined(self, wanted: Sequence[Wanted], order: Sequence[Sort] | None = None) -> list[Joined]:
        tables = Tables(self.mirror, self.other)
        tables.filter(self.shape.where)
        return tables.ways(tables.outputs(wanted), order, self.shape.backwards, self.shape.distinct)

    def count(self) -> list[Count]:
        shape, exists = self.shape, self.shape.returns == "exists"
        if any(isinstance(each, Reach) and each.path for each in shape.columns or ()):
            raise unsupported("a count of values from other tables")
        rows = self.rows()
        return [
            Count(replace(rows, distinct=True, paged=True) if exists and not shape.paged else rows, exists)
        ]

    def count_joined(self) -> list[Count]:
        wanted = [each for each in self.shape.columns or () if isinstance(each, Reach) and each.path]
        ways = self.joined(wanted) if self.has_joins or wanted else []
        return [Count(each, self.shape.returns == "exists") for each in ways]

    def results(self, plan: Plan) -> Plan:
        shape, order = self.shape, self.shape.order or ()
        wanted: list[Wanted] = [each for each in shape.columns or () if each is not None]
        if shape.columns is None:
            selected = compilers.selected(shape.model, shape.loading, self.mirror.alias)
            kept = self.instances(self.mirror, selected, (), wanted)
            wanted += (
                Unconverted(each) if isinstance(each, Reach) else each for _, each in shape.annotations
            )
            selection = compilers.selection(kept, [name for name, _ in shape.annotations])
            plan = plan._replace(selection=selection, defers=tuple(self.left_out))

        def ordered() -> Find:
            if any(term.path for term in order):
                raise unsupported("ordering by another table's column")
            return replace(self.rows(), order=shape.order, backwards=shape.backwards, paged=shape.paged)

        def decorated() -> list[Joined]:
            tables = Tables(self.mirror, self.other)
            found = tables.decorated(ordered(), tables.outputs(wanted, shape.where))
            return [replace(found, nearest=shape.nearest and Nearest(found.source, shape.nearest.centre))]

        # Rows that tie on a text, or a single one, need no knowledge of its collation.
        by_python = any(
            term.path or not (term.field and self.layout.column(term.field).codec.ordered) for term in order
        )
        own = [each.field for each in wanted if isinstance(each, Reach) and not each.path]
        to_many = any(not hop.forward for each in wanted if isinstance(each, Reach) for hop in each.path)
        may_tie = shape.sql_ties and (to_many or not self.has_total_order)
        tying = [Reach(term.field, term.path) for term in order if term.field and may_tie]
        names = tuple(each.attname for each in own)
        if len(own) == len(wanted) and not (by_python or self.has_joins or shape.nearest):
            columns = [advice.stored(self.layout, each) for each in own]
            tied_by = [advice.stored(self.layout, each.field) for each in tying]
            return plan._replace(
                root=Project(ordered()),
                loader=Loader(columns, self.mirror.alias),
                names=names,
                ties=_key_of([(each, each.position) for each in tied_by]) if may_tie else None,
            )
        width = len(wanted)
        wanted += tying  # the loader leaves them out
        makers: list[Callable[[], list[Joined]]] = [decorated, partial(self.joined, wanted, shape.order)]
        root = self.either(
            *makers[: 1 + bool((by_python or self.has_joins or to_many) and not shape.nearest)]
        )
        first = root.ways[0] if isinstance(root, Either) else root
        assert isinstance(first, Joined)
        cells = [each.column if isinstance(each, Cell) else None for each in first.outputs]
        places = [(each, at) for at, each in enumerate(cells) if each and at >= width]
        loader = Loader(cells[:width], self.mirror.alias, picked=True)
        return plan._replace(root=root, loader=loader, names=names, ties=_key_of(places) if may_tie else None)

    @property
    def has_total_order(self) -> bool:
        """Whether no two rows of the model can tie."""
        columns = {self.layout.column(t.field) for t in self.shape.order or () if t.field and not t.path}
        return columns.issuperset(self.layout.pk) or any(
            each.unique and not each.nullable for each in columns
        )

    def group_ties(self, groups: Groups) -> Callable[[Row], object] | None:
        if not self.shape.sql_ties or any(term.field for term in groups.order):
            return None
        known = groups.order and True in groups.totals
        return itemgetter(groups.totals.index(True)) if known else _key_of([])

    def instances(self, mirror: Mirror, selected: Selected, path: Path, wanted: list[Wanted]) -> Selected:
        """A column that is kept out of Redis is deferred, unless `only()` has named it."""
        by_field = mirror.layout.by_field
        fields = tuple(each for each in selected.fields if selected.named or by_field[each].position >= 0)
        wanted += (Reach(each, path) for each in fields)
        self.left_out += ((mirror, by_field[each]) for each in selected.fields if each not in fields)
        related = []
        for each in selected.related:
            assert each.hop
            if each.hop.far.model is not each.model._meta.concrete_model:
                raise unsupported(f"select_related() of {each.model._meta.label} by a field of its parent")
            related.append(self.instances(self.other(each.model), each, (*path, each.hop), wanted))
        return selected._replace(fields=fields, related=tuple(related))

    def aggregates(self) -> list[Aggregates]:
        if any(function == "Sum" or (reach and reach.path) for function, reach in self.shape.aggregates):
            return []
        rows = self.rows()
        return [Aggregates(tuple(self.aggregate(rows, *each) for each in self.shape.aggregates))]

    def aggregate(self, rows: Find, function: str, reach: Reach | None) -> Count | First:
        column = advice.stored(self.layout, reach.field) if reach else None
        known = replace(rows, not_null=column if column and column.nullable else None)
        if column is None or function == "Count":
            return Count(known)
        order = (Sort(column.field, function == "Max"),)
        return First(
            replace(known, distinct=True, order=order, paged=True), self.extremes([(function, column)])
        )

    def totals(self) -> list[Totals]:
        asked = self.shape.aggregates
        if not (self.has_joins or any(function == "Sum" or (r and r.path) for function, r in asked)):
            return []
        ways = self.joined([reach for _, reach in asked if reach])
        cells = (each.column for each in ways[0].outputs if isinstance(each, Cell))
        functions = tuple((function, next(cells) if reach else None) for function, reach in asked)
        return [Totals(each, functions, self.extremes(functions, picked=True)) for each in ways]

    def extremes(self, functions: Sequence[tuple[str, Column | None]], picked: bool = False) -> Loader:
        """Loads the values of Min and Max, and refuses any aggregate that only the database can work out."""
        sqlite, alias, columns = self.layout.dialect.vendor == "sqlite", self.mirror.alias, []
        for function, column in functions:
            if column and function != "Count":
                kind, decimal = column.codec.kind, sqlite and column.codec.kind == "decimal"
                exact = (
                    kind in ("integer", "decimal") and not decimal
                    if function == "Sum"
                    else kind in _HAS_EXTREMES
                )
                custom = (decimal or function == "Sum") and Loader((column,), alias).converters
                if function == "Sum":
                    self.require_typed_sum(column)
                if custom or not (exact and column.codec.ordered):
                    raise unsupported(f"{function} of {column.field.name!r}")
                if decimal:  # Django rounds only a plain column to its decimal places
                    column = replace(column, codec=replace(column.codec, load=sqlite_decimal))
            columns.append(column if function in ("Min", "Max") else None)
        return Loader(columns, alias, picked=picked)

    def require_typed_sum(self, column: Column) -> None:
        """A server may sum integers as a decimal, which Django makes an integer only for an IntegerField."""
        kind = column.field.get_internal_type()
        if self.layout.dialect.vendor != "sqlite" and not kind.endswith(("IntegerField", "DecimalField")):
            raise unsupported(f"Sum of {column.field.name!r}")

    def board(self) -> Board:
        layout, grouping = self.layout, self.shape.grouping
        assert grouping
        column = Translator(layout, self.mirror.alias).column(grouping.field, grouping.path)
        summed = layout.column(grouping.of) if grouping.of and not grouping.counted else None
        for each in filter(None, (column, summed)):
            if each.position < 0:
                raise advice.not_stored(layout, each)
        if not column.codec.equal or (column.codec.kind == "address" and not column.codec.ordered):
            raise advice.incomparable(layout, column, "grouping by")
        if column.codec.kind == "decimal" and value_field(column.field).decimal_places is None:
            raise unsupported("grouping by a decimal with no decimal_places, which has many spellings")
        places = scale(summed.field) if summed else 0
        if places is None:
            raise unsupported("a sum that is not of integers or decimals")
        return Board("", column, summed, None, places)

    def groups(self, rows: Find) -> Groups:
        shape, board = self.shape, self.board()
        if board.summed:
            self.require_typed_sum(board.summed)
        for refusal in self._group_refusals(board):
            raise refusal
        totals = tuple(each is None for each in shape.columns or ())
        return Groups(rows, board, shape.order or (), Loader((board.column,), self.mirror.alias), totals)

    def _group_refusals(self, board: Board) -> Iterator[Unsupported]:
        shape, layout, grouping = self.shape, self.layout, self.shape.grouping
        assert grouping
        for hop in grouping.path:
            shared = any(hop in path_of(test) for test in tests(shape.where))
            if shared or hop.inner or not layout.dialect.is_unique(hop.far, grouping.field):
                yield unsupported("grouping by the many-to-many links that the query also filters")
        if grouping.of and layout.column(grouping.of).nullable:
            yield unsupported(f"a count or sum per value of {grouping.of.name!r}, which can be NULL")
        if board.summed and board.summed.codec.kind == "decimal" and layout.dialect.vendor == "sqlite":
            yield unsupported("SQLite's Sum of decimals, which adds floats", "Use redis_top().")
        for field, _, _, path in shape.order or ():
            if field is None:
                continue
            if path or board.column.many or layout.column(field) is not board.column:
                yield unsupported("ordering groups by another field")
            if not board.column.codec.ordered:
                yield advice.incomparable(layout, board.column, "ordering by")
