"""The tally of reads, and the advice that follows from it."""

import os
from html import unescape
from time import time

import pytest
from django.core.signals import request_finished
from django.db import connection
from django.db.models import Count, F
from django.test.utils import CaptureQueriesContext

from django_redis_index import Leaderboard, SetIndex, SortedIndex, read_scope
from django_redis_index.adviser import btrees, weighing
from django_redis_index.query import local_cache
from django_redis_index.store import tallies
from django_redis_index.sync import removal, tally
from django_redis_index.sync.status import status
from tests.apps.press.models import Author, Book, Publisher
from tests.apps.store.models import Product
from tests.support import build, make_products, mirror_of
from tests.support.admin_site import STATUS, open_site, staff, text
from tests.support.operating import declared, run
from tests.support.press import listening

LISTED = [SortedIndex("pages"), SetIndex("price"), Leaderboard("publisher"), SortedIndex("published")]


@pytest.fixture(autouse=True)
def nothing_weighed():
    weighing.added_bytes.cache_clear()


def advise(*arguments):
    tally.flush()
    return run("redis_index_advise", "--json", *arguments).json()


def visit(read, times=1):
    for _ in range(times):
        with read_scope():
            read()


def test_counts_each_source_and_what_was_saved_net_of_our_own(press, statements):
    tally.counters.clear()
    statements.clear()
    with listening() as sources, CaptureQueriesContext(connection) as queries:
        visit(lambda: Book.objects.get(pk=1), 3)
        for _ in range(4):
            list(Book.objects.filter(pk=2))  # outside a scope
            with read_scope():
                list(Book.objects.filter(pages=F("id")))
            local_cache.cache().clear()
    own, found = len(statements), advise()
    expected = {each: sources.count(each) for each in ("memory", "indexes", "remembered")}
    assert all(expected.values())
    assert found["reads"] == expected | {"sql": len(queries) - 4} == found["hours"][-1]["reads"]
    assert (found["own_statements"], found["saved_statements"]) == (own, sum(expected.values()) - own)
    assert found["costly"][0]["advice"].startswith("No index can serve this.")


def test_the_costliest_shapes_come_with_the_line_to_paste_and_no_value(press, shared_redis, configure):
    for at in range(3):
        visit(lambda: list(Book.objects.filter(title=f"hush {at}").order_by("-price")[:5]))  # noqa: B023
    visit(lambda: Book.objects.filter(pages__gt=987654).count())
    found = advise()
    page = next(each for each in found["costly"] if "title" in each["query"])
    assert (page["model"], page["reads"]["sql"]) == ("press.Book", 3) and page["sql_seconds"] > 0
    assert page["query"] == "filter(title=?).order_by('-price')[:?]"
    count = next(each for each in found["costly"] if each["query"] == "filter(pages__gt=?).count()")
    assert (
        count["advice"] == 'Add "press.Book": {"indexes": [SortedIndex("pages")]} to REDIS_INDEX["MODELS"].'
    )
    stored = repr([shared_redis.hgetall(key) for key in shared_redis.scan_iter("*{tally}*")])
    assert "pages__gt" in stored and "hush" not in stored and "987654" not in stored
    assert len(advise("--top=1")["costly"]) == 1
    configure(MODELS={"press.*": {}, "press.Book": {"indexes": [SortedIndex("pages")]}})
    assert 'Done: SortedIndex("pages") has been declared since.' in [e["advice"] for e in advise()["costly"]]


def test_hints_for_one_model_are_joined_and_weighed():
    make_products(3000)
    build(Product)
    Product.objects.redis_filter(stock=3).count()
    Product.objects.redis_filter(created__year__gt=2030).count()
    found = advise()
    assert sorted(found["together"][0].split()[1:4:2]) == ['SortedIndex("created")', 'SortedIndex("stock")']
    estimate = next(each["bytes"] for each in found["costly"] if "stock" in each["query"])
    with declared(Product, indexes=[SortedIndex("stock")]):
        build(Product)
        assert estimate == pytest.approx(status(mirror_of(Product)).memory['SortedIndex("stock")'], rel=0.25)


def test_text_from_redis_is_never_run(tmp_path):
    assert weighing.added_bytes("store.Product", (f"open({str(tmp_path / 'made')!r}, 'w')",)) is None
    assert not list(tmp_path.iterdir())


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Book": {"indexes": LISTED}})
def test_what_no_read_used_and_what_is_written_too_often(press):
    books = Book.objects
    tally.counters.clear()  # the fixture's writes
    visit(lambda: list(books.filter(pages=100, price=2).select_related("publisher")))
    visit(lambda: list(books.values("publisher").annotate(n=Count("pk")).order_by("-n")[:2]))
    visit(lambda: Author.objects.get(pk=1))
    for age in range(100):
        Author.objects.filter(pk=1).update(age=age)
    Publisher.objects.filter(pk=1).update(rank=2)
    found = advise()
    unused = {(each["model"], each["index"]): each for each in found["unused"]}
    assert [index for model, index in unused if model == "press.Book"] == ['SortedIndex("published")']
    assert unused["press.Shop", ""]["advice"] == 'Set "press.Shop": None in REDIS_INDEX["MODELS"].'
    assert ("press.Publisher", "") not in unused and all(each["bytes"] for each in unused.values())
    assert [(e["model"], e["writes"], e["reads"]) for e in found["busy"]] == [("press.Author", 100, 1)]


def test_the_btree_that_a_fallback_would_need(monkeypatch):
    make_products(30)
    build(Product)
    served = Product.objects.redis_required()
    list(served.filter(color="red").order_by("-price")[:5])
    (
        list(served.filter(sku="A-1")),
        list(served.filter(category=1, color="red")),
        list(served.order_by("pk")[:3]),
    )
    assert advise()["btrees"] == []
    monkeypatch.setattr(btrees, "SMALL_ROWS", 10)
    assert [each["line"] for each in advise()["btrees"]] == ['models.Index(fields=["color", "price"])']


def test_it_is_bounded_and_expires(press, monkeypatch, shared_redis):
    monkeypatch.setattr(tallies, "MAX_SHAPES", 2)
    for name in ("pages", "price", "published", "title"):
        visit(Book.objects.filter(**{f"{name}__isnull": False}).exclude(pages=1).count)
        tally.flush()
    found = advise()
    assert (len(found["costly"]), found["reads"]["sql"], found["incomplete"]) == (2, 4, True)
    assert all(0 < shared_redis.ttl(key) <= 25 * 3600 for key in shared_redis.scan_iter("*{tally}*"))
    now = time()
    monkeypatch.setattr(tallies, "time", lambda: now + 24 * 3600)
    assert "No read was counted" in run("redis_index_advise").output


def test_a_response_hands_it_in_but_not_each_one_and_never_a_parents(press, monkeypatch):
    def after_a_response():
        visit(lambda: Book.objects.get(pk=1))
        request_finished.send(None)
        return sum(run("redis_index_advise", "--json").json()["reads"].values())

    monkeypatch.setattr(tally, "SECONDS", 600)
    assert [after_a_response(), after_a_response()] == [1, 1]
    monkeypatch.setattr(tally.counters, "process", os.getpid() + 1)
    assert sum(advise()["reads"].values()) == 1


def test_a_task_hands_it_in_by_itself(press, monkeypatch):
    monkeypatch.setattr(tally.counters, "overdue", 0)
    visit(lambda: Book.objects.get(pk=1))
    assert run("redis_index_advise", "--json").json()["reads"]["indexes"] == 1


@pytest.mark.redis_index(TALLY=False)
def test_it_can_be_switched_off(press, shared_redis):
    visit(lambda: Book.objects.get(pk=1))
    tally.flush()
    assert not list(shared_redis.scan_iter("*{tally}*"))
    assert 'REDIS_INDEX["TALLY"] is False' in run("redis_index_advise").error


def test_removing_everything_takes_the_tally_and_the_remembered_answers(press, shared_redis, monkeypatch):
    monkeypatch.setattr(removal, "whole", lambda *args: [])  # the other tests need their triggers
    visit(lambda: list(Book.objects.filter(pages=F("id"))))
    tally.flush()
    assert list(shared_redis.scan_iter("*{tally}*")) and list(shared_redis.scan_iter("*{answers*"))
    run("redis_index_remove", all=True, interactive=False)
    assert not [*shared_redis.scan_iter("*{tally}*"), *shared_redis.scan_iter("*{answers*")]


def test_the_command_and_the_admin_page_tell_it(press, settings):
    boss, url = open_site(settings), f"{STATUS}advice/"
    assert "No read was counted" in text(boss.get(url))
    visit(lambda: Book.objects.get(pk=1), 3)
    visit(Book.objects.filter(pages=1).count)
    tally.flush()
    output, page = run("redis_index_advise").output, unescape(text(boss.get(url)))
    assert "4 reads in the last day: memory 50.0%, indexes 25.0%, sql 25.0%." in output
    assert "#" * 20 + "=" * 10 + "." * 10 in output and "Process memory 50.0%" in page
    assert all('[SortedIndex("pages")]' in each and "It takes about" in each for each in (output, page))
    assert staff().get(url).status_code == 403
