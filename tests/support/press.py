"""A site that is mirrored by its settings alone."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, connections

from django_redis_index import read_scope, signals
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.query import local_cache
from tests.apps.press.models import Account, Author, Book, Publisher, Remark, Shop, Stock
from tests.support.judge import facts


def fill(seed=1):
    random = Random(seed)

    def several(model, count, make):
        model.objects.bulk_create(model(pk=at, **make(at)) for at in range(1, count + 1))

    several(Publisher, 4, lambda at: {"name": f"press {at}", "rank": at % 3})
    several(
        Author,
        8,
        lambda at: {
            "name": f"author {at % 6}",
            "age": random.choice([None, 30, 40, 50]),
            "publisher_id": random.choice([None, 1, 2, 3]),
        },
    )
    several(Account, 5, lambda at: {"author_id": at, "api_key": f"hush-{at}", "credits": at % 3})
    several(
        Book,
        20,
        lambda at: {
            "title": f"book {at}",
            "pages": random.randrange(1, 6) * 100,
            "price": Decimal(random.randrange(100, 900, 50)) / 100,
            "listed": random.random() < 0.7,
            "details": {"tags": [at]},
            "published": datetime(2024, 1, 1, 23, tzinfo=UTC) + timedelta(days=at),
            "publisher_id": random.randrange(1, 4),
        },
    )
    several(Shop, 3, lambda at: {"name": f"shop {at}"})
    links = [(book, author) for book in range(1, 19) for author in random.sample(range(1, 8), book % 3)]
    several(
        Book.authors.through,
        len(links),
        lambda at: dict(zip(("book_id", "author_id"), links[at - 1], strict=True)),
    )
    several(Stock, 18, lambda at: {"shop_id": at % 3 + 1, "book_id": (at + 1) // 2, "copies": at % 4})
    kinds = [ContentType.objects.get_for_model(each) for each in (Book, Book, Author)]
    several(Remark, 12, lambda at: {"content_type": kinds[at % 3], "object_id": at % 5 + 1, "stars": at % 4})
    with connection.cursor() as cursor:
        for sql in connection.ops.sequence_reset_sql(no_style(), [Book.authors.through, Stock]):
            cursor.execute(sql)


@contextmanager
def mirrored(*labels):
    """Builds what the settings ask for, and takes its triggers away afterwards."""
    database = database_of(connections["default"])
    before = set(feeds.tables_by_feed(database))
    try:
        call_command("reindex", *labels or ["press"], verbosity=0, skip_checks=True)
        yield
    finally:
        for feed in feeds.tables_by_feed(database).keys() - before:
            feeds.remove(database, feed)


@contextmanager
def listening():
    """Yields a list that gets, per read, its source or else the code of the reason for SQL."""
    found = []

    def note(source=None, code=None, **details):
        found.append(source or code)

    for signal in (signals.read_served, signals.read_fell_back):
        signal.connect(note)
    try:
        yield found
    finally:
        for signal in (signals.read_served, signals.read_fell_back):
            signal.disconnect(note)


def in_scope(read):
    """Asserts that `read` gives in a scope what it gives outside. Returns the set of those who answered."""
    with listening() as sources, read_scope():
        found = facts(read())
    expected = facts(read())
    assert found == expected, f"{sources} gave {found}, and SQL {expected}"
    return set(sources)


def elsewhere(read):
    """As `in_scope`, in a process that has nothing in its memory."""
    local_cache.cache().clear()
    return in_scope(read)
