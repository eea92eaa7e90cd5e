"""A history of transactions over several models, read by plain querysets in scopes.

Each writer has a book, a shop, two publishers and some authors, and each commit takes them all to the next
version. So every answer tells which version it saw.
"""

import mmap
from time import monotonic

from asgiref.sync import sync_to_async
from django.db import transaction
from django.db.models import Exists, F, Max, OuterRef

from django_redis_index import GeoIndex, RedisIndexQuerySet, TextIndex, _context, conf, read_scope, register
from django_redis_index.schema import registry
from tests.apps.press.models import Author, Book, Pass, Publisher, Shop
from tests.support import mirror_of
from tests.support.history import History

AUTHORS, _RING, _WRITERS = 10, 4096, 3
_CELLS = 2 + 2 * _RING  # per writer: the highest version begun, the highest committed, then (version, due)


def declare():
    if registry.find(Book).origin != "register":
        register(Book, indexes=[TextIndex("title")])
        register(Shop, indexes=[GeoIndex("latitude", "longitude")])


def _advance(own, version):
    holder, other = 2 * own + version % 2, 2 * own + 1 - version % 2
    Publisher.objects.filter(pk=other).update(name=f"moving {own}", rank=version)
    Publisher.objects.filter(pk=holder).update(name=f"held {own}", rank=version)
    Publisher.objects.filter(pk=other).update(name=f"spare {own}")
    Book.objects.filter(pk=own).update(title=f"{version} of <{own}>", pages=version)
    Book(pk=own).authors.set([own * AUTHORS + version % AUTHORS])
    Shop.objects.filter(pk=own).update(name=version, latitude=version % 10, longitude=40 * own)


def _swapped(own):
    row = Publisher.objects.get(name=f"held {own}")
    return row.rank if row.pk == 2 * own + row.rank % 2 else -1


def _only(authors):
    """None for no author. Each commit replaces the link that the last has made.

    If that link is copied only once it is gone again, the mirror has neither for a moment. The manual lists
    that among the ways to see part of a transaction.
    """
    (found,) = [each.pk for each in authors] or [None]
    return found


def _subquery(own):
    linked = Book.authors.through.objects.filter(author=OuterRef("pk"), book=own)
    return _only(
        Author.objects.filter(Exists(linked), pk__range=(own * AUTHORS, own * AUTHORS + AUTHORS - 1))
    )


def _shown(own):
    """SQL answers, and only the answer's own keys tie it to the publisher."""
    return Book.objects.select_related("publisher").get(pk=own, title__regex="of").publisher.rank


def _through_a_cte(own):
    sql = "WITH own AS (SELECT id, pages FROM press_book WHERE publisher_id IN (%s, %s)) SELECT * FROM own"
    return Book.objects.raw(sql, [2 * own, 2 * own + 1])[0].pages


def _after_a_write(own):
    if _context.current().recording is None:  # a page that writes is never stored
        Pass.objects.filter(pk="none").update(token="none")
    return Book.objects.get(pk=own).pages


#: Each gives a version, or with a modulus only its remainder.
QUESTIONS = [
    (_swapped, None),
    (lambda own: Book.objects.get(pk=own).pages, None),
    (lambda own: Book.objects.select_related("publisher").get(pk=own).publisher.rank, None),
    (lambda own: Book.objects.filter(pk=own).aggregate(most=Max(F("pages") + 0))["most"], None),
    (lambda own: Book.objects.get(title__contains=f"of <{own}>").pages, None),
    (lambda own: int(RedisIndexQuerySet(Shop).redis_near(5, 40 * own, km=1000).get().name), None),
    (lambda own: _only(Book(pk=own).authors.all()), AUTHORS),
    (lambda own: _only(Book.objects.prefetch_related("authors").get(pk=own).authors.all()), AUTHORS),
    (_subquery, AUTHORS),
    (lambda own: Book.objects.raw("SELECT id, pages FROM press_book WHERE id = %s", [own])[0].pages, None),
    (_shown, None),
    (_through_a_cte, None),
    (_after_a_write, None),
    (lambda own: next(Book.objects.filter(pk=own, title__regex="of").iterator()).pages, None),
]


class SiteHistory(History):
    """Beside the reads and writes of `History`."""

    def __init__(self, path):
        super().__init__(path)
        declare()
        with open(f"{path}.site", "r+b") as file:
            self._site = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    @classmethod
    def begin(cls, path):
        path.with_suffix(".site").write_bytes(bytes(8 * _WRITERS * _CELLS))
        for own in range(1, _WRITERS + 1):
            Publisher.objects.bulk_create(Publisher(2 * own + at, f"new {own} {at}") for at in range(2))
            Author.objects.bulk_create(Author(own * AUTHORS + at, "author") for at in range(AUTHORS))
            Book.objects.create(pk=own, publisher_id=2 * own)
            Shop.objects.create(pk=own)
            _advance(own, 0)
        return super().begin(path)

    def write(self, random, writer, writers):
        if random.random() < 0.8:
            return super().write(random, writer, writers)
        own, at, cells = writer + 1, writer * _CELLS, self._site
        version = int(cells[at]) + 1
        cells[at] = version
        with transaction.atomic():
            _advance(own, version)
        models = (Publisher, Book, Book.authors.through, Shop)
        at_once = self.is_strict and not any(mirror_of(each).lease.void_pending for each in models)
        slot = at + 2 + 2 * (version % _RING)
        cells[slot + 1] = monotonic() + (0 if at_once else conf.settings().max_lag)
        cells[slot] = cells[at + 1] = version
        self.counts["writes"] += 1

    def _due(self, own, started):
        """The latest version that a scope which began then must see."""
        at = (own - 1) * _CELLS
        for version in range(int(self._site[at + 1]), 0, -1):
            slot = at + 2 + 2 * (version % _RING)
            if self._site[slot] == version and self._site[slot + 1] < started:
                return version
        return 0

    def read_a_page(self, random):
        started = monotonic()
        with read_scope():
            for number in random.choices(range(len(QUESTIONS)), k=4):
                own = random.randint(1, _WRITERS)
                self.judge_version(started, number, own, QUESTIONS[number][0](own))

    def judge_version(self, started, number, own, seen, by="a scope"):
        self.counts["checked"] += 1
        modulus = QUESTIONS[number][1]
        allowed = range(self._due(own, started), int(self._site[(own - 1) * _CELLS]) + 1)
        if seen is None and len(allowed) > 1:
            self.counts["between two links"] += 1
        elif seen is None:
            self.wrong.append(f"in {by}, question {number} saw no row")
        elif seen not in allowed if modulus is None else all((seen - v) % modulus for v in allowed):
            self.wrong.append(f"in {by}, question {number} saw {seen}, and not one of {allowed}")

    def read(self, random):
        super().read(random)
        self.read_a_page(random)

    async def aread(self, random):
        await super().aread(random)
        await sync_to_async(self.read_a_page)(random)
