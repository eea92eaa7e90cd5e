"""Makes an index from its `repr()`. The text comes from Redis, so it is never run."""

import ast
from typing import Any

from django.db.models.functions import Upper

from django_redis_index.indexes import KINDS, Index, UniqueIndex

_CALLABLE: dict[str, Any] = {each.__name__: each for each in KINDS}
_CALLABLE |= {"UniqueIndex": UniqueIndex, "Upper": Upper}


def parse(text: str) -> Index:
    """Raises ValueError, LookupError or TypeError for any other text."""
    try:
        index: Index = _built(ast.parse(text, mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"{text!r} is no index.") from error
    return index


def _built(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        named = {str(each.arg): _built(each.value) for each in node.keywords}
        return _CALLABLE[node.func.id](*map(_built, node.args), **named)
    return ast.literal_eval(node)
