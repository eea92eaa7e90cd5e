"""A million distinct query strings for one cheap view. This module is also its URLconf."""

from collections import Counter
from contextlib import ExitStack
from hashlib import shake_128

from django.http import HttpResponse
from django.urls import path

from benchmarks.pages import serving
from benchmarks.pages.contenders import TIMEOUT
from benchmarks.report import figure
from benchmarks.sides import here
from benchmarks.stage import peak_bytes
from django_redis_index.conf import Settings

_STRINGS, _PROCESSES, _BATCH, _TWICE, _ROWS, _NOISE = 1_000_000, 2, 500, 20, 1000, 4000


def flood(stage, report):
    """Returns its paragraph. A short run has fewer strings, and a budget that they still exceed."""
    scale, defaults = max(0.02, min(1, stage.seconds) ** 2), Settings()
    batches, budget = (
        max(2, round(_STRINGS * scale / _BATCH / _PROCESSES)),
        round(defaults.page_bytes * scale),
    )
    new_side = stage.mirrored_again(
        "flood",
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=[serving.HOST],
        SECRET_KEY="benchmark",
        MIDDLEWARE=[f"django_redis_index.middleware.{name}Middleware" for name in ("ReadScope", "PageCache")],
        REDIS_INDEX={"PATHS": {"*": {"cache": TIMEOUT}}, "PAGE_BYTES": budget},
    )
    with ExitStack() as stack:
        redis = stack.enter_context(stage.server("flood").client())
        sides = [stack.enter_context(new_side()) for _ in range(_PROCESSES)]
        before = [side(_begin) for side in sides]
        redis.config_set("slowlog-log-slower-than", -1)  # the log takes memory too
        empty, peak, outcomes = redis.info("memory")["used_memory"], 0, Counter()
        # Pages that overran their budget would have room to show it, and could then evict the mirror.
        redis.config_set("maxmemory", round(1.25 * empty) + 2 * budget)
        redis.config_set("maxmemory-policy", "allkeys-lru")
        for batch in range(batches):
            for at, side in enumerate(sides):
                side.begin(_ask, (batch * _PROCESSES + at) * _BATCH)
            for side in sides:
                outcomes += side.result()
            peak = max(peak, redis.info("memory")["used_memory"] - empty)
        grown = max(side(peak_bytes) - start for side, start in zip(sides, before, strict=True))
        by_sql = sum(side(_reads_by_sql) for side in sides)
        evicted = redis.info("stats")["evicted_keys"]
        redis.flushall()
    strings, stored = batches * _PROCESSES * _BATCH, outcomes[serving.STORED]
    name = f"{strings:,} query strings"
    unproven = "the stored pages would all have fitted" * (stored * _NOISE < budget)
    report.at_most(f"{name}: Redis's growth", peak / 1e6, budget / 1e6, " MB", unproven)
    report.at_most(f"{name}: a process's growth", grown / 1e6, defaults.memory_bytes / 1e6, " MB")
    report.at_most(f"{name}: reads that fell back to SQL", by_sql, 0, "", "keys were evicted" * bool(evicted))
    listed = ", ".join(f"{number:,} `{outcome}`" for outcome, number in outcomes.most_common())
    return (
        f"{_PROCESSES} processes ask for {strings:,} distinct query strings, and for one in {_TWICE} twice. "
        f"The view reads a mirrored row, and its page takes at least {_NOISE // 1000} kB when compressed. "
        f"The outcomes: {listed}. Redis grows by at most {figure(peak / 1e6)} MB, with `PAGE_BYTES` at "
        f"{figure(budget / 1e6)} MB, and evicts {evicted:,} keys under `allkeys-lru`. "
        f"A process grows by at most {figure(grown / 1e6)} MB."
    )


# The rest runs in a side's process.


def _view(request):
    number = request.GET["x"]
    flight = here.model.objects.get(pk=int(number) % _ROWS + 1)
    return HttpResponse(f"{flight.code} {shake_128(number.encode()).hexdigest(_NOISE)}")


urlpatterns = [path("", _view)]


def _begin():
    """Returns the process's peak of memory, once all that a request needs has been imported."""
    for _ in range(3):
        serving.call("/?x=-1")
    here.misses = 0
    return peak_bytes()


def _ask(first):
    numbers = [each for at in range(first, first + _BATCH) for each in [at] * (1 + (at % _TWICE == 0))]
    return Counter(serving.call(f"/?x={number}")[0] for number in numbers)


def _reads_by_sql():
    """The last of them are outside a scope, so that the process's memory cannot answer for the mirror."""
    for pk in range(1, _ROWS + 1):
        here.model.objects.redis_get(pk=pk)
    return here.misses
