"""Reads Django's `Query` into a shape and its values, and refuses whatever it does not fully understand.

Queries that differ only in their values, and in where their page starts, have the same shape.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from django.db.models import Count, Exists, F, Max, Min, Model, OrderBy, Sum, Value, lookups
from django.db.models.expressions import Col, ColPairs, Ref, Star
from django.db.models.fields import related_lookups, tuple_lookups
from django.db.models.functions import ExtractYear, TruncDate
from django.db.models.sql import AggregateQuery, Query
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import Join
from django.db.models.sql.where import AND, OR, NothingNode, WhereNode

from django_redis_index.columns.codecs import ModelField
from django_redis_index.exceptions import unsupported

#: A slice that ends here or before is a page.
PAGE_ROWS = 1000
#: What a `Query` may hold. We read these, refuse them, or have no need of them. Others may change its rows.
KNOWN_STATE = frozenset(
    """
    _annotation_select_cache _extra_select_cache _filtered_relations alias_cols alias_map alias_prefix
    alias_refcount annotation_select_mask annotations base_table combinator combinator_all combined_queries
    compiler contains_subquery default_cols default_ordering deferred_loading distinct distinct_fields
    empty_result_set_value explain_info external_aliases extra extra_order_by extra_select_mask extra_tables
    filter_is_sticky group_by high_mark low_mark max_depth model order_by select select_for_no_key_update
    select_for_update select_for_update_nowait select_for_update_of select_for_update_skip_locked
    select_related selected standard_ordering subq_aliases subquery table_map used_aliases values_select where
    _lookup_joins _redis_index_calls contains_aggregate contains_column_references contains_over_clause
    convert_value output_field
    """.split()  # noqa: SIM905
)
_LOOKUPS = {
    getattr(module, name)
    for module, names in {
        lookups: "Exact GreaterThan GreaterThanOrEqual LessThan LessThanOrEqual In Range IsNull IExact "
        "StartsWith IStartsWith IntegerFieldExact IntegerGreaterThan IntegerGreaterThanOrEqual "
        "IntegerLessThan IntegerLessThanOrEqual YearExact YearGt YearGte YearLt YearLte",
        related_lookups: "RelatedExact RelatedGreaterThan RelatedGreaterThanOrEqual RelatedLessThan "
        "RelatedLessThanOrEqual RelatedIn RelatedIsNull",
    }.items()
    for name in names.split()
}
_TRANSFORMS = {TruncDate: "date", ExtractYear: "year"}


_FUNCTIONS = {Count: "Count", Min: "Min", Max: "Max"}


class Hop(NamedTuple):
    """One join. `field` is a foreign key, or for `many` the through table's key to our model."""

    field: Any
    alias: str
    many: bool
    inner: bool


class Comparison(NamedTuple):
    """A field against a value that Django has prepared. In a shape, that value's position."""

    field: ModelField
    lookup: str
    value: Any
    transform: str = ""
    path: tuple[Hop, ...] = ()


class Junction(NamedTuple):
    children: tuple["Condition", ...]
    any: bool = False
    negated: bool = False


class Linked(NamedTuple):
    """`EXISTS` over a through table, which is how Django excludes by a many-to-many field."""

    comparison: Comparison


Condition: TypeAlias = Comparison | Junction | Linked


class Sort(NamedTuple):
    field: "ModelField | None"  # None stands for the total of a grouped query
    descending: bool
    nulls_first: bool | None = None


class Grouping(NamedTuple):
    """`values(field).annotate(name=Count("pk"))`, or a `Sum` or a `Count` of the field `of`."""

    field: ModelField
    path: tuple[Hop, ...]
    of: "ModelField | None"
    counted: bool = False


class Loading(NamedTuple):
    """What `only()`, `defer()` and `select_related()` have asked for."""

    names: frozenset[str] = frozenset()
    deferring: bool = True
    related: bool | tuple[str, ...] = False


Question = Literal["instances", "values", "count", "exists", "aggregates", "ranking"]


class Shape(NamedTuple):
    question: Question
    model: type[Model]
    where: Junction
    order: tuple[Sort, ...] | None = None  # None: any order will do
    backwards: bool = False
    paged: bool = False
    distinct: bool = False
    columns: "tuple[ModelField | None, ...] | None" = None  # of values(); None stands for a group's total
    loading: Loading = Loading()
    grouping: Grouping | None = None
    aggregates: "tuple[tuple[str, ModelField | None], ...]" = ()  # None: of rows


class Request(NamedTuple):
    shape: Shape
    values: Sequence[object]
    start: int = 0
    stop: int | None = None


def is_page(start: int, stop: int | None) -> bool:
    return bool(start) or (stop is not None and stop <= PAGE_ROWS)


def comparisons(node: Condition) -> Iterator[Comparison]:
    if isinstance(node, Junction):
        for child in node.children:
            yield from comparisons(child)
    else:
        yield node.comparison if isinstance(node, Linked) else node


def compared_fields(shape: Shape) -> Iterator[ModelField]:
    yield from (test.field for test in comparisons(shape.where))
    yield from (term.field for term in shape.order or () if term.field)
    yield from (field for _, field in shape.aggregates if field)
    yield from [shape.grouping.field] if shape.grouping else ()


def filled(node: Any, values: Sequence[object]) -> Any:
    """A shape's condition with the values in place of their positions."""
    if type(node) is Comparison:
        return Comparison(*node[:2], values[node.value], *node[3:])
    if type(node) is Linked:
        return Linked(filled(node.comparison, values))
    return Junction(tuple([filled(child, values) for child in node.children]), *node[1:])


def is_standard_lookup(lookup_class: type | None) -> bool:
    return lookup_class in _LOOKUPS


def is_plain_column(field: Any) -> bool:
    """Whether SQL selects the column as it is stored, with no function around it."""
    return type(field.get_col(field.model._meta.db_table)) is Col


def conditions_of(query: Query) -> Junction:
    reader = _Reader(query)
    return cast(Junction, filled(reader.where(), reader.values))


def rows_request(query: Query, any_order: bool) -> Request:
    reader = _Reader(query)
    grouping, columns = reader.grouping(query.annotations), reader.columns()
    order = tuple(reader.order())
    shape = Shape(
        "instances" if columns is None else "values",
        reader.model,
        reader.where(),
        None if any_order and not grouping else order,
        not query.standard_ordering,
        is_page(query.low_mark, query.high_mark),
        query.distinct,
        columns,
        _loading(query) if columns is None else Loading(),
        grouping,
    )
    return Request(shape, reader.values, query.low_mark, query.high_mark)


def single_request(outer: Any) -> Request:
    """For the query that `count()`, `exists()` or `aggregate()` has made."""
    query = outer.inner_query if type(outer) is AggregateQuery else outer
    reader, asked = _Reader(query), list(outer.annotation_select.values())
    exists = [type(each) for each in asked] == [Value]
    # Of the annotations, some are the question, and some carry its columns out of a subquery.
    own = {
        name: each
        for name, each in query.annotations.items()
        if not (query is outer and name in outer.annotation_select)
    }
    grouping = reader.grouping({name: each for name, each in own.items() if not name.startswith("__col")})
    aggregates = () if exists else tuple(map(reader.aggregate, asked))
    counting = exists or aggregates == (("Count", None),)
    if not counting and (grouping or query.is_sliced or (query.distinct and not query.default_cols)):
        raise unsupported("aggregates over a slice, over groups or over distinct values")
    order = tuple(reader.order())  # it can split groups
    columns = reader.selected() if query.distinct and query.select else None
    shape = Shape(
        "exists" if exists else "count" if counting else "aggregates",
        reader.model,
        reader.where(),
        order,
        paged=bool(query.low_mark) and exists,
        distinct=query.distinct,
        columns=columns,
        grouping=grouping,
        aggregates=() if counting else aggregates,
    )
    return Request(shape, reader.values, query.low_mark, query.high_mark)


def ranking_request(query: Query, grouping: Grouping) -> Request:
    reader = _Reader(query)
    if reader.grouping(query.annotations):
        raise unsupported("a ranking of groups")
    return Request(
        Shape("ranking", reader.model, reader.where(), distinct=query.distinct, grouping=grouping),
        reader.values,
    )


def _paths(related: dict[str, Any]) -> Iterator[str]:
    for name, deeper in related.items():
        yield from [f"{name}__{rest}" for rest in _paths(deeper)] or [name]


def _loading(query: Query) -> Loading:
    (names, deferring), related = query.deferred_loading, query.select_related
    return Loading(
        frozenset(names), deferring, related if isinstance(related, bool) else tuple(_paths(related))
    )


def ordering(query: Any) -> tuple[Any, ...]:
    """The terms that order the query: its own, or else the model's."""
    if query.order_by or not query.default_ordering or query.group_by:
        return tuple(query.order_by)
    return tuple(query.get_meta().ordering or ())


def sort_fields(model: Any, name: str) -> tuple[Any, ...] | None:
    """The model's own columns that `order_by(name)` sorts by, or None if it takes more than those."""
    options = model._meta
    if name == "pk":
        return tuple(options.pk_fields)
    for each in options.concrete_fields:
        # By its name, a foreign key sorts as the other model's Meta.ordering says.
        by_name = name == each.name and not (each.is_relation and each.related_model._meta.ordering)
        if by_name or name == each.attname:
            return (each,)
    return None


def _is_value(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else (value,)
    return not any(hasattr(item, "resolve_expression") or hasattr(item, "as_sql") for item in items)


class _Reader:
    def __init__(self, query: Any, values: list[object] | None = None) -> None:
        kind: object = query.__class__
        if kind is not Query or not vars(query).keys() <= KNOWN_STATE:
            unknown = ", ".join([query.__class__.__name__, *sorted(vars(query).keys() - KNOWN_STATE)])
            raise unsupported(f"a query that another package has changed ({unknown})")
        for present, what in (
            (query.combinator, "union(), intersection() or difference()"),
            (query.select_for_update, "select_for_update()"),
            (query.extra or query.extra_tables or query.extra_order_by, "extra()"),
            (query.distinct_fields, "distinct() on fields"),
            (query._filtered_relations, "FilteredRelation"),
        ):
            if present:
                raise unsupported(what)
        self.query: Any = query
        self.model: type[Model] = query.model
        self.values = [] if values is None else values
        self.seen: set[str] = set()

    def path(self, alias: str) -> tuple[Hop, ...]:
        self.seen.add(alias)
        join = self.query.alias_map.get(alias)
        if not isinstance(join, Join):
            return ()
        link: Any = join.join_field
        before = self.path(join.parent_alias)
        if link.concrete and link.remote_field.parent_link:
            return before
        if link.concrete and link.db_constraint:
            return (*before, Hop(link, alias, False, join.join_type == INNER))
        if link.one_to_many and link.auto_created:
            return (*before, Hop(link.field, alias, True, join.join_type == INNER))
        raise unsupported(f"a join through {link.name!r}")

    def where(self) -> Junction:
        """Read last: a join that nothing has read by then can still repeat rows or drop them."""
        where = self.junction(self.query.where)
        for alias, join in self.query.alias_map.items():
            unread = self.query.alias_refcount[alias] and alias not in self.seen
            if unread and isinstance(join, Join) and self.path(alias):
                raise unsupported(f"a join to {join.table_name}")
        return where

    def position(self, value: object) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def junction(self, node: Any) -> Junction:
        if node.connector not in (AND, OR):
            raise unsupported(f"conditions joined by {node.connector}")
        children = tuple(self.condition(child) for child in node.children)
        return Junction(children, node.connector == OR and bool(children), node.negated and bool(children))

    def condition(self, node: Any) -> Condition:
        kind = type(node)
        if kind is WhereNode:
            return self.junction(node)
        if kind is NothingNode:
            return Junction((), any=True)
        if kind is lookups.Exact and type(node.lhs) is Exists and node.rhs is True:
            return self.linked(node.lhs.query)
        if kind in (tuple_lookups.TupleExact, tuple_lookups.TupleIn):
            return self.composite(node)
        if kind not in _LOOKUPS:
            name = getattr(node, "lookup_name", None)
            raise unsupported(f"the lookup {name!r}" if name else "this kind of condition")
        if not _is_value(node.rhs):
            raise unsupported("a comparison with an expression or a subquery")
        column, transform = node.lhs, _TRANSFORMS.get(type(node.lhs), "")
        if transform and column.tzinfo is None:
            column = column.lhs
        if type(column) is not Col:
            raise unsupported(f"a condition on {type(column).__name__}()")
        value = self.position(node.rhs)
        return Comparison(column.target, node.lookup_name, value, transform, self.path(column.alias))

    def composite(self, node: Any) -> Junction:
        keys = node.rhs if node.lookup_name == "in" else [node.rhs]
        plain = type(node.lhs) is ColPairs and isinstance(keys, list | tuple) and all(map(_is_value, keys))
        if not plain or self.path(node.lhs.alias) or any(None in key for key in keys):
            raise unsupported("this comparison of a composite key")
        targets = node.lhs.targets
        rows = (
            tuple(
                Comparison(f, "exact", self.position(f.get_prep_value(v)))
                for f, v in zip(targets, key, strict=True)
            )
            for key in keys
        )
        return Junction(tuple(map(Junction, rows)), any=True)

    def linked(self, inner: Any) -> Linked:
        """Recognise `EXISTS(through WHERE target <lookup> AND source = outer.pk)`, and nothing else."""
        tests = inner.where.children
        tables = [alias for alias, uses in inner.alias_refcount.items() if uses]
        simple = len(tests) == 2 and len(tables) == 1 and inner.where.connector == AND
        if simple and not (inner.where.negated or inner.low_mark or inner.group_by or inner.combinator):
            link = tests[1]
            correlated = type(link) is related_lookups.RelatedExact and type(link.rhs) is Col
            if correlated and type(link.lhs) is Col and link.rhs.alias == self.query.base_table:
                test = _Reader(inner, self.values).condition(tests[0])
                ours = (
                    link.lhs.alias == tables[0] and link.rhs.target == cast(Any, link.lhs.target).target_field
                )
                if ours and isinstance(test, Comparison):
                    return Linked(test._replace(path=(Hop(link.lhs.target, "", True, True),)))
        raise unsupported("a subquery")

    def order(self) -> Iterator[Sort]:
        flip = not self.query.standard_ordering
        for term in ordering(self.query):
            if isinstance(term, str):
                name, descending, nulls = term.removeprefix("-"), term.startswith("-"), None
            else:
                by = term.asc() if type(term) is F else term
                if type(by) is not OrderBy or type(by.expression) is not F:
                    raise unsupported("ordering by an expression")
                name, descending = vars(by.expression)["name"], by.descending
                nulls = (bool(by.nulls_first) != flip) if by.nulls_first or by.nulls_last else None
            fields = (None,) if name in self.query.annotations else sort_fields(self.query.model, name)
            if fields is None:
                raise unsupported(f"ordering by {name!r}", "Order by the model's own columns.")
            yield from (Sort(each, descending != flip, nulls) for each in fields)

    def grouping(self, annotations: dict[str, Any]) -> Grouping | None:
        query = self.query
        if not annotations and query.group_by is None:
            return None
        grouped = isinstance(query.group_by, tuple) and len(query.group_by) == len(annotations) == 1
        if grouped and tuple(query.select) in ((), query.group_by) and not query.default_cols:
            (total,), (column,) = annotations.values(), query.group_by
            source = _source(total) if type(total) in (Count, Sum) else None
            if source is not None and type(column) is Col:
                own = type(source) is Col and not self.path(source.alias) and not source.target.null
                if type(total) is Count and (type(source) is Star or (own and source.target.primary_key)):
                    return Grouping(column.target, self.path(column.alias), None)
                if own and (type(total) is Count or total.output_field is source.output_field):
                    return Grouping(
                        column.target, self.path(column.alias), source.target, type(total) is Count
                    )
        raise unsupported(f"the annotation{'s' * (len(annotations) > 1)} {', '.join(map(repr, annotations))}")

    def aggregate(self, function: Any) -> "tuple[str, ModelField | None]":
        source: Any = _source(function) if type(function) in _FUNCTIONS else None
        source = source.get_source_expressions()[0] if type(source) is Ref else source
        if type(function) is Count and type(source) is Star:
            return "Count", None
        own = type(source) is Col and not self.path(source.alias)
        if not own or function.output_field not in (Count.output_field, source.output_field):
            raise unsupported("aggregates other than a plain Min, Max or Count of a column")
        return _FUNCTIONS[type(function)], source.target

    def selected(self) -> "tuple[ModelField, ...]":
        grouped = self.query.group_by is not None
        if any(
            type(each) is not Col or (self.path(each.alias) and not grouped) for each in self.query.select
        ):
            raise unsupported("values() of other tables, composite keys or transforms")
        return tuple([each.target for each in self.query.select])

    def columns(self) -> "tuple[ModelField | None, ...] | None":
        query = self.query
        if query.default_cols:
            return None
        selected = self.selected()
        if len(selected) != len(query.values_select) or len(set(query.values_select)) < len(selected):
            raise unsupported("values() that repeats a field")
        found = {
            **dict(zip(query.values_select, selected, strict=True)),
            **dict.fromkeys(query.annotation_select),
        }
        return tuple([found[name] for name in query.selected or found])


def _source(function: Any) -> Any:
    """What an aggregate is taken of. None if it has a filter, a default or `distinct`."""
    plain = function.filter is None and function.default is None and not function.distinct
    return function.get_source_expressions()[0] if plain else None
