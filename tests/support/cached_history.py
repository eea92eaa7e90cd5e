"""The same histories, read through values that follow their reads and through cached pages.

Their timeout is an hour, so only the package's own checks keep them fresh. This is also the pages' URLconf.
"""

import json
from contextlib import nullcontext
from random import Random
from time import monotonic

from django.conf import settings
from django.http import JsonResponse
from django.test import AsyncClient, Client
from django.urls import path

from django_redis_index import CacheGroup, read_scope, signals
from tests.support.pages import FIRST, LAST, outcome
from tests.support.site_history import QUESTIONS, SiteHistory
from tests.support.verifying import count_outcomes

VALUES, PAGES, _WRITERS = 40, 12, 3
_COUNTED = ("hit", "rechecked", "stored", "compared")
_values = CacheGroup("history", timeout=3600, follow_reads=True, lock_timeout=1)


def _asked_by(page):
    """The writer whose rows it shows, and the numbers of its questions."""
    return page % _WRITERS + 1, Random(page).sample(range(len(QUESTIONS)), 4)


def _view(request, page):
    """Its first answer is a nested value's."""
    own, (first, *others) = _asked_by(page)
    nested = _values.get_or_set(("nested",), (own, first), lambda: QUESTIONS[first][0](own))
    return JsonResponse([nested, *(QUESTIONS[each][0](own) for each in others)], safe=False)


urlpatterns = [path("<int:page>/", _view)]


class CachedHistory(SiteHistory):
    """It takes over this process's URLs and middleware."""

    def __init__(self, path):
        super().__init__(path)
        settings.ROOT_URLCONF, settings.MIDDLEWARE, settings.ALLOWED_HOSTS = __name__, [FIRST, LAST], ["*"]
        self._client, self._async_client = Client(), AsyncClient()
        signals.answer_differed.connect(self._differed)
        count_outcomes(self.counts)

    def _differed(self, report, **details):
        self.wrong.append(f"A comparison has found a difference:\n{report}")

    def _value(self, random):
        """Its key, the test of its rows, its computation, and a list that is not empty once that has run."""
        key, computed = random.randrange(VALUES), []
        queryset, test = self.question(Random(key))
        return key, test, lambda: computed.append(1) or list(queryset), computed

    def _judge_value(self, started, test, rows, computed):
        self.counts.update(["followed", "value computed" if computed else "value hit"])
        self.judge(started, test, rows)

    def _judge_page(self, started, page, response):
        own, numbers = _asked_by(page)
        kind = outcome(response)
        self.counts[f"page {kind if kind in _COUNTED else 'not stored'}"] += 1
        for number, seen in zip(numbers, json.loads(response.content), strict=True):
            self.counts["followed"] += 1
            self.judge_version(started, number, own, seen, f"a page ({kind})")

    def read(self, random):
        super().read(random)
        (key, test, compute, computed), started = self._value(random), monotonic()
        with random.choice([nullcontext, read_scope])():
            self._judge_value(started, test, _values.get_or_set((), key, compute), computed)
        for page in [random.randrange(PAGES)] * 4:
            self._judge_page(monotonic(), page, self._client.get(f"/{page}/"))

    async def aread(self, random):
        await super().aread(random)
        (key, test, compute, computed), started = self._value(random), monotonic()
        self._judge_value(started, test, await _values.aget_or_set((), key, compute), computed)
        for page in [random.randrange(PAGES)] * 4:
            self._judge_page(monotonic(), page, await self._async_client.get(f"/{page}/"))
