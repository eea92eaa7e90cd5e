"""Joins, prefetches and subqueries, from the indexes."""

from random import Random

import pytest
from django.db import models
from django.db.models import Count, Exists, F, Max, Min, OuterRef, Prefetch, Q, Sum
from django.db.models.query import ModelIterable

from django_redis_index import SortedIndex, read_scope
from django_redis_index.query.execution import joining
from django_redis_index.store.transport import Transport
from tests.apps.press.models import Account, Author, Book, Publisher, Remark, Shop, Stock
from tests.support import VENDOR, build
from tests.support.judge import same
from tests.support.press import in_scope, listening
from tests.support.staging import stopped

pytestmark = pytest.mark.usefixtures("press")
books, authors = Book.objects.order_by("pk"), Author.objects.order_by("pk")
stocked = Stock.objects.filter(book=OuterRef("pk"), copies__gt=1)


def by_pk(manager):
    return sorted(manager.all(), key=lambda each: each.pk)


class Shouting(ModelIterable):
    def __iter__(self):
        return (each.title.upper() for each in super().__iter__())


def shouted():
    found = books.filter(publisher=1)
    found._iterable_class = Shouting
    return list(found)


READS = {
    "a column as an annotation": lambda: list(books.annotate(size=F("pages"), by=F("publisher__name"))[:5]),
    "a prefetch as taggit spells it": lambda: sorted(
        (each.pk, each.of)
        for each in authors.filter(books__pages__in=[100, 200]).annotate(of=F("books__pages")).distinct()
    ),
    "a foreign key": lambda: Book.objects.get(pk=3).publisher,
    "its reverse": lambda: by_pk(Publisher.objects.get(name="press 1").books),
    "many to many": lambda: by_pk(Book.objects.get(pk=2).authors),
    "many to many, backwards": lambda: by_pk(Author.objects.get(pk=2).books),
    "its count and exists": lambda: [(b.authors.count(), b.authors.exists()) for b in books[:4]],
    "a through model": lambda: by_pk(Shop.objects.get(pk=1).books) + by_pk(Book.objects.get(pk=1).shops),
    "a condition on the through model": lambda: list(books.filter(stock__shop=2, stock__copies__gt=0)),
    "a generic relation": lambda: by_pk(Book.objects.get(pk=2).remarks),
    "across a generic relation": lambda: list(books.filter(publisher=1, remarks__stars__gt=0)),
    "prefetches": lambda: [
        (by_pk(each.authors), by_pk(each.shops), by_pk(each.remarks), each.publisher)
        for each in books.prefetch_related("authors", "shops", "remarks", "publisher")[:9]
    ],
    "a prefetch in an order": lambda: [
        each.long for each in authors.prefetch_related(Prefetch("books", books.filter(pages__gt=100), "long"))
    ],
    "select_related() with no names": lambda: list(
        Stock.objects.filter(shop=1).select_related().order_by("pk")
    ),
    "a reverse one-to-one": lambda: list(authors.select_related("account").defer("account__api_key")),
    "Exists": lambda: list(books.filter(Exists(stocked), publisher=1)),
    "not Exists": lambda: list(books.filter(~Exists(stocked), publisher=1)),
    "Exists as an annotation": lambda: list(books.annotate(stocked=Exists(stocked))[:10]),
    "in a subquery": lambda: list(books.filter(pk__in=Stock.objects.filter(shop=1).values("book"))),
    "in a subquery of a subquery": lambda: list(
        authors.filter(publisher__in=Publisher.objects.filter(books__in=books.filter(pages=500)))
    ),
    "Exists around a subquery": lambda: list(
        books.filter(Exists(stocked.filter(shop__in=Shop.objects.filter(name="shop 2"))))
    ),
    "repeated rows": lambda: list(books.filter(authors__in=[1, 2, 3, 4])),
    "distinct rows": lambda: list(books.filter(authors__in=[1, 2, 3, 4]).distinct()),
    "in a foreign key's order": lambda: list(books.filter(listed=True).order_by("publisher", "pk")),
    "in a joined column's order": lambda: list(
        books.filter(listed=True).order_by("publisher__rank", "-pk")[2:9]
    ),
    "joined values": lambda: list(books.filter(listed=True).values_list("title", "publisher__name")),
    "sums": lambda: books.filter(publisher=1).aggregate(Sum("pages"), Max("publisher__rank"), Count("pk")),
    "a sum of nothing": lambda: books.filter(publisher=4).aggregate(Sum("pages")),
    "a custom iterable": shouted,
}


@pytest.mark.filterwarnings("ignore:Calling select_related")
@pytest.mark.parametrize("name", READS)
def test_the_indexes_answer(name):
    assert in_scope(READS[name]) <= {"indexes", "memory"}
    assert in_scope(READS[name]) == {"memory"}


def test_a_tier_of_a_join_is_one_round_trip(monkeypatch):
    def read():
        with read_scope():
            return list(books.filter(publisher__in=[1, 2, 3], authors__age__gt=read.age))

    read.age = 1
    read()
    trips, run = [], Transport.run
    monkeypatch.setattr(Transport, "run", lambda self, calls: trips.append(calls) or run(self, calls))
    read.age = 2
    assert len(read()) > 10
    assert len(trips) == 4  # the versions, then books, links and authors


def test_a_subquery_is_read_once_so_a_link_that_moves_meanwhile_is_not_lost():
    book, found = Book.objects.get(pk=19), []
    book.authors.set([1])
    linked = Book.authors.through.objects.filter(author=OuterRef("pk"), book=book)

    def read():
        with listening() as sources, read_scope():
            found.append((Author.objects.get(Exists(linked)).pk, sources))

    with stopped(read, before="fetch"):  # of the authors that the links named
        book.authors.set([2])
    assert found == [(1, ["indexes"])]


def test_past_a_limit_the_next_source_answers(monkeypatch):
    monkeypatch.setattr(joining, "MAX_COMBINED", 2)
    assert in_scope(READS["repeated rows"]) == {"limit"}


def test_redis_filter_follows_links_between_two_mirrored_models(scratch):
    label = scratch.model("Label", name=models.CharField(max_length=9))
    note = scratch.create(label, scratch.model("Note", labels=models.ManyToManyField(label)))
    labels = scratch.mirror(label, indexes=[SortedIndex("name")])
    notes = scratch.mirror(note)
    for names in ("ab", "bc"):
        note.objects.create().labels.set([label.objects.get_or_create(name=each)[0] for each in names])
    assert len(same(notes.filter(labels__name="b"))) == 2
    with listening() as sources:
        found = notes.redis_required().prefetch_related(Prefetch("labels", labels.redis_required()))
        assert [[each.name for each in one.labels.all()] for one in found] == [["a", "b"], ["b", "c"]]
    assert sources == ["indexes", "indexes"]


@pytest.mark.only("postgresql")
def test_text_has_an_order_under_c_utf8(scratch):
    model = scratch.create(scratch.model("Word", text=models.CharField(max_length=9, db_collation="C.utf8")))
    model.objects.bulk_create(model(text=each) for each in ("b", "B", "é", "z", "😀", "ｚ", "", "a b"))
    words = scratch.register(model, indexes=[SortedIndex("text")])
    build(model)
    assert len(same(words.order_by("text")[:8])) == 8


def some_condition(random, model, depth=0):
    if depth < 2 and random.random() < 0.35:
        first, second = (some_condition(random, model, depth + 1) for _ in range(2))
        return random.choice([first & second, first | second, ~first])
    name, values = random.choice(list(COLUMNS[model].items()))
    value, other = random.choice(values), random.choice(values)
    ways = [("exact", value), ("exact", value), ("in", [value, other]), ("isnull", random.random() < 0.5)]
    lookup, operand = random.choice(ways + [("gte", value), ("lt", value)] * isinstance(value, int))
    if model is Book and random.random() < 0.15:
        inner = Stock.objects.filter(copies__gte=random.randrange(4))
        return Q(random.choice([Exists(inner.filter(book=OuterRef("pk"))), Q(pk__in=inner.values("book"))]))
    return Q(**{f"{name}__{lookup}": operand})


IDS, AGES = [1, 2, 3, 4], [30, 40, 50]
COLUMNS = {
    Book: {
        "pages": [100, 300],
        "publisher": IDS,
        "publisher__rank": [0, 1],
        "authors": IDS,
        "authors__age": AGES,
        "authors__publisher__name": ["press 1", "press 2"],
        "shops": IDS,
        "stock__copies": IDS,
        "remarks__stars": IDS,
    },
    Author: {
        "age": AGES,
        "publisher": IDS,
        "publisher__rank": [0, 1],
        "books": IDS,
        "books__pages": [100, 300],
        "account__credits": [0, 1],
        "publisher__books__pages": [200],
    },
}


def some_read(random):
    model = random.choice(list(COLUMNS))
    rows = model.objects.all()
    for _ in range(random.randrange(1, 3)):
        rows = random.choice([rows.filter, rows.filter, rows.exclude])(some_condition(random, model))
    rows = rows.distinct() if random.random() < 0.3 else rows
    own = "pages" if model is Book else "age"
    order = random.choice([own, f"-{own}", "publisher", "-publisher__rank", "pk"])
    ordered, far = rows.order_by(order, "pk"), random.choice(list(COLUMNS[model]))
    return random.choice(
        [
            lambda: list(ordered.all()),
            lambda: list(ordered.select_related("publisher")[1:5]),
            lambda: sorted(rows.values_list("pk", far), key=repr),
            lambda: (rows.count(), rows.exists(), ordered[2:].count()),
            lambda: rows.aggregate(Sum(own), Min("publisher__rank"), Count(own)),
        ]
    )


def some_write(random):
    book, author = Book.objects.get(pk=random.randrange(1, 21)), random.randrange(1, 9)
    random.choice(
        [
            lambda: book.authors.add(author),
            lambda: book.authors.clear(),
            lambda: Author.objects.filter(pk=author).update(age=random.choice([None, *AGES])),
            lambda: Publisher.objects.filter(pk=book.publisher_id).update(rank=random.randrange(3)),
            lambda: Stock.objects.filter(book=book).update(copies=random.randrange(4)),
            lambda: Remark.objects.filter(object_id=book.pk).delete(),
            lambda: Account.objects.filter(credits=1).update(credits=0),
        ]
    )()


@pytest.mark.small_tables
@pytest.mark.parametrize("seed", range(4))
def test_random_joins_between_random_writes(seed):
    random, sources = Random(f"{seed} {VENDOR}"), []
    reads = [some_read(random) for _ in range(40)]
    for _ in range(120):
        if random.random() < 0.1:
            some_write(random)
        sources += in_scope(random.choice(reads))
    assert sources.count("indexes") > 40
    assert sources.count("memory") > 5
