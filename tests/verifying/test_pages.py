"""A share of the page cache's hits is rendered all the same, and compared."""

from itertools import count

import pytest
from django.http import HttpResponse

from django_redis_index import CacheGroup, read_scope
from django_redis_index.following import checking, expectations
from django_redis_index.pages import rehearsals
from django_redis_index.sync import tally
from tests.apps.press.models import Book, Shop
from tests.support import outside
from tests.support.admin_site import spoil
from tests.support.operating import unseen
from tests.support.pages import AsgiSite, outcome, title_of_first_book
from tests.support.press import in_scope
from tests.support.staging import drain
from tests.support.verifying import advise, evidence

pytestmark = pytest.mark.redis_index(VERIFY=1e-12)


@pytest.fixture
def drawn(monkeypatch):
    """Once it is called, each hit is among the share."""
    return lambda: monkeypatch.setattr(rehearsals, "is_due", lambda: True)


@pytest.fixture(autouse=True)
def caught_up(site):
    drain(Book)


def searched(request):
    return HttpResponse(Book.objects.filter(title__regex="k 1$|new").get().title)


def test_a_hit_that_agrees_stays(site, drawn, outcomes, monkeypatch):
    site.serve(title_of_first_book), site.store(), outcomes.clear(), drawn()
    response = site.get()
    assert (response["Cache-Status"], site.renders) == ("redis-index; fwd=bypass; detail=compared", 3)
    assert outcomes == [("memory", "same")]
    monkeypatch.undo()
    site.use()
    assert outcome(site.get()) == "hit"
    assert advise("--json").json()["pages"] == {
        "hit": 2,
        "rechecked": 0,
        "stored": 1,
        "not-stored": 1,
        "bypassed": 1,
    }
    assert advise("--json").json()["unstored"] == []


def test_the_share_decides(site, configure):
    configure(VERIFY=1)
    site.serve(title_of_first_book)
    assert [outcome(site.get()) for _ in range(3)] == ["first-miss", "stored", "compared"]


@pytest.mark.parametrize("server", ["wsgi", "asgi"])
def test_a_hit_whose_read_is_wrong_gets_sqls_answer_and_is_not_stored_again(site, drawn, alarms, server):
    site.__class__ = AsgiSite if server == "asgi" else type(site)
    site.serve(title_of_first_book), site.store()
    unseen("UPDATE press_book SET title = 'new' WHERE id = 1")
    assert site.get().content == b"book 1"
    drawn()
    assert [site.get().content for _ in range(3)] == [b"new"] * 3
    assert (site.refusal(), len(alarms)) == ("differed", 1)


def test_the_pages_of_a_shape_that_differed_go_and_those_of_other_tables_stay(site, configure):
    site.serve(
        lambda request: HttpResponse(Shop.objects.count()) if request.GET else title_of_first_book(request)
    )
    spoil(Book.objects.get(pk=1), "book 1", "wrong")
    configure(VERIFY=0)
    assert site.store().content == b"wrong"
    site.store("/?shops=1")
    configure(VERIFY=1)
    assert in_scope(lambda: Book.objects.get(pk=1)) == {"differed"}
    configure(VERIFY=0)
    assert (site.get().content, outcome(site.get("/?shops=1"))) == (b"book 1", "hit")


def test_so_does_a_value_that_follows_its_reads(configure):
    def value():
        with read_scope():
            return CacheGroup("titles", follow_reads=True).get_or_set(
                (), 1, lambda: Book.objects.get(pk=1).title
            )

    spoil(Book.objects.get(pk=1), "book 1", "wrong")
    configure(VERIFY=0)
    assert value() == "wrong"
    configure(VERIFY=1)
    in_scope(lambda: Book.objects.get(pk=1))
    assert value() == "book 1"


@pytest.mark.parametrize("view", [title_of_first_book, searched])
@pytest.mark.parametrize("shadow", [False, True])
def test_a_check_that_lets_a_stale_page_pass_is_found(
    site, drawn, alarms, monkeypatch, configure, view, shadow
):
    configure(SHADOW=shadow, VERIFY=1 if shadow else 1e-12)
    site.serve(view), site.get(), site.get()
    monkeypatch.setattr(checking.Check, "holds", lambda check: True)
    Book.objects.filter(pk=1).update(title="new")
    drain(Book), drawn()
    assert site.get().content == b"new"
    assert [(each["source"], "new" in each["report"]) for each in alarms] == [("page", False)]
    configure(SHADOW=False, VERIFY=0)
    assert site.refusal() == "differed"


def test_a_write_that_the_page_may_lag_behind_is_no_difference(site, drawn, alarms, configure):
    configure(MEMORY_BYTES=0, REMEMBERED_BYTES=0)
    site.serve(searched), site.store(), drawn()
    outside("UPDATE press_book SET title = 'new' WHERE id = 1")
    assert (site.get().content, alarms) == (b"new", [])


@pytest.mark.only("postgresql")
def test_another_order_of_ties_only_drops_the_page(site, drawn, alarms, configure):
    configure(MEMORY_BYTES=0, REMEMBERED_BYTES=0)

    def keys():
        return list(Book.objects.filter(title__regex="k").values_list("pk", flat=True))

    site.serve(lambda request: HttpResponse(str(keys())))
    before, order = site.store().content, keys()
    for pk in order:  # where a row lands on the disk depends on what earlier tests have left there
        unseen("UPDATE press_book SET id = id WHERE id = %s", [pk])
        if keys() != order:
            break
    drawn()
    assert site.get().content != before
    assert (outcome(site.get()), alarms) == ("stored", [])


def test_a_page_that_shows_more_than_its_reads_is_listed_and_is_no_difference(site, drawn):
    clock = count()
    site.serve(lambda request: HttpResponse(f"{Book.objects.count()} {next(clock)}"))
    site.store(), drawn(), site.get()
    assert evidence()["other_text"] == [{"route": "", "requests": 1}]
    code, text, _ = advise()
    assert (code, "although every read agreed" in text) == (0, True)


def test_a_page_that_only_lags_is_not_listed(site, drawn):
    site.serve(title_of_first_book), site.store(), drawn()
    outside("UPDATE press_book SET title = 'new' WHERE id = 1")
    assert (site.get().content, evidence()["other_text"]) == (b"new", [])


def test_a_hit_saves_the_statements_of_its_reads(site):
    site.serve(lambda request: HttpResponse(sum(Book.objects.count() for _ in range(3))))
    site.store()
    before = evidence()["saved_statements"]
    tally.counters.clear(), site.get(), site.get()
    assert evidence()["saved_statements"] == before + 6


def test_an_error_of_ours_leaves_the_response_alone(site, drawn, boundary, monkeypatch, caplog):
    site.serve(title_of_first_book), site.store(), drawn()
    monkeypatch.setattr(expectations.Expectations, "note", lambda *given: 1 / 0)
    assert site.get().content == b"book 1"
    assert "ZeroDivisionError" in caplog.text
