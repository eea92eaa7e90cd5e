"""A wildcard's table is copied, watched or resting, by what it has lately saved and cost."""

import logging
import unittest
from itertools import count

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.db.models import Count, F
from django.test import SimpleTestCase

from django_redis_index import CacheGroup, RedisIndexQuerySet, check_drift, read_scope, signals
from django_redis_index.query import guard
from django_redis_index.store import housekeeping, ledger
from django_redis_index.sync import payoff, reviewing, tally, trimming, usage
from tests.apps.press.models import Author, Book, Publisher, Shop, Stock
from tests.support import build, child, expire_lease, mirror_of, outside
from tests.support.failures import rows_in_redis, settles
from tests.support.openings import catch_up, opens_outside
from tests.support.operating import live, log_size, run
from tests.support.press import elsewhere, in_scope, listening
from tests.support.reviews import after, keeps, windows

pytestmark = pytest.mark.usefixtures("press", "less_evidence")
DAY = payoff.UNREAD_SECONDS
_numbers = count(10)


@pytest.fixture
def less_evidence(monkeypatch):
    """It keeps the tests quick."""
    monkeypatch.setattr(payoff, "EVIDENCE", 25)


def rename(times=30):
    for _ in range(times):
        Shop.objects.filter(pk=1).update(name=str(next(_numbers)))


def shops():
    """No two of these reads are the same."""
    return list(Shop.objects.filter(pk__lt=next(_numbers)).order_by("pk"))


def read(times=30, query=shops):
    for _ in range(times):
        with read_scope():
            query()


def first_shop():
    return Shop.objects.get(pk=1)


def rest():
    assert windows(3, rename) == ["copied", "copied", "resting"]


def test_a_table_that_is_only_written_rests_and_its_writers_send_no_sql(statements):
    rest()
    assert (rows_in_redis(Shop), keeps(Book)) == (0, "copied")
    statements.clear()
    rename()
    assert (in_scope(first_shop), statements) == ({"resting"}, [])


def test_it_stays_healthy_however_long_it_rests(configure):
    rest()
    configure(LOG_RETENTION=0.001)
    for _ in range(2):
        rename(1)
        outside("UPDATE django_redis_index_batch SET sealed = 0")
        trimming.seal(mirror_of(Shop))
    assert (log_size(Shop)[1], keeps(Shop)) == (1, "resting")
    assert windows(5, read)[-1] == "copied"


def test_where_readers_rebuild_nothing_only_the_worker_reviews(configure):
    configure(AUTO_REBUILD_ROWS=0)
    assert set(windows(3, rename)) == {"copied"}
    assert not ledger.records(mirror_of(Shop).account)
    run("redis_index_worker", "press.Shop", "--once")
    assert ledger.records(mirror_of(Shop).account)


def test_a_task_hands_in_with_a_write_but_a_request_leaves_that_to_its_response(monkeypatch):
    account, mirror_of(Shop).usage = mirror_of(Shop).account, usage.Usage()
    reviewing.clock.handed_in = reviewing.clock.found_due = reviewing.clock.handed_in - 3600
    rename(2)
    assert not ledger.counts(account)
    monkeypatch.setattr(reviewing, "OVERDUE_SECONDS", 0)
    rename(1)
    assert ledger.counts(account)[mirror_of(Shop).log.feed]["named_writes"] == 3


def test_no_review_queries_a_database_that_the_running_test_has_not_asked_for():
    class WithoutDatabases(SimpleTestCase):
        def runTest(self):
            reviewing.hand_in(at_once=True)

    rename(1)
    outcome = unittest.TestSuite([WithoutDatabases()]).run(unittest.TestResult())
    assert (outcome.testsRun, outcome.errors, outcome.failures) == (1, [], [])


def test_one_burst_of_writes_changes_nothing():
    assert windows(1, lambda: rename(100)) + windows(1, read) + windows(2, rename) == ["copied"] * 4


def test_a_table_that_is_read_more_than_written_stays():
    assert set(windows(4, lambda: (rename(25), read(40)))) == {"copied"}


def test_a_table_whose_answers_last_is_watched_and_stays_right():
    def traffic():
        rename(30)
        read(30, first_shop)

    assert windows(6, traffic) == ["copied"] * 2 + ["watched"] * 4
    rename(1)
    assert [in_scope(first_shop), in_scope(first_shop)] == [{"unsupported"}, {"memory"}]


def test_one_whose_answers_do_not_last_goes_on_to_rest():
    def traffic():
        for _ in range(15):
            rename(3)
            read(1)

    assert windows(8, traffic) == ["copied"] * 2 + ["watched"] * 3 + ["resting"] * 3


def test_it_comes_back_when_reads_want_it_with_all_that_was_written():
    rest()
    outside("UPDATE press_shop SET name = 'outside' WHERE id = 2")
    assert windows(5, read) == ["resting"] * 2 + ["watched"] * 2 + ["copied"]
    assert elsewhere(first_shop) == {"indexes"}
    assert check_drift(Shop)[0].clean


def test_a_return_that_is_undone_makes_the_next_wait_longer():
    rest()
    assert windows(5, read)[-1] == "copied"
    rest()
    assert windows(12, read) == ["resting"] * 11 + ["watched"]


def test_dear_reads_keep_a_table_that_is_mostly_written(monkeypatch):
    monkeypatch.setattr(usage, "SIMPLE_SECONDS", 1e-6)
    states = windows(9, lambda: (rename(30), read(3)))
    assert states[2] == "watched" and states[-4:] == ["copied"] * 4


def test_other_programs_writes_count_and_a_resting_log_stays_short():
    def traffic():
        rows = ", ".join(f"({next(_numbers)}, '')" for _ in range(1500))
        outside(f"INSERT INTO press_shop (id, name) VALUES {rows}")
        expire_lease(Shop)
        read(2, first_shop)
        settles(Shop) if keeps(Shop) == "copied" else None

    assert windows(3, traffic)[-1] != "copied"
    assert "copied" not in windows(5, traffic)
    assert log_size(Shop)[0] == 0


def test_another_process_learns_of_it_and_the_worker_leaves_it_alone(statements):
    rest()
    code = """
        from django_redis_index.sync import reviewing
        from tests.apps.press.models import Shop
        from tests.support.press import in_scope
        before = in_scope(lambda: Shop.objects.get(pk=1))
        reviewing.hand_in()
        print(*before, *in_scope(lambda: Shop.objects.get(pk=1)))
    """
    assert child(code) == "unsupported resting"
    assert run("redis_index_worker", "press.Shop", "--once").code == 0
    assert (keeps(Shop), rows_in_redis(Shop)) == ("resting", 0)


@pytest.mark.only("postgresql")
def test_a_table_that_tenants_share_is_judged_by_all_their_reads():
    def as_another_tenant():
        with connection.cursor() as cursor:
            cursor.execute("SET search_path = tenant, public")
            try:
                assert mirror_of(Shop).place != usual
                read(40)
            finally:
                cursor.execute("RESET search_path")

    outside("CREATE SCHEMA tenant")
    usual = mirror_of(Shop).place
    try:
        assert set(windows(4, lambda: (rename(), as_another_tenant()))) == {"copied"}
    finally:
        outside("DROP SCHEMA tenant")
        connection.close()


def test_a_join_with_a_resting_table_is_left_to_sql():
    rest()
    for query in (Stock.objects.select_related("shop"), Stock.objects.annotate(n=Count("shop__name"))):
        assert in_scope(lambda: list(query.order_by("pk"))) == {"resting"}  # noqa: B023


def test_sql_may_show_a_resting_table_ahead_of_one_that_others_write():
    def newest():
        shop = Shop.objects.order_by("-pk").first()
        return shop.pk, Stock.objects.filter(shop=shop).count()

    rest()
    opens_outside(8, books=1), catch_up(Stock), opens_outside()
    assert in_scope(newest) == {"resting", "scope"}


def test_a_writer_that_takes_the_table_for_watched_still_voids_its_copy():
    rest()
    watched = live(Shop)
    build(Shop)
    assert elsewhere(first_shop) == {"indexes"}
    mirror_of(Shop).store.live[0] = watched
    rename(1)
    assert elsewhere(first_shop) == {"indexes"}


def test_a_write_of_unknown_rows_to_a_watched_table_needs_no_catch_up(statements):
    windows(3, lambda: (rename(30), read(30, first_shop)))
    in_scope(first_shop)
    statements.clear()
    Shop.objects.filter(latitude=None).update(name=F("id"))
    assert (in_scope(first_shop), statements) == ({"unsupported"}, [])


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Book": {}})
def test_a_named_model_stays_and_so_do_its_links():
    def traffic():
        for _ in range(15):
            Book.objects.filter(pk=1).update(pages=next(_numbers))
            Book.objects.filter(pk=2).update(pages=next(_numbers))
            Book.objects.get(pk=3).authors.add(8)
            Book.objects.get(pk=3).authors.remove(8)

    windows(3, traffic)
    after(2 * DAY)
    assert (keeps(Book), keeps(Book.authors.through), keeps(Author)) == ("copied", "copied", "resting")


def test_a_table_that_redis_filter_reads_stays():
    RedisIndexQuerySet(Shop).redis_filter().count()
    assert set(windows(4, rename)) == {"copied"}


def test_and_comes_back_at_the_next_review():
    rest()
    assert RedisIndexQuerySet(Shop).redis_filter().count() == 3
    assert set(windows(4, rename)) == {"copied"}


@pytest.mark.parametrize("count", [lambda rows: rows.count(), lambda rows: async_to_sync(rows.acount)()])
def test_redis_required_brings_it_back_at_once(count):
    rest()
    assert count(RedisIndexQuerySet(Shop).redis_required()) == 3
    assert set(windows(4, rename)) == {"copied"}


def test_also_after_redis_has_lost_it(shared_redis):
    rest()
    shared_redis.flushall()
    assert RedisIndexQuerySet(Shop).redis_required().count() == 3


def test_a_value_that_follows_its_reads_wakes_a_table():
    rest()
    names, made = CacheGroup("names", follow_reads=True), []

    def name():
        return names.get_or_set(1, "name", lambda: made.append(1) or first_shop().name)

    assert name() == name() == first_shop().name and len(made) == 1
    rename(1)
    assert name() == first_shop().name
    assert set(windows(4, lambda: (rename(), name()))) == {"watched"}


def test_a_copy_that_nobody_reads_goes_after_a_day_and_returns_with_a_read():
    after()
    after(DAY - 700)
    read(1, lambda: Publisher.objects.get(pk=1))
    after(650)
    assert keeps(Shop) == "copied"
    after(reviewing.SWEEP_SECONDS)
    assert (keeps(Shop), rows_in_redis(Shop), keeps(Publisher)) == ("resting", 0, "copied")
    assert windows(1, lambda: read(1)) == ["copied"]


def test_it_stays_back_when_its_columns_change_and_reindex_decides_anew(configure):
    rest()
    configure(MODELS={"press.*": {"defer": ["latitude"]}})
    run("redis_index_worker", "press.Shop", "--once")
    assert (keeps(Shop), rows_in_redis(Shop)) == ("resting", 0)
    build(Shop)
    assert (keeps(Shop), in_scope(lambda: Shop.objects.count())) == ("copied", {"indexes"})


@pytest.mark.parametrize("by", ["the worker", "a review"])
def test_naming_the_model_brings_it_back(configure, by):
    rest()
    configure(MODELS={"press.*": {}, "press.Shop": {}})
    run("redis_index_worker", "press.Shop", "--once") if by == "the worker" else after()
    assert (keeps(Shop), in_scope(first_shop)) == ("copied", {"indexes"})


def test_a_resting_table_whose_head_is_lost_still_comes_back():
    rest()
    housekeeping.retire(mirror_of(Shop).store.base)
    for _ in range(2):
        read()
        after()
    assert windows(5, read)[-1] == "copied"


def test_a_process_that_has_not_heard_of_it_does_not_advise_naming_the_model(configure):
    rest()
    configure()
    hints = []

    def note(hint, **details):
        hints.append(hint)

    signals.read_fell_back.connect(note)  # until `note` is collected
    read(1)
    tally.flush()
    assert hints == [guard.STEPS_UP] and "There is nothing to do." in run("redis_index_advise").output


def test_a_lost_ledger_costs_only_speed():
    rest()
    ledger.erase()
    after()
    assert (keeps(Shop), in_scope(first_shop)) == ("watched", {"unsupported"})
    assert windows(3, read)[-1] == "copied"


def test_the_log_the_status_and_the_adviser_say_why(caplog):
    with caplog.at_level(logging.INFO, "django_redis_index"):
        rest()
    why = "it had about 30 writes and no read in 20 s"
    (line,) = [each.getMessage() for each in caplog.records if "resting" in each.getMessage()]
    with listening():
        read()
    for said in (line, run("redis_index_status", "press.Shop").output, run("redis_index_advise").output):
        assert "press.Shop" in said and "resting" in said and why in said.replace("21 s", "20 s")
    (found,) = run("redis_index_status", "press.Shop", "--json").json()
    assert (found["state"], found["keeps"]) == ("resting", "resting")
