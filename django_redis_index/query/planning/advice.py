"""Why no index serves a query, and the declaration that would."""

from collections.abc import Sequence

from django_redis_index.columns.codecs import UNINDEXED_KINDS, ModelField, kind_of
from django_redis_index.columns.column import Column
from django_redis_index.exceptions import NoIndex, Unsupported, unsupported
from django_redis_index.indexes import KINDS, Index
from django_redis_index.indexes.kind import Need
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.indexes.predicates import Leaf, Predicate, Term, conjuncts, leaves
from django_redis_index.schema import credentials
from django_redis_index.schema.declaration import Addition, Declaration
from django_redis_index.schema.layout import Layout

#: Hints that the adviser knows how to follow.
ADD_DISTINCT = "Add .distinct()."
LEAVE_OUT = "If the caller does not need it, leave it out with defer() or only()."
REPEAT_CONDITION = "Repeat RedisIndex.condition in the query."
_BINARY = {
    "postgresql": '"C"',
    "sqlite": '"BINARY"',
    "mysql": '"utf8mb4_0900_bin" ("utf8mb4_nopad_bin" on MariaDB)',
}


def add_hint(layout: Layout, *indexes: Index) -> str:
    declaration, names = layout.declaration, list(map(repr, indexes))
    for field in (declaration.field(name) for index in indexes for name in index._names):
        if declaration.is_secret(field):
            return f"No index may hold {field.name!r}, which is a secret."
    return Addition.of(declaration.how_to_add("indexes", *names), declaration.label, *names)


def _hint(layout: Layout, need: Need) -> str:
    """What the first kind of index that can help says. Empty if there is none to add."""
    for kind in KINDS:
        if wanted := {repr(index): index for index in kind._advise(need)}:
            missing = [wanted[name] for name in wanted if name not in [each.name for each in layout.indexes]]
            return add_hint(layout, *missing) if missing else ""
    return ""


def suggestion(layout: Layout, predicate: Predicate, terms: Sequence[Term]) -> str:
    tests = [each for each in conjuncts(predicate) if isinstance(each, Leaf)]
    tests = [each for each in tests if not (each.column.many or each.opaque)]
    for column in [*(each.column for each in leaves(predicate)), *(term.column for term in terms)]:
        if not column.many and column.codec.kind in UNINDEXED_KINDS:
            return f"No index takes {column.field.name!r}. Test a GeneratedField that is made from it."
    if hint := _hint(layout, Need(layout.pk, layout.indexes, predicate, terms)):
        return hint
    if tests and terms and all(term.column in layout.pk for term in terms):
        return (
            f"Order by {min(tests, key=lambda test: test.finite).column.field.name!r}, or narrow the query."
        )
    return ""


def no_index(layout: Layout, predicate: Predicate, terms: Sequence[Term]) -> NoIndex:
    def names(columns: list[Column]) -> str:
        return ", ".join(dict.fromkeys(repr(column.field.name) for column in columns))

    for index in layout.indexes:
        if why_no_match := index.why_no_match(predicate):
            return NoIndex(f"{layout.declaration.label}: {why_no_match}")
    tested = names([leaf.column for leaf in leaves(predicate)])
    ordered = names([term.column for term in terms if term.column not in layout.pk])
    needs = " and ".join(
        filter(None, (tested and f"finds rows by {tested}", ordered and f"orders by {ordered}"))
    )
    reason = f"{layout.declaration.label}: no Redis index {needs or 'has this order'}."
    return NoIndex(reason, suggestion(layout, predicate, terms))


def no_board(layout: Layout, wanted: Board, predicate: Predicate) -> NoIndex:
    need = Need(layout.pk, layout.indexes, predicate, grouped=wanted.column, summed=wanted.summed)
    usual = "A leaderboard ranks one column, over all rows or over those with one value of another column."
    return NoIndex(
        f"{layout.declaration.label}: no leaderboard ranks these rows.", _hint(layout, need) or usual
    )


def no_links(layout: Layout, name: str) -> NoIndex:
    return NoIndex(
        f"No Redis index covers {name!r}.", _hint(layout, Need(layout.pk, layout.indexes, links=name))
    )


def stored(layout: Layout, field: ModelField) -> Column:
    """The field's column. Raises NotServed if Redis does not hold it."""
    if (column := layout.column(field)).position < 0:
        raise not_stored(layout, column)
    return column


def not_stored(layout: Layout, column: Column) -> NoIndex:
    name, declaration = column.field.name, layout.declaration
    named = column.field in declaration.secret_fields
    why = ", as it is a secret" if named else ", as it looks like a secret"
    if kind_of(column.field) is None or column.field in layout.uncopied:
        hint = ""
    elif named or name == "password" or credentials.package_of(column.field):
        hint = LEAVE_OUT
    elif name in declaration.options.get("defer", ()) and declaration.origin != "wildcard":
        hint = f"Remove it from {declaration.where('defer')}."
    elif name in declaration.options.get("defer", ()):
        hint = f'Add "{declaration.label}": {{}} to REDIS_INDEX["MODELS"].'
    else:
        hint = declaration.how_to_add("include", f'"{name}"')
    if (secret := column.field in declaration.withheld_fields) and hint not in ("", LEAVE_OUT):
        hint = f"{LEAVE_OUT} Only if it holds no secret, {hint[0].lower()}{hint[1:]}"
    return NoIndex(f"{declaration.label}: {name!r} is kept out of Redis{why * secret}.", hint)


def outside_condition(declaration: Declaration) -> Unsupported:
    reason = f"Only some rows of {declaration.label} are mirrored, and the query may want others."
    return Unsupported(reason, REPEAT_CONDITION)


def only_watched(declaration: Declaration) -> Unsupported:
    if declaration.why_watched:
        return Unsupported(f"{declaration.label} is only watched: {declaration.why_watched}.")
    if declaration.watched and declaration.origin != "wildcard":
        hint = "If you want its rows in Redis too, remove its option `rows`."
    elif declaration.origin != "wildcard":  # a wildcard had left them out before the model was named
        hint = f"Run `manage.py redis_index_reindex {declaration.label}`."
    else:
        hint = Addition.of_model(declaration.label)
    return Unsupported(f"{declaration.label} is only watched, so Redis has none of its rows.", hint)


def incomparable(layout: Layout, column: Column, what: str) -> Unsupported:
    if column.foreign_type or (
        column.codec.kind == "text" and "text" not in layout.dialect.facts(column.field).kinds
    ):
        return unsupported(f"{what} {column.field.name!r}, whose column is of another type than the field")
    if column.codec.kind != "text":
        return unsupported(f"{what} {column.field.name!r}, a field of this type")
    reason = f"The collation of {column.field.name!r} is the database's own, so {what} it needs SQL."
    return Unsupported(reason, f"Give the field the db_collation {_BINARY[layout.dialect.vendor]}.")
