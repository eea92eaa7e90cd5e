"""Which of MariaDB's virtual columns can change with no write. They may use the clock, or the session."""

import re
from collections.abc import Mapping

Place = tuple[str, str]  # a table and a column

#: The words of an expression, as the server spells it, whose result depends on their arguments alone.
_PURE = frozenset(
    """
    and or xor not is null true false in between like escape regexp case when then else end div mod as collate
    cast convert using char charset binary signed unsigned decimal double float date time datetime interval
    if ifnull nullif coalesce greatest least isnull abs sign round truncate floor ceiling pow sqrt exp ln log
    concat concat_ws lcase ucase lower upper left right substr substring_index trim ltrim rtrim both leading
    trailing from lpad rpad replace reverse repeat locate length char_length octet_length ascii hex unhex md5
    sha sha2 crc32 regexp_replace regexp_substr extract year quarter month day dayofmonth hour minute second
    microsecond to_days timestampdiff json_extract json_unquote json_value json_length json_valid
    """.split()  # noqa: SIM905
)
_TOKEN = re.compile(
    r"""`((?:[^`]|``)*)`|(?:_\w+)?'(?:[^'\\]|\\.)*'|\b(?:utf8|latin1|ascii)\w*|\d[\w.]*|(@|\w+)""", re.DOTALL
)


def unrepeatable(expressions: Mapping[Place, str]) -> set[Place]:
    """Those with a word that is not known to be pure, and those that are made from such a column."""
    tokens = {place: _TOKEN.findall(expression.lower()) for place, expression in expressions.items()}
    found: set[Place] = set()
    while more := {
        (table, column)
        for (table, column), own in tokens.items()
        if (table, column) not in found
        and any(
            word not in _PURE if word else (table, name) in {(t, c.lower()) for t, c in found}
            for name, word in own
        )
    }:
        found |= more
    return found
