"""Asks MySQL or MariaDB which texts a collation finds equal."""

import re
from string import ascii_lowercase

from django_redis_index.columns.folding import Folding
from django_redis_index.database.connection import Database

#: These have one level of weights, and no two of `_CHARACTERS` form a contraction, as "ch" does in Czech.
#: The server cannot be asked for that.
_FOLDABLE = re.compile(
    r"(utf8mb4|utf8mb3|utf8)_(general|unicode|unicode_520|0900|uca1400)(_nopad)?(_ai)?_ci"
    r"|latin1_(swedish|general)(_nopad)?_ci|ascii_general(_nopad)?_ci"
)
#: ASCII, and Latin, Greek and Cyrillic letters. Unicode's contractions need a combining mark or a middle dot.
_BLOCKS = (range(0x20, 0x7F), range(0xC0, 0x180), range(0x388, 0x3CF), range(0x400, 0x460))
_CHARACTERS = dict.fromkeys([*ascii_lowercase, *(chr(point) for block in _BLOCKS for point in block)])
_LAST = {"ascii": "\x7f", "latin1": "\xff"}
_CHARSETS = "@@character_set_client, @@character_set_connection, @@character_set_results"


def folding_of(database: Database, collation: str) -> Folding | None:
    """None unless the weights of single characters decide which of their texts are equal."""
    if not _FOLDABLE.fullmatch(collation):
        return None
    charset = collation.partition("_")[0]
    characters = [each for each in _CHARACTERS if each <= _LAST.get(charset, each)]

    def text(value: str) -> str:
        return f"CONVERT(_utf8mb4 x'{value.encode().hex()}' USING {charset}) COLLATE {collation}"

    weights = ", ".join(f"HEX(WEIGHT_STRING({text(each)}))" for each in characters)
    (found,) = database.execute(f"SELECT {_CHARSETS}, {text('a')} = {text('a ')}, {weights}")
    # A narrower connection gives "?" for the characters that it lacks.
    if not set(found[:3]) <= {"utf8mb4", charset}:
        return None
    return Folding(dict(zip(characters, found[4:], strict=True)), bool(found[3]))
