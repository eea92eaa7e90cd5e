"""Nothing is to be removed before it has been idle for long enough, and every kind of use counts."""

from time import time

import pytest
from django.db.models import Count, F

from django_redis_index import CacheGroup, Leaderboard, SetIndex, SortedIndex, TextIndex
from django_redis_index.adviser import removals
from django_redis_index.query import local_cache
from django_redis_index.store import tallies
from django_redis_index.sync import tally
from tests.apps.press.models import Author, Book, Publisher, Remark, Shop, Stock
from tests.support.advising import advise, code_of, visit
from tests.support.press import listening, mirrored

LISTED = [
    SortedIndex("pages"),
    SetIndex("price"),
    Leaderboard("publisher"),
    SortedIndex("published"),
    TextIndex("title"),
]
MODELS = {"press.*": {}, "press.Book": {"indexes": LISTED}}
pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.redis_index(MODELS=MODELS)]
books = Book.objects


@pytest.fixture
def live(monkeypatch):
    """Each call is so many further days, with one read of a book on each, and whatever else is given."""
    clock = [time()]
    monkeypatch.setattr(tallies, "time", lambda: clock[0])
    monkeypatch.setattr(removals, "LEAST_READS", 8)
    monkeypatch.setattr(removals, "LEAST_BYTES", 1)
    tally.counters.clear()

    def days(count, each_day=lambda: None):
        for _ in range(count):
            tally.flush()
            clock[0] += 24 * 3600
            visit(lambda: (books.get(pk=1), each_day()))
        return {each["title"]: each for each in advise()["todo"] if each["kind"] == "remove"}

    return days


def test_it_takes_enough_days_and_enough_reads_and_says_how_many(live, monkeypatch):
    assert live(7, lambda: [books.get(pk=pk) for pk in range(1, 20)]) == {}
    todo = live(1)["Stop mirroring press.Shop"]
    assert "on 8 days, on which the site made 141 reads" in todo["gain"] and todo["bytes"] < 0
    assert 'REDIS_INDEX["MODELS"]["press.Shop"] = None' in code_of(todo) and "monthly" in todo["obstacles"][0]
    monkeypatch.setattr(removals, "LEAST_READS", 10_000)
    assert live(1) == {}


def test_a_few_kilobytes_are_not_worth_a_deploy(live, monkeypatch):
    assert live(8)
    monkeypatch.setattr(removals, "LEAST_BYTES", 250_000)
    assert live(1) == {} and "press.Shop" in [each["model"] for each in advise()["unused"]]


def test_an_index_stays_while_sql_answers_a_query_of_its_field(live):
    live(8)
    visit(lambda: list(books.filter(published=None, title__gt="b").order_by("title")))
    (todo,) = [each for title, each in live(0).items() if "press.Book" in title]
    assert 'SortedIndex("pages")' in todo["gain"] and 'SortedIndex("published")' not in todo["gain"]


def test_every_use_of_a_mirror_counts_for_weeks(live):
    group, joined = (
        CacheGroup("used", follow_reads=True),
        Stock.objects.filter(copies=F("shop__latitude")).count,
    )
    group.get_or_set((), "key", Remark.objects.count)
    visit(joined), local_cache.cache().clear(), tally.counters.clear()
    with listening() as sources:
        visit(joined)  # Shop is only joined, in an answer that is remembered
        group.get_or_set((), "key", Remark.objects.count)
        visit(Publisher.objects.order_by("?").first)
    assert sources == ["remembered", "unsupported"]
    assert {title for title in live(30) if "Stop" in title} == {
        "Stop mirroring press.Account",
        "Stop mirroring press.Author",
    }


def test_only_the_indexes_that_no_read_has_needed(live):
    visit(lambda: list(books.filter(pages=100, price=2)))
    visit(lambda: list(books.values("publisher").annotate(n=Count("pk")).order_by("-n", "publisher")[:2]))
    visit(
        lambda: list(books.filter(pk=1, title__icontains="book"))
    )  # it takes the index's column of capitals
    todo = live(8)["Remove an unused index from press.Book"]
    assert 'SortedIndex("published")' in todo["gain"]
    assert [repr(each) in code_of(todo) for each in LISTED] == [True, True, True, False, True]
    assert [(each["model"], each["index"]) for each in advise()["unused"] if each["index"]] == [
        ("press.Book", 'SortedIndex("published")')
    ]


def test_a_new_index_has_its_own_days(live, configure):
    live(8)
    configure(MODELS=MODELS | {"press.Book": {"indexes": [*LISTED, SortedIndex("price")]}})
    with mirrored():
        todo = live(1)["Remove unused indexes from press.Book"]
    assert 'SortedIndex("price")' not in todo["gain"] and 'SortedIndex("price")' in code_of(todo)


def test_no_model_is_to_gain_an_index_and_lose_one(live):
    live(8)
    visit(books.filter(listed=True, published=None, pages__gt=1).order_by("price", "pk")[:1].count)
    visit(lambda: list(books.order_by("price", "-pages", "pk")[:1]))
    assert [each["kind"] for each in advise()["todo"] if "press.Book" in each["title"]] == ["declare"]


def test_a_model_that_is_written_far_more_than_it_is_used(live, monkeypatch):
    monkeypatch.setattr(removals, "MANY_WRITES", 11)

    def each_day():
        Shop.objects.get(pk=1), Author.objects.get(pk=1)
        for number in range(11):
            Shop.objects.filter(pk=1).update(latitude=number)

    found = live(8, each_day)
    assert (
        "88 writes and 8 uses" in found["Stop mirroring press.Shop"]["gain"]
        and "Stop mirroring press.Author" not in found
    )
    assert [(each["model"], each["writes"], each["reads"]) for each in advise()["busy"]] == [
        ("press.Shop", 88, 8)
    ]


def test_days_in_shadow_do_not_count(live, configure):
    configure(SHADOW=True)
    assert live(8) == {}
    configure(SHADOW=False)
    assert live(1) == {}
