"""Other people's managers, querysets, iterables and routers work, or get SQL."""

import pickle

import pytest
from django.db import models
from django.db.models import Q, QuerySet
from django.db.models.query import ModelIterable
from django.db.models.sql import Query

from django_redis_index import RedisIndexManager, RedisIndexQuerySet, SortedIndex
from tests.apps.store.models import Category, Product
from tests.support import build, make_products

pytestmark = pytest.mark.usefixtures("long_lease")


class FromRedis(RedisIndexManager):
    def get_queryset(self):
        return super().get_queryset().redis_filter()


class OwnQuerySet(QuerySet):
    def large(self):
        return self.filter(size__gt=1)


class Visible(models.Manager):
    def get_queryset(self):
        return OwnQuerySet(self.model, using=self._db).filter(size__gt=0).order_by("-size")


@pytest.fixture
def shelf(scratch):
    """It has three jars, whose default manager asks Redis. Another shelf has one."""
    shelves = scratch.model("Shelf")
    key = models.ForeignKey(shelves, models.CASCADE, related_name="jars")
    jars = scratch.model("Jar", shelf=key, size=models.IntegerField(default=0), objects=FromRedis())
    scratch.create(shelves, jars)
    first, second = shelves.objects.create(), shelves.objects.create()
    jars.objects.bulk_create(jars(shelf=each) for each in (first, first, first, second))
    scratch.mirror(jars, indexes=[SortedIndex("shelf")])
    return first


@pytest.mark.parametrize(
    "use", [lambda jars: jars.first(), lambda jars: jars.filter(pk=1), lambda jars: jars[:1]]
)
def test_using_a_related_queryset_leaves_it_as_it_was(shelf, use):
    jars = shelf.jars.all()
    use(jars)
    assert jars.update(size=5) == 3


@pytest.mark.parametrize("only", [(), ("size", "shelf")])
def test_related_rows_know_their_owner(shelf, reads, django_assert_num_queries, only):
    with django_assert_num_queries(0):
        jars = shelf.jars.only(*only) if only else shelf.jars.all()
        assert [jar.shelf is shelf for jar in jars] == [True] * 3
    assert reads == ["redis"]


def test_a_registered_model_keeps_its_managers_rows_order_and_methods(scratch):
    model = scratch.create(scratch.model("Box", size=models.IntegerField(), objects=Visible()))
    model.objects.bulk_create(model(size=size) for size in (1, 0, 3, 2))
    boxes = scratch.mirror(model, indexes=[SortedIndex("size")])
    assert [each.size for each in boxes.redis_required()] == [each.size for each in boxes.all()] == [3, 2, 1]
    assert boxes.redis_required().large().count() == 2
    assert type(model.objects.all()) is OwnQuerySet


def test_a_queryset_of_a_combined_class_can_be_pickled():
    class Manager(Visible, RedisIndexManager):
        def get_queryset(self):
            return OwnQuerySet(Category)

    Category.objects.create(name="one")
    copy = pickle.loads(pickle.dumps(Manager().redis_filter(name="one")))
    assert isinstance(copy, OwnQuerySet) and isinstance(copy, RedisIndexQuerySet)
    assert [each.name for each in copy] == [each.name for each in copy.all()] == ["one"]


@pytest.mark.parametrize("start", [Product.objects.all, lambda: Product.objects.redis_filter(sku="A-1")])
def test_a_queryset_whose_class_is_swapped(start):
    make_products(3)
    expected, queryset = list(start()), start()
    queryset.__class__ = OwnQuerySet
    assert list(queryset.all()) == list(queryset) == expected != []
    assert queryset.update(stock=77) == len(expected)


def test_an_unknown_query_class_or_attribute_means_sql(reads):
    class RedOnly(Query):
        def get_compiler(self, *args, **kwargs):
            self.add_q(Q(color="red"))
            return super().get_compiler(*args, **kwargs)

    make_products(20)
    build(Product)
    red, noted = RedisIndexQuerySet(Product, RedOnly(Product)).redis_filter(), Product.objects.redis_filter()
    noted.query.tenant = 7
    expected = QuerySet(Product).filter(color="red")
    assert (set(red.all()), red.count(), red.exists()) == (set(expected), expected.count(), True)
    assert sum(total for _, total in red.redis_top("category")) == expected.count()
    assert noted.count() == 20
    assert reads == ["unsupported"] * 5
    assert "tenant" in noted.redis_explain()


def test_an_iterable_of_its_own_gets_its_rows_from_redis(reads):
    class Numbered(ModelIterable):
        def __iter__(self):
            return enumerate(super().__iter__())

    products = make_products(3)
    build(Product)
    queryset = Product.objects.redis_filter()
    queryset._iterable_class = Numbered
    assert (list(queryset), reads) == (list(enumerate(products)), ["redis"])


def test_a_router_that_forbids_writing(settings, reads):
    class ReadOnly:
        def db_for_write(self, model, **hints):
            raise RuntimeError("No writes in a GET.")

    products = make_products(3)
    build(Product)
    settings.DATABASE_ROUTERS = [ReadOnly()]
    assert list(Product.objects.redis_filter()) == products
    assert Product.objects.redis_filter(name__regex="1").count() == 1
    assert reads == ["redis", "unsupported"]
