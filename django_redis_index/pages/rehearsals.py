"""A page that could have been a hit, and is rendered all the same so that it can be compared."""

from time import perf_counter

from django_redis_index import conf
from django_redis_index.following.expectations import Expectations
from django_redis_index.following.recording import Recording
from django_redis_index.pages import responses
from django_redis_index.pages.lookup import Hit, Lookup
from django_redis_index.pages.responses import Captured
from django_redis_index.query.scope import current_scope
from django_redis_index.query.verifying import sampling


def is_due() -> bool:
    """A request that takes part in shadow has been drawn already."""
    return conf.settings().shadow or sampling.is_drawn()


class Rehearsal:
    """Make it just before the view. Each read that is served from then on is compared with SQL."""

    def __init__(self, hit: Hit, lookup: Lookup, recording: Recording) -> None:
        self._hit, self._lookup, self._scope = hit, lookup, current_scope()
        self._expectations = recording.expectations = Expectations(hit.check.entry, hit.check.versions())
        self._started = perf_counter() - self._seconds_comparing()
        if self._scope:
            self._scope.compares_all = True
        #: What the view took, apart from the reads that were compared.
        self.seconds = 0.0
        #: Every read has had its old answer, and yet the body is not the stored one. It may show the time.
        self.has_other_text = False

    def _seconds_comparing(self) -> float:
        return self._scope.seconds_comparing if self._scope else 0

    def end(self) -> None:
        """Call it once the view has returned. It blocks."""
        self.seconds = perf_counter() - self._seconds_comparing() - self._started
        if self._expectations.have_failed:
            self._lookup.drop(self._hit)
            self._expectations.judge()

    def compare_text(self, captured: Captured) -> None:
        is_same = captured.parts == responses.parts_in(self._hit.check.entry.value)
        is_explained = self._expectations.have_failed or bool(self._scope and self._scope.has_disagreed)
        self.has_other_text = not (is_same or is_explained)
