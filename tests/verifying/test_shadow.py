"""In shadow, SQL answers everything, and nothing that the package finds or fails at changes a response."""

from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, connection, transaction
from django.db.models import QuerySet
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext

from django_redis_index import CacheGroup, read_scope, signals, sql_only, testing
from django_redis_index.query import judging, local_cache, references
from django_redis_index.query.verifying import sampling
from django_redis_index.store import ledger
from django_redis_index.store.transport import Transport
from django_redis_index.sync import review
from tests.apps.press.models import Book
from tests.apps.store.models import Category, Product
from tests.support import build, make_products, mirror_of, outside
from tests.support.admin_site import spoil
from tests.support.judge import facts, with_promised_ties
from tests.support.pages import facts as page_facts
from tests.support.pages import html, outcome
from tests.support.press import in_scope, listening
from tests.support.verifying import evidence, kinds

pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.redis_index(SHADOW=True)]


def page():
    books = Book.objects.select_related("publisher").order_by("pk")
    return list(books[:3]), books.count(), list(books.filter(title__regex="1")), books.filter(pk=99).exists()


def statements_of(read):
    with CaptureQueriesContext(connection) as sent:
        read()
    return [each["sql"] for each in sent]


def test_the_database_gets_the_statements_that_it_would_without_us(outcomes):
    plain = statements_of(page)
    for _ in range(3):
        assert statements_of(read_scope()(page)) == plain
    assert kinds(outcomes) == {"same": 11}  # all but the first search


def test_signals_say_that_sql_has_answered():
    told = []

    def note(code, reason, **details):
        told.append((code, reason))

    signals.read_fell_back.connect(note)
    assert in_scope(lambda: Book.objects.get(pk=1)) == {"shadow"}
    assert told == [("shadow", "SHADOW is on. Otherwise the source 'indexes' would have answered.")]


def test_sql_answers_even_where_redis_may_lag():
    in_scope(page)
    outside("UPDATE press_book SET title = 'new'")
    assert in_scope(page) <= {"shadow", "unsupported"}


@pytest.fixture
def products():
    made = make_products(12)
    build(Product, Category)
    return made


ASKED = {
    "a page": lambda rows: list(rows.filter(color="red").order_by("price")[:3]),
    "values": lambda rows: list(rows.order_by("-price").values("sku")),
    "a row": lambda rows: rows.get(sku="A-1"),
    "a count": lambda rows: rows.filter(color="red").count(),
    "nothing": lambda rows: (list(rows.filter(pk=2**70)), rows.filter(pk=2**70).count()),
    "related rows": lambda rows: list(rows.select_related("category").order_by("pk")),
}


@pytest.mark.parametrize("way", ["redis_filter", "redis_required"])
def test_sql_answers_a_redis_filter_too(products, way, outcomes):
    class Promised(QuerySet):
        def order_by(self, *terms):
            return with_promised_ties(super().order_by(*terms)) if terms else super().order_by()

    for name, read in ASKED.items():
        outcomes.clear()
        with listening() as sources:
            found = read(getattr(Product.objects, way)())
        assert facts(found) == facts(read(Promised(Product))), name
        assert name == "nothing" or (sources, outcomes) == (["shadow"], [("indexes", "same")]), name


def test_a_required_read_that_could_not_be_served_does_not_raise(products):
    assert Product.objects.redis_required().filter(name__regex="1$").count() == 2


def test_an_async_read_and_a_ranking(products, outcomes):
    spoil(products[1], "Product 1", "wrong")
    assert async_to_sync(Product.objects.redis_filter().aredis_get)(sku="A-1").name == "Product 1"
    assert (
        sum(total for _, total in async_to_sync(Product.objects.redis_filter().aredis_top)("category")) == 12
    )
    assert outcomes == [("indexes", "differs"), ("indexes", "same")]


def test_the_explanation_says_so(products):
    assert Product.objects.redis_filter(sku="A-1").redis_explain().endswith("SQL answers all the same.")


def test_a_cache_group_computes_each_value():
    group, computed = CacheGroup("menus"), []
    assert [group.get_or_set((), "key", lambda: computed.append(1) or len(computed)) for _ in "ab"] == [1, 2]


class OwnError(Exception):
    pass


@pytest.mark.parametrize(
    "place", [(judging, "are_same"), (references.OfPlan, "__init__"), (local_cache, "keep")]
)
def test_an_error_of_any_class_in_our_work_changes_no_answer(place, boundary, monkeypatch, caplog):
    monkeypatch.setattr(*place, Mock(side_effect=OwnError))
    assert in_scope(page)
    assert "OwnError" in caplog.text


def test_nor_does_an_outage():
    with testing.redis_away():
        assert in_scope(page) == {"redis-away"}


def test_an_error_of_sqls_is_the_applications(monkeypatch):
    def refuse(execute, sql, *rest):
        return execute(sql.replace("press_book", "missing"), *rest)

    in_scope(page)
    monkeypatch.setattr(type(mirror_of(Book).database), "observe_rewritten", lambda *given: None)
    with connection.execute_wrapper(refuse), read_scope(), pytest.raises(DatabaseError, match="missing"):
        page()


@pytest.mark.only("postgresql", "mysql")
def test_a_view_in_a_transaction_is_compared(alarms, outcomes):
    in_scope(page), outcomes.clear()
    spoil(Book.objects.get(pk=5), "book 5", "wrong")
    with transaction.atomic():
        in_scope(page), in_scope(lambda: Book.objects.get(pk=5))
        Book.objects.filter(pk=1).update(pages=1)
    assert (kinds(outcomes), len(alarms)) == ({"same": 4, "differs": 1}, 1)
    assert Book.objects.get(pk=1).pages == 1


def test_a_request_that_takes_no_part_leaves_redis_alone(site, products, configure, monkeypatch):
    site.serve(lambda request: HttpResponse(f"{page()} {Product.objects.redis_get(sku='A-1')}"))
    expected = site.get().content
    configure(VERIFY=0)
    monkeypatch.setattr(Transport, "run", lambda *given: pytest.fail("Redis was asked"))
    assert site.get().content == expected
    assert Product.objects.redis_filter().count() == 12


def test_a_request_takes_part_as_a_whole(site, configure, monkeypatch, outcomes):
    site.serve(
        lambda request: HttpResponse(read_scope()(lambda: Book.objects.count() + Book.objects.count())())
    )
    configure(VERIFY=0.5, PATHS={})
    sampling._random().seed(1)
    counts = []
    for _ in range(40):
        outcomes.clear(), site.get()
        counts.append(len(outcomes))
    assert set(counts) == {0, 2}
    assert 12 <= counts.count(2) == evidence()["requests"] <= 28


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("test", [{"name__regex": "P"}, {"stock__gte": 0}, {"color__in": ["red", "blue"]}])
def test_the_draw_does_not_decide_which_rows_an_unordered_slice_has(products, configure, test):
    Product.objects.filter(pk__in=[each.pk for each in products[:6]]).update(stock=1)  # they move on the disk
    found = []
    for share in (0, 1):
        configure(VERIFY=share)
        found.append(list(Product.objects.redis_filter(**test)[:3]))
    assert found[0] == found[1]


def test_under_sql_only_nothing_is_compared(products, outcomes):
    with sql_only():
        assert Product.objects.redis_filter().count() == 12
    assert outcomes == []


def test_stepping_back_goes_by_the_reads_of_all_requests(configure, monkeypatch):
    configure(VERIFY=0.1)
    monkeypatch.setattr(sampling, "is_drawn", lambda: True)
    handed, usual = [], ledger.add
    monkeypatch.setattr(ledger, "add", lambda *given: handed.append(given[1]) or usual(*given))
    in_scope(lambda: Book.objects.get(pk=1))
    Book.objects.filter(pk=1).update(pages=1)
    review.add_counts([mirror_of(Book)], {})
    (counts,) = handed[0].values()
    assert (counts["indexed"], counts["named_writes"]) == (10, 1)


def test_each_page_is_rendered_and_has_no_header_of_ours(site):
    site.serve(lambda request: html(request, "{% csrf_token %}{{ book.title }}", book=Book.objects.get(pk=1)))
    responses = [site.get() for _ in range(4)]
    assert site.renders == 4
    assert not any("Cache-Status" in each for each in responses)
    assert set(map(page_facts, responses)) == {page_facts(site.plain())}
    found = evidence()
    assert (found["compared_pages"], found["other_text"], found["differences"]) == (2, [], [])


def test_no_visitor_gets_a_page_that_was_stored_in_shadow(site, configure):
    site.serve(lambda request: HttpResponse(Book.objects.get(pk=1).title))
    for _ in range(3):
        site.get()
    configure(SHADOW=False)
    assert outcome(site.get()) == "first-miss"
