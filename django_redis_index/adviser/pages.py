"""What the page cache did in the last day, and the busiest routes that it did not store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from django_redis_index.pages.reporting import COMPARED, OTHER_TEXT
from django_redis_index.store.tallies import Hour, ListedRoute

OUTCOMES = ("hit", "rechecked", "stored", "not-stored", "bypassed")
#: The requests of these codes are somebody's own. There is nothing to be done about them.
_PERSONAL = ("session", "authorization", "user")
#: A page that goes on to be served begins with these too.
_AT_FIRST = ("first-miss", "in-process")
_UNHEALTHY = "Redis or a mirror was not ready.", "See `manage.py redis_index_status`."


@dataclass
class Unstored:
    """A route's requests that were rendered for one reason."""

    route: str
    requests: int
    hits: int  # of the whole route
    code: str
    reason: str
    advice: str


@dataclass
class OtherText:
    """A route's compared hits whose body was not the rendered one, although their reads agreed."""

    route: str
    requests: int


def with_other_text(hours: Sequence[Hour]) -> list[OtherText]:
    found: Counter[str] = Counter()
    for listed, counts in (pair for hour in hours for pair in hour.routes.items()):
        found[listed.route] += counts["requests"] * (listed.code == OTHER_TEXT)
    return [OtherText(*each) for each in (+found).most_common()]


def outcomes(hours: Sequence[Hour]) -> dict[str, int]:
    return {name: sum(hour.pages[name] for hour in hours) for name in OUTCOMES}


def unstored(hours: Sequence[Hour]) -> list[Unstored]:
    """The busiest first."""
    rendered: Counter[ListedRoute] = Counter()
    hits: Counter[str] = Counter()
    for listed, counts in (pair for hour in hours for pair in hour.routes.items()):
        if listed.outcome in ("hit", "rechecked"):
            hits[listed.route] += counts["requests"]
        elif listed.code and listed.code not in (*_PERSONAL, COMPARED, OTHER_TEXT):
            rendered[listed] += counts["requests"]
    return [
        Unstored(
            each.route,
            count,
            hits[each.route],
            each.code,
            *((each.reason, each.hint) if each.reason else _UNHEALTHY),
        )
        for each, count in rendered.most_common()
        if each.code not in _AT_FIRST or count > hits[each.route]
    ]
