"""One request's page in Redis: finding it, checking it, and storing it."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone, translation

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.exceptions import NotServed, NotStored
from django_redis_index.following import entries, tenants
from django_redis_index.following.checking import Check, Checker
from django_redis_index.following.entries import Entry
from django_redis_index.pages.inputs import Inputs
from django_redis_index.pages.release import release
from django_redis_index.query.execution.steps import Steps, drive, together
from django_redis_index.store import cached_pages
from django_redis_index.store.cached_pages import OtherInputs, Stored, Turn

MAX_INPUTS = 100
_GUESSES = 3
_IN_EVERY_ADDRESS = {"scope scheme"} | {
    f"META {name}" for name in ("HTTP_HOST", "SERVER_NAME", "SERVER_PORT", "QUERY_STRING", "wsgi.url_scheme")
}


class Hit(NamedTuple):
    key: bytes
    check: Check
    seconds_left: float
    rechecked: bool  # a table had changed, and its reads were asked again


@owned
@lru_cache(maxsize=4096)
def _guess_for(route: Hashable) -> list[bytes]:
    """The inputs that the route's last page varied by. If the next one's are the same, a trip is saved."""
    return [b""]


def route_of(request: HttpRequest) -> str:
    return request.resolver_match.route if request.resolver_match else ""


class Lookup:
    """Its methods block, and need the thread of the request's connections."""

    def __init__(self, request: HttpRequest, inputs: Inputs, earlier_answers: list[bytes]) -> None:
        # These come first: a router may be the one to evaluate a lazy tenant, and what that reads counts.
        own, origin, (session, routes) = vars(request), (request.scheme, request.get_host()), tenants.asker()
        self.sessions = {tenants.home(): session}
        self._inputs, self._name = inputs, (route_of(request), session, *routes)
        inputs.begin_view()
        meta = inputs.at_view("META")
        address = (
            *(release(), self._name, own.get("urlconf"), getattr(settings, "SITE_ID", None)),
            *(origin, request.path, request.path_info),
            *(meta.get("QUERY_STRING"), meta.get("CONTENT_TYPE") or ""),  # its charset decodes the query
            *(translation.get_language(), own.get("LANGUAGE_CODE"), timezone.get_current_timezone_name()),
            *(sorted(inputs.earlier.items()), earlier_answers),
            *["shadow"] * conf.settings().shadow,  # its bodies are made of other rows than its entries name
        )
        self._address = entries.keyed_digest(ascii(address).encode())
        self._guess = _guess_for(self._name[0])
        self._names = self._guess[0]
        #: Set by a miss, and until the page is stored or given up.
        self.turn: Turn | None = None
        #: The key of the stored page that no longer holds.
        self.outdated = b""
        self.was_stale = False  # or else that page is not for this process

    def _key(self, names: bytes) -> bytes:
        values = self._inputs.values(names.decode(errors="replace").splitlines())
        return self._address[:1] + entries.keyed_digest(self._address + ascii((names, values)).encode())

    def find(self) -> Hit | None:
        """After a miss, `turn` says whether to render it or to wait. Raises NotServed to bypass the cache."""
        self.turn, self.outdated, self.was_stale, checker = None, b"", False, Checker(self._name)
        key, found = self._fetch(checker)
        if isinstance(found, Turn):
            self.turn, self._names = found, self._names * found.inputs_known
            return None
        check = (entry := entries.verified(key, found.entry)) and checker.begin(entry)
        self.was_stale = bool(check)
        if check and not check.has_moved:
            if check.holds():
                return Hit(key, check, found.seconds_left, False)
            check = None
        signature = found.entry[: entries.SIGNATURE_BYTES]
        self.turn, self.outdated = cached_pages.take_turn(key, signature), key
        if self.turn.busy or not (check and check.holds()):
            return None
        turn, self.turn = self.turn, None
        with suppress(NotServed):
            cached_pages.replace(turn, signature, entries.signed(key, check.renewed()))
        return Hit(key, check, found.seconds_left, True)

    def _fetch(self, checker: Checker) -> tuple[bytes, Stored | Turn]:
        def get(key: bytes) -> Steps[Stored | OtherInputs | Turn]:
            return cached_pages.found_in((yield [cached_pages.get_call(self._address, self._names, key)])[0])

        for _ in range(_GUESSES):
            found, _ = drive(together([get(key := self._key(self._names)), checker.look()]))
            if not isinstance(found, OtherInputs):
                return key, found
            self._names = self._guess[0] = found.names
        raise NotStored("changing", "The inputs that the page varies by keep changing.")

    def require_second_miss(self, inputs: Iterable[str]) -> None:
        """Otherwise any query string could fill the cache."""
        assert self.turn
        if not self.outdated and (outcome := cached_pages.is_wanted(self.turn)) != "wanted":
            self.turn = None
            if outcome == "full":
                raise _no_room()
            named = sorted({*inputs} - _IN_EVERY_ADDRESS - {f"COOKIES {settings.SESSION_COOKIE_NAME}"})
            listed = ", ".join("{}[{!r}]".format(*each.split(" ", 1)) for each in named)
            also = f" Besides their address, the two requests must agree in {listed}." if listed else ""
            raise NotStored("first-miss", f"A page is stored at its second miss.{also}")

    def store(self, entry: Entry, seconds: float) -> None:
        assert self.turn
        # With those of its other renders, or each kind of request would displace the others' list.
        read = {*self._inputs.names, *self._names.decode(errors="replace").splitlines()}
        if len(read) > MAX_INPUTS:
            raise NotStored("inputs", f"It reads more than {MAX_INPUTS} headers and cookies.")
        key = self._key(names := "\n".join(sorted(read)).encode())
        if len(signed := entries.signed(key, entry, seconds)) > cached_pages.max_bytes():
            reason = f"With its reads, and compressed, it takes more than {cached_pages.max_bytes():,} bytes."
            raise NotStored(
                "size", reason, 'The limit is 1 MB, or about a 66th of REDIS_INDEX["PAGE_BYTES"].'
            )
        turn, self.turn, self._guess[0] = self.turn, None, names
        if not cached_pages.store(turn, self._address, names, key, signed, seconds):
            raise _no_room()

    def drop(self, hit: Hit) -> None:
        with suppress(NotServed):
            cached_pages.drop(Turn(hit.key), hit.key)

    def give_up(self) -> None:
        turn, self.turn = self.turn, None
        if turn and (turn.ends or self.outdated):  # otherwise Redis knows already
            with suppress(NotServed):
                cached_pages.drop(turn, self.outdated)


def _no_room() -> NotStored:
    return NotStored("full", "Redis uses more than 80% of its maxmemory, and the mirrors come first.")
