"""SQL that may be shown to anybody: without its values, or any name that code may have made of one."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from django.apps import apps

from django_redis_index._process import owned
from django_redis_index.database import parsing

#: Django's own aliases, and the words of SQL that the tokenizer takes for names.
_HARMLESS = re.compile(
    r"(?-i:[A-Z])\d\d?|col\d\d?|subquery|__count|a|nulls|last|at|zone|epoch|year|month|day|hour|minute|second"
    r"|unbounded|preceding|following|current|signed|unsigned|redis_index_\w+",
    re.IGNORECASE,
)
_AFTER_A_POSITION = ("COMMA", "ASC", "DESC", "R_PAREN", "HAVING", "ORDER_BY", "LIMIT", "")


@owned
@cache
def _names_of_models() -> frozenset[str]:
    options = [each._meta for each in apps.get_models(include_auto_created=True)]
    fields = [field for each in options for field in each.concrete_fields]
    names = [*(each.db_table for each in options), *(n for each in fields for n in (each.name, each.column))]
    return frozenset(str(each).lower() for each in [*names, "pk"])


def without_values(vendor: str, sql: str) -> str:
    """With `?` for each parameter, text and number, and for a list of them. Unknown names get numbers."""
    text = re.sub(r"(?<=\() | (?=[,)])", "", "".join(_parts(*parsing.tokens_of(vendor, sql))))
    return re.sub(r"\(\?\)(, \(\?\))+", "(?)", re.sub(r"\?(, ?\?)+", "?", text))


def _parts(sql: str, tokens: list[Any]) -> Iterator[str]:
    kinds, end = [each.token_type.name for each in tokens], 0
    numbers: dict[str, int] = {}
    clauses = [""]  # per open bracket
    for token, before, kind, after in zip(tokens, ["", *kinds], kinds, [*kinds[1:], ""], strict=False):
        word, name = sql[token.start : token.end + 1], token.text.lower()
        if kind in ("L_PAREN", "R_PAREN", "L_BRACKET", "R_BRACKET"):
            clauses = [*clauses, ""] if kind.startswith("L_") else clauses[:-1] or [""]
        elif kind in ("ORDER_BY", "GROUP_BY", "LIMIT", "SELECT"):
            clauses[-1] = kind
        elif kind.endswith(("STRING", "NUMBER")):
            in_order = clauses[-1].endswith("_BY") and before in ("COMMA", clauses[-1])
            word = word if in_order and kind == "NUMBER" and after in _AFTER_A_POSITION else "?"
        elif kind == "IDENTIFIER" or (kind == "VAR" and after != "L_PAREN" and before != "DCOLON"):
            is_known = all(each in _names_of_models() for each in name.split("__"))
            if not (is_known or _HARMLESS.fullmatch(token.text)):  # SQLite even takes "a text" for a name
                word = f"name{numbers.setdefault(name, len(numbers) + 1)}"
        yield " " * (token.start > end) + word
        end = token.end + 1
