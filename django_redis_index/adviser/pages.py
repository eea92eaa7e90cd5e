"""What the page cache did in the last day, and advice on the busiest routes that it did not store."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django_redis_index._wording import plural
from django_redis_index.adviser.declaring import Planning
from django_redis_index.adviser.todo import Step, Todo, duration
from django_redis_index.adviser.traffic import reason_for
from django_redis_index.pages.reporting import COMPARED, OTHER_TEXT
from django_redis_index.store.tallies import Hour, ListedRoute

OUTCOMES = ("hit", "rechecked", "stored", "not-stored", "bypassed")
#: The requests of these codes are somebody's own. There is nothing to be done about them.
_PERSONAL = ("session", "authorization", "user")
#: A page that goes on to be served begins with these too.
_AT_FIRST = ("first-miss", "in-process")
#: By the code of a reason that has no hint of its own.
_FIXES = {
    "cookie": "Set that cookie in another request, such as a POST, or from JavaScript.",
    "new-session": "Store nothing in the session until the visitor does something, such as sending a form.",
    "write": "Make that write in another request, such as a POST that the page sends once it has loaded.",
}


@dataclass
class Unstored:
    """A route's requests that were rendered for one reason."""

    route: str
    requests: int
    hits: int  # of the whole route
    code: str
    reason: str
    advice: str
    seconds: float = 0  # that those requests have taken
    #: The model whose table would have to be watched.
    needs: str = ""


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
    rendered: dict[ListedRoute, Counter[str]] = defaultdict(Counter)
    hits: Counter[str] = Counter()
    for listed, counts in (pair for hour in hours for pair in hour.routes.items()):
        if listed.outcome in ("hit", "rechecked"):
            hits[listed.route] += counts["requests"]
        elif listed.code and listed.code not in (*_PERSONAL, COMPARED, OTHER_TEXT):
            rendered[listed].update(counts)
    found = [
        Unstored(
            each.route,
            counts["requests"],
            hits[each.route],
            each.code,
            each.reason or reason_for(each.code),
            each.hint or _FIXES.get(each.code, ""),
            counts["microseconds"] / 1e6,
            each.adds_to,
        )
        for each, counts in rendered.items()
        if each.code not in _AT_FIRST or counts["requests"] > hits[each.route]
    ]
    return sorted(found, key=lambda each: -each.requests)


def plan(routes: Sequence[Unstored], planning: Planning) -> None:
    for label in dict.fromkeys(each.needs for each in routes if each.needs):
        planning.watch(label)


def todos(routes: Sequence[Unstored], planning: Planning) -> Iterator[tuple[Todo, list[Unstored]]]:
    """Routes with the same reason share one piece of advice, since one middleware is often behind it."""
    groups: dict[tuple[str, str], list[Unstored]] = defaultdict(list)
    for each in routes:
        if each.needs in planning.changes or (each.code in _FIXES and not each.needs):
            groups[each.needs, "" if each.needs else each.reason].append(each)
    for (needs, _), own in groups.items():
        requests, seconds = sum(each.requests for each in own), sum(each.seconds for each in own)
        names = list(dict.fromkeys(f"/{each.route}" for each in own))
        others = f" and {plural(len(names) - 1, 'other route')}" * (len(names) > 1)
        told = plural(requests, "request")
        gain = (
            f"In the last day, {told} for {names[0]}{others} took {duration(seconds)} to render, and could "
            "have come from the page cache."
        )
        steps = (
            []
            if needs
            else [Step(f"The page is not stored for this reason: {own[0].reason} {own[0].advice}")]
        )
        todo = Todo(
            "page",
            f"Let the page cache store {names[0]}{others}",
            gain,
            steps,
            reads=requests,
            seconds=seconds,
        )
        planning.complete(todo, [planning.changes[needs]] if needs else [])
        todo.obstacles.append(
            "The page cache reports only the first reason that a page meets. If there is another, this "
            "report will then name it."
        )
        yield todo, own
