"""A query is planned as if its advice had been followed, so the advice names all that it takes."""

from datetime import UTC, datetime

import pytest
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.db.models import Avg, Count, Exists, F, OuterRef, Q, Sum
from django.db.models.functions import Now

from django_redis_index import RedisIndexQuerySet, SortedIndex
from django_redis_index.adviser import trial
from django_redis_index.sync import tally
from tests.apps.press.models import Account, Author, Book, Publisher, Remark, Stock
from tests.support.advising import advise, code_of, visit
from tests.support.operating import run
from tests.support.press import elsewhere, fill, mirrored

pytestmark = pytest.mark.usefixtures("nothing_weighed")
books, WILD, JUNE = Book.objects, {"press.*": {}}, datetime(2024, 1, 9, tzinfo=UTC)


@pytest.fixture(autouse=True)
def no_table_is_sorted_in_python(monkeypatch):
    monkeypatch.setattr(trial, "FEW_ROWS", 0)


def followed(models, todos):
    names = {"REDIS_INDEX": {"MODELS": {label: own and dict(own) for label, own in models.items()}}}
    for step in (step for todo in todos for step in todo["steps"] if "your settings" in step["text"]):
        exec(step["code"], names)
    return names["REDIS_INDEX"]["MODELS"]


CASES = {
    "a mirror and then an index": ({"press.Author": {}}, books.filter(pages__gt=200, pages__lt=500).count),
    "two mirrors, each with an index": (
        {"press.Shop": {}},
        lambda: list(books.filter(pages=300, publisher__rank=1).order_by("-price", "-pk")[:3]),
    ),
    "three tables": (
        {"press.Shop": {}},
        lambda: list(Stock.objects.select_related("book__publisher").filter(copies=1).order_by("pk")),
    ),
    "rows and then an index": (
        {"press.*": {"rows": False}},
        books.filter(published__range=(JUNE, JUNE)).count,
    ),
    "a year": ({"press.Author": {}}, books.filter(published__year=2024, price__in=[1, 2]).count),
    "links": ({"press.Shop": {}}, lambda: list(books.filter(authors=2).order_by("pk"))),
    "a subquery": (
        {"press.Shop": {}},
        Publisher.objects.filter(Exists(books.filter(publisher=OuterRef("pk"), pages=300)), rank=1).count,
    ),
    "a generic relation": (
        {"press.Book": {}, "contenttypes.*": {}},
        books.filter(remarks__stars=1, pk__in=[1, 2]).count,
    ),
    "either of two": ({"press.Shop": {}}, Author.objects.filter(Q(age=None) | Q(age__gt=30)).count),
    "sums": (
        {"press.Shop": {}},
        lambda: sorted(books.values_list("publisher").annotate(Sum("pages")).order_by()),
    ),
    "a ranking": (
        {"press.*": {"rows": False}},
        lambda: sorted(books.values_list("pages").annotate(Count("pk")).order_by()),
    ),
    "beside what is declared": (
        WILD | {"press.book": {"indexes": [SortedIndex("price")], "defer": ["details"]}},
        books.filter(pages=300).count,
    ),
    "what a wildcard defers": ({"press.*": {"defer": ["details"]}}, books.filter(pages=300).count),
}


@pytest.mark.parametrize("case", CASES)
def test_one_round_of_advice_is_enough(configure, case):
    models, read = CASES[case]
    configure(MODELS=models, MAX_LAG=600)
    fill()
    with mirrored():
        visit(read)
        (todo,) = advise()["todo"]
    configure(MODELS=followed(models, [todo]), MAX_LAG=600)
    with mirrored():
        assert elsewhere(read) == {"indexes"}, code_of(todo)
        assert advise()["todo"] == []


def test_a_query_beyond_the_indexes_needs_each_of_its_tables_watched(configure):
    def read():
        return books.filter(publisher__rank=F("stock__copies")).aggregate(Avg("pages"))

    configure(MODELS=(models := {"press.Author": {}}), MAX_LAG=600)
    fill()
    with mirrored():
        visit(read)
        (todo,) = advise()["todo"]
    assert todo["title"] == "Watch press.Book, press.Publisher and press.Stock"
    configure(MODELS=followed(models, [todo]), MAX_LAG=600)
    with mirrored():
        assert [elsewhere(read), elsewhere(read)][1] == {"remembered"}


@pytest.mark.parametrize(
    ("models", "read", "obstacle"),
    [
        ({"press.Author": {}}, books.filter(published__lt=Now()).count, "its SQL has"),
        ({"press.Author": {}, "press.Publisher": None}, books.filter(publisher__rank=1).count, "its None"),
    ],
)
def test_nothing_is_advised_that_would_not_be_enough(configure, models, read, obstacle):
    configure(MODELS=models)
    fill()
    with mirrored():
        visit(read)
        found = advise()
    (query,) = found["rest"]["queries"]
    assert found["todo"] == [] and obstacle in query["hint"] and "Add " not in query["hint"]


def test_a_secret_that_is_only_loaded_is_to_be_left_out(press):
    authors = Author.objects.select_related("account").filter(pk__in=[1, 2]).order_by("pk")
    visit(lambda: list(authors.all()))
    (todo,) = advise()["todo"]
    assert todo["kind"] == "rewrite" and "include" not in str(todo["steps"])
    assert "`api_key` of press.Account" in todo["steps"][0]["text"] and "defer()" in todo["steps"][0]["text"]
    assert elsewhere(lambda: list(authors.defer("account__api_key"))) == {"indexes"}


def test_djangos_own_read_of_the_user_is_not_blamed_on_the_view(configure):
    configure(MODELS={"auth.User": {}})
    user = User.objects.create_user("ann")
    with mirrored("auth"):
        visit(lambda: ModelBackend().get_user(user.pk))
        found = advise()
    (query,) = found["rest"]["queries"]
    assert found["todo"] == [] and query["where"].startswith("django.contrib.auth.backends.ModelBackend")


@pytest.mark.redis_index(MODELS={"press.Author": {}})
def test_advice_to_watch_says_why_the_indexes_would_not_do(press):
    visit(lambda: list(books.filter(pk=1).order_by("details")))
    (todo,) = advise()["todo"]
    assert todo["title"] == "Watch press.Book" and "ordering by 'details'" in todo["obstacles"][0]


@pytest.mark.redis_index(MODELS={"press.Author": {}})
def test_reads_that_were_not_looked_at_are_not_taken_to_need_no_rows(press, monkeypatch):
    monkeypatch.setattr(tally, "_MAX_SAMPLED", 1)
    visit(books.filter(pages=F("id")).count)
    visit(lambda: list(books.filter(publisher=1)), 5)
    assert [each["title"] for each in advise()["todo"]] == ["Mirror press.Book"]


def test_one_query_has_one_entry_whatever_its_reasons(press, configure):
    def read(least):
        return list(books.filter(pages__gte=least).order_by("pages")[:1])

    books.update(pages=1)
    visit(lambda: read(0))
    (first,) = advise()["todo"]
    configure(MODELS=followed(WILD, [first]))
    with mirrored():
        visit(lambda: read(1)), tally.flush()
    configure(MODELS=WILD)
    with mirrored():
        (todo,) = advise()["todo"]
    assert (todo["kind"], todo["reads"]) == ("rewrite", 2) and 'SortedIndex("pages")' in code_of(todo)


def test_no_key_of_a_json_field_is_recorded(press, shared_redis):
    visit(lambda: (list(books.order_by("details__hush")), list(books.filter(details__hush=1))))
    reasons = sorted(each["reason"] for each in advise()["rest"]["queries"])
    assert "a condition on a key of a JSONField" in reasons[0] and "through 'details'" in reasons[1]
    assert "hush" not in repr([shared_redis.hgetall(key) for key in shared_redis.scan_iter("*{tally}*")])


def test_a_single_read_among_many_gets_no_advice(press):
    visit(lambda: books.get(pk=1), 200), visit(books.filter(pages=1).count)
    assert advise()["todo"] == []
    visit(lambda: [books.filter(pages=each).count() for each in range(2, 5)])
    assert len(advise()["todo"]) == 1


def test_a_ranking_in_a_scope_gets_its_leaderboard(press):
    visit(lambda: RedisIndexQuerySet(Book).redis_top("pages"))
    (todo,) = advise()["todo"]
    assert 'Leaderboard("pages")' in code_of(todo)


def test_no_secret_is_to_be_copied(press):
    visit(lambda: list(Account.objects.filter(api_key="hush-1")))
    assert advise()["todo"] == []


@pytest.mark.redis_index(MODELS={"press.Author": {}})
def test_all_advice_on_one_model_has_the_same_code(press):
    visit(books.filter(pages=1).count)
    visit(books.filter(pages__gt=1).count)
    visit(books.filter(price=1, publisher__rank=1).count)
    first, second = sorted(map(code_of, advise()["todo"]), key=len)
    entry = first[first.index('REDIS_INDEX["MODELS"]["press.Book"]') : first.index("python")].strip()
    assert entry in second and entry.count('SortedIndex("pages")') == 1 and '"price"' in entry


@pytest.mark.redis_index(MODELS=WILD | {"press.Remark": {"condition": Q(stars__gte=2)}})
@pytest.mark.parametrize(
    ("stars", "kind"), [({"stars__gte": 2}, "declare"), ({"stars": 3}, "declare"), ({"stars": 1}, "rewrite")]
)
def test_a_condition_is_judged_by_the_querys_real_values(press, stars, kind):
    visit(Remark.objects.filter(object_id__gt=2, **stars).count)
    (todo,) = advise()["todo"]
    assert todo["kind"] == kind and "SortedIndex(" in code_of(todo)


def test_a_model_that_is_written_more_than_it_is_read_is_not_to_be_named(press):
    for age in range(100):
        Author.objects.filter(pk=1).update(age=age)
    visit(Author.objects.filter(age=1).count)
    found = advise()
    assert found["todo"] == [] and "writes for 1 read" in found["rest"]["queries"][0]["hint"]


def test_the_tally_of_other_code_does_no_harm(press, monkeypatch):
    visit(books.filter(pages=1).count)
    assert advise()["todo"]
    monkeypatch.delitem(Book._meta._forward_fields_map, "pages")
    assert advise()["todo"] == []


def test_what_cannot_be_helped_is_one_line(press):
    for name in ("pages", "price", "published"):
        visit(books.filter(**{name: F(name)}).count)
    tail = [advise(), run("redis_index_advise").output.splitlines()[-3:]][1]
    assert tail[0] == "There is nothing to do." and tail[2].startswith("There is no advice on 3 reads")
    assert "test_trials.test_what" in run("redis_index_advise", "--all").output


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (books.filter(pages=1, price=2).count, ""),
        (books.filter(pages__gt=1, price__lt=2).count, "matches more than 2,000 rows"),
        (lambda: list(books.order_by("-price")[:3]), 'end the order with "-pk"'),
        (lambda: books.filter(pages=1).aggregate(Sum("pages")), "more than 1,000 rows match"),
    ],
)
def test_a_limit_that_depends_on_the_rows_is_named(press, read, limit):
    visit(read)
    (todo,) = advise()["todo"]
    assert [limit in each for each in todo["obstacles"]] == [True] * bool(limit)
