"""What the demo shows: queries beside SQL, then changes. It stops if Redis and SQL ever differ."""

import sys
from statistics import median
from time import perf_counter

from django.db.models import Count, F, Model

from example_project.flights.models import Flight

_REPEATS = 15


def questions(code):
    """Yields a title, the query as a user writes it, that query, and the same through the ORM."""
    # redis_required() raises where redis_filter() alone would quietly let SQL answer.
    redis, sql = Flight.objects.redis_required(), Flight.objects
    yield (
        "One flight by its code",
        f'redis_get(code="{code}")',
        lambda: redis.redis_get(code=code),
        lambda: sql.get(code=code),
    )
    yield (
        "The last 20 flights to Atlanta",
        'redis_filter(dest="ATL").order_by("-scheduled")[:20]',
        lambda: list(redis.redis_filter(dest="ATL").order_by("-scheduled")[:20]),
        lambda: list(sql.filter(dest="ATL").order_by("-scheduled", "-pk")[:20]),
    )
    yield (
        "How many left up to an hour late",
        "redis_filter(dep_delay__range=(1, 60)).count()",
        lambda: redis.redis_filter(dep_delay__range=(1, 60)).count(),
        lambda: sql.filter(dep_delay__range=(1, 60)).count(),
    )
    yield (
        "How many were United's from Newark",
        'redis_filter(carrier="UA", origin="EWR").count()',
        lambda: redis.redis_filter(carrier="UA", origin="EWR").count(),
        lambda: sql.filter(carrier="UA", origin="EWR").count(),
    )
    yield (
        "The five busiest destinations",
        'redis_top("dest", 5)',
        lambda: redis.redis_top("dest", 5),
        lambda: list(sql.values_list("dest").annotate(n=Count("pk")).order_by("-n", "dest")[:5]),
    )


def columns(answer):
    """Models compare by pk alone, which would hide a wrong value."""
    if isinstance(answer, Model):
        return [getattr(answer, field.attname) for field in answer._meta.concrete_fields]
    return [columns(each) for each in answer] if isinstance(answer, list) else answer


def agreed(by_redis, by_sql):
    if columns(by_redis) != columns(by_sql):
        sys.exit(f"Redis and SQL differ.\nRedis: {columns(by_redis)}\nSQL:   {columns(by_sql)}")
    return by_redis


def brief(answer):
    if not isinstance(answer, list):
        return f"{answer:,}" if isinstance(answer, int) else str(answer)
    if len(answer) > 5:
        return f"{answer[0]}, {answer[1]} and {len(answer) - 2} more"
    return ", ".join(map(str, answer)) or "none"


def milliseconds(query):
    def once():
        started = perf_counter()
        query()
        return (perf_counter() - started) * 1000

    return median(once() for _ in range(_REPEATS))


def show_query(title, spelling, by_redis, by_sql):
    answer = agreed(by_redis(), by_sql())
    redis, sql = milliseconds(by_redis), milliseconds(by_sql)
    print(f"\n{title}\n  >>> Flight.objects.{spelling}\n  {brief(answer)}")
    print(f"  Equal to SQL. Redis {redis:.3f} ms, SQLite {sql:.3f} ms: {sql / redis:.1f}x the speed.")


def show_worst(moment):
    by_redis = Flight.objects.redis_required().filter(dep_delay__isnull=False).order_by("-dep_delay")
    by_sql = Flight.objects.filter(dep_delay__isnull=False).order_by("-dep_delay", "-pk")
    worst = agreed(by_redis[0], by_sql[0])
    print(f"  {moment:<46} {worst}, {worst.dep_delay:,} minutes. Equal to SQL.")


def show_changes(flight):
    print("\nThe worst delay according to Redis, read straight after each change")
    show_worst("At first:")
    flight.dep_delay = 2000
    flight.save()
    show_worst("flight.dep_delay = 2000; flight.save()")
    Flight.objects.filter(pk=flight.pk).update(dep_delay=F("dep_delay") + 1)
    show_worst('update(dep_delay=F("dep_delay") + 1)')


def run():
    flight = Flight.objects.earliest("pk")
    for question in questions(flight.code):
        show_query(*question)
    show_changes(flight)
    print(f"\nTimes are medians of {_REPEATS} runs. SQLite has a matching B-tree for each Redis index.")
