"""Single reads, one after the other, on a table that nobody writes.

`queries.py` has each query. The caches are warm, which is their best case. PostgreSQL has one B-tree for each
Redis index, and `composite()` adds its best ones. The async ORM and the caches run each query in a thread,
while the mirror stays on the event loop.

A lookup and the top 10 are one round trip and Django's own work on the instances, so their ratios follow the
host. Two facets with the count take two scripts, which combine bitmaps of the whole table and then walk an
index.
"""

import socket
from functools import partial
from urllib.parse import urlsplit

import redis

from benchmarks import queries, tables, timing
from benchmarks.report import factor, spread, table
from benchmarks.sides import INDEX, ORM, PEERS, Failed, here

_SIDES = (INDEX, ORM, *PEERS)
_BEST_INDEXES = {
    "range_count": "dep_delay",
    "facet_count": "carrier, origin",
    "facet_page": "carrier, origin, dep_delay, id",
}


def title_of(query, stage):
    return query.title.format(deep_offset=stage.sample.deep_offset)


def fallbacks(times):
    """Says so unless Redis answered every read."""
    return times.misses and f"SQL answered {times.misses:,} of the reads. {times.reason}"


def _measure(stage, query, kinds):
    sides = {kind: stage.side(kind) for kind in kinds}
    # The mirror goes last, so that its lease is still running when the turns begin.
    answers = {kind: sides[kind](timing.load_query, query, stage.sample) for kind in reversed(kinds)}
    timing.require_equal(answers, query.name)
    before = stage.redis_seconds()
    times = timing.interleave(sides, stage.seconds)
    spent = [
        (now - then) / len(times[INDEX].seconds)
        for then, now in zip(before, stage.redis_seconds(), strict=True)
    ]
    if not spent[0]:
        raise Failed(f"{query.name}: Redis ran no script. {fallbacks(times[INDEX])}")
    if cold := [kind for kind in PEERS if kind in times and times[kind].misses]:
        raise Failed(f"{query.name}: {cold[0]} used SQL, so this was no warm hit.")
    return times, tuple(spent)


def _compare(stage, report, block, chosen):
    rows, notes, results = [], [], {}
    for query in chosen:
        title = title_of(query, stage)
        times, _ = results[title] = _measure(stage, query, _SIDES)
        medians, fault = {kind: each.median for kind, each in times.items()}, fallbacks(times[INDEX])
        ours = medians.pop(INDEX)
        to_orm, to_peer = medians[ORM] / ours, min(medians[kind] for kind in PEERS) / ours
        report.faster(f"{title}, against the ORM", to_orm, query.against_orm, fault)
        report.faster(f"{title}, against the better warm cache", to_peer, query.against_peer, fault)
        report.compare(title, ours, medians)
        rows.append((title, *map(spread, times.values()), factor(to_orm), factor(to_peer)))
        notes += [f"{title}: {fault}"] * bool(fault)
    report.show(
        block, table(("Median / p99", *_SIDES, "Against the ORM", "Against the better cache"), rows), *notes
    )
    return results


def reads(stage, report, chosen=queries.READS):
    for title, (_, spent) in _compare(stage, report, "reads", chosen).items():
        report.redis_costs[title] = spent
    _limit(stage, report)


def asynchronous(stage, report, chosen=queries.ASYNC_READS):
    _compare(stage, report, "async", chosen)


def composite(stage, report):
    """The reads for which SQL does better with a B-tree that is made for that one query."""
    orm, rows = stage.side(ORM), []
    for name, columns in _BEST_INDEXES.items():
        orm(tables.execute, f"CREATE INDEX best_{name} ON {tables.PLAIN_TABLE} ({columns})")
    orm(tables.vacuum)
    for query in queries.READS:
        if query.name in _BEST_INDEXES:
            times, _ = _measure(stage, query, (INDEX, ORM))
            ours, theirs = times[INDEX].median, times[ORM].median
            report.compare(f"{query.title}, with SQL's best index", ours, {ORM: theirs})
            columns = f"`({_BEST_INDEXES[query.name]})`"
            rows.append((query.title, columns, *map(spread, times.values()), factor(theirs / ours)))
    orm(tables.execute, *(f"DROP INDEX best_{name}" for name in _BEST_INDEXES))
    report.show("composite", table(("Median / p99", "B-tree", INDEX, ORM, "Against the ORM"), rows))


def _limit(stage, report):
    rows, side = [], stage.side(ORM)
    for title, make in (("through redis-py", client_get), ("on a bare socket", socket_get)):
        side(timing.load, make)
        rows.append(
            (f"`GET` of 150 bytes {title}", spread(timing.interleave({ORM: side}, stage.seconds)[ORM]))
        )
    report.show("limit", table(("The limit: one round trip", "Median / p99"), rows))


def client_get():
    client = redis.Redis.from_url(here.redis_url)
    client.set("row", b"x" * 150)
    return [partial(client.get, "row")]


def socket_get():
    address = urlsplit(here.redis_url)
    line = socket.create_connection((address.hostname, address.port))
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def call():
        line.sendall(b"*2\r\n$3\r\nGET\r\n$3\r\nrow\r\n")
        return line.recv(4096)

    return [call]
