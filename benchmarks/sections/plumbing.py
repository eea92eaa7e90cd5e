"""What the package does by itself, against what redis-py or Django would do in its place.

Two processes run the package, and in one of them a part is replaced. redis-py's pool is used in its cheapest
way, by `get_connection()` and `release()` with commands that are already packed. The cluster has three nodes.
"""

from contextlib import ExitStack
from datetime import date
from functools import partial

from benchmarks import queries, timing
from benchmarks.report import duration, factor, table
from benchmarks.sections import spellings
from benchmarks.sections.reads import fallbacks, title_of
from benchmarks.sides import INDEX
from example_project.servers import RedisCluster

#: A part must gain this much on some read, or it is not worth its code.
WORTH = 1.15
_READS = (queries.READS[0], spellings.SPELLINGS[1], queries.READS[1])


def plumbing(stage, report):
    with ExitStack() as stack:
        cluster = stack.enter_context(RedisCluster())
        on_cluster = stage.mirrored_again("cluster", REDIS_INDEX={"URL": cluster.url, "CLUSTER": True})
        alone = partial(stage.new_side, INDEX)
        pool = "redis-py's `ConnectionPool`"
        parts = (
            ("our pool", pool, alone, _use_their_pool, (*queries.READS, spellings.SPELLINGS[1])),
            ("our async pool", pool, alone, _use_their_async_pool, queries.ASYNC_READS),
            ("our routing in a cluster", "redis-py's `RedisCluster`", on_cluster, _use_their_cluster, _READS),
            ("filling an instance's dict", "`Model.from_db()`", alone, _use_from_db, _READS),
        )
        rows = [row for part in parts for row in _compare(stage, report, *part)]
    report.show(
        "plumbing",
        f"The target is a gain of {factor(WORTH)} on some read. "
        f"Measured on {date.today()} with {stage.rows:,} flights, by `python run.py bench plumbing`.",
        table(("Part", "In its place", "Read", "Ours", "Theirs", "Gain"), rows),
    )


def _compare(stage, report, part, replacement, new_side, replace, reads):
    with new_side() as ours, new_side() as theirs:
        theirs(replace)
        measure = partial(_measure, stage, {part: ours, replacement: theirs})
        results = {query: measure(query) for query in reads}
        # The best of several noisy figures is too high, so that read is judged by a new measurement.
        best = max(reads, key=lambda query: results[query][0])
        first, results[best] = results[best], measure(best)
    fault = fallbacks(timing.total(each for _, totals in (first, *results.values()) for each in totals))
    report.faster(f"{part}, against {replacement}, at best", results[best][0], WORTH, fault)
    return [
        (part, replacement, title_of(query, stage), *(duration(each.median) for each in totals), factor(gain))
        for query, (gain, totals) in results.items()
    ]


def _measure(stage, sides, query):
    """Returns the gain of the first side over the second, and the times of both."""
    answers = {name: side(timing.load_query, query, stage.sample) for name, side in sides.items()}
    timing.require_equal(answers, title_of(query, stage))
    ours, theirs = timing.rounds(sides, stage.seconds, timing.TURNS).values()
    return timing.ratio(theirs, ours), [timing.total(ours), timing.total(theirs)]


# The rest runs in a side's process.


def _use_their_pool():
    """In the cheapest way: commands are still packed by us, and go past the client."""
    from django_redis_index.store.transport import transport

    ours = transport().pools
    with transport().client() as client:
        theirs = client.connection_pool
    _replace(ours, _take=lambda: (theirs.get_connection(), True), _put_back=theirs.release)


def _use_their_async_pool():
    """As cheaply: with our packing and our timeout. The pool of the event loop does not exist yet."""
    from django_redis_index.store.pool import AsyncPool, _packed

    async def exchange(ours, calls, with_source):
        theirs = ours._client.connection_pool
        connection = await theirs.get_connection()
        connection.socket_timeout = None
        try:
            return await ours._replies(connection, _packed(calls, with_source), len(calls))
        finally:
            await theirs.release(connection)

    _replace(AsyncPool, _exchange=exchange)


def _use_their_cluster():
    from django_redis_index.store.transport import transport

    ours = transport().pools
    _replace(ours, run=lambda calls: [ours._by_client(each) for each in calls])


def _use_from_db():
    from django_redis_index._orm import instances

    _replace(instances, _only_assigns=lambda model: False)


def _replace(owner, **attributes):
    for name, value in attributes.items():
        getattr(owner, name)  # after a renaming, both sides would be ours
        setattr(owner, name, value)
