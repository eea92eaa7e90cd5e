"""Each form of query that the indexes answer, and its nearest neighbours, which they must leave to SQL.

A test makes a whole list of reads in one process, so that none may get the plan or the answer of another.
"""

import re
from copy import copy
from datetime import date
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import FieldDoesNotExist
from django.db import DatabaseError, NotSupportedError, connection, models
from django.db.models import (
    Avg,
    BooleanField,
    Count,
    Exists,
    ExpressionWrapper,
    F,
    FilteredRelation,
    FloatField,
    IntegerField,
    Max,
    Min,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
)
from django.db.models.expressions import Col
from django.db.models.functions import ExtractYear, Length, Lower, TruncDate
from django.db.models.lookups import Exact, GreaterThan, In
from django.db.models.sql.where import WhereNode

from django_redis_index import (
    GeoIndex,
    Leaderboard,
    NotServed,
    RedisIndexQuerySet,
    SetIndex,
    SortedIndex,
    read_scope,
)
from django_redis_index._orm import reading
from django_redis_index.columns.earth import Kilometres
from django_redis_index.schema.stored_rows import MAX_INDEXED_BYTES
from tests.apps.press.models import Author, Book, Publisher, Shop, Stock
from tests.support.press import elsewhere, in_scope

pytestmark = pytest.mark.small_tables
books, authors, stocks = (each.objects.order_by("pk") for each in (Book, Author, Stock))
stock = Stock.objects.filter(book=OuterRef("pk"))
stocked, plenty = Exists(stock), Exists(stock.filter(copies__gt=2))
quote = connection.ops.quote_name
PAGES = Book._meta.get_field("pages")


def _as_read(case):
    """A queryset stands for the read of its rows."""
    return case if callable(case) else lambda: list(case.all())


def served(*cases):
    for at, case in enumerate(cases):
        sources = in_scope(_as_read(case))
        assert sources and sources <= {"indexes", "memory"}, f"Case {at} was answered by {sources}."


def left_to_sql(*cases):
    for at, case in enumerate(cases):
        sources = elsewhere(_as_read(case))
        assert sources and sources <= {"unsupported", "no-index", "limit", "remembered"}, (
            f"Case {at}: {sources}"
        )


def changed(node, **attributes):
    vars(node).update(attributes)
    return node


def with_where(rows, change):
    rows = rows.all()
    change(rows.query.where)
    return rows


def with_query(rows, change):
    def read():
        own = rows.all()
        change(own.query)
        return list(own)

    return read


def nested(depth):
    condition = Q(pages=100)
    for at in range(depth):
        condition = ~Q(condition, pages__gt=at)
    return condition


def test_conditions(press):
    served(
        books.filter(pages=100, listed=True),
        books.filter(Q(pages=100) | Q(listed=True)),
        books.exclude(pages=100, listed=True),
        books.filter(Q(pk__in=[]) | Q(pages=100)),
        books.none() | books.filter(pages=200),
        with_where(books.filter(pages=100), lambda where: where.children.append(WhereNode(connector="OR"))),
        books.filter(Q(pk__in=books.none()) | Q(pages=100)),
        books.filter(published__year=2024, pages__range=(200, 300)),
        books.filter(publisher__rank=1, price__lte=5),
        with_where(books.filter(pages=200), lambda where: where.children.append(WhereNode(negated=True))),
        books.filter(*(Q(pages=at) | Q(pk__gt=3) for at in range(52))),
        books.filter(nested(8)),
    )
    left_to_sql(
        books.filter(Q(pages=100) ^ Q(listed=True)),
        books.filter(pages__gt=F("pk") * 30),
        books.filter(pages__in=[100, F("pk") * 100]),
        books.filter(pages__range=(F("pk") * 20, 400)),
        books.filter(pk=F("publisher")),
        books.filter(GreaterThan(Length("title"), 6)),
        books.filter(published__day=3),
        books.filter(Value(True)),
        lambda: list(with_where(books.filter(pages=100), lambda where: changed(where, tenant=1))),
        with_where(books.filter(pages=100), lambda where: changed(where.children[0], tenant=1)),
        books.filter(Exact(changed(Col("press_book", PAGES), tenant=1), 100)),
        books.filter(Exact(Col("press_book", Book._meta.get_field("pages"), FloatField()), 100)),
    )


def test_days(press):
    if not connection.features.has_zoneinfo_database:
        pytest.skip("The database has no time zones")
    day = date(2024, 1, 4)
    served(books.filter(published__date=day), books.filter(published__date__gte=day))
    left_to_sql(
        books.filter(Exact(TruncDate("published", tzinfo=ZoneInfo("Asia/Tokyo")), day)),
        books.filter(Exact(ExtractYear("published", tzinfo=ZoneInfo("Asia/Tokyo")), 2024)),
        books.filter(Exact(TruncDate("published", template="'2024-01-04'"), day)),
    )


def test_whole_queries(press):
    served(
        books,
        books.reverse(),
        books.order_by("-pages", "pk")[2:7],
        books.only("title"),
        books.defer("title"),
        books.select_related("publisher"),
        stocks.select_related("book__publisher", "shop"),
        books.alias(unused=stocked),
        books.alias(unused=~stocked),
        books.alias(unused=ExpressionWrapper(Q(pages=100), BooleanField())),
        books.filter(authors__in=[1, 2, 3, 4]),
        books.filter(authors__in=[1, 2, 3, 4]).distinct(),
        books.filter(authors__age=30).filter(authors__age=40),
        books.filter(authors__age=30, authors__name__in=["author 1", "author 2"]),
        authors.filter(publisher__rank__isnull=True),
        authors.filter(publisher__rank__gte=0),
        books.filter(remarks__stars__gt=0),
        Publisher.objects.filter(books__in=[1, 2, 3]),
    )
    unread = books.alias(age=F("authors__age"))
    left_to_sql(
        books.order_by().union(books.order_by().filter(pk=1), all=True).order_by("pk"),
        lambda: books.order_by().values("pk").union(stocks.order_by().values("pk"), all=True).count(),
        books.extra(tables=["press_shop"]),
        books.extra(order_by=["-id"]),
        books.extra(where=[f"{quote('pages')} = 100"]),
        books.annotate(few=FilteredRelation("stock", condition=Q(stock__copies=1))).filter(few__shop=2),
        books.alias(size=Length("title")),
        books.explain,
        with_query(books, lambda query: changed(query, max_depth=0)),
        with_query(books.values("pages").order_by("pages"), lambda query: query.set_group_by()),
        with_query(
            books.filter(publisher__rank=1), lambda query: changed(query.alias_map["press_publisher"], hint=1)
        ),
        *[books.select_for_update()] * (not connection.features.has_select_for_update),
        unread,
        unread.count,
        books.alias(n=Count("authors")),
        books.alias(n=ExpressionWrapper(Q(GreaterThan(Count("authors"), 1)), BooleanField())),
        books.alias(e=stocked).order_by("e", "pk"),
        books.annotate(e=stocked).order_by("pages", "-e", "pk"),
        books.filter(pk=1)[: 2**62],
        books.filter(pk=1)[2**62 :],
    )
    if connection.features.can_distinct_on_fields:
        left_to_sql(books.order_by("pages", "pk").distinct("pages"))
    else:
        with read_scope(), pytest.raises(NotSupportedError):
            list(books.distinct("pk"))


def test_the_reason_names_the_part_that_is_not_served(press):
    rows = RedisIndexQuerySet(Book).redis_required()
    for part, read in {
        "union(), intersection() or difference()": rows.union(rows),
        "select_for_update()": rows.select_for_update(),
        "extra()": rows.extra(order_by=["title"]),
        "distinct() on fields": rows.distinct("title"),
        "FilteredRelation": rows.alias(old=FilteredRelation("authors", condition=Q(authors__age=40))),
        "a slice that ends so late": rows[: 2**63],
    }.items():
        with pytest.raises(NotServed, match=re.escape(f" {part}.")):
            list(read)
    with pytest.raises(NotServed, match="as a value of another type"):
        list(rows.filter(Exact(Col("press_book", PAGES, FloatField()), 100)))
    with pytest.raises(NotServed, match="nested more than"):
        list(rows.filter(nested(60)))


def test_a_mirrors_condition_is_read_with_its_values():
    (test,) = reading.conditions_of(QuerySet(Book).filter(pages__gt=7).query).children
    assert (test.field.name, test.lookup, test.value) == ("pages", "gt", 7)


def test_values(press):
    served(
        books.values(),
        books.values("title", "pages"),
        books.values("pages", "title"),
        books.values_list("publisher__name", "pk"),
        books.filter(authors__in=[1, 2, 3, 4]).values_list("pages", "pk").distinct(),
        books.annotate(e=stocked).values_list("e", "pk"),
        books.annotate(e=stocked).values_list("pk", "e"),
        books.values("pk").annotate(e=stocked, many=plenty),
        books.annotate(e=stocked).values("pk"),
    )
    left_to_sql(
        books.values_list("pages", "pages"),
        books.values_list("pk", Lower("title")),
        books.values_list("published__year"),
        books.values("pk", size=F("pages")),
        books.extra({"size": f"{quote('press_book')}.{quote('pages')}"}).values("pk", "size"),
    )


def test_annotations(press):
    def extra(sql, *params, rows=books):
        return rows.extra({"x": sql.replace('"', quote("a")[0])}, select_params=params)

    served(
        books.annotate(e=stocked, lacking=~plenty),
        books.annotate(e=ExpressionWrapper(stocked, BooleanField())),
        books.annotate(e=ExpressionWrapper(Q(stocked) & ~Q(plenty), BooleanField())),
        books.annotate(size=F("pages"), name=F("title"), by=F("publisher__name")),
        extra('"press_book"."pages"', rows=books.filter(listed=True)),
        extra('"press_publisher"."rank"', rows=books.filter(publisher__rank__gte=0)),
        extra('"press_publisher"."rank"', rows=stocks.filter(book__publisher__rank__gte=0)),
    )
    left_to_sql(
        books.annotate(e=ExpressionWrapper(stocked, IntegerField())),
        books.annotate(e=changed(ExpressionWrapper(stocked, BooleanField()), tenant=1)),
        books.annotate(e=ExpressionWrapper(Q(pages=100), BooleanField())),
        books.annotate(e=ExpressionWrapper(Q(stocked) | Q(pages=100), BooleanField())),
        books.annotate(
            e=Exists(stock.filter(pk__in=[])), f=ExpressionWrapper(Q(pk__in=books.none()), BooleanField())
        ),
        books.annotate(when=F("published")),
        books.annotate(cost=F("price")),
        books.annotate(by=F("publisher")),
        books.annotate(size=ExpressionWrapper(F("pages"), FloatField())),
        books.annotate(size=F("pages"), n=Count("authors")),
        extra('"press_book"."pages" + 1'),
        extra('"press_book"."pages" + %s', 1),
    )
    for wrong in ('"press_book"."nothing"', '"press_publisher"."rank"'):
        with read_scope(), pytest.raises(DatabaseError):
            list(extra(wrong, rows=books.filter(publisher__id=1)))


def test_subqueries(press):
    ids, tied = Stock.objects.values("book"), Stock.objects.filter
    outermost = Exists(tied(copies=3, book=OuterRef(OuterRef("pk"))))
    served(
        books.filter(stocked),
        books.filter(~stocked),
        books.filter(plenty),
        books.alias(e=stocked).filter(e=True),
        books.alias(e=stocked).filter(e=False),
        books.alias(e=~plenty).filter(e=True),
        books.alias(e=~plenty).filter(e=False),
        books.filter(Exists(tied(copies=3, book=OuterRef("pk")))),
        books.filter(Exists(tied(shop__name="shop 1", copies=OuterRef("publisher")))),
        books.filter(Exists(tied(book__pages=OuterRef("pages"), copies=3))),
        books.filter(pk__in=ids),
        books.filter(pk__in=Subquery(ids.filter(copies=3))),
        books.filter(pages__in=Stock.objects.filter(copies=3).values("book__pages")),
        books.exclude(authors__age=30),
        books.exclude(stock__shop__name="shop 1"),
        Publisher.objects.filter(~Exists(Author.objects.filter(publisher=OuterRef("pk")))),
    )
    left_to_sql(
        # A NULL leaves IN unknown, where EXISTS is false.
        Publisher.objects.exclude(pk__in=Author.objects.values("publisher")),
        books.filter(Exists(tied(copies=3))),
        books.filter(Exists(tied(book__gt=OuterRef("pk")))),
        books.filter(Exists(tied(book=F("copies")))),
        books.filter(Exists(stock.filter(copies=OuterRef("publisher")))),
        books.filter(Exists(stock.filter(book=F("copies")))),
        books.filter(Exists(stock.filter(Exact(OuterRef("pk"), 2)))),
        books.filter(Exists(stock[1:])),
        books.filter(Exists(stock.values("book").annotate(n=Count("pk")).filter(n__gt=2))),
        books.filter(pk__in=ids.using("default")),
        books.filter(Exists(stock.extra({"x": "1"}))),
        books.filter(
            Exists(with_where(tied(book=OuterRef("pk")), lambda own: changed(own.children[0], tenant=1)))
        ),
        books.filter(changed(Exists(stock), tenant=1)),
        books.filter(Exact(stocked, plenty)),
        books.alias(e=stocked).filter(e=F("listed")),
        books.filter(Exists(books.filter(outermost, publisher=OuterRef("publisher")))),
        books.filter(GreaterThan(stocked, False)),
        books.filter(pk__gt=Subquery(ids.filter(pk=5))),
        books.filter(pk__in=ids.filter(copies=OuterRef("publisher"))),
        books.filter(pk__in=Stock.objects.values(x=F("book") + 1)),
        books.filter(pk__in=ids.annotate(n=Count("pk")).filter(n__gt=2).values("book")),
        books.filter(pk__in=Stock.objects.values("shop").annotate(n=Max("book")).values("n")),
        books.filter(In(F("pk") + 1, Subquery(ids))),
        books.filter(pk__in=Subquery(ids, template="(SELECT 1 + book FROM (%(subquery)s) s)")),
        *[books.filter(pk__in=ids.order_by("pk")[:3])] * connection.features.allow_sliced_subqueries_with_in,
    )


def test_counts_and_aggregates(press):
    joined = books.filter(authors__in=[1, 2, 3, 4])

    def total(rows, *functions):
        return lambda: rows.aggregate(**{f"n{at}": each for at, each in enumerate(functions)})

    served(
        books.count,
        books.exists,
        books.filter(pages=1).exists,
        books[3:9].count,
        books[18:].count,
        books[19:].exists,
        books[20:].exists,
        joined.count,
        joined.distinct().count,
        joined.values("pages", "pk").distinct().count,
        books.annotate(e=stocked).count,
        joined.annotate(e=stocked).distinct().count,
        total(books, Count("*")),
        total(books, Min("pages"), Max("pages"), Sum("pages"), Count("*")),
        total(books, Max("publisher__rank")),
        total(authors, Count("age")),
        total(joined, Sum("pages")),
        total(joined.distinct(), Sum("pages")),
    )
    left_to_sql(
        total(books[:5], Sum("pages")),
        total(books.values("pages").order_by().distinct(), Sum("pages")),
        total(books.distinct(), Sum("authors__age")),
        total(books.values("listed").annotate(n=Count("pk")), Max("n")),
        total(books, Avg("pages")),
        total(books, Sum(F("pages") + 1)),
        total(books, Count("pages", distinct=True)),
        total(books, Count("pk", filter=Q(listed=True))),
        total(books.filter(pages=1), Sum("pages", default=7)),
        total(books, Sum("pages", output_field=FloatField())),
        total(books, Count("*", output_field=FloatField())),
        total(books, Count("pk", output_field=FloatField())),
        books.values("pages").order_by().distinct().count,
        total(joined.values("pk", "pages").distinct(), Sum("pages")),
        books.annotate(size=Length("title")).distinct().count,
        books.extra({"x": "1"}).distinct().count,
        books.annotate(e=stocked).values("e").order_by().distinct().count,
        books.annotate(age=F("authors__age")).count,
        books.annotate(n=Count("authors")).count,
        books.values("published__year").order_by().distinct().count,
    )
    with read_scope(), pytest.raises(FieldDoesNotExist):
        books.only("nothing").distinct().count()


BOARDS = [Leaderboard("shop"), Leaderboard("shop", sum="copies"), SetIndex("copies")]


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Stock": {"indexes": BOARDS}})
def test_groups(press):
    Stock.objects.filter(pk__in=[1, 4]).delete()
    shops = Stock.objects.values("shop").order_by("shop_id")
    counted = shops.annotate(n=Count("pk"))
    served(
        counted,
        counted.reverse(),
        counted.order_by("-n", "shop_id"),
        counted.values_list("n", "shop"),
        counted.values_list("n"),
        counted.count,
        counted.exists,
        shops.annotate(n=Count("*")),
        shops.annotate(n=Count("copies")),
        shops.annotate(n=Sum("copies")),
    )
    left_to_sql(
        stocks.values("book__pages").annotate(n=Count("pk")).order_by("book__pages"),
        stocks.values("book__pages").annotate(n=Sum("copies")).order_by("book__pages"),
        shops.annotate(n=Max("copies")),
        shops.annotate(n=Sum("book__pages")),
        shops.annotate(n=Count("book__authors")),
        shops.annotate(n=Count("book__stock")),
        shops.annotate(n=Sum("book__stock__copies")),
        shops.annotate(n=Sum("pk")),
        counted.alias(e=Exists(Shop.objects.filter(pk=OuterRef("shop")))),
        with_query(
            counted.values_list("n"),
            lambda query: changed(query, group_by=(changed(copy(query.group_by[0]), tenant=1),)),
        ),
        shops.annotate(n=Sum(F("copies") + 1)),
        shops.annotate(n=Count("pk", output_field=FloatField())),
        shops.annotate(n=Count("pk"), total=Sum("copies")),
        counted.annotate(e=Exists(Shop.objects.filter(pk=OuterRef("shop"), name="shop 1"))),
        counted.values("n", "copies").order_by("shop_id", "copies"),
        counted.order_by("copies", "shop_id"),
        counted.order_by("copies", "shop_id")[:99].count,
        stocks.values("shop", "copies").annotate(n=Count("pk")).order_by("shop_id", "copies"),
        authors.values("name").annotate(n=Count("age")).order_by("name"),
        books.values("published__year").annotate(n=Count("pk")).order_by("published__year"),
        stocks.annotate(n=Count("pk")),
        lambda: counted.aggregate(Count("shop")),
    )


def test_inherited_models(scratch, long_lease):
    parent = scratch.model("Parent", size=IntegerField())
    child = scratch.model("Child", bases=(parent,), age=IntegerField(db_column="size"))
    toy = scratch.model("Toy", owner=models.ForeignKey(child, models.CASCADE))
    scratch.create(parent, child, toy)
    parent.objects.create(size=1)
    for size in (1, 2):
        toy.objects.create(owner=child.objects.create(size=size, age=size + 5))
    child.objects.create(size=3, age=9)
    toy.objects.create(owner_id=2)
    for model in (parent, child, toy):
        scratch.mirror(model)
    children, toys = QuerySet(child).order_by("pk"), QuerySet(toy).order_by("pk")
    served(
        children.filter(size=1),
        children.values_list("size", "age"),
        children.filter(size=2).count,
        children.alias(unused=Exists(toys.filter(pk=OuterRef("size")))),
        toys.filter(owner__size=2),
        children.filter(toy__pk=1).filter(toy__pk=3),
        children.filter(toy__isnull=True),
        lambda: sorted(children.values_list("pk", "toy__pk"), key=repr),
        QuerySet(parent).filter(child__age=6),
    )
    left_to_sql(children.filter(size=1).extra({"x": f"{quote('scratch_parent')}.{quote('size')}"}))


def test_a_parent_that_is_joined_by_a_condition(scratch, long_lease):
    class Restricted(models.OneToOneField):
        def get_extra_restriction(self, alias, related_alias):
            return WhereNode([GreaterThan(Col(alias, parent._meta.get_field("size")), 1)])

    parent = scratch.model("Parent", size=IntegerField())
    link = Restricted(parent, models.CASCADE, parent_link=True, primary_key=True)
    child = scratch.model("Child", bases=(parent,), link=link)
    scratch.create(parent, child)
    for size in (1, 2):
        child.objects.create(size=size)
    scratch.mirror(parent), scratch.mirror(child)
    left_to_sql(QuerySet(child).filter(size__gt=0).count)


def test_composite_keys(scratch, long_lease):
    pair = scratch.model(
        "Pair", pk=models.CompositePrimaryKey("a", "b"), a=IntegerField(), b=IntegerField(), c=IntegerField()
    )
    link = models.ForeignObject(pair, models.CASCADE, ["a", "b"], ["a", "b"])
    part = scratch.model("Part", a=IntegerField(), b=IntegerField(), pair=link)
    scratch.create(pair, part)
    for a, b in [(1, 1), (1, 2), (2, 1), (2, 2)]:
        pair.objects.create(a=a, b=b, c=a * b)
        part.objects.create(a=a, b=b)
    scratch.mirror(pair), scratch.mirror(part)
    pairs, parts = QuerySet(pair).order_by("pk"), QuerySet(part).order_by("pk")
    served(
        pairs.filter(pk=(1, 2), c=2),
        pairs.filter(pk=("2", "1"), c=2),
        pairs.filter(pk__in=[(1, 2), (2, 1)], c=2),
        pairs.exclude(pk__in=[(1, 2), (2, 2)]),
    )
    left_to_sql(
        pairs.exclude(pk__in=[(1, None), (2, 2)]),
        with_where(pairs.filter(pk=(1, 2)), lambda where: changed(where.children[0], tenant=1)),
        pairs.filter(pk=(1, F("c"))),
        pairs.filter(pk__in=pairs.filter(c=2).values("pk")),
        pairs.filter(pk__gt=(1, 2)),
        pairs.values_list("pk"),
        parts.filter(pair__c=2),
    )


class ExtraJoinRestriction:
    """As django-taggit's."""

    contains_aggregate = contains_over_clause = False

    def __init__(self, alias, col, content_types):
        self.alias, self.col, self.content_types = alias, col, content_types

    def as_sql(self, compiler, connection):
        marks = ", ".join(["%s"] * len(self.content_types))
        return f"{quote(self.alias)}.{quote(self.col)} IN ({marks})", self.content_types


def test_joins_with_a_condition_of_their_own(scratch, long_lease):
    class Restricted(models.ForeignKey):
        def get_extra_restriction(self, alias, related_alias):
            return restriction(alias, related_alias)

    far = scratch.model("Far", kind=IntegerField(), size=IntegerField())
    near = scratch.model("Near", kind=IntegerField(), far=Restricted(far, models.CASCADE))
    scratch.create(far, near)
    for kind in (1, 2, 3):
        near.objects.create(kind=4 - kind, far=far.objects.create(kind=kind, size=1))
    scratch.mirror(far), scratch.mirror(near)

    def test(alias, value, lookup="exact", model=far):
        field = model._meta.get_field("kind")
        return field.get_lookup(lookup)(field.get_col(alias), value)

    rows = QuerySet(near).filter(far__size=1).order_by("pk")
    for restriction in (  # noqa: B007
        lambda alias, related: WhereNode([test(alias, 1)]),
        lambda alias, related: WhereNode([test(alias, 2 if related else 3)]),
        lambda alias, related: ExtraJoinRestriction(alias, "kind", [2, 3]),
    ):
        served(rows)
    for restriction in (  # noqa: B007
        lambda alias, related: WhereNode([test(alias, 1)], negated=True),
        lambda alias, related: WhereNode([test(alias, 1), test(alias, 2)]),
        lambda alias, related: WhereNode([test(alias, 1, "gt")]),
        lambda alias, related: WhereNode([test(related, 1, model=near)]),
        lambda alias, related: WhereNode([test(alias, test(related, 1, model=near).lhs)]),
        lambda alias, related: WhereNode([Exact(test(alias, 1).lhs + Value(1), 2)]),
        lambda alias, related: test(alias, 2),
        lambda alias, related: ExtraJoinRestriction(related, "kind", [2, 3]),
    ):
        left_to_sql(rows)


@pytest.mark.redis_index(
    MODELS={"press.*": {}, "press.Shop": {"indexes": [GeoIndex("latitude", "longitude")]}}
)
def test_distances(press):
    for pk, place in enumerate([(10, 20), (11, 19), (10.2, 20.1)], 1):
        Shop.objects.filter(pk=pk).update(latitude=place[0], longitude=place[1])
    shops = Shop.objects.alias(km=Kilometres("latitude", "longitude", (10.3, 20.0)))
    near = shops.filter(km__lte=100)
    measured = near.annotate(km=F("km"))

    def rounded(rows):
        return lambda: [(each.pk, round(each.km, 6)) for each in rows.all()]

    served(near.order_by("pk"), near.count, near.order_by("km"), rounded(measured.order_by("km")))
    served(rounded(measured.order_by("pk")), near.order_by("km").values_list("pk"))
    left_to_sql(
        shops.filter(km__gte=100),
        near.order_by("-km"),
        *(
            stocks.alias(km=Kilometres(*place, (10.3, 1.0))).filter(km__lte=100)
            for place in (("shop__latitude", "copies"), ("copies", "shop__longitude"))
        ),
        stocks.alias(km=Kilometres("shop__latitude", "shop__longitude", (10.3, 20.0))).filter(km__lte=100),
    )


def test_other_peoples_fields(scratch, long_lease):
    class Converted(IntegerField):
        def from_db_value(self, value, expression, connection):
            return -value

    class Converting(IntegerField):
        def get_db_converters(self, connection):
            return [lambda value, expression, connection: -value]

    class Restricting:
        def get_extra_restriction(self, alias, related_alias):
            return WhereNode([Exact(Col("scratch_far", far._meta.get_field("size")), 1)])

    class Backwards(models.ForeignKey):
        rel_class = type("Relation", (Restricting, models.ManyToOneRel), {})

    far = scratch.model("Far", size=IntegerField(), first=Converted(), second=Converting())
    near = scratch.model(
        "Near",
        loose=models.ForeignKey(far, models.DO_NOTHING, db_constraint=False, related_name="+"),
        back=Backwards(far, models.CASCADE, related_name="nears"),
    )
    scratch.create(far, near)
    for size in (1, 2):
        near.objects.create(loose_id=size * size, back=far.objects.create(size=size, first=1, second=2))
    for model in (far, near):
        scratch.mirror(model)
    fars, nears = QuerySet(far).order_by("pk"), QuerySet(near).order_by("pk")
    served(nears.filter(loose__size__gt=0))
    left_to_sql(
        fars.annotate(copy=F("first")),
        fars.annotate(copy=F("second")),
        nears.values_list("loose__size"),
        nears.reverse().values_list("loose__size")[1:2],
        nears.order_by("loose__size"),
        nears.select_related("back"),
    )


def test_an_aggregate_that_another_package_has_patched(press, monkeypatch):
    def doubled(self, compiler, connection):
        sql, params = self.as_sql(compiler, connection)
        return f"2 * {sql}", params

    monkeypatch.setattr(Sum, f"as_{connection.vendor}", doubled, raising=False)
    left_to_sql(lambda: books.aggregate(Sum("pages")))


@pytest.mark.only("sqlite")  # the others index no such value, or sort it in their own way
@pytest.mark.parametrize("indexed", ["Word", "Use"])
def test_a_value_too_long_for_its_index_wherever_it_is_compared(scratch, long_lease, indexed):
    word = scratch.model("Word", text=models.TextField(unique=True), n=IntegerField(default=1))
    key = models.ForeignKey(word, models.CASCADE, to_field="text", db_index=False, related_name="uses")
    use = scratch.model("Use", word=key)
    scratch.create(word, use)
    for text in ("a", "z" * (MAX_INDEXED_BYTES + 1)):
        use.objects.create(word=word.objects.create(text=text))
    scratch.mirror(word, indexes=[SortedIndex("text"), SetIndex("text")] * (indexed == "Word"))
    scratch.mirror(use, indexes=[SortedIndex("word")] * (indexed == "Use"))
    words, uses = QuerySet(word).order_by("pk"), QuerySet(use).order_by("pk")
    left_to_sql(
        words.filter(uses__pk=2),
        uses.filter(word__n=1),
        words.filter(Exists(uses.filter(word=OuterRef("text")))),
        uses.filter(word__in=words.filter(n=1).values("text")),
    )
    if indexed == "Word":
        left_to_sql(
            words.order_by("-text")[:1],
            lambda: words.aggregate(Max("text")),
            words.values("text").annotate(total=Count("pk")).order_by("text"),
            words.values("text").annotate(total=Count("pk")).order_by().count,
        )
