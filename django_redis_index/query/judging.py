"""Whether two answers to one query differ in anything that SQL decides. It does no I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice, pairwise
from math import isclose
from typing import NamedTuple

from django_redis_index.columns.column import Row
from django_redis_index.query.cache_keys import exact_text

#: Of the rows that have no exact twin, so many are searched for one that is as good.
_SEARCHED = 20
_NAMED_COLUMNS = 5


class Leeway(NamedTuple):
    """What SQL leaves open about one query's answer. The default is nothing but the order."""

    #: The columns that its order goes by, as far as the result has them.
    keys: Sequence[int] = ()
    #: No two rows tie.
    is_total: bool = False
    #: Where its slice may cut through tied rows: at its start, and at its end if it has so many rows.
    skips: bool = False
    limit: int | None = None
    #: It computes floats, whose last digits depend on the order of the sum.
    rounds: bool = False
    #: One value stands for several that the database finds equal, as "a" may for "A".
    merges: bool = False
    #: A choice is hidden inside it, as in a sliced subquery. Any answer may be right.
    is_boundless: bool = False


class Undecided(Exception):
    """The answers are not the same, and yet both may be right."""


def _text(value: object) -> str:
    """An object that we do not know counts by its class alone."""
    try:
        return exact_text([value])
    except TypeError:
        return type(value).__qualname__


def form(row: Row) -> str:
    try:
        return exact_text(row)
    except TypeError:
        return ",".join(map(_text, row))


def are_same(ours: Sequence[Row], theirs: Sequence[Row]) -> bool:
    """In their order, their values and their types."""
    return len(ours) == len(theirs) and list(map(form, ours)) == list(map(form, theirs))


def _are_close(first: object, second: object) -> bool:
    if type(first) is not float or type(second) is not float:
        return False
    return isclose(first, second, rel_tol=1e-9, abs_tol=1e-6)


def _may_be_equal(first: object, second: object) -> bool:
    """To some database, under some collation."""
    if isinstance(first, str) and isinstance(second, str):
        return not (first + second).isascii() or _letters(first) == _letters(second)
    numbers = isinstance(first, int | float | Decimal) and isinstance(second, int | float | Decimal)
    return _text(first) == _text(second) or _are_close(first, second) or (numbers and first == second)


def _letters(text: str) -> list[str]:
    """MySQL sorts a long text by its start."""
    return [each for each in text[:200].lower() if each.isalnum()]


def _may_tie(first: Row, second: Row, leeway: Leeway) -> bool:
    return all(_may_be_equal(first[at], second[at]) for at in leeway.keys)


def _is_as_good(first: object, second: object, leeway: Leeway) -> bool:
    if leeway.merges:
        return _may_be_equal(first, second)
    return _text(first) == _text(second) or (leeway.rounds and _are_close(first, second))


def _are_alike(first: Row, second: Row, leeway: Leeway) -> bool:
    return all(_is_as_good(*pair, leeway) for pair in zip(first, second, strict=True))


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


def _strangers(rows: Sequence[Row], others: Sequence[Row], leeway: Leeway) -> list[Row]:
    """Some of the rows for which the others have none that is as good."""
    mine, theirs = _without(rows, others), _without(others, rows)
    return [
        row for row in islice(mine, _SEARCHED) if not any(_are_alike(row, each, leeway) for each in theirs)
    ]


def difference(ours: Sequence[Row], theirs: Sequence[Row], leeway: Leeway, names: Sequence[str]) -> str:
    """What is wrong with our rows, in words that hold no value. Empty if nothing is. Raises Undecided."""
    if leeway.is_boundless:
        raise Undecided
    if len(ours) != len(theirs):
        return f"It has {'more' if len(ours) > len(theirs) else 'fewer'} rows than SQL's answer."
    if any(len(first) != len(second) for first, second in zip(ours, theirs, strict=True)):
        return "Its rows have other columns than SQL's."
    pairs = [pair for pair in zip(ours, theirs, strict=True) if not _are_alike(*pair, leeway)]
    if not pairs:
        return ""
    is_ordered = not leeway.is_total and all(_may_tie(*pair, leeway) for pair in pairs)
    edges = _edges(theirs, leeway) if is_ordered else []
    inside = [pair for pair in pairs if not any(_may_tie(pair[1], edge, leeway) for edge in edges)]
    mine, sqls = [first for first, _ in inside], [second for _, second in inside]
    # An edge's ties are told by keys that may be blurred, so a row may have changed places with one of them.
    spare = [[row for row in side if any(_may_tie(row, e, leeway) for e in edges)] for side in (ours, theirs)]
    wrong, lacking = _strangers(mine, sqls + spare[1], leeway), _strangers(sqls, mine + spare[0], leeway)
    if wrong or lacking:
        return _what_differs(wrong or mine, lacking or sqls, leeway, names)
    if not is_ordered:
        return "It has SQL's rows, but in another order."
    if _strangers(ours, theirs, leeway) and not inside and not leeway.keys:
        raise Undecided  # nothing but the number of rows could be compared
    return ""


def _what_differs(wrong: Sequence[Row], lacking: Sequence[Row], leeway: Leeway, names: Sequence[str]) -> str:
    """It goes by the row of SQL's that is most like one of ours."""

    def places(other: Row) -> list[int]:
        return [at for at, value in enumerate(wrong[0]) if not _is_as_good(value, other[at], leeway)]

    nearest, told = min(lacking, key=lambda each: len(places(each))), []
    for at in places(nearest)[:_NAMED_COLUMNS]:
        types = [type(each[at]).__name__ for each in (wrong[0], nearest)]
        has_type = types[0] != types[1] and "NoneType" not in types
        name = names[at] if at < len(names) else f"column {at + 1}"
        told.append(name + " ({} where SQL has {})".format(*types) * has_type)
    further = " and further columns" * (len(places(nearest)) > _NAMED_COLUMNS)
    return f"A row is not among SQL's. It differs from the most similar one in {', '.join(told)}{further}."


def is_the_only_answer(rows: Sequence[Row], leeway: Leeway) -> bool:
    """Whether SQL must give just these rows, in this order and to the last digit."""
    blurred = (str, float, Decimal) if leeway.merges else (float,) if leeway.rounds else ()
    if leeway.is_boundless or _edges(rows, leeway) or any(type(e) in blurred for row in rows for e in row):
        return False
    return leeway.is_total or not any(_may_tie(*pair, leeway) for pair in pairwise(rows))
