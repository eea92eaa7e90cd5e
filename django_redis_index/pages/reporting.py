"""Tells what the page cache has done with a request: in `Cache-Status`, the tally and a signal."""

from typing import Literal, NamedTuple

from django.http import HttpRequest, HttpResponseBase

from django_redis_index import _boundary, conf, signals
from django_redis_index.exceptions import NotServed, may_quote_a_value
from django_redis_index.pages.lookup import route_of
from django_redis_index.schema.declaration import Addition
from django_redis_index.store.tallies import ListedRoute
from django_redis_index.sync import tally

_NAME = "redis-index"
#: The code of a hit that was compared, if its body was not the rendered one although its reads agreed.
OTHER_TEXT = "other-text"
COMPARED = "compared"


class Outcome(NamedTuple):
    kind: Literal["hit", "rechecked", "stored", "not-stored", "bypassed"]
    code: str = ""
    reason: str = ""
    hint: str = ""
    stale: bool = False  # a stored page no longer held
    seconds_left: float = 0
    may_quote: bool = False  # the reason may hold a value

    def refused(self, why: NotServed) -> "Outcome":
        return self._replace(
            code=why.code, reason=why.reason, hint=why.hint, may_quote=may_quote_a_value(why)
        )

    def status(self) -> str:
        """As RFC 9211 has it. Visitors see it, so it gives only the reason's code."""
        if self.kind in ("hit", "rechecked"):
            return f"{_NAME}; hit; ttl={int(self.seconds_left)}" + "; detail=rechecked" * (self.kind != "hit")
        forward = "bypass" if self.kind == "bypassed" else "stale" if self.stale else "miss"
        return f"{_NAME}; fwd={forward}; " + ("stored" if self.kind == "stored" else f"detail={self.code}")


def as_given(counted: Outcome, is_rehearsed: bool) -> Outcome:
    """In shadow, the tally counts what the cache would have done. This is what the visitor has got."""
    if conf.in_shadow():
        otherwise = f"SHADOW is on. Otherwise its outcome would be {counted.kind!r}. {counted.reason}"
        return Outcome("bypassed", "shadow", otherwise.strip(), counted.hint)
    return (
        Outcome("bypassed", COMPARED, "It was rendered in order to be compared.") if is_rehearsed else counted
    )


def count(request: HttpRequest, outcome: Outcome, is_rehearsed: bool, seconds: float) -> None:
    """`seconds` is what the whole request has taken."""
    if is_rehearsed and not conf.settings().shadow:
        outcome = Outcome("bypassed", outcome.code or COMPARED)
    if request.resolver_match:
        reason, hint = ("", "") if outcome.may_quote else (outcome.reason, outcome.hint)
        needs = hint.label if isinstance(hint, Addition) else ""
        route = ListedRoute(route_of(request), outcome.kind, outcome.code, reason, str(hint), needs)
        tally.note_page(route, seconds)


def tell(request: HttpRequest, response: HttpResponseBase, outcome: Outcome, seconds: float) -> None:
    if not conf.in_shadow():
        response["Cache-Status"] = ", ".join(filter(None, [response.get("Cache-Status"), outcome.status()]))
    if signals.page_answered.receivers:
        kind, code, reason, hint = outcome[:4]
        told = {"outcome": kind, "code": code, "reason": reason, "hint": hint, "duration": seconds}
        _boundary.send(signals.page_answered, None, request=request, route=route_of(request), **told)
