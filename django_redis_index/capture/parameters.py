"""Which parameters of a plain statement hold the values of which column, in the rows that it writes."""

import re
from collections.abc import Iterator, Mapping, Sequence

NAME = r"""["`]([^"`]+)["`]"""
Places = Mapping[str, Sequence[int]]

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_COMMAS = re.compile(rf"{_QUOTED}|[()\[\]]|(, )")
_ANDS = re.compile(rf"{_QUOTED}|[()]|( AND |\b(?:OR|XOR|CASE)\b|\|\|)", re.IGNORECASE)
CLAUSES = re.compile(rf"{_QUOTED}|[()]|(\b(?:FROM|WHERE|RETURNING)\b)", re.IGNORECASE)

_INSERT = re.compile(
    r" \(([^()]*)\) (?:VALUES (\(.*\))|SELECT \* FROM UNNEST\((.*)\))(?: ON CONFLICT DO NOTHING)?\s*"
)
_BARE_ROWS = re.compile(r"(?:\(%s(?:, %s)*+\)(?:, )?)++")
_ARRAY = re.compile(r"\(%s\)::[\w ]+\[\]")
_ASSIGNS = re.compile(rf"{NAME} = ")
_BARE_COMMA = re.compile(r",(?! )")
_ONE_COLUMN = re.compile(rf"(?:{NAME}\.)?{NAME} (?:= %s|IN \(%s(?:, %s)*+\))")
_COLUMNS = re.compile(r"""\(((?:["`][^"`]+["`]\.["`][^"`]+["`](?:, )?)+)\) = \(%s(?:, %s)*\)""")


def count(sql: str) -> int:
    return sql.replace("%%", "").count("%s")


def outermost(pattern: re.Pattern[str], sql: str) -> Iterator[re.Match[str]]:
    """The matches of the pattern's group that lie outside every bracket and quote."""
    depth = 0
    for token in pattern.finditer(sql):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[1] and not depth:
            yield token


def _split(pattern: re.Pattern[str], sql: str) -> list[str]:
    edges = [0, *(edge for token in outermost(pattern, sql) for edge in token.span()), len(sql)]
    return [sql[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def of_insert(body: str) -> tuple[Places, bool]:
    """The places, and whether each is an array that holds its column's values for every row."""
    insert = _INSERT.fullmatch(body)
    if not insert:
        return {}, False
    columns, rows = re.findall(NAME, insert[1]), insert[2]
    if len(columns) != insert[1].count(",") + 1:
        return {}, False
    if rows is None:
        arrays = insert[3].split(", ")
        plain = len(arrays) == len(columns) and all(map(_ARRAY.fullmatch, arrays))
        return {column: (at,) for at, column in enumerate(columns) if plain}, True
    if _BARE_ROWS.fullmatch(rows):
        total = rows.count("%s")
        return {column: range(at, total, len(columns)) for at, column in enumerate(columns)}, False
    places: dict[str, list[int]] = {column: [] for column in columns}
    at = 0
    for row in _split(_COMMAS, rows):
        for column, value in zip(columns, _split(_COMMAS, row[1:-1]), strict=False):
            if value != "%s":
                places.pop(column, None)
            elif column in places:
                places[column].append(at)
            at += count(value)
    return places, False


def assigned(body: str) -> tuple[str, ...]:
    """The columns that an UPDATE sets. Empty unless each is plainly named."""
    found = [_ASSIGNS.match(part) for part in _split(_COMMAS, body.strip().removeprefix("SET "))]
    return tuple(each[1] for each in found if each) if all(found) and not _BARE_COMMA.search(body) else ()


def of_assignment(body: str, column: str) -> int | None:
    """The place of the parameter that an UPDATE gives the column, if it gives it no more than that."""
    at = 0
    for part in _split(_COMMAS, body.strip().removeprefix("SET ")):
        if part in (f'"{column}" = %s', f"`{column}` = %s"):
            return at
        at += count(part)
    return None


def of_where(table: str, where: str, first: int) -> Places:
    """For the columns that the condition pins down. `first` is the place of its first parameter."""
    if (one := _ONE_COLUMN.fullmatch(where)) and one[1] in (table, None):
        return {one[2]: range(first, first + where.count("%s"))}
    if several := _COLUMNS.fullmatch(where):
        names = re.findall(NAME, several[1])
        return {column: (at,) for at, column in enumerate(names[1::2], first) if set(names[::2]) == {table}}
    words = {token[1].upper() for token in outermost(_ANDS, where)}
    if not words and where.startswith("(") and where.endswith(")") and _encloses(where):
        return of_where(table, where[1:-1], first)
    places: dict[str, Sequence[int]] = {}
    bound = False  # the part is the upper one of a BETWEEN
    for part in _split(_ANDS, where) if words == {" AND "} else ():
        places |= {} if bound else of_where(table, part, first)
        first, bound = first + count(part), "BETWEEN" in part.upper()
    return places


def _encloses(sql: str) -> bool:
    """Whether the first bracket is closed by the last."""
    depth = 0
    for token in _ANDS.finditer(sql[:-1]):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            return False
    return True
