"""When a scope gives up the versions that it holds, so that no answer is older than one that it has had."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.db.models.functions import Now

from django_redis_index import RedisIndexQuerySet, read_scope
from django_redis_index.query import local_cache, versions
from django_redis_index.query.execution import leased_reads
from django_redis_index.store import state
from django_redis_index.testing import redis_away
from tests.apps.press.models import Author, Book, Shop, Stock
from tests.apps.store.models import Product
from tests.support import build, expire_lease, outside
from tests.support.openings import catch_up, opens, opens_outside
from tests.support.press import in_scope, listening
from tests.support.staging import stopped

pytestmark = pytest.mark.usefixtures("press", "scope_clock")


def newest():
    return Shop.objects.order_by("-pk").first().pk


def newest_by_search():
    """SQL answers, and the answer is cached."""
    return Shop.objects.filter(name__regex=".").order_by("-pk").first().pk


def newest_by_sql():
    """SQL answers each time, and no version is taken for it."""
    return Shop.objects.annotate(asked=Now()).order_by("-pk").first().pk


def new_stock():
    return Stock.objects.filter(shop=9).count()


def title():
    return Book.objects.get(pk=1).title


def page(*steps):
    """Takes the steps in one scope. Returns the last one's answer, which must be SQL's, and its source."""
    with read_scope():
        for step in steps[:-1]:
            step()
        with listening() as sources:
            found = steps[-1]()
    assert found == steps[-1](), sources
    return found, *sources


def in_another_thread(action):
    def step():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: (action(), connections.close_all())).result()

    return step


def rename():
    Book.objects.filter(pk=1).update(title="renamed")


def test_versions_are_held_for_a_moment_and_no_longer(scope_clock):
    def wait():
        scope_clock.now += versions.HELD_SECONDS

    with read_scope():
        before = title()
        in_another_thread(rename)()
        assert title() == before
        wait()
        assert title() == "renamed"


def test_nor_beyond_their_lease(scope_clock, monkeypatch):
    def wait():
        scope_clock.now += 600

    monkeypatch.setattr(versions, "HELD_SECONDS", 6000)
    assert page(title, in_another_thread(rename), wait, title) == ("renamed", "indexes")


def test_nor_after_a_write_of_this_process_that_did_not_reach_redis():
    assert page(title, in_another_thread(redis_away()(rename)), title) == ("renamed", "indexes")


def test_nor_for_a_redis_filter():
    def found():
        return RedisIndexQuerySet(Book).redis_filter(title__regex="renamed").count()

    assert page(found, found, in_another_thread(rename), found) == (1, "unsupported")


def test_nor_once_the_indexes_have_answered_under_newer_ones():
    def by_name():
        assert Shop.objects.filter(pk__gt=8).count() == 1

    assert page(newest, new_stock, in_another_thread(opens), by_name, new_stock) == (2, "indexes")


def test_nor_for_a_table_that_a_later_look_finds_without_a_lease():
    def opens_and_voids():
        opens_outside()
        expire_lease(Stock)

    assert page(new_stock, opens_and_voids, Author.objects.count, new_stock) == (2, "indexes")


@pytest.mark.parametrize("read", [newest, newest_by_search])
def test_a_newer_answer_from_a_cache_takes_the_other_tables_along(read):
    in_scope(new_stock)
    opens_outside()
    catch_up(Shop)
    in_scope(read)
    assert page(read) == (9, "memory")
    assert page(read, new_stock)[0] == 2


def test_also_for_a_redis_filter_which_needs_no_version_of_its_own():
    page(new_stock)
    opens_outside()
    catch_up(Shop)
    assert page(newest, RedisIndexQuerySet(Stock).redis_filter(shop=9).count) == (2, "indexes")


def test_sqls_answer_during_a_delivery_takes_them_along_too():
    in_scope(new_stock)
    with stopped(opens, after="write"):
        assert page(newest_by_sql, new_stock)[0] == 2


def test_a_table_that_sql_has_answered_for_is_served_next():
    assert page(newest_by_sql, newest) == (3, "indexes")


def test_so_is_one_that_is_linked_to_a_cached_answer():
    page(newest_by_search)
    assert page(newest_by_search, new_stock) == (0, "indexes")


def test_another_database_between_the_two_tables_changes_nothing():
    build(Product, using="other")
    products = Product.objects.using("other").count
    page(newest, new_stock, products)
    opens_outside()
    catch_up(Shop)
    assert page(newest, products) == (0, "memory")
    assert page(newest, products, new_stock) == (2, "indexes")


@pytest.mark.parametrize("between", [newest_by_sql, Author.objects.annotate(asked=Now()).first])
def test_a_table_that_is_catching_up_keeps_linked_tables_on_sql(between):
    in_scope(new_stock)
    opens_outside()
    expire_lease(Shop)
    with stopped(read_scope()(newest), after="look"):
        assert page(newest, between, new_stock) == (2, "scope")
        assert page(newest, title) == ("book 1", "indexes")


def test_whichever_of_the_two_has_the_foreign_key():
    in_scope(newest)
    opens_outside()
    expire_lease(Stock)
    with stopped(read_scope()(new_stock), after="look"):
        assert page(new_stock, newest) == (9, "scope")


def report_versions_with(monkeypatch, **ages):
    usual = state.versions
    monkeypatch.setattr(state, "versions", lambda stores: [each._replace(**ages) for each in usual(stores)])


def test_another_programs_writes_count_for_longer_than_their_news(monkeypatch):
    opens_outside(8)
    catch_up(Shop, Stock)
    report_versions_with(monkeypatch, news_age=700)
    assert page(opens_outside, newest_by_sql, new_stock) == (2, "scope")


def test_but_only_if_it_writes_both_tables():
    outside("UPDATE press_shop SET name = 'renamed'")
    catch_up(Shop, Stock)
    assert page(newest_by_sql, new_stock) == (0, "indexes")
    outside("UPDATE press_book SET title = 'renamed'")
    catch_up(Book, Stock, Author)
    assert page(Stock.objects.annotate(asked=Now()).first, title) == ("renamed", "indexes")


def after_each_renewal(monkeypatch, action):
    """Returns a list that gets an entry for each."""
    renew, calls = leased_reads.renew, []

    def renewing(*args, **kwargs):
        calls.append(renew(*args, **kwargs))
        action()
        return calls[-1]

    monkeypatch.setattr(leased_reads, "renew", renewing)
    return calls


def test_a_lease_that_writes_keep_voiding_is_renewed_once(monkeypatch):
    expire_lease(Book)
    renewals = after_each_renewal(monkeypatch, lambda: expire_lease(Book))
    assert (page(title), len(renewals)) == (("book 1", "lease"), 1)


def test_a_table_that_keeps_getting_ahead_leaves_the_other_to_sql(monkeypatch):
    def opens_another():
        opens_outside(10)
        catch_up(Shop)

    opens_outside()
    catch_up(Shop)
    after_each_renewal(monkeypatch, opens_another)
    assert page(newest, Stock.objects.count) == (22, "lease")


@pytest.mark.parametrize("cache", ["memory", "remembered"])
def test_a_cached_answer_of_sqls_may_be_ahead_as_well(cache):
    opens_outside(8)
    catch_up(Shop, Stock)
    opens_outside()
    assert page(newest_by_search) == (9, "unsupported")
    if cache == "remembered":
        local_cache.cache().clear()
    with listening() as sources:
        assert page(newest_by_search, new_stock) == (2, "scope")
    assert sources[0] == cache


def test_an_answer_that_sql_gives_now_ends_the_versions_and_one_from_a_cache_does_not():
    in_scope(newest_by_search)
    local_cache.cache().clear()
    with read_scope():
        newest()
        before = title()
        in_another_thread(rename)()
        newest_by_search(), newest_by_search()
        assert title() == before
        newest_by_sql()
        assert title() == "renamed"


def test_a_refusal_is_repeated_for_a_moment_and_no_longer(scope_clock):
    def wait():
        scope_clock.now += 2 * versions.HELD_SECONDS

    expire_lease(Shop)
    with read_scope(), listening() as sources:
        with stopped(read_scope()(newest), after="look"):
            found = [newest()]
        found.append(newest())
        wait()
        found.append(newest())
    assert (found, sources) == ([newest()] * 3, ["lease", "indexes", "lease", "memory"])


def test_a_lease_that_is_mostly_spent_is_renewed_before_a_read_needs_it(monkeypatch):
    in_scope(title)
    renewals = after_each_renewal(monkeypatch, list)
    assert (page(title), renewals) == (("book 1", "memory"), [])
    report_versions_with(monkeypatch, lease_age=500)
    assert (page(title), renewals) == (("book 1", "memory"), [None])
