"""Writers and readers in processes of their own, random faults, and every read held against the commits.

    python -m tests.soak [--seconds 120] [--reads 0] [--seed 1] [--verify]

TEST_DATABASE chooses the database. Exits with 1 if an answer was wrong or a write failed.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from random import Random

import django

WRITERS, READERS = 3, 2
#: Each of these must have answered.
SOURCES = ("memory", "indexes", "remembered")
CACHED = ("value hit", "value computed", "page hit", "page rechecked", "page stored")
COMPARED = ("same", "lagged", "undecided", "differs", "page compared")
TORN_AMONG = 50_000  # answers, of which one may fall between two links. See `site_history.py`.
CALM = 0.15  # of the run has no faults. There, a write through Django must be visible at once.
WORKER = """
import json, logging
from tests.support.cached_history import CachedHistory
from tests.support.history import traffic
logging.getLogger("django_redis_index").setLevel(logging.CRITICAL)
history = CachedHistory({path!r})
with traffic(history, writer={writer}, writers={writers}, readers={readers}, pause={pause}):
    for line in sys.stdin:
        print(json.dumps([dict(history.counts), history.wrong, history.stalest]))
"""


class Fleet:
    """The worker processes, and the sum of what they have reported."""

    def __init__(self, path):
        self.path, self.counts, self.wrong, self.stalest = str(path), Counter(), [], 0.0
        self.workers = {number: self._start(number) for number in range(WRITERS + READERS)}
        for worker in self.workers.values():
            self._ask(worker)

    def _start(self, number):
        from tests.support import spawn

        writes = number < WRITERS
        role = {"writer": number if writes else None, "readers": () if writes else ("sync", "async")}
        return spawn(WORKER.format(path=self.path, writers=WRITERS, pause=0.02 if writes else 0.002, **role))

    def _ask(self, worker):
        print(file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())

    def checked(self):
        return self.counts["checked"] + sum(
            self._ask(each)[0].get("checked", 0) for each in self.workers.values()
        )

    def kill(self, number):
        with self.workers.pop(number) as worker:
            try:
                counts, wrong, stalest = self._ask(worker)
            finally:
                worker.kill()
        self.counts.update(counts)
        self.wrong += wrong
        self.stalest = max(self.stalest, stalest)

    def replace(self, number):
        self.kill(number)
        self.workers[number] = self._start(number)

    def close(self):
        with ExitStack() as stack:
            for number in list(self.workers):
                stack.callback(self.kill, number)


@contextmanager
def stepped_back(server):
    """The wildcard's tables rest, and then they are copied again."""
    from django_redis_index import NotServed
    from django_redis_index.store import ledger
    from django_redis_index.sync import stepping
    from django_redis_index.sync.mirror import locate, select
    from django_redis_index.sync.payoff import Step

    def take(step):
        for mirror, record in records.items():
            with suppress(NotServed):  # this process may be in its cool-down
                stepping.take(mirror, record, step, time.time())
                ledger.save(mirror.account, {mirror.log.feed: record})
        stepping.finish()

    mirrors = (locate(*each) for each in select(["press"]))
    records = {each: ledger.Record(time.time(), time.time()) for each in mirrors if not each.store.watches}
    take(Step("resting", "cost", "the soak says so"))
    yield
    take(Step("copied"))


def faults(fleet, random):
    from django.core.management import CommandError

    from tests.apps.store.models import Product
    from tests.support import build
    from tests.support.outages import OUTAGES

    @contextmanager
    def key_evicted(server):
        with server.client() as client:
            client.delete(client.randomkey() or "none")
        yield

    @contextmanager
    def process_killed(server):
        fleet.replace(random.randrange(WRITERS + READERS))
        yield

    @contextmanager
    def rebuilt(server):
        with suppress(CommandError):  # this process may be in its cool-down
            build(Product)
        yield

    return (*OUTAGES, key_evicted, process_killed, rebuilt, stepped_back)


def is_served(declaration):
    from django_redis_index import NotServed, RedisIndexQuerySet

    with suppress(NotServed):
        return RedisIndexQuerySet(declaration.model).redis_required().count() >= 0


def soak(server, seconds, reads, random):
    from django.core.management import call_command

    from django_redis_index import check_drift, conf
    from django_redis_index.schema import registry
    from tests.apps.store.models import Product
    from tests.support import VENDOR, build, eventually, outside
    from tests.support.site_history import SiteHistory, declare
    from tests.support.staging import right

    declare()
    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    if VENDOR == "mysql":  # as on most sites, so that its equality goes by folded text
        columns = ("sku varchar(50) {} NOT NULL", "color varchar(20) {}")
        changes = ", ".join("MODIFY " + each.format("COLLATE utf8mb4_unicode_ci") for each in columns)
        outside(f"ALTER TABLE store_product {changes}")
    history = SiteHistory.begin(server.directory / "history")
    build(Product)
    call_command("reindex", "press", verbosity=0, skip_checks=True)
    history.be_strict(True)
    fleet, happened, deck = Fleet(history.path), Counter(), []
    started = time.monotonic()
    try:
        time.sleep(seconds * CALM / 2)
        with stepped_back(server):
            time.sleep(seconds * CALM / 4)
        time.sleep(seconds * CALM / 4)
        history.be_strict(False)
        time.sleep(1)
        while time.monotonic() < started + seconds or fleet.checked() < reads:
            if not deck:
                deck = list(faults(fleet, random))
                random.shuffle(deck)
            with (fault := deck.pop())(server):
                time.sleep(random.uniform(0, 2))
            happened[fault.__name__.replace("_", " ")] += 1
            time.sleep(random.uniform(0.5, 3))
    finally:
        fleet.close()
    seconds = round(time.monotonic() - started)
    time.sleep(1)
    eventually(right, 60)
    eventually(lambda: all(map(is_served, registry.select(["press"]))), 60)
    drifted = [str(each) for each in check_drift(Product, "press") if not each.clean]
    counts = fleet.counts
    print(f"{seconds} s on {VENDOR}, {WRITERS} writers, {READERS} readers, MAX_LAG 1 s")
    print(f"faults: {happened.total()} ({', '.join(f'{name} {n}' for name, n in sorted(happened.items()))})")
    print(f"commits: {counts['writes']:,}")
    print(f"reads: {counts['redis'] + counts['sql']:,}, of which SQL answered {counts['sql']:,}")
    print(f"sources: {', '.join(f'{name} {counts[name]:,}' for name in SOURCES)}")
    print(f"followed: {', '.join(f'{name} {counts[name]:,}' for name in (*CACHED, 'page not stored'))}")
    print(f"answers checked: {counts['checked']:,}, of which {counts['followed']:,} in values and pages")
    print(f"answers between two links: {counts['between two links']:,}")
    print(f"stalest row read: {fleet.stalest:.3f} s after it was replaced")
    print(f"drift at the end: {' '.join(drifted) or 'none'}")
    print(f"wrong answers and errors: {len(fleet.wrong)}", *fleet.wrong[:20], sep="\n")
    needed = (*SOURCES, *CACHED)
    if conf.settings().verify:  # a difference is among the wrong answers. No page is a hit.
        print(f"comparisons: {', '.join(f'{name} {counts[name]:,}' for name in COMPARED)}")
        needed = (*SOURCES, "same", "page compared")
    often_torn = counts["between two links"] > 1 + counts["checked"] / TORN_AMONG
    return not (drifted or fleet.wrong or often_torn) and all(map(counts.get, needed))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--reads", type=int, default=0, help="go on until so many answers have been checked")
    parser.add_argument("--seed", type=int, default=1, help="orders the faults")
    parser.add_argument("--verify", action="store_true", help='with "VERIFY": 1, which must find nothing')
    arguments = parser.parse_args()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.test import override_settings

    from example_project.servers import Redis

    options = {"COOL_DOWN": 1, "MODELS": {"press.*": {}}, "PATHS": {"*": {"cache": 3600}}, "RELEASE": "soak"}
    options["VERIFY"] = int(arguments.verify)
    with Redis() as server, override_settings(REDIS_INDEX={"URL": server.url, **options}):
        return 0 if soak(server, arguments.seconds, arguments.reads, Random(arguments.seed)) else 1


if __name__ == "__main__":
    sys.exit(main())
