"""Each limit is met with real rows. The reason must name it, and following the hint must get past it."""

from contextlib import contextmanager
from functools import reduce
from operator import or_

import pytest
from django.db import models
from django.db.models import Count, Q, QuerySet, Sum

import django_redis_index
from django_redis_index import GeoIndex, NotServed, SetIndex, SortedIndex, TextIndex
from django_redis_index.schema.declaration import Addition
from django_redis_index.store.searching import SearchCall
from tests.apps.boards.models import Post, SpreadPost
from tests.apps.store.models import Product, Seller
from tests.support import VENDOR, build
from tests.support.judge import same
from tests.support.operating import declared

CONTAINS = "name__contains" if VENDOR == "mysql" else "name__icontains"
NO_INDEX = "No index lifts this limit."
products = Product.objects.all()


def refusal_of(rows, read=list):
    with pytest.raises(NotServed) as caught:
        read(rows.redis_required())
    return caught.value


def refused(rows, reason, hint, read=list):
    refusal = refusal_of(rows, read)
    assert reason in refusal.reason and hint in refusal.hint, refusal
    return refusal


def counts(rows, field="color"):
    return rows.values_list(field).annotate(Count("pk"))


def fill(count, **values):
    """Prices run from 0, and each other field goes round its values."""
    usual = {"color": ["red", "blue"], "stock": range(10), "name": ["wool hat", "felt hat"]} | values
    Product.objects.bulk_create(
        Product(sku=f"A-{at}", price=at, **{name: each[at % len(each)] for name, each in usual.items()})
        for at in range(count)
    )


@contextmanager
def indexed(*indexes):
    with declared(Product, indexes=list(indexes)):
        build(Product)
        yield


def follow(indexes, *cases):
    """Each case has a queryset, words of its reason, and the one index that must then serve it."""
    with indexed(*indexes):
        hints = [refused(rows, reason, f"Add {index} to").hint for rows, reason, index in cases]
    for (rows, *_), hint in zip(cases, hints, strict=True):
        assert isinstance(hint, Addition)
        with indexed(*indexes, *(eval(each, vars(django_redis_index)) for each in hint.indexes)):
            assert same(rows)


def test_a_range_is_refused_at_its_own_limit_and_is_promised_no_index_that_would_not_help():
    fill(2600)
    wide, widest_served = products.filter(price__lt=2011), products.filter(price__lt=2000)
    with indexed(SetIndex("color"), SortedIndex("price"), SortedIndex("stock")):
        first = refused(counts(wide), "has more than 2,000 rows", "Narrow the range")
        assert first.reason == refusal_of(counts(products.filter(price__lt=2500))).reason
        assert same(counts(widest_served))
        both = counts(products.filter(price__lt=1500, stock__lt=3))
        refused(both, "more than 2,000 rows together", "Narrow the range")
        refused(wide.order_by("stock")[:5], "has more than 2,000 rows", "order by 'price'.")
        refused(wide.order_by("created")[:5], "more than 500 rows", "order by 'price'.")
        assert same(wide.order_by("price")[:5])
        refused(
            wide.filter(created__year__gt=2000).order_by("pk")[:5], "more than 500", "on 'created' helps only"
        )


def test_an_index_that_a_limit_asks_for_serves_the_query():
    fill(2400, stock=range(3))
    follow(
        [SetIndex("color"), SortedIndex("price"), SortedIndex("stock")],
        (
            products.filter(color="red").order_by("created")[:5],
            "more than 500",
            'SortedIndex("color", "created")',
        ),
        (products.filter(price__lt=800).order_by("created")[:5], "more than 500", 'SortedIndex("created")'),
        (
            products.order_by("stock", "-price")[:5],
            "More than 500 rows tie",
            'SortedIndex("stock", "-price")',
        ),
        (
            counts(products.filter(color="red"), "stock"),
            "no leaderboard",
            'Leaderboard("stock", within="color")',
        ),
    )


def test_a_deep_page_says_that_it_takes_too_many_steps():
    fill(6600)
    rows = products.filter(color="red").order_by("price")[3200:3210]
    follow([SetIndex("color"), SortedIndex("price")], (rows, "6,000 steps", 'SortedIndex("color", "price")'))


def test_counts_under_a_search_blame_the_search():
    fill(1200)
    with indexed(SetIndex("color"), TextIndex("name")):
        for shape in (counts, lambda rows: rows.order_by("price")[:5]):
            short, common = (products.filter(**{CONTAINS: term}) for term in ("wo", "wool"))
            refused(shape(short), "needs a term of 3 characters", "")
            refused(shape(short.filter(color="red")), "needs a term of 3 characters", "another term")
            refusal = refused(shape(common), "More than 500 rows may contain the search term", "a rarer term")
            assert "wool" not in str(refusal)
        assert "needs a term" in counts(short).redis_explain()
        refused(
            products.filter(color="red").exclude(**{CONTAINS: "wool"}), "narrow down this search", NO_INDEX
        )
        products.filter(price__lt=9).update(name="silk hat")
        assert same(counts(products.filter(**{CONTAINS: "silk"})))


def test_a_slice_is_advised_only_where_it_helps():
    fill(1100)
    with indexed(SortedIndex("price"), SetIndex("color")):
        rows = products.filter(price__gte=0)
        for long in (rows.order_by("price"), rows.order_by("price")[:1050]):
            refusal = refused(long, "returns more than 1,000 rows", "")
            assert refusal.hint == "Slice it. A slice may have up to 1,000 rows."
        refused(products.order_by("stock"), "returns more than 1,000", '1,000 rows. Add SortedIndex("stock")')
        refused(counts(rows, "stock"), "1,000 rows of store.Product would have to be grouped", NO_INDEX)
        refused(
            counts(products.filter(stock__gt=3)), "finds rows by 'stock'", "only if at most 1,000 rows match"
        )
        refused(rows, "would have to be added up", NO_INDEX, lambda each: each.aggregate(Sum("stock")))
        assert same(rows.order_by("price")[:1000])


def test_too_many_values_for_a_set_index():
    fill(450, stock=range(225))
    follow(
        [SetIndex("stock")],
        (products.filter(stock__in=range(201)), "takes at most 200 values", 'SortedIndex("stock")'),
        (counts(products, "stock"), "more than 200 values", 'Leaderboard("stock")'),
    )


def test_too_many_conditions_are_not_taken_for_a_missing_index():
    fill(20)
    with indexed(SortedIndex("price"), SortedIndex("stock"), SetIndex("color"), SetIndex("name")):
        either = Q(price__in=range(600)) | Q(stock__in=range(600))
        refused(products.filter(either), "more than 1,000 values and ranges", NO_INDEX)
        pairs = reduce(or_, (Q(color="red", name=f"hat {at}") for at in range(50)))
        refused(products.filter(pairs), "more than 47 bitmaps", NO_INDEX)


def test_of_several_ways_through_a_join_the_one_that_an_index_opens_is_named():
    Seller.objects.bulk_create(Seller(email=f"{at}@example.com", name="Ann") for at in range(110))
    build(Seller)
    fill(1100, seller=[*Seller.objects.all(), *[None] * 110])
    rows = products.filter(seller__name="Ann").order_by("pk")
    follow([], (rows, "no Redis index finds rows by 'seller'", 'SortedIndex("seller")'))
    products.filter(seller=None).update(seller=Seller.objects.first())
    with indexed(SortedIndex("seller")):
        refused(rows[:5], "More than 100 rows of store.Seller", "Narrow the conditions on store.Seller")
        joined = Seller.objects.order_by("pk").values_list("products__price")[:5]
        refused(joined, "1,000 rows of store.Product would have to be joined", NO_INDEX)


def test_pages_and_rankings_past_row_1000():
    for model in (Post, SpreadPost):
        model.objects.bulk_create(model(author=at) for at in range(3300 if model is SpreadPost else 1100))
    build(Post, SpreadPost)
    spread = SpreadPost.objects.filter(visible=True).order_by("author", "likes")
    for page in (spread[990:1010], spread[1500:1510]):
        refused(page, "several partitions must end by row 1,000", "Page by a key")
    assert same(spread[990:1000]) and same(spread.filter(author__gte=1500)[:10])
    groups = Post.objects.values_list("author").annotate(n=Count("pk"))
    refused(groups.order_by("author")[:5], "1,000 of the leaderboard's entries", "the highest first")
    assert same(groups.order_by("-n")[:5])
    refused(SpreadPost.objects, "Merging", NO_INDEX, lambda rows: rows.redis_rank("author", 3299))


def test_the_nearest_rows(scratch):
    fields = {name: models.FloatField() for name in ("latitude", "longitude")}
    model = scratch.create(scratch.model("Place", **fields, kind=models.IntegerField()))
    spots = [(10 + at / 1000, 20, at) for at in range(1100)] + [(-40, 20, 0)] * 600
    QuerySet(model).bulk_create(model(latitude=a, longitude=b, kind=kind) for a, b, kind in spots)
    places = scratch.mirror(model, indexes=[GeoIndex("latitude", "longitude")])
    near = places.redis_near(10, 20, km=500)
    refused(near, "more than 3,000 steps", "fewer of the nearest rows")
    refused(near[:1001], "must end by row 1,000", "Ask for fewer")
    refused(near, "More than 500 rows may be within the radius", "smaller radius", lambda rows: rows.count())
    refused(near.filter(kind=900)[:5], "Too few of the nearest rows", "smaller radius")
    refused(places.redis_near(-40, 20)[:5], "More than 500 rows are at the same distance", NO_INDEX)
    assert len(near.redis_required()[:100]) == 100
    assert places.redis_near(10, 20, km=1).redis_required().count() == 9


def test_rare_values_that_are_too_many_together():
    fill(8000, stock=range(400))
    with indexed(SetIndex("stock"), SetIndex("color")):
        rows = counts(products.filter(stock__in=range(160)))
        refused(rows, "rare values that have to be combined have more than 3,000 rows", NO_INDEX)


def test_a_join_that_makes_too_many_rows():
    fill(80, seller=[Seller.objects.create(email="ann@example.com")])
    build(Product, Seller)
    refused(products.values_list("seller__products__price"), "makes more than 5,000 rows", NO_INDEX)


def test_rows_and_sums_that_are_too_large(scratch):
    model = scratch.create(scratch.model("Letter", text=models.TextField(), size=models.BigIntegerField()))
    QuerySet(model).bulk_create(model(text="x" * 20_000, size=2**62 * (-1) ** at) for at in range(210))
    letters = scratch.mirror(model).order_by("pk")
    refused(letters[:210], "more than 4 MB together", "Ask for fewer rows")
    assert len(same(letters[:100])) == 100
    refused(letters.filter(pk__lt=5), "may pass 64 bits", NO_INDEX, lambda rows: rows.aggregate(Sum("size")))


def test_a_value_that_appears_during_a_count_needs_no_change(monkeypatch):
    fill(4)
    build(Product)
    usual = SearchCall.build

    def after_a_write(*args, **kwargs):
        Product.objects.get_or_create(sku="new", color="green")
        return usual(*args, **kwargs)

    monkeypatch.setattr(SearchCall, "build", after_a_write)
    refused(counts(products), "gained or lost a value", "Nothing needs to change.")
    assert len(same(counts(products))) == 3
