"""A query's shape: all that it asks but its values, and where its page starts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from django.db.models import Model

from django_redis_index.columns.codecs import ModelField

#: A slice that ends here or before is a page.
PAGE_ROWS = 1000
#: The conditions that a shape may have before it counts as large.
LARGE = 24


class Hop(NamedTuple):
    """One join: to the rows whose `far` equals this row's `near`, and that meet `only`."""

    near: ModelField
    far: ModelField
    inner: bool
    alias: str = ""  # tells two joins to many rows apart
    only: "Comparison | None" = None  # a generic relation's content type

    @property
    def forward(self) -> bool:
        """Whether it follows a foreign key of this row's."""
        return self.near.is_relation and getattr(self.near, "target_field", None) == self.far

    @property
    def certain(self) -> bool:
        """Whether the database sees to it that the row which `near` names is there."""
        return self.forward and bool(getattr(self.near, "db_constraint", False))


Path = tuple[Hop, ...]


class Reach(NamedTuple):
    """A column of the model's, or of a table that is joined to it."""

    field: ModelField
    path: Path = ()


class Comparison(NamedTuple):
    """A field against a value that Django has prepared. In a shape, that value's position.

    The lookup "within" is about a latitude. Its transform names the longitude. Its value is (centre, km).
    """

    field: ModelField
    lookup: str
    value: Any
    transform: str = ""
    path: Path = ()


class Junction(NamedTuple):
    children: tuple["Condition", ...]
    any: bool = False
    negated: bool = False


class Subquery(NamedTuple):
    """Whether a row of `model` meets `where`, and has in `inner` what the outer row has in `outer`."""

    model: type[Model]
    where: Junction
    outer: Reach
    inner: Reach
    listed: bool  # by IN, for which a NULL on either side leaves it unknown


Condition: TypeAlias = Comparison | Junction | Subquery


class Sort(NamedTuple):
    field: "ModelField | None"  # None stands for the total of a grouped query
    descending: bool
    nulls_first: bool | None = None
    path: Path = ()


class Distance(NamedTuple):
    """Of the row's place from the centre at this position among the values."""

    latitude: ModelField
    longitude: ModelField
    centre: int


class Grouping(NamedTuple):
    """`values(field).annotate(name=Count("pk"))`, or a `Sum` or a `Count` of the field `of`."""

    field: ModelField
    path: Path
    of: "ModelField | None"
    counted: bool = False


class Loading(NamedTuple):
    """What `only()`, `defer()` and `select_related()` have asked for."""

    names: frozenset[str] = frozenset()
    deferring: bool = True
    related: bool | tuple[str, ...] = False


ResultKind = Literal["instances", "values", "count", "exists", "aggregates", "ranking"]
#: What a result has in one place: a column, a condition's truth, a distance, or for None a group's total.
Output: TypeAlias = Reach | Junction | Distance | None


class Shape(NamedTuple):
    returns: ResultKind
    model: type[Model]
    where: Junction
    order: tuple[Sort, ...] | None = None  # None: any order will do
    backwards: bool = False
    paged: bool = False
    distinct: bool = False
    columns: tuple[Output, ...] | None = None  # of values()
    loading: Loading = Loading()
    grouping: Grouping | None = None
    aggregates: tuple[tuple[str, Reach | None], ...] = ()  # None: of rows
    #: What instances get besides their fields. A column here is one that nothing converts.
    annotations: tuple[tuple[str, Reach | Junction | Distance], ...] = ()
    nearest: Distance | None = None  # what it is ordered by
    sql_ties: bool = False  # it is sliced, and which of some tied rows come first is the database's choice


class Request(NamedTuple):
    shape: Shape
    values: Sequence[object]
    start: int = 0
    stop: int | None = None

    @property
    def is_large(self) -> bool:
        """Nothing is kept about such a shape. A visitor's search can make any number of them."""
        return len(self.values) > LARGE


def is_page(start: int, stop: int | None) -> bool:
    return bool(start) or (stop is not None and stop <= PAGE_ROWS)


def tests(node: Condition) -> Iterator[Comparison | Subquery]:
    if isinstance(node, Junction):
        for child in node.children:
            yield from tests(child)
    else:
        yield node


def path_of(test: Comparison | Subquery) -> Path:
    return test.outer.path if isinstance(test, Subquery) else test.path


def comparisons(node: Condition) -> Iterator[Comparison]:
    """Those of its subqueries too."""
    for test in tests(node):
        yield from comparisons(test.where) if isinstance(test, Subquery) else [test]


def compared_fields(shape: Shape) -> Iterator[ModelField]:
    """Those that it tests, joins, sorts or groups by."""
    outputs = [*(shape.columns or ()), *(each for _, each in shape.annotations)]
    yield from _compared_in(
        Junction((shape.where, *(each for each in outputs if isinstance(each, Junction))))
    )
    yield from (term.field for term in shape.order or () if term.field)
    yield from (reach.field for _, reach in shape.aggregates if reach)
    yield from [shape.grouping.field] if shape.grouping else ()


def _compared_in(node: Condition) -> Iterator[ModelField]:
    for test in tests(node):
        yield from (field for hop in path_of(test) for field in (hop.near, hop.far))
        if isinstance(test, Subquery):
            yield from (test.outer.field, test.inner.field, *_compared_in(test.where))
        else:
            yield test.field


def filled(node: Any, values: Sequence[object]) -> Any:
    """A shape's condition with the values in place of their positions."""
    if type(node) is Comparison:
        return Comparison(*node[:2], values[node.value], *node[3:])
    if type(node) is Subquery:
        return node._replace(where=filled(node.where, values))
    return Junction(tuple([filled(child, values) for child in node.children]), *node[1:])
