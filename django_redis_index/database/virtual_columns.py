"""Which of MariaDB's virtual columns can change with no write. They may use the clock, or the session."""

from collections.abc import Mapping

from django_redis_index.database import functions, parsing

Place = tuple[str, str]  # a table and a column


def unrepeatable(expressions: Mapping[Place, str]) -> set[Place]:
    """Those that are not known to be pure, and those that are made from such a column."""
    parsed = {
        place: parsing.parse("mysql", f"SELECT {expression}".replace("%", "%%"))
        for place, expression in expressions.items()
    }
    found: set[Place] = set()
    while (
        more := {
            place
            for place, own in parsed.items()
            if own.uncacheable_reason
            or not all(map(functions.is_pure_on_mysql, own.calls))
            or own.columns & {column.lower() for table, column in found if table == place[0]}
        }
        - found
    ):
        found |= more
    return found
