"""Writers that record their commits, and readers that hold every answer against that history.

A row's values follow from its version, which only rises. The history is a file that all processes map.
"""

import asyncio
import mmap
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from math import inf
from random import Random
from time import monotonic

from asgiref.sync import sync_to_async
from django.db import connections, transaction

from django_redis_index import conf, signals
from tests.apps.store.models import Product
from tests.support import COLORS, mirror_of
from tests.support.staging import write_outside

ROWS, SHARED = 24, 6  # any writer writes the first few, and each of the rest has one writer
FIELDS = ("pk", "stock", "name", "color", "price")
_RING = 4096
_STRICT, _ROW = 0, 1 + 3 * _RING  # per row: the highest version begun, then (version, committed, due)


def values(pk, version):
    """The row at this version, or None if it is deleted then."""
    if pk > SHARED and version % 7 == 6:
        return None
    color, price = COLORS[(pk + version) % len(COLORS)], Decimal((pk + version * 7) % 40) / 4
    return {"stock": version, "name": f"{pk} at {version}", "color": color, "price": price}


class History:
    def __init__(self, path):
        self.path = path
        with open(path, "r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        #: This process's reads by who answered, its writes, and what was wrong.
        self.counts, self.wrong, self.stalest = Counter(), [], 0.0

    @classmethod
    def begin(cls, path):
        path.write_bytes(bytes(8 * (1 + ROWS * _ROW)))
        Product.objects.bulk_create(Product(pk=pk, sku=str(pk), **values(pk, 0)) for pk in range(1, ROWS + 1))
        return cls(path)

    def be_strict(self, strict):
        """While strict, a write through Django is due at once. Otherwise it is due after MAX_LAG."""
        self._cells[_STRICT] = strict

    @property
    def is_strict(self):
        return bool(self._cells[_STRICT])

    def _begun(self, pk):
        return int(self._cells[1 + (pk - 1) * _ROW])

    def _begin(self, pk, version):
        self._cells[1 + (pk - 1) * _ROW] = version
        return values(pk, version)

    def _slot(self, pk, version):
        return 2 + (pk - 1) * _ROW + 3 * (version % _RING)

    def write(self, random, writer, writers):
        pk = random.choice([pk for pk in range(1, ROWS + 1) if pk <= SHARED or pk % writers == writer])
        row, how = (
            Product.objects.filter(pk=pk),
            random.choice(("save", "save", "unknown", "outside", "undo")),
        )
        if how == "undo":
            with transaction.atomic():
                row.update(name="rolled back")
                transaction.set_rollback(True)
            return
        if pk <= SHARED:
            how = "save"
            with transaction.atomic():
                version = row.select_for_update().get().stock + 1
                row.update(**self._begin(pk, version))
        elif not (new := self._begin(pk, version := self._begun(pk) + 1)):
            row.delete()
        elif how == "save" or not row.exists():
            Product(pk=pk, sku=str(pk), **new).save()
        elif how == "unknown":
            Product.objects.filter(sku=str(pk), stock__gte=0).update(**new)
        else:
            write_outside(pk, **new | {"price": str(new["price"])})
        at_once = self.is_strict and how != "outside" and not mirror_of(Product).lease.void_pending
        slot, now = self._slot(pk, version), monotonic()
        self._cells[slot + 1], self._cells[slot + 2] = now, now + (0 if at_once else conf.settings().max_lag)
        self._cells[slot] = version
        self.counts["writes"] += 1

    def _replaced(self, pk, version):
        """When a later version was first committed, and when one was first due."""
        slots = [(self._slot(pk, later), later) for later in range(version + 1, self._begun(pk) + 1)]
        times = [self._cells[slot + 1 : slot + 3] for slot, later in slots if self._cells[slot] == later]
        return min((each[0] for each in times), default=inf), min((each[1] for each in times), default=inf)

    def _may_be(self, pk, started, test):
        """Whether a read that began then may have met a version that passes the test."""
        for version in range(self._begun(pk), -1, -1):
            slot = self._slot(pk, version)
            if test(values(pk, version)):
                return True
            if self._cells[slot] == version and self._cells[slot + 2] < started:
                break  # it was due, so no earlier one will do
        return False

    def question(self, random):
        """A query, and the same as a test of a row."""
        pk, color, price = random.randint(1, ROWS), random.choice(COLORS), random.randrange(10)
        lookup, test = random.choice(
            [
                ({"sku": str(pk)}, lambda row: row["name"].startswith(f"{pk} ")),
                ({"color": color}, lambda row: row["color"] == color),
                ({"price__gte": price}, lambda row: row["price"] >= price),
                ({"color": color, "price__lt": price}, lambda r: r["color"] == color and r["price"] < price),
            ]
        )
        queryset = Product.objects.redis_filter(**lookup).order_by("price", "pk").values(*FIELDS)
        return queryset, lambda row: bool(row and test(row))

    def judge(self, started, test, answer):
        """Note what is wrong with the rows, or the count, that a read gave."""
        self.counts["checked"] += 1
        pks = range(1, ROWS + 1)
        needed = {pk for pk in pks if not self._may_be(pk, started, lambda row: not test(row))}
        if isinstance(answer, int):
            if not len(needed) <= answer <= sum(self._may_be(pk, started, test) for pk in pks):
                self.wrong.append(f"a count of {answer}")
            return
        order = [(row["price"], row["pk"]) for row in answer]
        found = {pk for _, pk in order}
        if order != sorted(order) or len(found) < len(answer) or needed - found:
            self.wrong.append(f"{order} is out of order, repeats a row or lacks {needed - found}")
        for row in answer:
            pk, version = row["pk"], row["stock"]
            committed, due = self._replaced(pk, version)
            self.stalest = max(self.stalest, started - committed)
            if row != {"pk": pk, **(values(pk, version) or {})} or not test(row) or version > self._begun(pk):
                self.wrong.append(f"{row} was never committed, or does not match")
            elif started > due:
                self.wrong.append(f"{row} was read {started - committed:.3f} s after it was replaced")

    def read(self, random):
        (queryset, test), started = self.question(random), monotonic()
        self.judge(started, test, queryset.count() if random.random() < 0.2 else list(queryset))

    async def aread(self, random):
        (queryset, test), started = self.question(random), monotonic()
        self.judge(started, test, [row async for row in queryset])


@contextmanager
def traffic(history, *, writer=None, writers=1, readers=("sync", "async"), pause=0.01):
    """Write and read in threads during the block. An exception in one of them counts as wrong."""
    done = threading.Event()

    def note(code="", source="", **details):
        history.counts[source] += bool(source)
        history.counts["sql" if code else "redis"] += 1
        history.counts["async redis"] += not code and asyncio._get_running_loop() is not None

    def repeat(step, *arguments):
        random = Random()
        while not done.wait(pause):
            step(random, *arguments)

    async def read_on_a_loop():
        random = Random()
        while not done.is_set():
            await history.aread(random)
            await asyncio.sleep(pause)
        await sync_to_async(connections.close_all)()

    def guarded(job):
        try:
            job()
        except BaseException as error:
            history.wrong.append(f"raised {error!r}")
            raise
        finally:
            with suppress(Exception):
                connections.close_all()

    jobs = {"sync": lambda: repeat(history.read), "async": lambda: asyncio.run(read_on_a_loop())}
    chosen = [jobs[each] for each in readers]
    chosen += [] if writer is None else [lambda: repeat(history.write, writer, writers)]
    with ExitStack() as stack:
        for signal in (signals.read_served, signals.read_fell_back):
            signal.connect(note)
            stack.callback(signal.disconnect, note)
        for job in chosen:
            thread = threading.Thread(target=guarded, args=[job])
            thread.start()
            stack.callback(thread.join)
        stack.callback(done.set)
        yield
