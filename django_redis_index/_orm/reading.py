"""Reads Django's `Query` into a shape and its values, and refuses whatever it does not fully understand."""

import re
from collections.abc import Iterator
from typing import Any, cast

from django.db.models import (
    BooleanField,
    CharField,
    Count,
    Exists,
    ExpressionWrapper,
    IntegerField,
    Max,
    Min,
    Model,
    Sum,
    Value,
    lookups,
)
from django.db.models import Subquery as SubqueryExpression
from django.db.models.expressions import Col, ColPairs, NegatedExpression, Ref, Star
from django.db.models.fields import related_lookups, tuple_lookups
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import ExtractYear, TruncDate
from django.db.models.sql import AggregateQuery, Query
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import BaseTable, Join
from django.db.models.sql.where import AND, OR, NothingNode, WhereNode

from django_redis_index._orm.orders import order_of, ordering
from django_redis_index._orm.shapes import (
    Comparison,
    Condition,
    Distance,
    Grouping,
    Hop,
    Junction,
    Loading,
    Output,
    Path,
    Reach,
    Request,
    Shape,
    Sort,
    Subquery,
    filled,
    is_page,
    tests,
)
from django_redis_index._orm.sql_queries import all_of, may_be_empty
from django_redis_index._orm.stock import changed_attributes, compiles_as_usual, joins_as_usual, require_stock
from django_redis_index.columns.codecs import ModelField, overrides, value_field
from django_redis_index.columns.earth import Kilometres
from django_redis_index.exceptions import PastLimit, unsupported

#: We read or refuse these attributes of a `Query`, or have no need of them. Others must be at their default.
KNOWN_STATE = frozenset(
    """
    _annotation_select_cache _extra_select_cache _filtered_relations alias_cols alias_map alias_prefix
    alias_refcount annotation_select_mask annotations base_table combinator combinator_all combined_queries
    contains_subquery default_cols default_ordering deferred_loading distinct distinct_fields
    explain_info external_aliases extra extra_order_by extra_select_mask extra_tables
    filter_is_sticky group_by high_mark low_mark model order_by select select_for_no_key_update
    select_for_update select_for_update_nowait select_for_update_of select_for_update_skip_locked
    select_related selected standard_ordering subq_aliases subquery table_map used_aliases values_select where
    _lookup_joins _redis_index_calls contains_aggregate contains_column_references contains_over_clause
    convert_value output_field _db
    """.split()  # noqa: SIM905
)
_LOOKUPS = {
    getattr(module, name)
    for module, names in {
        lookups: "Exact GreaterThan GreaterThanOrEqual LessThan LessThanOrEqual In Range IsNull IExact "
        "Contains IContains EndsWith IEndsWith "
        "StartsWith IStartsWith IntegerFieldExact IntegerGreaterThan IntegerGreaterThanOrEqual "
        "IntegerLessThan IntegerLessThanOrEqual YearExact YearGt YearGte YearLt YearLte",
        related_lookups: "RelatedExact RelatedGreaterThan RelatedGreaterThanOrEqual RelatedLessThan "
        "RelatedLessThanOrEqual RelatedIn RelatedIsNull",
    }.items()
    for name in names.split()
}
_TUPLE_LOOKUPS = (tuple_lookups.TupleExact, tuple_lookups.TupleIn)
_EQUALS = (lookups.Exact, lookups.IntegerFieldExact, related_lookups.RelatedExact)
_TRANSFORMS = {TruncDate: "date", ExtractYear: "year"}
_FUNCTIONS = {Count: "Count", Min: "Min", Max: "Max", Sum: "Sum"}
_OF_JOINS = (
    "table_name",
    "parent_alias",
    "table_alias",
    "join_type",
    "join_field",
    "join_fields",
    "join_cols",
    "nullable",
)
_DEEPEST = 50  # conditions within conditions
_PAST_ANY_ROW = 2**62  # the databases refuse an offset or a limit of 2**63
_EXTRA_COLUMN = re.compile(r"""["`]([^"`]+)["`]\.["`]([^"`]+)["`]""")


def is_standard_lookup(lookup_class: type | None) -> bool:
    return lookup_class is not None and lookup_class in _LOOKUPS and compiles_as_usual(lookup_class)


def is_plain_column(field: ModelField) -> bool:
    """Whether SQL selects the column as it is stored, with no function around it."""
    return type(field.get_col(field.model._meta.db_table)) is Col


def conditions_of(query: Query) -> Junction:
    reader = _Reader(query)
    return cast(Junction, filled(reader.where(), reader.values))


def rows_request(query: Query, any_order: bool, plain: bool = False) -> Request:
    reader = _Reader(query)
    conditions, known, grouping = (
        reader.annotations() if query.annotations or query.group_by is not None else ({}, {}, None)
    )
    columns, order = reader.columns(conditions), order_of(query)
    named = {} if columns else reader.extra() | {n: known[n] for n in query.annotation_select}
    if grouping and conditions:
        raise unsupported("groups with further annotations")
    nearest = conditions.get(ordering(query)[0]) if order == (Sort(None, False),) else None
    if isinstance(nearest, Distance):
        order = ()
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
        annotations=tuple(named.items()),
        nearest=nearest if isinstance(nearest, Distance) and not any_order else None,
        sql_ties=plain and query.is_sliced,
    )
    if not grouping and any(term.field is None for term in order):
        raise unsupported("ordering by an annotation")
    return Request(shape, reader.values, query.low_mark, query.high_mark)


def single_request(outer: Any) -> Request:
    """For the query that `count()`, `exists()` or `aggregate()` has made."""
    query = outer.inner_query if type(outer) is AggregateQuery else outer
    reader, asked = _Reader(query), list(outer.annotation_select.values())
    exists = [type(each) for each in asked] == [Value]
    if not asked or query.extra or (query is outer and not exists and (outer.select or outer.default_cols)):
        raise unsupported("extra()" if query.extra else "this query for one row")
    if query.default_cols:
        query.get_select_mask()  # raises what Django would for a wrong name in defer() or only()
    # Some annotations are the question, some carry its columns out of a subquery, and some add no row.
    own = {
        name: each
        for name, each in query.annotations.items()
        if not ((query is outer and name in outer.annotation_select) or name.startswith("__col"))
    }
    if query.group_by is None:
        telling = query.annotation_select if query.distinct and not query.default_cols else ()
        own = {name: each for name, each in own.items() if name in telling or not _adds_no_row(each)}
    grouping = reader.grouping(own)
    aggregates = () if exists else tuple(map(reader.aggregate, asked))
    counting = exists or aggregates == (("Count", None),)
    joined = any(reach and reach.path for _, reach in aggregates)
    if not counting and (
        grouping or query.is_sliced or (query.distinct and (joined or not query.default_cols))
    ):
        raise unsupported("aggregates over a slice, over groups or over distinct values")
    order = order_of(query)  # it can split groups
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


def _adds_no_row(annotation: Any) -> bool:
    if type(annotation) is ExpressionWrapper:
        annotation = annotation.expression
    known = type(annotation) in (Exists, NegatedExpression, WhereNode, Kilometres)
    return known and not annotation.contains_aggregate


def _paths(related: dict[str, Any]) -> Iterator[str]:
    for name, deeper in related.items():
        yield from [f"{name}__{rest}" for rest in _paths(deeper)] or [name]


def _loading(query: Query) -> Loading:
    (names, deferring), related = query.deferred_loading, query.select_related
    return Loading(
        frozenset(names), deferring, related if isinstance(related, bool) else tuple(_paths(related))
    )


def _is_value(value: Any) -> bool:
    for item in value if isinstance(value, (list, tuple)) else (value,):
        if hasattr(item, "resolve_expression") or hasattr(item, "as_sql"):
            return False
    return True


class _Reader:
    def __init__(self, query: Any, values: list[object] | None = None, depth: int = 0) -> None:
        kind: object = query.__class__
        odd = not vars(query).keys() <= KNOWN_STATE and changed_attributes(query, KNOWN_STATE)
        if kind is not Query or odd:
            unknown = ", ".join([query.__class__.__name__, *sorted(odd or ())])
            raise unsupported(f"a query that another package has changed ({unknown})")
        if what := (
            (query.combinator and "union(), intersection() or difference()")
            or (query.select_for_update and "select_for_update()")
            or ((query.extra_tables or query.extra_order_by) and "extra()")
            or (query.distinct_fields and "distinct() on fields")
            or (query._filtered_relations and "FilteredRelation")
            or (query.explain_info and "explain()")
            or (max(query.low_mark, query.high_mark or 0) >= _PAST_ANY_ROW and "a slice that ends so late")
        ):
            raise unsupported(what)
        self.query: Any = query
        self.model: type[Model] = query.model
        self.values = [] if values is None else values
        self.paths: dict[str, Path] = {}
        self.depth = depth

    def annotations(self) -> tuple[dict[str, Any], dict[str, Any], Grouping | None]:
        """Those that are conditions, those and the copies of columns, and the grouping that the rest make."""
        query = self.query
        # An annotation that nothing uses is not read. A join that it has made is then found to be unread.
        used = {*query.annotation_select, *(each for each in ordering(query)[:1] if isinstance(each, str))}
        conditions = self.conditions({name: each for name, each in query.annotations.items() if name in used})
        known = conditions | self.copied_columns()
        others = {
            name: each
            for name, each in query.annotations.items()
            if name not in known and (name in used or query.group_by is not None or not _adds_no_row(each))
        }
        return conditions, known, self.grouping(others)

    def path(self, alias: str) -> Path:
        if alias not in self.paths:
            table = self.query.alias_map.get(alias)
            if type(table) not in (BaseTable, Join):
                raise unsupported("this reference to another query's row")
            self.paths[alias] = self._joined(table) if type(table) is Join else ()
        return self.paths[alias]

    def _joined(self, join: Any) -> Path:
        link, before = join.join_field, self.path(join.parent_alias)
        require_stock(join, *_OF_JOINS)
        if link.concrete and link.remote_field.parent_link and joins_as_usual(link):
            return before
        if len(join.join_fields or ()) != 1:
            raise unsupported(f"a join through {link.name!r}, which is not by one pair of columns")
        ((near, far),) = join.join_fields
        if far.model._meta.db_table != join.table_name or not (near.concrete and far.concrete):
            raise unsupported(f"a join through {link.name!r}")
        only = self._restriction(join, far.model)
        hop = Hop(near, far, join.join_type == INNER, only=only)
        return (*before, hop if hop.forward else hop._replace(alias=join.table_alias))

    def _restriction(self, join: Any, model: type[Model]) -> Comparison | None:
        extra = join.join_field.get_extra_restriction(join.table_alias, join.parent_alias)
        if not extra:
            return None
        if type(extra).__name__ == "ExtraJoinRestriction" and extra.alias == join.table_alias:  # taggit's
            return Comparison(_by_column(model, extra.col), "in", self.position(list(extra.content_types)))
        children: list[Any] = extra.children if type(extra) is WhereNode else []
        for test in children if len(children) == 1 else ():
            own = type(test) in _EQUALS and type(test.lhs) is Col and test.lhs.alias == join.table_alias
            if own and _is_value(test.rhs) and not extra.negated:
                return Comparison(test.lhs.target, "exact", self.position(test.rhs))
        raise unsupported(f"a join through {join.join_field.name!r}")

    def reach(self, column: Any) -> Reach:
        require_stock(column, "alias", "target")
        given, own = column.output_field, column.target
        if given is not own and type(value_field(given)) is not type(value_field(own)):
            raise unsupported(f"{own.name!r} as a value of another type")
        return Reach(own, self.path(column.alias))

    def where(self, node: Any = None) -> Junction:
        """Read last: a join that nothing has read by then can still repeat rows or drop them."""
        where = self.junction(self.query.where if node is None else node)
        for alias, join in self.query.alias_map.items():
            unread = self.query.alias_refcount[alias] and alias not in self.paths
            if unread and isinstance(join, Join):
                known = set(self.paths.values())
                if self.path(alias) not in (*known, ()):
                    raise unsupported(f"a join to {join.table_name}")
        return where

    def position(self, value: object) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def junction(self, node: Any) -> Junction:
        if node.connector not in (AND, OR):
            raise unsupported(f"conditions joined by {node.connector}")
        if self.depth >= _DEEPEST:
            raise PastLimit(f"Conditions are nested more than {_DEEPEST} deep.")
        require_stock(node, "children", "connector", "negated")
        self.depth += 1
        children = tuple([self.condition(child) for child in node.children])
        self.depth -= 1
        return Junction(children, node.connector == OR and bool(children), node.negated and bool(children))

    def condition(self, node: Any) -> Condition:
        kind = type(node)
        if kind is WhereNode:
            return self.junction(node)
        if kind is NothingNode:
            return Junction((), any=True)
        if kind in (Exists, NegatedExpression):
            require_stock(node, "query", "expression")
            if type(node.output_field) is not BooleanField:
                raise unsupported("a condition as a value of another type")
            if kind is Exists:
                return self.exists(node.query)
            return Junction((self.condition(node.expression),), negated=True)
        if kind in _LOOKUPS or kind in _TUPLE_LOOKUPS:
            require_stock(node, "lhs", "rhs")
        if kind is lookups.Exact and type(node.lhs) in (Exists, NegatedExpression) and type(node.rhs) is bool:
            return self.condition(node.lhs if node.rhs else NegatedExpression(node.lhs))
        if kind in _TUPLE_LOOKUPS:
            return self.composite(node)
        if isinstance(getattr(node, "lhs", None), KeyTransform):
            raise unsupported("a condition on a key of a JSONField")
        if kind not in _LOOKUPS:
            name = getattr(node, "lookup_name", None)
            raise unsupported(f"the lookup {name!r}" if name else "this kind of condition")
        if not _is_value(node.rhs):
            return self.listed(node)
        if type(node.lhs) is Kilometres and kind is lookups.LessThanOrEqual:
            latitude, longitude, _ = self.distance(node.lhs)
            return Comparison(latitude, "within", self.position((node.lhs.centre, node.rhs)), longitude.name)
        column, transform = node.lhs, _TRANSFORMS.get(type(node.lhs), "")
        if transform and column.tzinfo is None:
            require_stock(column, "source_expressions")
            column = column.lhs
        if type(column) is not Col:
            raise unsupported(f"a condition on {type(column).__name__}()")
        field, path = self.reach(column)
        return Comparison(field, node.lookup_name, self.position(node.rhs), transform, path)

    def distance(self, expression: Kilometres) -> Distance:
        latitude, longitude = map(self.reach, expression.get_source_expressions())
        if latitude.path or longitude.path:
            raise unsupported("a distance of another table's place")
        return Distance(latitude.field, longitude.field, self.position(expression.centre))

    def composite(self, node: Any) -> Junction:
        keys = node.rhs if node.lookup_name == "in" else [node.rhs]
        plain = type(node.lhs) is ColPairs and isinstance(keys, list | tuple) and all(map(_is_value, keys))
        if not plain or self.path(node.lhs.alias) or any(None in key for key in keys):
            raise unsupported("this comparison of a composite key")
        targets = node.lhs.targets
        if len(targets) == 1:  # as a prefetch by a foreign key spells it
            values = [targets[0].get_prep_value(value) for (value,) in keys]
            return Junction((Comparison(targets[0], "in", self.position(values)),))
        rows = (
            tuple(
                Comparison(f, "exact", self.position(f.get_prep_value(v)))
                for f, v in zip(targets, key, strict=True)
            )
            for key in keys
        )
        return Junction(tuple(map(Junction, rows)), any=True)

    def inside(self, query: Query) -> "_Reader":
        plain = query.group_by is None and not (query.low_mark or query.extra)
        if not plain or any(each.contains_aggregate for each in query.annotations.values()):
            raise unsupported("a subquery that is sliced or grouped")
        if vars(query).get("_db"):
            raise unsupported("a subquery that names its database")
        return _Reader(query, self.values, self.depth)

    def subquery(
        self, inner: "_Reader", where: object, outer: object, column: object, listed: bool
    ) -> Subquery:
        reach, query = inner.reach(column), inner.query
        # To exclude by a relation, Django starts the subquery at the related table.
        (first,) = [t for a, t in query.alias_map.items() if query.alias_refcount[a] and type(t) is not Join]
        for model in (query.model, reach.path[0].near.model if reach.path else reach.field.model):
            if model._meta.db_table == first.table_name:
                return Subquery(model, inner.where(where), self.reach(outer), reach, listed)
        raise unsupported("this subquery")

    def exists(self, query: Query) -> Subquery:
        """One equality must tie it to the outer row, and nothing else may."""
        inner, parts = self.inside(query), list(all_of(query.where))
        for test in parts:
            columns = type(test) in _EQUALS and type(test.lhs) is type(test.rhs) is Col
            if columns and test.rhs.alias not in query.alias_map:
                require_stock(test, "lhs", "rhs")
                rest = WhereNode([each for each in parts if each is not test])
                return self.subquery(inner, rest, test.rhs, test.lhs, False)
        raise unsupported("Exists() that is not tied to the outer row by one equality")

    def listed(self, test: Any) -> Subquery:
        if type(query := test.rhs) is SubqueryExpression:
            require_stock(query, "query")
            query = query.query
        if test.lookup_name != "in" or not isinstance(query, Query) or type(test.lhs) is not Col:
            raise unsupported("a comparison with an expression or a subquery")
        if query.is_sliced or query.annotation_select or [type(each) for each in query.select] != [Col]:
            raise unsupported("a subquery that is sliced, or selects more than one plain column")
        return self.subquery(self.inside(query), query.where, test.lhs, query.select[0], True)

    def conditions(self, annotations: dict[str, Any]) -> dict[str, Junction | Distance]:
        """The annotations that give a distance, or say whether a subquery finds a row."""
        found: dict[str, Junction | Distance] = {}
        for name, each in annotations.items():
            if type(each) is ExpressionWrapper and type(each.output_field) is BooleanField:
                require_stock(each, "expression")
                each = each.expression
            if type(each) in (Exists, NegatedExpression, WhereNode):
                found[name] = whole = Junction((self.condition(each),))
                # Where Django knows the truth beforehand it selects a number, which it may not convert.
                if may_be_empty(each) or not all(isinstance(test, Subquery) for test in tests(whole)):
                    raise unsupported(f"the annotation {name!r}")
            elif type(each) is Kilometres:
                found[name] = self.distance(each)
        return found

    def copied_columns(self) -> dict[str, Reach]:
        """The annotations of instances that are a column which nothing converts. taggit prefetches by one."""
        query = self.query
        return {
            name: self.reach(each)
            for name, each in (
                query.annotation_select.items() if query.default_cols and not query.group_by else ()
            )
            if type(each) is Col
            and each.output_field is each.target
            and isinstance(each.target, IntegerField | CharField)
            and not (hasattr(each.target, "from_db_value") or overrides(each.target, "get_db_converters"))
        }

    def extra(self) -> dict[str, Reach]:
        """Django prefetches across a many-to-many table by selecting a column of that."""
        found = {}
        for name, (sql, params) in self.query.extra_select.items():
            match = _EXTRA_COLUMN.fullmatch(sql)
            if not match or params or not self.query.alias_refcount.get(match[1]):
                raise unsupported("extra()")
            path = self.path(match[1])
            model = path[-1].far.model if path else self.model
            if model._meta.db_table != match[1]:
                raise unsupported("extra()")
            found[name] = Reach(_by_column(model, match[2]), path)
        return found

    def grouping(self, annotations: dict[str, Any]) -> Grouping | None:
        query = self.query
        if not annotations and query.group_by is None:
            return None
        grouped = isinstance(query.group_by, tuple) and len(query.group_by) == len(annotations) == 1
        if grouped and tuple(query.select) in ((), query.group_by) and not query.default_cols:
            (total,), (column,) = annotations.values(), query.group_by
            source = _source(total) if type(total) in (Count, Sum) else None
            if source is not None and type(column) is Col and _keeps_its_type(total, source):
                self.reach(column)
                own = type(source) is Col and not self.path(source.alias) and not source.target.null
                if type(total) is Count and (type(source) is Star or (own and source.target.primary_key)):
                    return Grouping(column.target, self.path(column.alias), None)
                if own:
                    return Grouping(
                        column.target, self.path(column.alias), source.target, type(total) is Count
                    )
        raise unsupported(f"the annotation{'s' * (len(annotations) > 1)} {', '.join(map(repr, annotations))}")

    def aggregate(self, function: Any) -> tuple[str, Reach | None]:
        source: Any = _source(function) if type(function) in _FUNCTIONS else None
        source = source.get_source_expressions()[0] if type(source) is Ref else source
        if type(function) is Count and type(source) is Star and _keeps_its_type(function, source):
            return "Count", None
        if type(source) is not Col or not _keeps_its_type(function, source):
            raise unsupported("aggregates other than a plain Min, Max, Sum or Count of a column")
        return _FUNCTIONS[type(function)], self.reach(source)

    def selected(self) -> tuple[Reach, ...]:
        if any(type(each) is not Col for each in self.query.select):
            raise unsupported("values() of composite keys or transforms")
        return tuple(map(self.reach, self.query.select))

    def columns(self, conditions: dict[str, Junction | Distance]) -> tuple[Output, ...] | None:
        query = self.query
        if query.default_cols:
            return None
        selected = self.selected()
        if len(selected) != len(query.values_select) or len(set(query.values_select)) < len(selected):
            raise unsupported("values() that repeats a field")
        if query.extra:
            raise unsupported("extra()")
        found: dict[str, Output] = {
            **dict(zip(query.values_select, selected, strict=True)),
            **{name: conditions.get(name) for name in query.annotation_select},
        }
        return tuple([found[name] for name in query.selected or found])


def _by_column(model: type[Model], column: str) -> ModelField:
    for field in model._meta.local_concrete_fields:
        if field.column == column:
            return field
    raise unsupported(f"the column {column!r}")


def _source(function: Any) -> Any:
    """What an aggregate is taken of. None if it has a filter, a default, a template or anything else."""
    plain = compiles_as_usual(type(function)) and not changed_attributes(function, ["source_expressions"])
    return function.get_source_expressions()[0] if plain else None


def _keeps_its_type(function: Any, source: Any) -> bool:
    return function.output_field is (Count.output_field if type(function) is Count else source.output_field)
