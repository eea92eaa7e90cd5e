"""Builds the plan for a shape, once. This is the only cache of plans."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from django.db import connections
from django.db.models import Model

from django_redis_index._orm import compilers
from django_redis_index._orm.compilers import Selected
from django_redis_index._orm.shapes import Junction, Shape, Sort, compared_fields, comparisons
from django_redis_index.columns.codecs import ModelField, scale, sqlite_decimal, value_field
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import Unsupported, unsupported
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.conditions import Translator, split_joins
from django_redis_index.query.planning.loading import Loader
from django_redis_index.query.planning.plan import (
    Aggregates,
    Count,
    Find,
    Groups,
    Join,
    Plan,
    Project,
    Ranking,
    Semijoin,
)
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync.mirror import Mirror, locate

MAX_PLANS = 4096
_HAS_EXTREMES = ("integer", "float", "decimal", "date", "time", "datetime", "duration", "text")


def declaration_of(model: type[Model]) -> Declaration:
    declaration = registry.find(model)
    if declaration is None:
        raise Unsupported(f"{model._meta.label} is not mirrored.", "Add RedisIndexMixin, or register() it.")
    return declaration


@lru_cache(maxsize=MAX_PLANS)
def plan_for(mirror: Mirror, shape: Shape) -> Plan:
    """Raises NotServed for a shape that Redis never serves."""
    return _Planner(mirror, shape).plan()


class _Planner:
    def __init__(self, mirror: Mirror, shape: Shape) -> None:
        self.mirror, self.layout, self.shape = mirror, mirror.layout, shape
        self.others: list[Mirror] = []

    def plan(self) -> Plan:
        shape, layout, selection = self.shape, self.layout, compilers.NO_SELECTION
        if shape.distinct and shape.columns is not None:
            columns = {layout.column(field) for field in shape.columns if field and not shape.grouping}
            if not columns.issuperset(layout.pk):
                raise unsupported("distinct() on values without the primary key")
        rows = self.find(self.mirror, shape.where)
        ordered = replace(rows, order=shape.order, backwards=shape.backwards, paged=shape.paged)
        root: Project | Groups | Count | Aggregates | Ranking
        if shape.question == "ranking":
            board = self.board()
            source, loader = (
                replace(rows, any_mirrored_row=True),
                Loader(layout, (board.column,), self.mirror.alias),
            )
            root = Ranking((Groups(source, board, (Sort(None, True),), loader),))
        elif shape.grouping:
            root = (
                self.groups(rows)
                if shape.question == "values"
                else Count(self.groups(rows), shape.question == "exists")
            )
        elif shape.question == "exists" and not shape.paged:
            root = Count(replace(rows, distinct=True, paged=True), any=True)
        elif shape.question in ("count", "exists"):
            root = Count(rows, shape.question == "exists")
        elif shape.question == "aggregates":
            root = Aggregates(tuple(self.aggregate(rows, *each) for each in shape.aggregates))
        elif shape.columns is not None:
            root = Project(
                ordered, Loader(layout, tuple(map(layout.column, shape.columns)), self.mirror.alias)
            )
        else:
            selected = compilers.selected(shape.model, shape.loading, self.mirror.alias)
            kept, loader, joins = self.instances(self.mirror, selected)
            root, selection = Project(ordered, loader, joins), compilers.selection(kept)
        return Plan(root, tuple(dict.fromkeys(self.others)), selection, frozenset(compared_fields(shape)))

    def other(self, model: type[Model]) -> Mirror:
        self.others.append(locate(declaration_of(model), database_of(connections[self.mirror.alias])))
        return self.others[-1]

    def find(self, mirror: Mirror, where: Junction) -> Find:
        own, joined = split_joins(where)
        semijoins = []
        for hop, tests in joined.items():
            other, column = self.other(hop.field.related_model), mirror.layout.column(hop.field)
            target = other.layout.column(hop.field.target_field)
            if target.position < 0 or not column.codec.equal:
                raise unsupported(f"a join through {hop.field.name!r}")
            semijoins.append(Semijoin(column, replace(self.find(other, tests), paged=True), target))
        return Find(mirror, tuple(own), tuple(semijoins), self.shape.distinct)

    def instances(self, mirror: Mirror, selected: Selected) -> tuple[Selected, Loader, tuple[Join, ...]]:
        """A column that is kept out of Redis is deferred, unless `only()` has named it."""
        by_field = mirror.layout.by_field
        fields = tuple(each for each in selected.fields if selected.named or by_field[each].position >= 0)
        related, joins = [], []
        for each in selected.related:
            link = each.link
            if link not in fields or not link.db_constraint:
                raise unsupported(
                    f"select_related({link.name!r})", "Only foreign keys that are loaded are followed."
                )
            if not link.target_field.primary_key:
                raise unsupported(f"select_related({link.name!r}), which does not lead to another row's pk")
            other = self.other(each.model)
            kept, loader, deeper = self.instances(other, each)
            related.append(kept)
            joins.append(Join(by_field[link], other, loader, deeper))
        loader = Loader(mirror.layout, tuple(by_field[each] for each in fields), mirror.alias)
        return selected._replace(fields=fields, related=tuple(related)), loader, tuple(joins)

    def aggregate(self, rows: Find, function: str, field: "ModelField | None") -> Count | Project:
        column = self.layout.column(field) if field else None
        known = replace(rows, not_null=column if column and column.nullable else None)
        if column is None or function == "Count":
            return Count(known)
        loader = Loader(self.layout, (column,), self.mirror.alias)
        if column.codec.kind not in _HAS_EXTREMES or not column.codec.ordered:
            raise unsupported(f"{function} of {column.field.name!r}")
        if column.codec.kind == "decimal" and self.layout.dialect.vendor == "sqlite":
            if loader.converters:
                raise unsupported(f"{function} of a custom decimal on SQLite")
            loader.loads = [(0, sqlite_decimal)]  # Django rounds only a plain column to its decimal places
        return Project(
            replace(known, distinct=True, order=(Sort(field, function == "Max"),), paged=True), loader
        )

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
        shape, layout, board = self.shape, self.layout, self.board()
        for refusal in self._group_refusals(board):
            raise refusal
        totals = tuple(field is None for field in shape.columns or ())
        return Groups(
            rows, board, shape.order or (), Loader(layout, (board.column,), self.mirror.alias), totals
        )

    def _group_refusals(self, board: Board) -> Iterator[Unsupported]:
        shape, layout, grouping = self.shape, self.layout, self.shape.grouping
        assert grouping
        for hop in grouping.path:
            shared = any(hop in test.path for test in comparisons(shape.where))
            if shared or hop.inner or not layout.dialect.is_unique(hop.field, grouping.field):
                yield unsupported("grouping by the many-to-many links that the query also filters")
        if grouping.of and layout.column(grouping.of).nullable:
            yield unsupported(f"a count or sum per value of {grouping.of.name!r}, which can be NULL")
        if board.summed and board.summed.codec.kind == "decimal" and layout.dialect.vendor == "sqlite":
            yield unsupported("SQLite's Sum of decimals, which adds floats", "Use redis_top().")
        for field in filter(None, (term.field for term in shape.order or ())):
            if board.column.many or layout.column(field) is not board.column:
                yield unsupported("ordering groups by another field")
            if not board.column.codec.ordered:
                yield advice.incomparable(layout, board.column, "ordering by")
