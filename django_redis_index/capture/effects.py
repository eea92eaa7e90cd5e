"""Whether a statement does more than read, where that shows at a glance. Every statement is looked at."""

import re

from django_redis_index.database import parsing
from django_redis_index.database.parsing import Effect as Effect

_START = re.compile(
    r"[(\s]*(?:(?P<reads>SELECT|WITH|EXPLAIN|/\*|--)|(?P<writes>INSERT|UPDATE|DELETE)"
    r"|SAVEPOINT|RELEASE|ROLLBACK|BEGIN|SET|SHOW)",
    re.IGNORECASE,
)


def evident_effect(sql: str) -> Effect | None:
    """None for a query of which only the parser and the catalogue can tell."""
    if sql.startswith("SELECT") and parsing.is_plain(sql):
        return ""
    if not (start := _START.match(sql)):
        return "unknown"
    if start["reads"]:
        return None
    return "unknown" if ";" in sql.rstrip("; \r\n") else "writes" if start["writes"] else ""
