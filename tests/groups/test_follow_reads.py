"""`follow_reads`: a value expires when a read that made it would answer differently."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import copy_context
from datetime import date

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import DataError, connection, transaction
from django.db.models import F, IntegerField, Max
from django.db.models.functions import Cast, Now, Upper
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_redis_index import CacheGroup, RedisIndexQuerySet, _process, read_scope, signals
from django_redis_index.following import checking, entries, recording
from django_redis_index.schema import registry
from tests.apps.boards.models import Post
from tests.apps.press.models import Account, Author, Book, Publisher, Shop, Stock
from tests.support import build, child, expire_lease, outside, redis_client
from tests.support.aliases import alias, run
from tests.support.group_cases import closing_connections, elsewhere, never, round_trips  # noqa: F401
from tests.support.press import listening, mirrored
from tests.support.staging import stopped

pytestmark = pytest.mark.usefixtures("press")
in_and_outside_a_scope = pytest.mark.parametrize("scope", [nullcontext, read_scope])


class Value:
    """Counts its computations."""

    def __init__(self, compute, scope=nullcontext, name="menus", follow_reads=True, **options):
        self.group = CacheGroup(name, 600, follow_reads=follow_reads, **options)
        self._compute, self._scope, self.computed = compute, scope, 0

    def compute(self):
        self.computed += 1
        return self._compute()

    def __call__(self):
        with self._scope():
            return self.group.get_or_set((), "key", self.compute)


@pytest.fixture
def refusals():
    found = []

    def note(code, reason, **details):
        found.append((code, reason))

    signals.value_not_stored.connect(note)
    yield found
    signals.value_not_stored.disconnect(note)


def first_title():
    return Book.objects.get(pk=1).title


def retitle(pk=1, title="new"):
    Book.objects.filter(pk=pk).update(title=title)


def marked():
    return RedisIndexQuerySet(Book).redis_filter()


#: Each reads book 2 in some way, and nothing of book 20.
READS = {
    "get": lambda: Book.objects.get(pk=2).pages,
    "json": lambda: Book.objects.values_list("details", "pages", "price", "published").get(pk=2),
    "join": lambda: list(Stock.objects.filter(book=2).order_by("pk").values_list("book__pages")),
    "links": lambda: sorted(Book.authors.through.objects.filter(book=2).values_list("author", "book__pages")),
    "prefetch": lambda: [
        [b.pages for b in each.books.all() if b.pk == 2]
        for each in Shop.objects.prefetch_related("books").order_by("pk")
    ],
    "count": lambda: Book.objects.filter(pk__lt=5, pages__gt=1000).count(),
    "exists": lambda: Book.objects.filter(pk=2, pages__gt=1000).exists(),
    "no row": lambda: Book.objects.filter(pages=7777).first(),
    "aggregate": lambda: Book.objects.filter(pk__lt=5).aggregate(most=Max(F("pages") + 0)),
    "subquery count": lambda: Book.objects.filter(pages__gt=1000).values("pages").distinct().count(),
    "extra column": lambda: list(
        Book.objects.filter(pk__lt=4).values_list("pages").distinct().order_by(Upper("title"))
    ),
    "union": lambda: sorted(
        Book.objects.filter(pk=2).values_list("pages").union(Author.objects.filter(pk=1).values_list("pk"))
    ),
    "redis_filter": lambda: marked().get(pk=2).pages,
    "redis_filter by SQL": lambda: list(
        marked().filter(pk=2).annotate(up=Upper("title")).values_list("up", "pages")
    ),
    "get_or_create": lambda: Book.objects.get_or_create(pk=2)[0].pages,
}


@in_and_outside_a_scope
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_value_lasts_until_one_of_its_answers_changes(read, scope, warm):
    if warm:
        with scope():
            read()
    value, before = Value(read, scope), read()
    assert value() == value() == before
    Book.objects.filter(pk=20).update(pages=1)
    _process.reset()
    assert (value(), value.computed) == (before, 1)
    Book.objects.filter(pk=2).update(pages=7777)
    assert value() == value() == read() != before
    assert value.computed == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda: Shop.objects.get(pk=1).name,
        lambda: Book.objects.get(pk=2).pages,
        lambda: marked().get(pk=2).pages,
        lambda: Book.objects.select_related("publisher").get(pk=2).publisher.name,
        lambda: Book.objects.values_list("pk", "title").get(pk=2),
    ],
    ids=["as stored", "decoded", "redis_filter", "joined", "values"],
)
def test_copying_its_rows_again_changes_no_answer_of_the_indexes(read):
    value, expected = Value(read, read_scope), read()
    with listening() as sources:
        value()
    assert sources == ["indexes"]
    Shop.objects.get(pk=1).save(), Book.objects.get(pk=2).save()
    assert (value(), value.computed) == (expected, 1)
    build(Shop, Book)
    assert (value(), value.computed) == (expected, 1)


@pytest.mark.parametrize("column", ["title", "listed"])
def test_nor_does_a_write_to_a_column_that_it_has_not_loaded(column):
    value = Value(lambda: getattr(Book.objects.only(column).get(pk=2), column), read_scope)
    with listening() as sources:
        before = value()
    Book.objects.filter(pk=2).update(pages=7777)
    assert (sources, value(), value.computed) == (["indexes"], before, 1)


def test_outside_a_scope_its_plain_querysets_use_sql():
    with listening() as sources, CaptureQueriesContext(connection) as queries:
        Value(first_title)()
    assert (sources, len(queries)) == ([], 1)


@pytest.mark.single_redis
@in_and_outside_a_scope
def test_a_hit_is_one_round_trip(scope, round_trips):  # noqa: F811
    value = Value(READS["join"], scope)
    value(), value(), round_trips.clear()
    value()
    assert round_trips == [["group_get", "versions"]]


def test_only_the_reads_of_the_changed_table_are_asked_again_and_only_once():
    value = Value(lambda: (Book.objects.get(title="book 1").pk, Shop.objects.get(pk=1).name))
    value()
    retitle(2)
    with CaptureQueriesContext(connection) as queries:
        value(), _process.reset(), value()
    assert (["press_book" in each["sql"] for each in queries], value.computed) == ([True], 1)


def test_another_process_checks_the_value_and_serves_it():
    Value(READS["links"], read_scope)(), retitle(9)
    code = """
        from django_redis_index import CacheGroup
        print(CacheGroup("menus", follow_reads=True).get((), "key"))
    """
    assert child(code) == str(READS["links"]())


def test_a_check_keeps_the_timeout():
    value = Value(first_title)
    value()
    with redis_client() as client:
        (key,) = client.scan_iter("*:entry:*")
        client.expire(key, 50)
        old = client.get(key)
        retitle(2), value()
        assert client.get(key) != old and 0 < client.ttl(key) <= 50


def test_a_write_shows_at_once_in_a_scope_that_began_before_it(scope_clock):
    value = Value(first_title)
    with read_scope():
        value(), value()
        elsewhere(retitle)
        assert value() == "new"


def test_a_value_that_was_made_of_a_scopes_older_answer_is_not_taken_for_current(scope_clock):
    def compute():
        Book.objects.count()
        with read_scope():
            elsewhere(retitle, 2), first_title()
        return first_title()

    value = Value(compute)
    value(), retitle()
    assert value() == "new"


@in_and_outside_a_scope
def test_another_programs_write_shows_once_the_lease_has_run_out(scope):
    value = Value(first_title, scope)
    value()
    outside("UPDATE press_book SET title = 'new' WHERE id = 1")
    assert value() == "book 1"
    expire_lease(Book)
    assert value() == "new"


@in_and_outside_a_scope
def test_a_write_between_the_read_and_the_store_is_not_missed(scope):
    value = Value(first_title, scope)
    with stopped(value, before="group_set"):
        retitle()
    assert value() == "new"


def test_a_write_between_a_check_and_its_new_versions_is_not_missed():
    value = Value(first_title)
    value(), retitle(2)
    with stopped(value, before="group_replace"):
        retitle()
    assert value() == "new"


def test_a_table_without_a_lease_is_checked_at_the_first_hit():
    def compute():
        with transaction.atomic():
            return first_title()

    outside("UPDATE press_book SET title = 'new' WHERE id = 1"), expire_lease(Book)
    value = Value(compute)
    assert (value(), value(), value.computed) == ("new", "new", 1)
    retitle(1, "newer")
    assert value() == "newer"


@in_and_outside_a_scope
@pytest.mark.small_tables
@pytest.mark.parametrize("use_tz", [True, False])
def test_a_row_that_is_published_now_shows_at_once(scope, settings, use_tz):
    settings.USE_TZ = use_tz
    value = Value(lambda: Book.objects.filter(published__lte=timezone.now()).count(), scope)
    with mirrored():
        before = value()
        retitle(2)
        assert (value(), value.computed) == (before, 1)
        Book.objects.create(pk=99, publisher_id=1, published=timezone.now())
        assert value() == before + 1


def test_a_recent_time_that_is_not_the_current_one_is_still_asked_for():
    Book.objects.filter(pk=1).update(published=(recent := timezone.now()))
    value = Value(lambda: Book.objects.filter(published__lte=recent).count())
    before = value()
    Book.objects.filter(pk=1).update(published=timezone.now())
    assert value() == before - 1


def test_a_read_is_asked_again_in_its_own_time_zone(configure):
    if not connection.features.has_zoneinfo_database:
        pytest.skip("The database has no time zones")

    def read():
        with timezone.override("Asia/Tokyo"):
            return Book.objects.filter(published__date=date(2024, 1, 3), listed__in=[True, False]).get().pk

    value = Value(read, read_scope)
    assert value() == 1
    retitle(9)
    assert (value(), value.computed) == (1, 1)


@pytest.mark.parametrize(
    "read",
    [
        lambda: [each.pages for each in Book.objects.filter(pk=2).iterator(chunk_size=1)],
        lambda: [each.pages for each in Book.objects.filter(pk__lte=3).order_by("pk")],
    ],
    ids=["a long iterator", "too many rows"],
)
def test_a_read_that_cannot_be_asked_again_goes_by_its_tables(read, monkeypatch):
    monkeypatch.setattr(recording, "MAX_ROWS", 2)
    value = Value(read)
    value(), Shop.objects.update(name="new")
    assert (value(), value.computed) == (read(), 1)
    Book.objects.filter(pk=2).update(pages=7777)
    assert (value(), value.computed) == (read(), 2)
    retitle(20)
    assert (value(), value.computed) == (read(), 3)


def test_reads_past_the_limit_go_by_their_tables(monkeypatch):
    monkeypatch.setattr(recording, "MAX_QUESTIONS", 2)
    value = Value(lambda: [Book.objects.get(pk=pk).title for pk in (1, 2, 3)])
    value(), retitle(3)
    assert value() == ["book 1", "book 2", "new"]


def test_a_lazy_value_is_followed():
    value = Value(lambda: Book.objects.filter(pk=1))
    value(), retitle()
    assert value()[0].title == "new"


def test_reads_in_a_thread_that_inherits_the_context_count():
    def compute():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, closing_connections, first_title).result()

    value = Value(compute)
    value(), value(), retitle()
    assert (value(), value.computed) == ("new", 2)


@in_and_outside_a_scope
def test_async(scope):
    group, computed = CacheGroup("menus", follow_reads=True), []

    @group.cached()
    async def titles():
        computed.append(1)
        return [each.title for each in await asyncio.gather(Book.objects.aget(pk=1), marked().aget(pk=2))]

    def ask():
        with scope():
            return async_to_sync(titles)()

    ask(), retitle(3)
    assert (ask(), len(computed)) == (["book 1", "book 2"], 1)
    retitle(1)
    assert ask() == ["new", "book 2"]
    retitle(2)
    assert ask() == ["new", "new"]


def two_answers():
    before = first_title()
    elsewhere(retitle, 1, before + "!")
    return before, first_title()


def failing():
    with suppress(Exception), transaction.atomic(), connection.execute_wrapper(lambda *call: 1 / 0):
        first_title()


@pytest.mark.parametrize(
    ("code", "compute"),
    [
        ("write", lambda: Shop.objects.filter(pk=1).update(name="new")),
        ("changing", two_answers),
        ("read", lambda: Group.objects.count()),
        ("read", lambda: Book.objects.filter(published__lt=Now()).count()),
        ("read", lambda: run(connection, "SELECT 1")),
        ("read", lambda: [each.pk for each in Book.objects.raw("SELECT id FROM press_book -- all")]),
        ("read", failing),
    ],
)
def test_what_cannot_be_followed_is_computed_each_time_and_says_why(code, compute, refusals):
    value = Value(compute)
    value(), value()
    assert (value.computed, [each[0] for each in refusals]) == (2, [code, code])


def test_a_read_that_only_returns_a_secret_is_followed_and_the_secret_stays_out_of_redis():
    value = Value(lambda: Account.objects.get(pk=1).credits)
    assert (value(), value(), value.computed) == (1, 1, 1)
    with redis_client() as client:
        (key,) = client.scan_iter("*:entry:*")
        assert b"hush" not in client.get(key)


def secret_key():
    return Account.objects.get(api_key="hush-1").api_key


@pytest.mark.parametrize("compute", [secret_key, lambda: Value(secret_key, name="inner")()])
def test_a_value_that_has_tested_a_secret_stays_in_its_process(compute):
    value = Value(compute)
    value(), Account.objects.filter(pk=2).update(credits=9)
    assert (value(), value(), value.computed) == ("hush-1", "hush-1", 1)
    with redis_client() as client:
        assert {client.strlen(key) for key in client.scan_iter("*:entry:*")} == {
            40 + 32
        }  # stamp and signature
    value.group.expire(), value(), _process.reset(), value()
    assert value.computed == 3
    Account.objects.filter(pk=1).delete()
    with pytest.raises(Account.DoesNotExist):
        value()


def test_such_a_value_keeps_its_own_timeout_when_it_is_checked(monkeypatch):
    value, started = Value(secret_key), time.monotonic()
    value(), Account.objects.filter(pk=2).update(credits=9)
    for later, computed in ((500, 1), (700, 2)):
        monkeypatch.setattr(entries, "monotonic", lambda later=later: started + later)
        assert (value(), value.computed) == ("hush-1", computed)


@pytest.mark.only("postgresql")
def test_a_read_that_fails_when_it_is_asked_again_leaves_the_transaction_usable():
    def number():
        with suppress(DataError), transaction.atomic():
            return Book.objects.filter(pk=1).values_list(Cast("title", IntegerField())).get()

    value = Value(number)
    retitle(1, "5"), value(), retitle(1, "x")
    with transaction.atomic():
        assert (value(), Book.objects.count()) == (None, 20)


def test_a_transaction_that_has_written_neither_gets_nor_stores_a_value():
    value = Value(first_title)
    value()
    with transaction.atomic():
        retitle()
        assert value() == "new"
        transaction.set_rollback(True)
    assert (value(), value.computed) == ("book 1", 2)


@pytest.mark.only("postgresql")
def test_a_snapshot_that_the_computation_opens_is_not_followed(refusals):
    @transaction.atomic
    def compute():
        run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        return first_title()

    try:
        Value(compute)()
    finally:
        connection.close()
    assert "snapshot" in refusals[0][1]


class ByTenant:
    alias = "default"

    def db_for_read(self, model, **hints):
        return self.alias if model is Shop else None

    db_for_write = db_for_read


def test_a_tenant_that_the_routers_send_elsewhere_does_not_get_the_value(settings):
    settings.DATABASE_ROUTERS = [router := ByTenant()]
    value = Value(lambda: Shop.objects.count())
    assert (value(), value(), value.computed) == (3, 3, 1)
    router.alias = "other"
    assert value() == 0


@pytest.mark.only("postgresql")
def test_a_value_is_not_given_to_a_session_with_other_settings():
    def compute():
        return Shop.objects.using("second").count()

    with alias("second") as second:
        call_command("reindex", "press.Shop", database="second", verbosity=0, skip_checks=True)
        value = Value(compute)
        value(), value()
        run(second, "SET app.tenant = 'b'")
        value()
    assert value.computed == 2


def test_expire_ends_a_followed_value():
    value = Value(first_title)
    value(), value.group.expire(), value()
    assert value.computed == 2


def test_expire_on_ends_a_followed_value_too():
    value = Value(first_title, name="both", expire_on={Publisher: ()})
    try:
        with mirrored():
            value(), value(), Publisher.objects.filter(pk=4).update(rank=9), value()
            assert value.computed == 2
            retitle()
            assert value() == "new"
    finally:
        registry.remove(registry.find(Publisher, "both"))


@pytest.mark.parametrize("inner_first", [False, True])
def test_a_nested_value_counts_with_its_reads_and_its_group(inner_first):
    inner = Value(first_title, name="inner")
    outer = Value(lambda: inner().upper())
    if inner_first:
        inner()
    outer(), retitle(2)
    assert (outer(), outer.computed, inner.computed) == ("BOOK 1", 1, 1)
    retitle(1)
    assert (outer(), outer.computed, inner.computed) == ("NEW", 2, 2)
    inner.group.expire()
    assert (outer(), outer.computed, inner.computed) == ("NEW", 3, 3)


def test_a_nested_ordinary_value_counts_as_it_is_stored():
    inner = Value(lambda: run(connection, "SELECT 1")[0][0], name="inner", follow_reads=False)
    outer = Value(inner)
    assert (outer(), outer(), outer.computed) == (1, 1, 1)
    inner.group.set((), "key", 2)
    assert outer() == 2
    inner.group.expire()
    assert outer() == 1


def test_a_nested_miss_counts():
    inner = CacheGroup("inner")
    outer = Value(lambda: inner.get((), "key"))
    assert (outer(), outer(), outer.computed) == (None, None, 1)
    inner.set((), "key", 2)
    assert outer() == 2


@pytest.mark.parametrize("compute", [lambda: Group.objects.count(), lambda: Book.objects.get(pk=99)])
def test_a_nested_value_that_was_not_stored_keeps_the_outer_one_out(compute, refusals):
    def around():
        with suppress(Book.DoesNotExist):
            Value(compute, name="inner")()

    outer = Value(around)
    outer(), outer()
    assert (outer.computed, refusals[-1][0]) == (2, "nested")


def test_values_that_are_nested_too_deep_are_computed_again(monkeypatch):
    monkeypatch.setattr(checking, "MAX_DEPTH", 1)
    outer = Value(Value(Value(first_title, name="c"), name="b"))
    assert (outer(), outer(), outer.computed) == ("book 1", "book 1", 2)


def test_inside_an_ordinary_value_it_has_no_lag():
    inner = Value(first_title, name="inner")
    inner(), outside("UPDATE press_book SET title = 'new' WHERE id = 1")
    assert Value(inner, follow_reads=False)() == "new"


def test_an_ordinary_group_of_the_same_name_has_its_own_values():
    assert (Value(lambda: 1)(), Value(lambda: 2, follow_reads=False)(), Value(never)()) == (1, 2, 1)


def test_sql_that_the_sites_key_has_not_signed_is_not_run(settings):
    value = Value(first_title)
    value(), retitle(2)
    settings.SECRET_KEY = "another"
    assert (value.group.get((), "key", "miss"), value(), value.computed) == ("miss", "book 1", 2)


def test_get_checks_the_value():
    value = Value(first_title)
    value(), retitle(2)
    assert value.group.get((), "key") == "book 1"
    retitle(1)
    assert value.group.get((), "key") is None


def test_nobody_waits_for_a_value_that_could_not_be_stored():
    value = Value(
        lambda: (run(connection, "SELECT 1"), value.computed == 2 and elsewhere(value)), lock_timeout=600
    )
    value(), value()
    assert value.computed == 3


def test_set_is_refused_and_so_is_a_wrong_option():
    with pytest.raises(TypeError, match="Use get_or_set"):
        CacheGroup("menus", follow_reads=True).set((), "key", 1)
    with pytest.raises(TypeError, match="must be True or False"):
        CacheGroup("menus", follow_reads="yes")


@in_and_outside_a_scope
def test_a_ranking_over_shards_follows_each_of_them(scope):
    for using in ("default", "other"):
        Post.objects.using(using).create(author=1)
        build(Post, using=using)
    value = Value(
        lambda: Post.objects.redis_required().redis_top("author", using=["default", "other"]), scope
    )
    assert (value(), value(), value.computed) == ([(1, 2)], [(1, 2)], 1)
    Post.objects.using("other").create(author=1)
    assert value() == [(1, 3)]
