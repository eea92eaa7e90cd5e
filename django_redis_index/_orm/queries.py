"""Reads Django's `Query` into plain values, and refuses whatever it does not fully understand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Count, Exists, F, OrderBy, Sum, lookups
from django.db.models.expressions import Col, ColPairs, Star
from django.db.models.fields import related_lookups, tuple_lookups
from django.db.models.functions import ExtractYear, TruncDate
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import Join
from django.db.models.sql.where import AND, OR, NothingNode, WhereNode

from django_redis_index.exceptions import unsupported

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


class Hop(NamedTuple):
    """One join. `field` is a foreign key, or for `many` the through table's key to our model."""

    field: Any
    alias: str
    many: bool
    inner: bool


class Comparison(NamedTuple):
    """A field against a value that Django has already prepared."""

    field: Any
    lookup: str
    value: Any
    transform: str = ""
    path: tuple[Hop, ...] = ()


class Junction(NamedTuple):
    children: tuple[Any, ...]
    any: bool = False
    negated: bool = False


class Linked(NamedTuple):
    """`EXISTS` over a through table, which is how Django excludes by a many-to-many field."""

    comparison: Comparison


class Sort(NamedTuple):
    field: Any  # None stands for the aggregate of a grouped query
    descending: bool
    nulls_first: bool | None = None


class Grouping(NamedTuple):
    """`values(field).annotate(name=Count("pk"))`, or with `summed` a `Sum`."""

    field: Any
    path: tuple[Hop, ...]
    summed: Any


@dataclass(slots=True)
class Reading:
    model: Any
    where: Junction
    order: tuple[Sort, ...] = ()
    start: int = 0
    stop: int | None = None
    backwards: bool = False
    distinct: bool = False
    values: dict[str, Any] | None = None  # name -> field, or None for the aggregate
    mask: dict[Any, Any] = field(default_factory=dict)  # only() and defer(); empty means every field
    only: bool = False  # the mask's fields were asked for by name
    related: dict[str, Any] = field(default_factory=dict)
    grouping: Grouping | None = None


def is_standard_lookup(lookup_class: type | None) -> bool:
    return lookup_class in _LOOKUPS


def is_plain_column(field: Any) -> bool:
    """Whether SQL selects the column as it is stored, with no function around it."""
    return type(field.get_col(field.model._meta.db_table)) is Col


def read(query: Any) -> Reading:
    for present, what in (
        (query.combinator, "union(), intersection() or difference()"),
        (query.select_for_update, "select_for_update()"),
        (query.extra or query.extra_tables or query.extra_order_by, "extra()"),
        (query.distinct_fields, "distinct() on fields"),
        (query._filtered_relations, "FilteredRelation"),
        (query.select_related is True, "select_related() without field names"),
    ):
        if present:
            raise unsupported(what)
    reader = _Reader(query)
    grouping = reader.grouping()
    reading = Reading(
        query.model,
        reader.junction(query.where),
        tuple(reader.order()),
        query.low_mark,
        query.high_mark,
        not query.standard_ordering,
        query.distinct,
        reader.values(),
        query.get_select_mask(),
        not query.deferred_loading[1],
        query.select_related or {},
        grouping,
    )
    reader.refuse_unread_joins()
    return reading


def ordering(query: Any) -> tuple[Any, ...]:
    """The terms that order the query: its own, or else the model's."""
    if query.order_by or not query.default_ordering or query.group_by:
        return tuple(query.order_by)
    return tuple(query.get_meta().ordering)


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


def _target(column: Any) -> Any:
    return column.target


class _Reader:
    def __init__(self, query: Any) -> None:
        self.query = query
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

    def refuse_unread_joins(self) -> None:
        # A join that no condition reads can still repeat rows or drop them.
        for alias, join in self.query.alias_map.items():
            unread = self.query.alias_refcount[alias] and alias not in self.seen
            if unread and isinstance(join, Join) and self.path(alias):
                raise unsupported(f"a join to {join.table_name}")

    def junction(self, node: Any) -> Junction:
        if node.connector not in (AND, OR):
            raise unsupported(f"conditions joined by {node.connector}")
        children = tuple(self.condition(child) for child in node.children)
        return Junction(children, node.connector == OR and bool(children), node.negated and bool(children))

    def condition(self, node: Any) -> Any:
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
        return Comparison(column.target, node.lookup_name, node.rhs, transform, self.path(column.alias))

    def composite(self, node: Any) -> Junction:
        keys = node.rhs if node.lookup_name == "in" else [node.rhs]
        plain = type(node.lhs) is ColPairs and isinstance(keys, list | tuple) and all(map(_is_value, keys))
        if not plain or self.path(node.lhs.alias) or any(None in key for key in keys):
            raise unsupported("this comparison of a composite key")
        targets = node.lhs.targets
        rows = (
            tuple(Comparison(f, "exact", f.get_prep_value(v)) for f, v in zip(targets, key, strict=True))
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
                test = _Reader(inner).condition(tests[0])
                ours = link.lhs.alias == tables[0] and link.rhs.target == _target(link.lhs).target_field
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

    def grouping(self) -> Grouping | None:
        query = self.query
        if not query.annotations and query.group_by is None:
            return None
        grouped = isinstance(query.group_by, tuple) and len(query.group_by) == len(query.select) == 1
        if grouped and len(query.annotations) == 1 and query.group_by == tuple(query.select):
            (total,), (column,) = query.annotations.values(), query.select
            source: Any = total.get_source_expressions()[0] if type(total) in (Count, Sum) else None
            plain = source is not None and total.filter is None and total.default is None
            if plain and not total.distinct and type(column) is Col:
                own = type(source) is Col and not self.path(source.alias) and not source.target.null
                if type(total) is Count and (own or type(source) is Star):
                    return Grouping(column.target, self.path(column.alias), None)
                if own and total.output_field is source.output_field:
                    return Grouping(column.target, self.path(column.alias), source.target)
        raise unsupported("these annotations")

    def values(self) -> dict[str, Any] | None:
        query = self.query
        if query.default_cols:
            return None
        grouped = query.group_by is not None
        if any(type(each) is not Col or (self.path(each.alias) and not grouped) for each in query.select):
            raise unsupported("values() of other tables, composite keys or transforms")
        if len(query.select) != len(query.values_select) or len(set(query.values_select)) < len(query.select):
            raise unsupported("values() that repeats a field")
        found = {name: each.target for name, each in zip(query.values_select, query.select, strict=True)}
        found.update(dict.fromkeys(query.annotation_select))
        return {name: found[name] for name in query.selected or found}


def break_ties(query: Any, terms: list[Any]) -> None:
    """Order by `terms` after the query's own terms, in the direction of the last. Slices stay."""
    own = ordering(query)
    if "?" not in own and not (query.combinator or query.extra_order_by or query.distinct_fields):
        query.order_by = (*own, *terms)


def ends_descending(query: Any) -> bool:
    last = (ordering(query) or ("",))[-1]
    return last.startswith("-") if isinstance(last, str) else getattr(last, "descending", False)


def has_one_result_per_row(query: Any) -> bool:
    """Whether ordering by the pk leaves the results themselves unchanged."""
    return query.group_by is None and (query.default_cols or not query.distinct)


def select_sql(queryset: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
    sql, params = queryset.query.get_compiler(connection=connection).as_sql()
    return sql, tuple(params)


def plain_aggregate_source(function: Any) -> Any:
    """What an unresolved aggregate is taken of. None if it has a filter, a default or a type of its own."""
    plain = function.filter is None and function.default is None and not function.distinct
    return function.source_expressions[0] if plain and "output_field" not in vars(function) else None


def grouped_field(query: Any) -> tuple[str, Any] | None:
    """The name and field of `values(name).annotate(...)`."""
    if isinstance(query.group_by, tuple) and len(query.values_select) == len(query.select) == 1:
        return (query.values_select[0], query.select[0].target) if type(query.select[0]) is Col else None
    return None
