"""A SELECT as Django has compiled it: its columns, their conversion, and what its order decides."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import CharField, DecimalField, FloatField, ForeignKey, Max, Min, OneToOneRel, TextField
from django.db.models.expressions import Col, ColPairs, Ref
from django.db.models.sql import Query
from django.db.models.sql.datastructures import Join

from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.columns.column import Row


class Order(NamedTuple):
    #: The columns of the result that it goes by. Each has one sequence of values, however ties are broken.
    columns: tuple[int, ...] = ()
    #: No two rows can tie.
    is_total: bool = False
    #: It also goes by something that is not among `columns`.
    hides_keys: bool = False


class Identity(NamedTuple):
    """Columns of a result."""

    key: tuple[int, ...] = ()  # the model's primary key, if all of it is there
    own: tuple[int, ...] = ()  # those of its own table


class Select:
    """`compiler` must have compiled its query."""

    def __init__(self, compiler: Any) -> None:
        self._compiler, self.query = compiler, compiler.query
        # An aggregate over a subquery is compiled without a list of its columns.
        select = compiler.select or [
            (each, None, name) for name, each in self.query.annotation_select.items()
        ]
        self._select, self._selected = select, [each for each, _, _ in select]
        self._info, self._annotations = compiler.klass_info, compiler.annotation_col_map
        #: Django drops the columns that it has selected only to order by.
        self.width: int | None = compiler.col_count if vars(compiler).get("has_extra_select") else None

    @classmethod
    def anew(cls, query: Query, using: str, elide_empty: bool) -> tuple["Select", str, Sequence[object]]:
        """With its SQL and its parameters. It leaves the query as it is."""
        compiler = query.clone().get_compiler(using=using, elide_empty=elide_empty)
        sql, params = compiler.as_sql()
        return cls(compiler), sql, params

    def computed(self) -> list[int]:
        """The results that may be anything but a stored column."""
        return sorted({*range(len(self.names()))} - self.fields().keys())

    def uses_an_extreme_text(self) -> bool:
        """Whether a result is worked out from a `Min` or a `Max` of texts, of which several may be equal."""
        inner = (
            part
            for each in self._selected
            if hasattr(each, "flatten")
            for part in each.flatten()
            if part is not each
        )
        return any(
            isinstance(each, Min | Max) and isinstance(each.output_field, CharField | TextField)
            for each in inner
        )

    def names(self) -> list[str]:
        """An annotation's own name is left out, since code may have made it of a value."""
        columns = (
            part
            for each in self._selected
            for part in (each.get_cols() if type(each) is ColPairs else [each])
        )
        return [
            f"{each.target.model._meta.label}.{each.target.name}"
            if type(each) is Col
            else f"{type(each).__name__}()"
            for each in columns
        ]

    @property
    def size(self) -> int:
        return len(self._selected)

    def converted(self, *, by_fields: bool) -> list[int]:
        """The columns that `loaded()` has to change."""
        return [at for at, each in enumerate(self._selected) if self._converters(each, by_fields)]

    def loaded(self, rows: Sequence[Row], columns: Sequence[int], *, by_fields: bool) -> list[list[object]]:
        """As Django converts them. Unless `by_fields`, a column stops short of its field's own conversion."""
        connection, loaded = self._compiler.connection, list(map(list, rows))
        for at in columns if loaded else ():
            for convert in self._converters(self._selected[at], by_fields):
                for row in loaded:
                    row[at] = convert(row[at], self._selected[at], connection)
        return loaded

    def _converters(self, expression: Any, by_fields: bool) -> list[Callable[..., object]]:
        connection = self._compiler.connection
        own = expression.get_db_converters(connection)
        if type(expression) is Col and not by_fields:
            # DurationField lists the backend's converter as its own.
            is_duration = kind_of(expression.target) == "duration"
            own = [each for each in own if is_duration and each == connection.ops.convert_durationfield_value]
        return [*connection.ops.get_db_converters(expression), *own]

    def places_of(
        self, select: Sequence[Any], info: dict[str, Any], annotations: dict[str, int]
    ) -> list[int]:
        """Where its rows have each column of instances that were selected in another way."""
        places = dict(self._places(select, info, self._info))
        named = {alias: at for at, (_, _, alias) in enumerate(self._select)} | self._annotations
        places |= {at: named[name] for name, at in annotations.items()}
        return [places[at] for at in sorted(places)]

    def _places(self, select: Sequence[Any], other: Any, own: Any) -> Iterator[tuple[int, int]]:
        by_field = {self._selected[at].target: at for at in own["select_fields"]}
        yield from ((at, by_field[select[at][0].target]) for at in other["select_fields"])
        related = {(each["field"], each["reverse"]): each for each in own.get("related_klass_infos", ())}
        for each in other.get("related_klass_infos", ()):
            yield from self._places(select, each, related[each["field"], each["reverse"]])

    def _has_composite_result(self) -> bool:
        return any(type(each) is ColPairs for each in self._selected)

    def fields(self) -> dict[int, ModelField]:
        """Of the results that are stored columns. Empty where results and columns do not line up."""
        if self.query.combinator or self._has_composite_result():
            return {}
        return {at: each.target for at, each in enumerate(self._selected) if type(each) is Col}

    def identity(self) -> Identity:
        query, options = self.query, self.query.get_meta()
        own = {at: each for at, each in self.fields().items() if self._selected[at].alias == query.base_table}
        if not (options.managed and {*options.pk_fields} <= {*own.values()}):
            return Identity()
        key = tuple(at for at, each in own.items() if each in options.pk_fields)
        return Identity(key, tuple(own))

    def order(self) -> Order:
        # With a copy of the query, since an order adds joins to that.
        compiler = self.query.clone().get_compiler(connection=self._compiler.connection, elide_empty=False)
        _, pairs, groups = compiler.pre_sql_setup()
        terms = [] if groups and compiler._meta_ordering else [term.expression for term, _ in pairs]
        query, select = compiler.query, [] if self._has_composite_result() else compiler.select
        texts = [(sql, [*params]) for _, (sql, params), _ in select]
        columns: list[int] = []
        own_fields, shown = set(), 0
        for term in terms:
            source: Any = term.get_source_expressions()[0] if isinstance(term, Ref) else term
            sql, params = compiler.compile(source)
            columns += (places := [at for at, each in enumerate(texts) if each == (sql, [*params])])
            shown += bool(places)
            if type(source) is Col:
                own_fields |= {source.target} if source.alias == query.base_table else set()
            elif isinstance(source._output_field_or_none, FloatField | DecimalField | None):
                break  # its last digits decide whether the next term has a say
        is_total = own_fields.issuperset(query.get_meta().pk_fields) and _has_each_row_once(query)
        return Order(tuple(columns), is_total, shown < len(terms))


def _has_each_row_once(query: Any) -> bool:
    """A view's primary key need not be unique."""
    links = [
        each.join_field
        for alias, each in query.alias_map.items()
        if isinstance(each, Join) and query.alias_refcount[alias]
    ]
    return (
        not (query.combinator or query.extra_tables)
        and query.get_meta().managed
        and all(
            isinstance(each, ForeignKey | OneToOneRel) and each.related_model._meta.managed for each in links
        )
    )
