"""One GET on its way through the page cache. The two middleware call its steps, in this order.

    begin      the first middleware: from here on, reads and inputs are noted
    look       the last middleware's `process_view()`: a hit, or else the view runs
    capture    the last middleware: the view's own response
    finish     the first middleware: the final response decides whether to store it

An error of ours in a step only keeps the page out of the cache.
"""

from collections.abc import Callable
from time import perf_counter

from django.core.exceptions import DisallowedHost
from django.http import HttpHeaders, HttpRequest, HttpResponse, HttpResponseBase

from django_redis_index import _context, conf
from django_redis_index._boundary import log_once, refusal_for
from django_redis_index._context import Override
from django_redis_index.exceptions import NotServed, NotStored
from django_redis_index.following.checking import Renewing
from django_redis_index.following.recording import Recording
from django_redis_index.following.waiting import Patience
from django_redis_index.pages import rehearsals, reporting, responses, rules
from django_redis_index.pages.inputs import Inputs, cookie_names
from django_redis_index.pages.lookup import Lookup, route_of
from django_redis_index.pages.rehearsals import Rehearsal
from django_redis_index.pages.reporting import Outcome
from django_redis_index.pages.responses import Captured
from django_redis_index.store.cached_pages import TURN_SECONDS
from django_redis_index.sync import tally

_ATTRIBUTE = "_redis_index_visit"
#: Each cookie that is read is noted. Middleware adds the others for what it does to a hit as well.
_COVERED = {"cookie"}
_COVERED_OUTSIDE = {"cookie", "accept-encoding", "accept-language"}


def begin(request: HttpRequest, seconds: float) -> "Visit | None":
    """A request that a view makes of its own site counts as part of that view."""
    wanted = seconds and request.method == "GET" and conf.settings().enabled and conf.settings().page_bytes
    context = _context.current()
    is_left_out = wanted and context.sql_only and conf.settings().shadow
    return Visit(request, seconds) if wanted and not (context.recording or is_left_out) else None


def visit_of(request: HttpRequest) -> "Visit | None":
    visit: Visit | None = vars(request).get(_ATTRIBUTE)
    return visit if visit and visit.request is request else None


class Visit(Override):
    """Its block is all that runs inside the first middleware."""

    def __init__(self, request: HttpRequest, seconds: float) -> None:
        self._recording = Recording(of_page=True)
        super().__init__(recording=self._recording)
        self.request, self._seconds = request, seconds
        self.hit: HttpResponse | None = None
        self._outcome = Outcome(
            "bypassed", "no-view", "It has not reached PageCacheMiddleware.process_view()."
        )
        self._inputs: Inputs | None = None
        self._lookup: Lookup | None = None
        self._captured: Captured | None = None
        self._patience: Patience | None = None
        self._rehearsal: Rehearsal | None = None
        self._started, self._duration = perf_counter(), 0.0
        vars(request)[_ATTRIBUTE] = self
        self._step(self._begin)

    @property
    def may_hit(self) -> bool:
        return bool(self._recording) and self._patience is None

    @property
    def holds_turn(self) -> bool:
        """If not, `finish()` needs no I/O."""
        return bool(self._lookup and self._lookup.turn)

    @property
    def is_rehearsed(self) -> bool:
        """If not, `capture()` needs no I/O."""
        return self._rehearsal is not None

    @property
    def outcome(self) -> Outcome:
        """So far, as the visitor has it."""
        return reporting.as_given(self._counted_outcome(), self.is_rehearsed)

    def _counted_outcome(self) -> Outcome:
        refusal = self._recording.refusal
        is_hit = self.hit or self._rehearsal
        return self._outcome if refusal is None or is_hit else self._outcome.refused(refusal)

    def look(self) -> float:
        """Returns how long to wait before looking again, or 0 once there is a `hit` or the view is to run."""
        pause: list[float] = []
        if self._recording:
            self._step(lambda: pause.append(self._look()))
        return sum(pause)

    def capture(self, response: HttpResponseBase) -> None:
        if self._rehearsal:
            self._step(self._end_rehearsal, response, self._duration)
        elif self._recording and self._outcome.kind == "not-stored":
            self._step(self._capture, response)
        self._recording.close()
        if self._inputs:
            self._inputs.stop()

    def refuse(self, refusal: NotServed) -> None:
        self._recording.refuse(refusal)

    def finish(self, response: HttpResponseBase | None) -> None:
        """Call it after the block, also if there is no response."""
        self._recording.close()
        if self._lookup and self._lookup.turn:
            if response is not None and self._captured and not self._recording.refusal:
                self._step(self._store, response)
            self._step(self._lookup.give_up)
        if self._inputs:
            self._inputs.end()
        vars(self.request).pop(_ATTRIBUTE, None)
        if response is not None:
            seconds = perf_counter() - self._started
            reporting.count(self.request, self._counted_outcome(), self.is_rehearsed, seconds)
            reporting.tell(self.request, response, self.outcome, self._duration)

    def _step(self, step: Callable[..., object], *args: object) -> None:
        started = perf_counter()
        try:
            step(*args)
        except Exception as error:
            refusal = refusal_for(error)
            if refusal is not error:
                log_once(error, "A page was left out of the cache.")
            self._recording.refuse(refusal, even_if_closed=True)
        finally:
            self._duration += perf_counter() - started

    def _begin(self) -> None:
        rules.check_request(self.request.META, cookie_names(self.request))
        self._inputs = Inputs(self.request, self._recording.refuse)

    def _look(self) -> float:
        if self._lookup is None or self._patience is None:
            self._patience = Patience(0 if conf.settings().shadow else TURN_SECONDS)
            self._lookup = self._new_lookup()
        assert self._inputs
        lookup = self._lookup
        if not self._recording:  # making the address has read what cannot be followed
            return 0
        try:
            hit = lookup.find()
        except Renewing:  # if nobody waited for the one who catches up, each write would cause a stampede
            if pause := self._patience.pause(b"", True):
                return pause
            raise
        if hit:
            if rehearsals.is_due():
                self._rehearsal = Rehearsal(hit, lookup, self._recording)
            else:
                self._inputs.stop()
                self.hit = responses.response_for(self.request, hit.check.entry.value)
                self._recording.close()
                tally.counters.totals["reads_in_hits"] += hit.check.entry.read_count
            self._outcome = Outcome("rechecked" if hit.rechecked else "hit", seconds_left=hit.seconds_left)
            return 0
        assert lookup.turn
        if pause := self._patience.pause(lookup.turn.ends * lookup.turn.busy, False):
            return pause
        self._outcome = Outcome("not-stored", "rendering", "Its view is running.", stale=lookup.was_stale)
        return 0

    def _new_lookup(self) -> Lookup:
        assert self._inputs
        try:
            lookup = Lookup(self.request, self._inputs, self._recording.answers)
        except DisallowedHost:
            raise NotStored("inputs", "Its host is not among ALLOWED_HOSTS.") from None
        rules.check_request(self._inputs.at_view("META"), self._inputs.at_view("COOKIES"))
        rules.check_visitor(self.request)
        if _context.current().sql_only:
            raise NotStored("sql-only", "It runs under sql_only().")
        self._recording.follow(route_of(self.request), lookup.sessions)
        return lookup

    def _capture(self, response: HttpResponseBase) -> None:
        assert self._inputs
        self._captured = Captured(self.request, response, self._inputs.minting)

    def _end_rehearsal(self, response: HttpResponseBase, seconds_of_a_hit: float) -> None:
        assert self._inputs and self._rehearsal
        rehearsal = self._rehearsal
        rehearsal.end()
        tally.note_rehearsal(rehearsal.seconds - seconds_of_a_hit)
        if self._recording:
            rehearsal.compare_text(Captured(self.request, response, self._inputs.minting))
            self._outcome = self._outcome._replace(code=reporting.OTHER_TEXT * rehearsal.has_other_text)

    def _store(self, final: HttpResponseBase) -> None:
        assert self._inputs and self._lookup and self._captured
        captured, inputs = self._captured, self._inputs
        captured.check_final(self.request, final)
        vary = (captured.vary - _COVERED) | (rules.varies_by(final) - _COVERED_OUTSIDE)
        inputs.names.update(f"META {HttpHeaders.to_wsgi_name(each)}" for each in vary)
        rules.check_tracing(inputs.at_view("META"), shown := [*captured.parts, captured.rest])
        inputs.note_shown(shown)
        self._lookup.require_second_miss([*inputs.earlier, *inputs.names])
        self._lookup.store(self._recording.entry(captured.packed()), min(self._seconds, rules.max_age(final)))
        self._outcome = Outcome("stored", stale=self._outcome.stale)
        if reader := self._recording.private_because:
            reason = f"Each process must render and keep it for itself, since {reader} tests a secret column."
            hint = "If the column is no secret, name it in that model's option `include`."
            self._outcome = self._outcome._replace(code="in-process", reason=reason, hint=hint)
