"""Answers that SQL gave once, kept in Redis."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address, ip_network
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from django.db import connection, transaction
from django.db.models import Avg, CharField, Count, F, Subquery, Sum, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Length, Now, Random, TruncDate
from django.db.models.sql import compiler
from django.utils import timezone

from django_redis_index import read_scope
from django_redis_index.query import admission
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.store import cached_answers
from django_redis_index.store.transport import transport
from django_redis_index.sync import watching
from tests.apps.press.models import Account, Author, Book, Pass, Publisher, Stock
from tests.support import build, expire_lease, mirror_of, outside, redis_client
from tests.support.operating import contents, run
from tests.support.press import elsewhere, in_scope, listening

pytestmark = pytest.mark.usefixtures("press")
books = Book.objects.order_by("pk")


def longest():
    return list(books.annotate(letters=Length("title") + F("pages")).filter(letters__gt=300))


READS = {
    "an expression": longest,
    "groups over a join": lambda: list(
        Author.objects.annotate(n=Count("books"), cost=Sum("books__price")).order_by("pk")
    ),
    "an average": lambda: Book.objects.aggregate(Avg("pages"), Avg("price")),
    "a search": lambda: books.filter(title__iregex="K 1").count(),
    "a subquery": lambda: list(
        books.annotate(top=Subquery(Stock.objects.order_by("-pk").values("copies")[:1]))
    ),
    "a union": lambda: sorted(Book.objects.values_list("pages").union(Stock.objects.values_list("copies"))),
    "days": lambda: list(books.values_list(TruncDate("published"))),
    "a key in JSON": lambda: list(books.filter(details__tags__0=3)),
    "no row": lambda: books.filter(title__regex="none").exists(),
}


@pytest.mark.parametrize("name", READS)
def test_what_sql_answered_once_every_process_has(name):
    assert in_scope(READS[name]) == {"unsupported"}
    assert elsewhere(READS[name]) == {"remembered"}
    assert in_scope(READS[name]) == {"memory"}


def test_only_a_write_to_one_of_its_tables_ends_an_answer():
    read = READS["groups over a join"]
    in_scope(read)
    Publisher.objects.update(rank=5)
    assert elsewhere(read) == {"remembered"}
    for write in (
        lambda: Book.objects.update(price=7),
        lambda: Book.objects.get(pk=1).authors.add(8),
        lambda: Author.objects.create(pk=20, name="new"),
    ):
        write()
        assert in_scope(read) == {"unsupported"}


@pytest.mark.parametrize(
    "doubtful",
    [
        books.filter(published__lt=Now()),
        books.annotate(luck=Random()).filter(luck__gte=0).values("pk"),
        books.filter(pages__gt=RawSQL(f"SELECT count(*) /* all */ FROM {Stock._meta.db_table}", [])),
        books.filter(title__in=Pass.objects.values("pk")),
        books.filter(title__regex="1").exclude(title="Today"),
    ],
    ids=["now", "random", "a comment", "a table that is left alone", "a word for the time"],
)
def test_what_may_not_be_repeatable_is_not_kept(doubtful):
    for _ in range(2):
        assert in_scope(doubtful.all().count) == {"unsupported"}
    assert cached_answers.usage()[0] == 0


def test_secrets_stay_in_this_process():
    reads = [
        lambda: Account.objects.get(pk=1),
        lambda: list(Author.objects.filter(account__api_key__contains="hush-2")),
        lambda: Account.objects.filter(api_key="hush-3").count(),
    ]
    for read in reads:
        assert in_scope(read) <= {"no-index", "unsupported"}
        assert in_scope(read) == {"memory"}
        assert elsewhere(read) <= {"no-index", "unsupported"}
    assert cached_answers.usage()[0] == 0
    assert not any(b"hush" in value for value in contents(redis_client()).values())
    assert in_scope(lambda: list(Account.objects.filter(author=1).values("credits"))) == {"indexes"}


def test_the_indexes_can_tell_that_a_query_which_needs_a_secret_has_no_rows():
    def accounts(author):
        return in_scope(lambda: list(Account.objects.filter(author=author)))

    assert list(map(accounts, (6, 7, 1, 8))) == [{"no-index"}, {"indexes"}, {"no-index"}, {"indexes"}]
    Account.objects.create(pk=8, author_id=8, api_key="hush-8")
    assert accounts(8) == {"no-index"}


def test_parameters_of_other_types_and_other_time_zones_have_their_own_answers():
    for value in (1, 1.0, True, "1", Decimal(1)):
        assert in_scope(lambda value=value: list(books.values_list(Value(value))[:1])) == {"unsupported"}
    if connection.vendor != "mysql":
        in_scope(READS["days"])
        with timezone.override("Asia/Tokyo"):
            assert in_scope(READS["days"]) == {"unsupported"}


def test_values_come_back_just_as_they_were():
    late = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    row = (None, True, -0.0, "é\0", b"\xff", Decimal("1.50"), uuid4(), date.max, time(1), timedelta(-1, 2, 3))
    rows = [(*row, late, late.astimezone(UTC), datetime.min, [[1, Decimal(2)], None])]
    transport().run([cached_answers.set_call(b"key", b"stamp", rows)])
    assert repr(cached_answers.get(b"key", b"stamp").rows) == repr(rows)
    assert cached_answers.get(b"key", b"other") is None
    for value in ({"a": 1}, memoryview(b""), 2**70, "x" * cached_answers.MAX_BYTES):
        assert cached_answers.set_call(b"key", b"stamp", [(value,)]) is None


@pytest.mark.redis_index(REMEMBERED_BYTES=160_000)
def test_answers_keep_to_their_budget():
    for at in range(1500):
        transport().run([cached_answers.set_call(b"%c%d" % (at % 256, at), b"stamp", [("x" * 500,)])])
    with redis_client() as client:
        assert 60_000 < sum(map(client.memory_usage, client.scan_iter("*answers*"))) < 180_000
        assert all(client.ttl(key) > 0 for key in client.scan_iter("*answers*"))


@pytest.mark.single_redis
def test_a_redis_that_is_nearly_full_takes_none(shared_redis):
    shared_redis.config_set("maxmemory", int(shared_redis.info()["used_memory"] * 1.15))
    try:
        in_scope(longest)
    finally:
        shared_redis.config_set("maxmemory", 0)
    assert cached_answers.usage()[0] == 0


def test_a_shape_that_never_hits_is_no_longer_stored(monkeypatch):
    monkeypatch.setattr(admission, "MAX_UNUSED", 5)

    def search(at):
        return elsewhere(books.filter(title__regex=str(at)).count)

    assert {source for at in range(20) for source in search(at)} == {"unsupported"}
    assert cached_answers.usage()[0] == 5
    assert [search(19), search(19)] == [{"unsupported"}, {"remembered"}]


@pytest.mark.only("postgresql", "mysql")
def test_a_transactions_answer_is_kept_only_once_it_has_committed():
    with transaction.atomic():
        with connection.cursor() as cursor:  # as a function might
            cursor.cursor.execute(f"UPDATE {Book._meta.db_table} SET pages = 900")
        assert len(read_scope()(longest)()) == 20
        transaction.set_rollback(True)
    with transaction.atomic():
        assert in_scope(longest) == {"unsupported"}
    assert elsewhere(longest) == {"remembered"}


@pytest.mark.parametrize(("size", "later"), [(21, ["remembered", "memory"]), (20, ["unsupported"] * 2)])
def test_an_iterator_is_remembered_if_its_rows_do_not_fill_one_chunk(size, later):
    def read():
        return list(books.filter(title__regex="book").iterator(size))

    assert [in_scope(read), elsewhere(read), in_scope(read)] == [{each} for each in ("unsupported", *later)]


def test_an_iterator_has_an_answer_of_its_own():
    """A cursor on the server may get another plan, and so other rows where the order is open."""
    rows = Book.objects.filter(title__regex="book")[:5]
    assert [in_scope(lambda: list(rows.all())), in_scope(lambda: list(rows.iterator()))] == [
        {"unsupported"}
    ] * 2


def test_a_long_iterator_is_still_read_chunk_by_chunk(monkeypatch):
    chunks, cursor_iter = [], compiler.cursor_iter
    monkeypatch.setattr(
        compiler, "cursor_iter", lambda *args: (chunks.append(1) or each for each in cursor_iter(*args))
    )
    with read_scope():
        rows = books.filter(title__regex="book").iterator(3)
        assert (next(rows).pk, len(chunks)) == (1, 1)
        assert [each.pk for each in rows] == list(range(2, 21))


def parameters():
    """Per kind: SQL that gives text for one parameter, and values that a database tells apart."""
    binary = [connection.Database.Binary(each) for each in (b"a", b"b")]
    if connection.vendor != "postgresql":
        return [("hex(%s)", binary)]
    from django.db.backends.postgresql.psycopg_any import DateRange, Inet, NumericRange

    spans = [NumericRange(1, 5), NumericRange(1, 5, "[]"), NumericRange(1, 5, "()"), NumericRange(1, None)]
    return [
        ("md5(%s)", [*binary, memoryview(b"c"), bytearray(b"d")]),
        ("(%s::numrange)::text", [*spans, NumericRange(empty=True), NumericRange()]),
        ("(%s::daterange)::text", [DateRange(date(2024, 1, 1), date(2024, 1, day)) for day in (2, 3)]),
        (
            "host(%s::inet)",
            [Inet("10.0.0.1"), ip_address("10.0.0.2"), ip_address("::1"), ip_network("10.0.0.0/8")],
        ),
    ]


@pytest.mark.only("postgresql")
def test_a_range_that_begins_now_is_not_kept():
    from django.db.backends.postgresql.psycopg_any import DateTimeTZRange

    rows = books.extra(where=["published <@ %s::tstzrange"], params=[DateTimeTZRange("now", None)])
    assert [in_scope(rows.count), in_scope(rows.count)] == [{"unsupported"}] * 2


def test_parameters_that_are_bytes_ranges_or_addresses():
    for sql, values in parameters():
        for expected, check in (("unsupported", in_scope), ("remembered", elsewhere)):
            for value in values:
                rows = books.values_list(RawSQL(sql, [value], CharField()))[:1]
                assert check(lambda rows=rows: list(rows.all())) == {expected}, value


def test_redis_filter_in_a_scope_may_be_remembered_and_asks_redis_each_time():
    def read():
        return RedisIndexQuerySet(Book).redis_filter(title__regex="1").count()

    with listening() as sources, read_scope():
        assert read() == read() == 11
        outside(f"UPDATE {Book._meta.db_table} SET title = 'none'")
        expire_lease(Book)
        assert read() == 0
    assert sources == ["unsupported", "remembered", "unsupported"]


def test_explain_names_the_source():
    rows = RedisIndexQuerySet(Book).filter(title__regex="1")
    assert rows.redis_explain().startswith("SQL: Redis does not serve the lookup 'regex'")
    with read_scope():
        assert rows.redis_explain().endswith("Its answer is then cached.")
        list(rows.all())
        assert rows.redis_explain().startswith("Memory: ")
        assert "not cached, because its SQL has" in rows.filter(published__lt=Now()).redis_explain()
    elsewhere(Pass.objects.count)
    with read_scope():
        assert rows.redis_explain().startswith("Remembered: ")


def first_book():
    return Book.objects.get(pk=1)


def follows_every_write():
    assert [in_scope(first_book), elsewhere(first_book)] == [{"unsupported"}, {"remembered"}]
    for pages, write in enumerate(
        (
            lambda pages: Book.objects.filter(pk=1).update(pages=pages),
            lambda pages: Book.objects.update(pages=pages),
            lambda pages: (outside(f"UPDATE {Book._meta.db_table} SET pages = {pages}"), lapse()),
        )
    ):
        write(pages)
        assert [in_scope(first_book), in_scope(first_book)] == [{"unsupported"}, {"memory"}]
    assert mirror_of(Book).store.rows(mirror_of(Book).store.live) == 0
    assert run("check_drift", "press").code == run("redis_index_status", "press").code == 0


def lapse():
    store = mirror_of(Book).store
    redis_client().hdel(store.live[0].head, b"lease:" + store.fingerprint)


@pytest.mark.redis_index(MODELS={"press.*": {"rows": False}})
def test_a_watched_table_has_answers_and_no_rows():
    follows_every_write()


def test_a_wildcard_only_watches_a_large_table(monkeypatch, configure):
    monkeypatch.setattr(watching, "UNASKED_ROWS", 19)
    assert (
        'only watched, as it has more than 19 rows. To copy them, add "press.Book"'
        in run("reindex", "press").output
    )
    follows_every_write()
    assert "only watched" in RedisIndexQuerySet(Book).redis_filter(pk=1).redis_explain()
    configure(MODELS={"press.*": {}, "press.Book": {}})
    build(Book)
    assert in_scope(first_book) == {"indexes"}


@pytest.mark.redis_index(MODELS={"press.*": {"defer": ["pages"]}})
def test_a_column_that_is_not_mirrored_moves_the_version_too():
    assert in_scope(first_book) == {"no-index"}
    Book.objects.filter(pk=1).update(pages=1)
    assert in_scope(first_book) == {"no-index"}
    outside(f"UPDATE {Book._meta.db_table} SET pages = 2")
    lapse()
    assert [in_scope(first_book), elsewhere(first_book)] == [{"no-index"}, {"remembered"}]
