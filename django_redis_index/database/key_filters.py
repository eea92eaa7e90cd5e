"""Which tables a SELECT reads only where a column has given values, as in `WHERE author_id = %s`.

The same goes for a table that `select_related()` joins only to show its columns: its keys are in the answer.
No other row of such a table can change the answer. Whatever is not recognized here counts as no filter.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from django_redis_index.columns.dialect import plain_name

Place = tuple[str, str]  # a table, and the plain name of one of its columns


class KeyFilter(NamedTuple):
    #: The filtered column first. Joins have made it equal to the others, and the last is given the values.
    places: tuple[Place, ...]
    #: Which of the statement's lists of parameters has those. A single parameter is a list of one.
    values: int


class ResultFilter(NamedTuple):
    """The table is only shown. If its joined column is unique, only the rows in the answer count."""

    places: tuple[Place, Place]  # its joined column, and the other table's
    position: int  # of the other table's column among the results
    inner: bool  # a row that comes or goes can then add or drop a result
    further: tuple[Place, ...]  # the joined columns of the tables behind it, which must be unique too


class TableRead(NamedTuple):
    """One of the places where the SQL names a table. A row counts only if it passes all the filters."""

    table: str
    filters: tuple[KeyFilter | ResultFilter, ...]


_Column = tuple[int, str]  # the `id()` of a table's node, and a column's plain name


def find(tree: Any, tables: Mapping[int, str], marks: Mapping[int, int]) -> tuple[TableRead, ...]:
    """`tables` names the nodes of real tables by `id()`. `marks` numbers the parameters by their offsets."""
    known: dict[_Column, KeyFilter] = {}
    for select in (each for each in tree.walk() if each.key == "select"):  # the outer ones come first
        equalities = list(_equalities(select))
        for _ in equalities:  # each round follows the joins one step further
            size = len(known)
            for column, other in equalities:
                if column[0] in tables and column not in known:
                    place = tables[column[0]], column[1]
                    if other.key == "literal" and other.meta.get("start") in marks:
                        known[column] = KeyFilter((place,), marks[other.meta["start"]])
                    elif given := known.get(_resolved(other, select)):
                        known[column] = KeyFilter((place, *given.places), given.values)
            if len(known) == size:
                break
    filters: list[tuple[int, KeyFilter | ResultFilter]] = [(own[0], each) for own, each in known.items()]
    filters += _only_shown(tree, tables)
    return tuple(
        TableRead(table, tuple(each for owner, each in filters if owner == node))
        for node, table in tables.items()
    )


def _only_shown(select: Any, tables: Mapping[int, str]) -> Iterator[tuple[int, ResultFilter]]:
    """The joined tables that have no say in which rows the outermost SELECT returns."""
    joins = select.args.get("joins") if select.key == "select" else None
    if not joins or not _are_plain(joins) or select.args.get("group") or select.args.get("distinct"):
        return
    results = [each.unalias() for each in select.expressions]
    columns = [each for each in select.walk() if each.key == "column"]
    terms = [each.this for each in select.args["order"].expressions] if select.args.get("order") else []
    if not (select.args.get("limit") or select.args.get("offset")):
        results, terms = results + terms, []  # the order of the same rows depends only on those rows
    shown = set(map(id, results))
    # A column without its table may be any table's, and a number in ORDER BY stands for a result.
    if any(each.is_star for each in results) or not all(each.table for each in columns):
        return
    if not all(any(part.key == "column" for part in each.walk()) for each in terms):
        return
    positions = {_resolved(each.unalias(), select): at for at, each in enumerate(select.expressions)}
    behind: dict[int, tuple[Place, ...]] = {}
    for join in reversed(joins):
        own, condition = id(join.this), _unbracketed(join.args["on"]) if join.args.get("on") else None
        if own not in tables or condition is None or condition.key != "eq":
            continue
        sides = [condition.this, condition.expression]
        joined, other = sorted((_resolved(each, select) for each in sides), key=lambda each: each[0] != own)
        name, allowed = join.this.alias_or_name.lower(), shown | set(map(id, sides))
        if joined[0] != own or other[0] == own or other[0] not in tables:
            continue
        if any(each.table.lower() == name and id(each) not in allowed for each in columns):
            continue
        places = (tables[own], joined[1]), (tables[other[0]], other[1])
        if join.side:  # so the table before it may use a column for this join, and still be only shown
            shown |= set(map(id, sides))
            behind[other[0]] = (*behind.get(other[0], ()), places[0], *behind.get(own, ()))
        if other in positions:
            yield own, ResultFilter(places, positions[other], not join.side, behind.get(own, ()))


def _are_plain(joins: Sequence[Any]) -> bool:
    return all(
        each.side in ("", "LEFT")
        and each.kind in ("", "INNER", "OUTER", "CROSS")
        and not (each.args.get("using") or each.method)
        for each in joins
    )


def _equalities(select: Any) -> Iterator[tuple[_Column, Any]]:
    """Pairs of a column of its own tables and a value. A row in which the two differ has no effect."""
    joins = select.args.get("joins") or ()
    if not _are_plain(joins):
        return
    own = {id(each) for each in _sources(select)}
    clauses = [(where.this, own)] if (where := select.args.get("where")) else []
    # The condition of a LEFT JOIN filters only the table that it joins.
    clauses += [
        (each.args["on"], {id(each.this)} if each.side else own) for each in joins if each.args.get("on")
    ]
    for condition, filtered in clauses:
        for left, right in _pairs(condition):
            if (column := _resolved(_unbracketed(left), select))[0] in filtered:
                yield column, _unbracketed(right)


def _pairs(condition: Any) -> Iterator[tuple[Any, Any]]:
    waiting = [condition]
    while waiting:
        part = _unbracketed(waiting.pop())
        if part.key == "and":
            waiting += part.this, part.expression
        elif part.key == "eq":
            yield from ((part.this, part.expression), (part.expression, part.this))
        elif part.key == "in" and len(part.expressions) == 1 and not part.args.get("negate"):
            # A list of parameters is parsed as one.
            yield part.this, part.expressions[0]


def _unbracketed(node: Any) -> Any:
    while node.key == "paren":
        node = node.this
    return node


def _sources(select: Any) -> list[Any]:
    return [each.this for each in select.iter_expressions() if each.key in ("from", "join")]


def _resolved(node: Any, select: Any) -> _Column:
    """The column that the node names, in this SELECT or in one around it. (0, "") if that is not certain."""
    if node.key != "column" or node.is_star or node.db:
        return 0, ""
    while select:
        sources = _sources(select)
        if any(not each.alias_or_name or each.args.get("joins") for each in sources):
            break  # a join in brackets brings names of its own
        named = [each for each in sources if each.alias_or_name.lower() == node.table.lower()]
        if not node.table or named:
            found = named or sources
            certain = len(found) == 1 and node.table in ("", found[0].alias_or_name)
            return (id(found[0]), plain_name(node.name)) if certain else (0, "")
        select = _around(select)
    return 0, ""


def _around(select: Any) -> Any:
    """The SELECT whose rows a subquery is evaluated for. One that stands for a table has none."""
    node = select
    while (parent := node.parent) and parent.key != "select":
        if parent.key in ("from", "cte", "with") or (parent.key, node.arg_key) == ("join", "this"):
            return None
        node = parent
    return parent
