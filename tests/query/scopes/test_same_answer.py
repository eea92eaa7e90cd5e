"""Where the indexes could answer something else than SQL does: ties, misses and odd attributes."""

import pytest
from django.db import DatabaseError, models
from django.db.models import (
    Count,
    Exists,
    F,
    IntegerField,
    Max,
    OuterRef,
    Prefetch,
    Q,
    QuerySet,
    Subquery,
    Sum,
)
from django.db.models.expressions import RawSQL
from django.db.models.lookups import GreaterThan
from django.db.models.sql.where import WhereNode

from django_redis_index import Leaderboard, SortedIndex, read_scope
from django_redis_index._orm import stock
from django_redis_index.query.planning.planner import plan_for
from tests.apps.press.models import Account, Book, Publisher, Remark, Stock
from tests.support import VENDOR, outside
from tests.support.press import elsewhere, in_scope, listening

pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.small_tables]
books = Book.objects


@pytest.mark.parametrize(
    "rows",
    [
        books.order_by("pages"),
        books.order_by("-listed", "pages"),
        books.select_related("publisher").order_by("pages"),
        books.order_by("publisher__rank"),
        books.filter(authors__age=30).order_by("pages"),
        books.values("pages", "pk").order_by("pages"),
        books.values_list("pk", "authors__pk").filter(pk__lt=9).order_by("pk"),
        books.all(),
    ],
    ids=lambda rows: str(rows.query).partition("FROM")[2][-60:],
)
def test_a_slice_holds_the_rows_that_sqls_does(rows):
    def slice_of(start, stop):
        with listening() as sources, read_scope():
            found = list(rows[start:stop])
        assert sorted(map(repr, found)) == sorted(map(repr, rows[start:stop])), (start, stop, sources)
        return sources

    outside("UPDATE press_book SET title = 'moved' WHERE id % 3 = 1")  # PostgreSQL finds these last
    edges = [*range(rows.count() + 2)]
    sources = [slice_of(start, stop) for start in edges[::2] for stop in [*edges[start + 1 :], None]]
    assert {"indexes", "unsupported"} <= {each for (each,) in sources}


def test_a_slice_between_ties_or_in_a_total_order_is_served():
    shortest = books.filter(pages=100).count()
    assert in_scope(lambda: {each.pk for each in books.order_by("pages")[:shortest]}) == {"indexes"}
    assert in_scope(lambda: list(books.order_by("pages", "-pk")[1:2])) == {"indexes"}
    assert in_scope(lambda: list(books.filter(pk=3)[:1])) == {"indexes"}
    assert in_scope(books.order_by("pages").exists) == {"indexes"}
    assert in_scope(books.order_by("pages").first) == {"unsupported"}
    assert elsewhere(books.order_by("pages").first) == {"remembered"}


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Stock": {"indexes": [Leaderboard("shop")]}})
def test_groups_that_tie():
    totals = Stock.objects.values("shop").annotate(n=Count("pk"))
    assert in_scope(lambda: list(totals.order_by("-n")[:2])) == {"unsupported"}
    assert in_scope(lambda: list(totals.order_by("-n", "shop_id")[:2])) == {"indexes"}
    Stock.objects.filter(pk=1).delete()
    assert in_scope(lambda: list(totals.order_by("n")[:1])) == {"indexes"}


def book_of_an_unseen_publisher():
    """Redis has the book, but does not have its publisher yet."""
    assert in_scope(lambda: list(Publisher.objects.filter(pk=9))) == {"scope"}
    outside("INSERT INTO press_publisher VALUES (9, 'unseen', 0)")
    books.filter(pk=1).update(publisher=9)


@pytest.mark.parametrize(
    "read",
    [
        lambda: books.get(pk=1).publisher,
        lambda: Publisher.objects.get(pk=books.get(pk=1).publisher_id),
        lambda: books.select_related("publisher").get(pk=1).publisher,
        lambda: [each.publisher for each in books.prefetch_related("publisher").order_by("pk")],
        lambda: books.prefetch_related(Prefetch("publisher", Publisher.objects.filter(rank=0))).get(pk=1),
        lambda: books.prefetch_related(
            Prefetch("publisher", Publisher.objects.annotate(n=F("rank") + 1))
        ).get(pk=1),
    ],
)
def test_a_foreign_keys_target_is_missing_only_if_sql_lacks_it(read):
    book_of_an_unseen_publisher()
    assert in_scope(read) & {"scope", "unsupported"}
    in_scope(read)
    elsewhere(read)


def test_so_is_a_generic_foreign_keys():
    Remark.objects.filter(pk=1).update(object_id=77)
    assert in_scope(lambda: Remark.objects.get(pk=1).about) == {"indexes", "scope"}
    outside("UPDATE press_book SET id = 77 WHERE id = 20")
    assert in_scope(lambda: Remark.objects.get(pk=1).about.pk) == {"memory", "scope"}


def test_other_misses_are_served():
    assert in_scope(lambda: list(books.filter(pk=99, listed=True))) == {"indexes"}
    assert in_scope(lambda: list(books.filter(pk__in=[1, 1, None]))) == {"indexes"}
    assert in_scope(books.filter(pk=99).exists) == {"indexes"}
    assert in_scope(lambda: list(Stock.objects.filter(pk=99))) == {"indexes"}
    assert in_scope(lambda: list(Account.objects.filter(author=8).values("pk"))) == {"indexes"}


def stocked(**changes):
    return Exists(Stock.objects.filter(book=OuterRef("pk")), **changes)


def shallow():
    rows = Stock.objects.select_related().order_by("pk")
    rows.query.max_depth = 1
    return list(rows)


ODD = {
    "distinct truths": lambda: books.annotate(e=stocked()).values("e").distinct().count(),
    "a template": lambda: books.aggregate(n=Sum("pages", template="%(function)s(%(expressions)s) / 100")),
    "a function": lambda: books.aggregate(n=Max("pages", function="MIN")),
    "a function per group": lambda: list(
        books.filter(listed=True).values("pages").annotate(n=Sum("pages", function="MAX")).order_by("pages")
    ),
    "a count's type": lambda: list(
        books.filter(listed=True)
        .values("pages")
        .annotate(n=Count("pk", output_field=models.FloatField()))
        .order_by("pages")
    ),
    "a subquery's template": lambda: books.filter(stocked(template="NOT EXISTS(%(subquery)s)")).count(),
    "a list's template": lambda: books.filter(
        pk__in=Subquery(Stock.objects.values("book"), template="(SELECT 1 + book FROM (%(subquery)s) s)")
    ).count(),
    "a truth's type": lambda: list(books.annotate(e=stocked(output_field=IntegerField())).order_by("pk")),
    "an unused join": lambda: [
        each.pk
        for each in books.alias(
            e=Exists(Publisher.objects.filter(pk=OuterRef("authors__publisher")))
        ).order_by("pk")
    ],
    "the depth of select_related()": shallow,
}


@pytest.mark.filterwarnings("ignore:Calling select_related")
@pytest.mark.parametrize("name", ODD)
def test_an_attribute_that_is_not_read_must_be_at_its_default(name):
    assert "indexes" not in in_scope(ODD[name])


def test_a_lookup_that_another_package_has_patched(monkeypatch):
    def reversed_sign(self, compiler, connection):
        sql, params = self.as_sql(compiler, connection)
        return sql.replace(">", "<"), params

    monkeypatch.setattr(stock, "_usual", {})
    monkeypatch.setattr(GreaterThan, f"as_{VENDOR}", reversed_sign, raising=False)
    assert in_scope(books.filter(price__gt=2).count) == {"unsupported"}


def test_a_foreign_key_with_a_condition_of_its_own(scratch):
    class WithinTenant(models.ForeignKey):
        def get_extra_restriction(self, alias, related_alias):
            ours, theirs = (each._meta.get_field("tenant") for each in (self.model, self.related_model))
            return WhereNode([ours.get_lookup("exact")(ours.get_col(related_alias), theirs.get_col(alias))])

    client = scratch.model("Client", tenant=IntegerField())
    bill = scratch.model(
        "Bill", tenant=IntegerField(), client=WithinTenant(client, models.CASCADE, null=True)
    )
    scratch.create(client, bill)
    for at in (1, 2):
        bill.objects.create(tenant=2, client=client.objects.create(tenant=at))
    for model in (client, bill):
        scratch.mirror(model, indexes=[SortedIndex("tenant")])
    bills = QuerySet(bill)
    assert in_scope(lambda: list(bills.order_by("pk"))) == {"indexes"}
    for rows in (
        bills.select_related("client"),
        bills.order_by("-client__tenant"),
        bills.filter(client__tenant=1),
    ):
        assert in_scope(lambda rows=rows: list(rows.all())) == {"unsupported"}


def test_numbers_that_the_database_would_not_take():
    assert in_scope(lambda: list(books.filter(pk=10**5000))) == set()
    if VENDOR != "mysql":
        with read_scope(), pytest.raises(DatabaseError):
            list(books.filter(pk=1).order_by("pk")[2**63 :])


def test_nothing_is_kept_about_a_large_shape():
    def search(words):
        return books.filter(Q(*(Q(pages=at) for at in range(words)), _connector="OR")).count()

    in_scope(lambda: search(2))
    kept = plan_for.cache_info().currsize
    for words in range(101, 105):
        assert in_scope(lambda words=words: search(words)) == {"indexes"}
    assert plan_for.cache_info().currsize == kept


def test_a_very_long_term_is_refused_at_once():
    assert in_scope(Book.objects.filter(title__iexact="x" * 20_000).count) == {"limit"}


def test_raw_sql_whose_joins_are_in_brackets():
    joins = (
        '(("press_shop" JOIN "press_stock" ON "press_shop"."id" = "shop_id") JOIN "press_author" ON 1 = 1)'
    )
    if VENDOR == "mysql":
        joins = joins.replace('"', "`")
    counted = books.filter(pk=1).values_list(RawSQL(f"SELECT COUNT(*) FROM {joins}", ()))
    in_scope(counted.get)
    Stock.objects.filter(pk=1).delete()
    assert in_scope(counted.get) == {"unsupported"}


def test_a_sum_of_keys_has_the_type_that_sql_gives_it():
    sources = in_scope(lambda: books.filter(listed=True).aggregate(Sum("pk"), Sum("publisher")))
    assert sources == {"indexes" if VENDOR == "sqlite" else "unsupported"}


def test_whoever_runs_a_compiler_gets_the_drivers_rows():
    rows = books.filter(pk=1).values_list("details", "price")
    assert in_scope(lambda: list(rows.all().query.get_compiler("default").execute_sql())) == set()


@pytest.mark.small_tables
@pytest.mark.parametrize("name", ["publisher", "-publisher"])
def test_a_foreign_key_that_values_selects_sorts_by_its_own_column(press, name):
    """Otherwise it sorts as the other model's Meta.ordering says."""
    for selected in ("publisher", "publisher_id"):
        rows = Book.objects.order_by(name, "pk").values_list(selected, "pk")
        assert in_scope(lambda rows=rows: list(rows.all())) == {"indexes"}
