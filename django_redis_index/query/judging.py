"""Whether two answers to one query differ in anything that SQL decides. It does no I/O.

Two answers agree if SQL surely allows both, and differ if it surely does not. Between those lies `Undecided`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from math import isclose
from typing import NamedTuple

from django_redis_index.columns.column import Row
from django_redis_index.query.cache_keys import exact_text, parts_of

#: Of the rows that have no exact twin, so many are searched for one that may be as good.
_SEARCHED = 20
_NAMED_COLUMNS = 5
#: MySQL sorts a long text by its start.
_SORTED_LENGTH = 200
#: A collation may ignore all but letters and digits. To some, and in JSON, 01 and 1.0 equal 1.
_MAY_BE_IGNORED = re.compile(r"(?<=\.)(\d*?)0+\b|(?<!\d)0+(?=\d)|[^a-z0-9]")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


class Leeway(NamedTuple):
    """What SQL leaves open about one query's answer. The default is nothing but the order."""

    #: The columns that its order goes by, and whether it goes by anything else too.
    keys: Sequence[int] = ()
    hides_keys: bool = False
    #: No two rows tie.
    is_total: bool = False
    #: Where its slice may cut through tied rows: at its start, and at its end if it has so many rows.
    skips: bool = False
    limit: int | None = None
    #: The columns of its model's primary key, and those that are the same in any two rows with one key.
    identity: Sequence[int] = ()
    fixed: Sequence[int] = ()
    #: The columns whose texts are known to be equal only if their bytes are.
    exact: Collection[int] = ()
    #: The columns that may have a float whose last digits vary.
    rounded: Collection[int] = ()
    #: One value stands for several: "a" may for "A", and a sum of floats depends on their order.
    merges: bool = False
    #: A choice is hidden inside it, as in a sliced subquery. Any rows may be right.
    is_boundless: bool = False


class Undecided(Exception):
    """The answers are not the same, and yet both may be right."""


def _text(value: object) -> str:
    """An object that we do not know counts by what it shows of itself, apart from its address."""
    try:
        return exact_text([value])
    except TypeError:
        return _ADDRESS.sub("", f"{type(value).__qualname__} {value!r}")


def form(row: Row) -> str:
    try:
        return exact_text(row)
    except TypeError:
        return ",".join(map(_text, row))


def are_same(ours: Sequence[Row], theirs: Sequence[Row]) -> bool:
    """In their order, their values and their types."""
    return len(ours) == len(theirs) and list(map(form, ours)) == list(map(form, theirs))


def _agree(first: Row, second: Row, columns: Iterable[int], leeway: Leeway) -> bool:
    """Surely."""
    return all(_is_as_good(first[at], second[at], at in leeway.rounded) for at in columns)


def _is_as_good(first: object, second: object, is_rounded: bool) -> bool:
    if is_rounded and type(first) is float and type(second) is float:
        return isclose(first, second, rel_tol=1e-9, abs_tol=1e-6) or repr(first) == repr(second)
    return _text(first) == _text(second)


def _may_be_equal(first: Row, second: Row, columns: Iterable[int], leeway: Leeway) -> bool:
    """To some database, under some collation."""
    return all(
        _is_as_good(first[at], second[at], at in leeway.rounded)
        or (
            at not in leeway.exact
            and _is_blurred(first[at], second[at], leeway.merges and at in leeway.rounded)
        )
        for at in columns
    )


def _is_blurred(first: object, second: object, is_a_sum: bool) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return not (first + second).isascii() or _letters(first) == _letters(second)
    if type(first) is type(second) and (parts_of(first) is not None or (is_a_sum and type(first) is float)):
        return True
    return isinstance(first, int | float | Decimal) and first == second


def _letters(text: str) -> str:
    return _MAY_BE_IGNORED.sub(r"\1", text[:_SORTED_LENGTH].lower())


def _edges(rows: Sequence[Row], leeway: Leeway) -> list[Row]:
    """The rows in whose place SQL might have taken others that tie with them."""
    if leeway.is_total or not rows:
        return []
    return [rows[0]] * leeway.skips + [rows[-1]] * (len(rows) == leeway.limit)


def _without(rows: Iterable[Row], others: Iterable[Row]) -> list[Row]:
    left, found = Counter(map(form, others)), []
    for row in rows:
        left[text := form(row)] -= 1
        found += [row] * (left[text] < 0)
    return found


def difference(ours: Sequence[Row], theirs: Sequence[Row], leeway: Leeway, names: Sequence[str]) -> str:
    """What is wrong with our rows, in words that hold no value. Empty if nothing is. Raises Undecided."""
    if ours and theirs and len(ours[0]) != len(theirs[0]):
        return "Its rows have other columns than SQL's."
    if told := _difference_by_key(ours, theirs, leeway, names):
        return told
    columns = range(len(theirs[0]) if theirs else 0)
    pairs = [pair for pair in zip(ours, theirs, strict=False) if not _agree(*pair, columns, leeway)]
    if not pairs and len(ours) == len(theirs):
        return ""
    if leeway.is_boundless:
        raise Undecided
    if len(ours) != len(theirs):
        return f"It has {'more' if len(ours) > len(theirs) else 'fewer'} rows than SQL's answer."
    firsts, seconds = zip(*pairs, strict=True)
    mine, sqls = _without(firsts, seconds), _without(seconds, firsts)
    keys = columns if leeway.is_total else leeway.keys
    may_be_ordered = all(_may_be_equal(*pair, keys, leeway) for pair in pairs)
    edges = _edges(theirs, leeway) if may_be_ordered else []
    wrong, lacking = _strangers(mine, sqls, edges, leeway), _strangers(sqls, mine, edges, leeway)
    if wrong or lacking:
        return _row_difference((wrong or mine)[0], lacking or sqls, leeway, names)
    if not may_be_ordered or (leeway.is_total and not mine):
        return "It has SQL's rows, but in another order."
    if mine or leeway.hides_keys or not all(_agree(*pair, keys, leeway) for pair in pairs):
        raise Undecided
    return ""


def _difference_by_key(
    ours: Sequence[Row], theirs: Sequence[Row], leeway: Leeway, names: Sequence[str]
) -> str:
    """Whatever else is open, one row of a table has one set of values."""
    by_key = {form([row[at] for at in leeway.identity]): row for row in theirs} if leeway.identity else {}
    for row in ours if by_key else ():
        twin = by_key.get(form([row[at] for at in leeway.identity]), row)
        if places := [at for at in leeway.fixed if not _agree(row, twin, [at], leeway)]:
            return f"A row has other values than SQL's in {_named(places, row, twin, names)}."
    return ""


def _strangers(rows: Sequence[Row], others: Sequence[Row], edges: Sequence[Row], leeway: Leeway) -> list[Row]:
    """Some of the rows that none of the others can stand for, and that the slice cannot have left out."""
    may_stand_for = _may_be_equal if leeway.merges else _agree
    inside = [row for row in rows if not any(_may_be_equal(row, each, leeway.keys, leeway) for each in edges)]
    return [
        row
        for row in inside[:_SEARCHED]
        if not any(may_stand_for(row, each, range(len(row)), leeway) for each in others)
    ]


def _row_difference(row: Row, lacking: Sequence[Row], leeway: Leeway, names: Sequence[str]) -> str:
    def places(other: Row) -> list[int]:
        return [at for at in range(len(row)) if not _agree(row, other, [at], leeway)]

    nearest = min(lacking, key=lambda each: len(places(each)))
    columns = _named(places(nearest), row, nearest, names)
    return f"A row is not among SQL's. It differs from the most similar one in {columns}."


def _named(places: Sequence[int], ours: Row, theirs: Row, names: Sequence[str]) -> str:
    told = []
    for at in places[:_NAMED_COLUMNS]:
        types = [type(each[at]).__name__ for each in (ours, theirs)]
        has_type = types[0] != types[1] and "NoneType" not in types
        name = names[at] if at < len(names) else f"column {at + 1}"
        told.append(name + " ({} where SQL has {})".format(*types) * has_type)
    return ", ".join(told) + " and further columns" * (len(places) > _NAMED_COLUMNS)


def is_the_only_answer(rows: Sequence[Row], leeway: Leeway) -> bool:
    """Whether SQL must give just these rows, in this order and to the last digit."""
    blurred = (str, float, Decimal, list, dict) if leeway.merges else (float,) if leeway.rounded else ()
    values = (value for row in rows for at, value in enumerate(row) if at not in leeway.exact)
    if leeway.is_boundless or _edges(rows, leeway) or any(type(each) in blurred for each in values):
        return False
    return leeway.is_total or not any(_may_be_equal(*pair, leeway.keys, leeway) for pair in pairwise(rows))
