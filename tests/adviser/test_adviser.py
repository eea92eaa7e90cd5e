"""The tally of reads, and the advice that follows from it."""

import os
from html import unescape
from time import time

import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.core.signals import request_finished
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from django_redis_index import SortedIndex, read_scope, signals
from django_redis_index.adviser import btrees, causes, weighing
from django_redis_index.adviser.changes import Change
from django_redis_index.adviser.todo import unless_own_code
from django_redis_index.query import local_cache
from django_redis_index.store import tallies
from django_redis_index.sync import removal, tally
from django_redis_index.sync.status import status
from tests.apps.press.models import Book
from tests.apps.store.models import Product
from tests.apps.writing.models import Cafe, Place
from tests.support import build, child, make_products, mirror_of
from tests.support.admin_site import STATUS, open_site, staff, text
from tests.support.advising import advise, visit
from tests.support.operating import declared, run
from tests.support.press import listening, mirrored

pytestmark = pytest.mark.usefixtures("nothing_weighed")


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
    assert (found["todo"], found["rest"]["reads"]) == ([], 1)


def test_the_costliest_shapes_come_with_the_line_to_paste_and_no_value(press, shared_redis, configure):
    for at in range(3):
        visit(lambda: list(Book.objects.filter(title=f"hush {at}").order_by("-price")[:5]))  # noqa: B023
    visit(lambda: Book.objects.filter(pages__gt=987654).count())
    found = advise()
    page = next(each for each in found["costly"] if "title" in each["query"])
    assert (page["model"], page["reads"]["sql"]) == ("press.Book", 3) and page["sql_seconds"] > 0
    assert page["query"] == "filter(title=?).order_by('-price')[:N]"
    count = next(each for each in found["costly"] if each["query"] == "filter(pages__gt=?).count()")
    assert (
        'REDIS_INDEX["MODELS"]["press.Book"] = {' in count["advice"]
        and 'SortedIndex("pages")' in count["advice"]
    )
    stored = repr([shared_redis.hgetall(key) for key in shared_redis.scan_iter("*{tally}*")])
    assert "pages__gt" in stored and "hush" not in stored and "987654" not in stored
    assert len(advise("--top=1")["costly"]) == 1
    configure(MODELS={"press.*": {}, "press.Book": {"indexes": [SortedIndex("pages")]}})
    with mirrored():
        assert "Done: the code now declares what it takes." in [e["advice"] for e in advise()["costly"]]
        assert "pages__gt" not in str(advise()["rest"])


def test_hints_for_one_model_are_joined_and_weighed():
    make_products(3000)
    build(Product)
    Product.objects.redis_filter(stock=3).count()
    Product.objects.redis_filter(created__year__gt=2030).count()
    found = advise()
    assert sorted(found["together"][0].split()[1:4:2]) == ['SortedIndex("created")', 'SortedIndex("stock")']
    estimate = next(each["bytes"] for each in found["costly"] if "stock" in each["query"])
    with declared(Product, indexes=[SortedIndex("stock"), SortedIndex("created")]):
        build(Product)
        memory = status(mirror_of(Product)).memory
    assert estimate == pytest.approx(
        memory['SortedIndex("stock")'] + memory['SortedIndex("created")'], rel=0.25
    )


def test_an_old_copy_is_announced_and_counted():
    make_products(300)
    build(Product)
    Product.objects.redis_filter(stock=3).count()
    found = advise()
    last = found["todo"][0]["steps"][-1]
    assert "the old copy takes" in last["text"] and last["code"].endswith("redis_index_remove --old")
    with declared(Product, indexes=[*Product.RedisIndex.indexes, SortedIndex("stock")]):
        build(Product)
        assert advise()["evidence"]["bytes"] > 1.8 * found["evidence"]["bytes"]


def test_the_models_that_inherit_an_inner_class_are_rebuilt_with_it(monkeypatch):
    def rebuilt():
        return advise()["todo"][0]["steps"][2]["code"].split()[3:]

    build(Place)
    list(Place.objects.redis_filter().order_by("-host_id", "name", "pk")[:1])
    assert rebuilt() == ["writing.Place"]
    monkeypatch.delattr(Cafe, "RedisIndex")
    assert rebuilt() == ["writing.Place", "writing.Cafe"]


def test_a_place_in_an_installed_package_is_called_so():
    assert "`pytest`" in unless_own_code("pytest.main(), line 1")[0]
    assert not any(map(unless_own_code, ["", f"{__name__}.f(), line 1", "the template a.html, line 1"]))


def _advice_on_sessions(settings):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.db"
    visit(lambda: SessionStore("k" * 32).load(), 12)
    return [each for each in advise()["todo"] if each["kind"] == "sessions"]


def test_the_cache_for_sessions_may_not_exist_yet(press, settings):
    settings.SESSION_CACHE_ALIAS = "sessions"
    (todo,) = _advice_on_sessions(settings)
    assert todo["steps"][0]["text"].startswith('Give `CACHES["sessions"]` a backend')


def test_an_error_in_one_kind_of_advice_costs_only_that_advice(
    press, settings, boundary, monkeypatch, caplog
):
    monkeypatch.setattr(causes, "_PER_PROCESS", None)
    visit(lambda: Book.objects.filter(pages__gt=5).count())
    assert _advice_on_sessions(settings) == []
    assert 'SortedIndex("pages")' in str(advise()["costly"])
    assert "The advice on sessions is incomplete." in caplog.text


def test_the_status_page_does_not_count_against_what_is_saved(press, settings):
    boss, before = open_site(settings), advise()["own_statements"]
    assert "press.Book" in text(boss.get(STATUS, {"q": "press"}))
    assert advise()["own_statements"] == before


def test_text_from_redis_is_never_run(tmp_path):
    assert weighing.weigh(Change("store.Product", (f"open({str(tmp_path / 'made')!r}, 'w')",))) is None
    assert not list(tmp_path.iterdir())


def test_a_build_does_not_count_against_what_is_saved(press):
    tally.counters.clear()
    visit(lambda: Book.objects.get(pk=1), 3)
    before = advise()
    (
        run("redis_index_reindex", "press"),
        run("redis_index_check_drift", "press"),
        run("redis_index_status", "press"),
    )
    after = advise()
    assert after["saved_statements"] == before["saved_statements"]
    assert after["maintenance_statements"] > before["maintenance_statements"] + 20


def test_a_process_that_ends_at_once_reports_its_reads():
    make_products(3)
    build(Product)
    tally.counters.clear()
    child("from tests.apps.store.models import Product; list(Product.objects.redis_filter(color='red'))")
    assert advise()["reads"]["indexes"] == 1


def test_a_cached_answer_tells_why_the_indexes_did_not_give_it(press):
    told = []

    def note(source, reason, hint, **details):
        told.append((source, reason, hint))

    signals.read_served.connect(note)
    try:
        visit(Book.objects.filter(pages=1).count, 2)
        local_cache.cache().clear()
        visit(Book.objects.filter(pages=1).count, 2)
        visit(lambda: Book.objects.get(pk=1), 2)
    finally:
        signals.read_served.disconnect(note)
    assert [source for source, *_ in told] == ["memory", "remembered", "memory", "indexes", "memory"]
    assert all("finds rows by 'pages'" in reason and "SortedIndex" in hint for _, reason, hint in told[:3])
    assert [each[1:] for each in told[3:]] == [("", "")] * 2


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
    for key in shared_redis.scan_iter("*{tally}*"):
        assert 0 < shared_redis.ttl(key) <= (36 * 24 if b":day:" in key else 25) * 3600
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
    assert "4 reads in the last day: the local cache 50.0%, the Redis indexes 25.0%, SQL 25.0%." in output
    assert "#" * 20 + "=" * 10 + "." * 10 in output and "Local cache 50.0%" in page
    assert all('[SortedIndex("pages")]' in each and "It takes about" in each for each in (output, page))
    assert staff().get(url).status_code == 403
