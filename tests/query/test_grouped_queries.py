"""`values().annotate()` is served from leaderboards and set indexes, with SQL's results."""

import pytest
from asgiref.sync import async_to_sync
from django.core.paginator import Paginator
from django.db.models import Count, F, Q, Sum

from django_redis_index import NotServed
from django_redis_index.query.execution import merging
from tests.apps.boards.models import OwnedPost, Post, SpreadPost
from tests.apps.store.models import Category, Product
from tests.support import VENDOR, build, make_products
from tests.support.judge import same
from tests.support.ranking_cases import group_by, post


def counts(rows, field):
    return rows.values(field).annotate(n=Count("pk"))


@pytest.fixture
def products():
    made = make_products(60)
    build(Product, Category)
    return made


def test_the_orms_spelling_of_a_top_ten_reads_the_leaderboard(products):
    top = counts(Product.objects.all(), "category").order_by("-n")[:10]
    assert same(top) == [{"category": value, "n": n} for value, n in group_by(Product, "category")]
    assert 'Leaderboard("category")' in top.redis_explain()

    async def fetch():
        return [each async for each in top.all().redis_required()]

    assert async_to_sync(fetch)() == list(top)


@pytest.mark.parametrize("model", [Post, SpreadPost, OwnedPost])
def test_any_order_and_slice_of_groups(model):
    for room, totals in [(None, {1: 1, 2: 1}), (1, {1: 2, 3: 1}), (2, {4: 2}), (3, {3: 2, 2: 1})]:
        post(model, totals, room=room, likes=room or -1)
    build(model)
    rows = model.objects.filter(**{"visible": True} if model is SpreadPost else {})
    orders = [
        *[(), ("-n",), ("n",), ("room",), ("-room",), ("-n", "room"), ("-n", "-room"), ("n", "room")],
        (F("n").desc(nulls_last=True), F("room").asc(nulls_first=True)),
        ("-n", F("room").asc(nulls_last=True)),
    ]
    for order in orders:
        ordered = counts(rows, "room").order_by(*order)
        assert len(same(ordered)) == len(same(ordered.reverse())) == 4
        assert same(ordered[1:3]) == same(ordered)[1:3]
    assert same(rows.values_list("author").annotate(n=Sum("likes")).order_by("-n")[:2]) == [(3, 7), (4, 4)]
    assert same(rows.filter(room=1).values_list("author").annotate(n=Count("*")).order_by("n")) == [
        (3, 1),
        (1, 2),
    ]
    assert counts(rows, "room").redis_required().count() == 4
    assert counts(rows, "room").order_by("-n")[3:9].redis_required().count() == 1
    assert counts(rows, "room").order_by("-n").redis_required().first() == {"room": 1, "n": 3}


@pytest.mark.parametrize("model", [Post, OwnedPost])
def test_a_paginator_reads_one_page_of_a_long_leaderboard(model, monkeypatch):
    monkeypatch.setattr(merging, "MAX_ROWS", 20)
    post(model, {author: 1 + author % 2 for author in range(90)})
    build(model)
    pages = Paginator(counts(model.objects.redis_required(), "author").order_by("-n", "author"), 3)
    assert pages.count == 90
    assert list(pages.page(2)) == [{"author": author, "n": 2} for author in (7, 9, 11)]


def test_a_query_must_repeat_the_condition(reads):
    post(SpreadPost, {1: 1})
    post(SpreadPost, {1: 1}, visible=False)
    build(SpreadPost)
    assert list(counts(SpreadPost.objects.redis_filter(), "author")) == [{"author": 1, "n": 2}]
    assert list(counts(SpreadPost.objects.redis_filter(visible=True), "author")) == [{"author": 1, "n": 1}]
    assert reads == ["unsupported", "redis"]


@pytest.mark.parametrize("field", ["color", "category", "tags"])
def test_facet_counts_under_a_filter(products, field):
    category = products[0].category_id
    for test in (
        Q(),
        Q(color="red"),
        Q(color__in=["red", "blue"], category=category),
        ~Q(color="red") | Q(category=category),
        Q(price__lt=5),
        Q(price__range=(2, 8), color__isnull=True),
        Q(category__name="category 1"),
    ):
        facets = counts(Product.objects.filter(test), field).order_by("-n")
        assert same(facets)
    assert "count each value of SetIndex" in facets.redis_explain()
    assert same(counts(Product.objects.filter(color="none"), field)) == []


def test_decimal_sums_are_served_except_where_sqlite_adds_floats(products):
    totals = Product.objects.all().values("seller").annotate(total=Sum("price")).order_by("-total")
    if VENDOR == "sqlite":
        with pytest.raises(NotServed, match="Use redis_top"):
            list(totals.redis_required())
    else:
        assert len(same(totals)) == 4


def test_other_aggregates_are_left_to_sql(products, reads):
    def shapes(rows):
        grouped = rows.values("category").order_by("category")
        return [
            list(grouped.annotate(n=Count("seller"))),
            list(grouped.annotate(n=Count("pk", filter=Q(color="red")))),
            list(grouped.annotate(n=Count("stock", distinct=True))),
            list(grouped.annotate(n=Count("pk"), total=Sum("stock"))),
            list(grouped.annotate(n=Count("pk")).filter(n__gt=14)),
        ]

    assert shapes(Product.objects.redis_filter()) == shapes(Product.objects.all())
    assert reads == ["unsupported"] * 5
