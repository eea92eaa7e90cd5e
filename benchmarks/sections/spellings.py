"""A lookup and a first page, spelled as views and packages spell them, and what a lookup costs Redis.

After a pause, both sides wait for cold processors, which narrows the gap. A lookup costs Redis more than a
`GET`, because its script also checks the lease and the index.
"""

from functools import partial
from importlib import import_module

from django.core.paginator import Paginator
from django.db.models import Q

from benchmarks import queries, timing
from benchmarks.report import duration, factor, spread, table
from benchmarks.sections.reads import client_get, fallbacks
from benchmarks.sides import INDEX, ORM, here

NEWEST = ("-scheduled", "-pk")
PAUSE = 0.06


def get_by_q(ask, sample):
    return [lambda code=code: ask.filter(Q(code=code)).get() for code in sample.codes]


def get_by_text_pk(ask, sample):
    return [partial(ask.get, pk=str(pk)) for pk in range(1, sample.rows, sample.rows // 200)]


def _pages(sample, page):
    return [lambda dest=dest: list(page(dest)) for dest in sample.destinations[:10]]


def page_by_q(ask, sample):
    return _pages(sample, lambda dest: ask.filter(Q(dest=dest)).order_by(*NEWEST)[:20])


def values_page(ask, sample):
    return _pages(
        sample, lambda dest: ask.filter(dest=dest).order_by(*NEWEST).values_list("code", "scheduled")[:20]
    )


def paginator(ask, sample):
    return _pages(sample, lambda dest: Paginator(ask.filter(dest=dest).order_by(*NEWEST), 20).page(1))


def related_page(ask, sample):
    airports = import_module("benchmarks.related").Airport.objects.in_bulk(sample.destinations)

    def page(dest):
        arrivals = airports[dest].arrivals
        return (arrivals.redis_filter() if ask.mirrored else arrivals.all()).order_by(*NEWEST)[:20]

    return _pages(sample, page)


def filter_set(ask, sample):
    from django_filters import FilterSet

    class Flights(FilterSet):
        class Meta:
            model, fields = here.model, ["dest"]

    return _pages(sample, lambda dest: Flights({"dest": dest}, ask.filter().order_by(*NEWEST)).qs[:20])


SPELLINGS = (
    queries.Query(get_by_q, "get by a `Q`", 2.2),
    queries.Query(get_by_text_pk, "get by a pk as text", 2.2),
    queries.Query(page_by_q, "newest 20 by a `Q`", 2.2),
    queries.Query(values_page, "newest 20 by `values_list()`", 2.2),
    queries.Query(paginator, "newest 20 by a `Paginator`, with its count", 2.2),
    queries.Query(filter_set, "newest 20 by django-filter", 2.2),
)
RELATED = queries.Query(related_page, "newest 20 of a related manager", 2.2)


def _call(module, function):
    getattr(import_module(module), function)()


def _listen():
    if here.kind == INDEX:
        import_module("django_redis_index.signals").read_served.connect(lambda **details: None, weak=False)


def _pause(seconds):
    here.pause = seconds


def spellings(stage, report):
    rows = []

    def measure(title, calls, goal):
        query = queries.Query(calls, title)
        answers = {kind: sides[kind](timing.load_query, query, stage.sample) for kind in (ORM, INDEX)}
        timing.require_equal(answers, title)
        times = timing.interleave(sides, stage.seconds, min(timing.TURNS, round(stage.seconds * 100)))
        ratio = times[ORM].median / times[INDEX].median
        report.faster(f"{title}, against the ORM", ratio, goal, fallbacks(times[INDEX]))
        rows.append((title, *map(spread, times.values()), factor(ratio)))

    def on_both(function, *arguments):
        for side in sides.values():
            side(function, *arguments)

    with stage.new_side(INDEX) as index, stage.new_side(ORM) as orm:
        sides = {INDEX: index, ORM: orm}
        for query in SPELLINGS:
            measure(query.title, query.calls, query.against_orm)
        on_both(_call, "benchmarks.related", "create")
        measure(RELATED.title, RELATED.calls, RELATED.against_orm)
        on_both(_call, "benchmarks.related", "drop")
        cost = _cost_to_redis(stage, report, index)
        on_both(_pause, PAUSE)
        measure(f"get after a pause of {PAUSE * 1000:.0f} ms", queries.get, 3.5)
        measure(f"newest 20 after a pause of {PAUSE * 1000:.0f} ms", queries.page, 3.5)
        on_both(_pause, 0)
        on_both(_listen)
        measure("get with a `read_served` receiver", queries.get, 3.5)
        measure("newest 20 with a `read_served` receiver", queries.page, 3.5)
    report.show("spellings", table(("Median / p99", INDEX, ORM, "Against the ORM"), rows), cost)


def _cost_to_redis(stage, report, side):
    loads = ((timing.load_query, queries.READS[0], stage.sample), (timing.load, client_get))
    spent, calls = [0, 0], [0, 0]
    for at in (0, 1) * 3:
        side(*loads[at])
        before = stage.redis_seconds()[1]
        calls[at] += len(timing.interleave({INDEX: side}, stage.seconds / 2, 1)[INDEX].seconds)
        spent[at] += stage.redis_seconds()[1] - before
    lookup, plain = (seconds / count for seconds, count in zip(spent, calls, strict=True))
    stage.redis.delete("row")
    report.at_most("Redis's CPU for a lookup, against a `GET`", lookup / plain, 2.5)
    return f"A lookup takes {duration(lookup)} of Redis's CPU, and a plain `GET` {duration(plain)}."
