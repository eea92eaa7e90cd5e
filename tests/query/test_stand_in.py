"""Until a `redis_filter()` needs its `Query` it holds a stand-in, which must do just what Django would."""

import warnings
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import models
from django.db.models import F, Q, QuerySet
from django.db.models.sql import Query, UpdateQuery

from django_redis_index import RedisIndexQuerySet
from django_redis_index._orm import lazy_query, reading
from django_redis_index._orm.compilers import statement_of
from django_redis_index._orm.shapes import Grouping
from tests.apps.kinds.models import Item, Owner, Pair, Spread, Value
from tests.apps.press.models import Author
from tests.support.judge import Rows, facts

items, values, spread = Rows(Item), Rows(Value), Rows(Spread)
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


def nested(depth):
    return Q(nested(depth - 1)) if depth else Q(size=1)


TAKEN_DOWN = [
    items,
    items.filter(),
    items.filter(pk=3),
    items.filter(pk="12"),
    items.filter(pk="9" * 18),
    items.filter(size__gt=1, size__gte=2, big__lt=3, big__lte=4, rest__exact=5),
    items.filter(size=1).filter(Q(color="a") & Q(flag=True), Q(Q(ratio=0.5), day=date(2024, 1, 1))),
    items.filter(Q(size=1, _connector=Q.OR)),
    items.filter(nested(5)),
    items.filter(moment=NOON, price=3, price__lt=Decimal("4.5")),
    items.filter(size__in=[1]),
    items.filter(size__in=(1, "2"), price__in={3}, big__range=(1, 2), color__isnull=False),
    items.filter(word__contains="a", word__icontains="b"),
    items.filter(owner=Owner(pk=4), owner_id=5, owner__in=[Owner(pk=6), 7], owner__isnull=True),
    values.filter(uuid=UUID(int=1)),
    items.order_by("-size", "owner", "pk"),
    items.filter(size=1).order_by("size").order_by("-big"),
    items.order_by("size").filter(size=1)[:5],
    items.values("size", "owner").filter(size=1).order_by("big")[3:9],
    items.filter(size=1).order_by("big")[3:9].values_list("pk", "color"),
    items[:2000],
    items[1:2000],
    items[0:1],
    items[True:3],
    spread,
    spread.order_by(),
    spread.order_by().order_by(),
    spread.order_by("size").order_by(),
    spread.values("size").order_by("big").order_by("size"),
    Rows(Pair).order_by("-pk"),
]
LEFT_TO_DJANGO = [
    items.filter(pk="١٢"),
    items.filter(pk="²"),
    items.filter(pk="twelve"),
    items.filter(pk="9" * 5000),
    items.filter(size=1.5),
    items.filter(size=True),
    items.filter(size=None),
    items.filter(size=F("big")),
    items.filter(color=3),
    items.filter(flag=1),
    items.filter(ratio=1),
    items.filter(day=NOON),
    items.filter(moment=NOON.replace(tzinfo=None)),
    items.filter(moment=NOON.date()),
    items.filter(price=0.1),
    items.filter(price=Decimal("NaN")),
    items.filter(size__in=[]),
    items.filter(size__in=[1, None]),
    items.filter(size__in=range(2)),
    items.filter(color__in="ab"),
    items.filter(size__range=(1,)),
    items.filter(size__range=(1, 2, 3)),
    items.filter(size__isnull=1),
    items.filter(size__contains="1"),
    items.filter(word__contains=1),
    items.filter(word__iexact="a"),
    items.filter(word__nothing="a"),
    items.filter(size__=1),
    items.filter(nothing=1),
    items.filter(owner=Owner()),
    items.filter(owner=Item(pk=1)),
    items.filter(owner__level=1),
    items.filter(labels=1),
    items.filter(span=1),
    items.filter(size=1).filter(~Q(big=2)),
    items.filter(Q(size=1) | Q(size=2)),
    items.filter(Q(Q(size=1) | Q(size=2), big=3)),
    items.filter(Q(["size", 1])),
    items.filter(Q(("size", 1, 2))),
    items.filter(Q((1, 2))),
    items.filter(size=1).exclude(big=2),
    values.filter(custom="ab"),
    values.filter(doubled=2),
    Rows(Pair).filter(pk=(1, "a")),
    items.filter(size=1).order_by("size").order_by(F("big").desc()),
    items.order_by("size", "owner__level"),
    items.order_by("nothing"),
    items.order_by("size-"),
    items.order_by(["size"]),
    items.order_by("size").reverse(),
    spread.order_by().reverse(),
    spread.order_by().order_by("size"),
    Rows(Author).order_by("publisher"),
    items[:5].filter(size=1),
    items[:5].order_by("size"),
    items[2:9][1:3],
    items[2:],
    items[3:3],
    items[5:3],
    items[:0],
    items[-1:3],
    items[1:5:2],
    items[1:-1],
    items["size"],
    items[: 2**31],
    items.values(),
    items.values("size", "size"),
    items.values("owner", "owner_id"),
    items.values("size").values("big"),
    items.values("owner__level"),
    items.values("size__exact"),
    items.values("nothing"),
    items.values("size", double=F("size") * 2),
    items.filter(size=1).order_by("big")[3:9].values("size").values(),
    spread.order_by().values("size").distinct(),
]


def marked(model):
    return RedisIndexQuerySet(model).redis_filter()


def attempt(action):
    """Its result or its error, and the warnings on the way."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            found = action()
        except Exception as error:
            found = repr(error)
    return found, [str(each.message) for each in heard]


def outcome(rows, start):
    made, heard = attempt(lambda: rows.on(start))
    if not isinstance(made, QuerySet):
        return made, heard
    query = made.query
    about = made.ordered, query.is_sliced, query.default_cols, query.can_filter(), query.is_empty()
    return about, heard, attempt(lambda: facts(query.sql_with_params()))


def comparable(request):
    """Django nests conditions that must all hold, and keeps a list's own type."""

    def flat(node):
        return [leaf for child in node.children for leaf in flat(child)] if hasattr(node, "any") else [node]

    listed = [list(each) if isinstance(each, list | tuple) else each for each in request.values]
    return request.shape._replace(where=flat(request.shape.where)), facts(listed), request.start, request.stop


def test_what_is_taken_down_comes_to_the_request_of_the_real_query():
    for at, rows in enumerate(TAKEN_DOWN):
        ours, query = rows.on(marked(rows.model)), rows.on(QuerySet(rows.model)).query
        assert comparable(ours._lazy_request()) == comparable(reading.rows_request(query, False)), at
        any_order = ours._in_mode("try", any_order=True)._lazy_request()
        assert comparable(any_order) == comparable(reading.rows_request(query, True)), at
        assert outcome(rows, marked(rows.model)) == outcome(rows, QuerySet(rows.model)), at


def test_anything_else_is_left_to_django():
    for at, rows in enumerate(LEFT_TO_DJANGO):
        expected = outcome(rows, QuerySet(rows.model))
        assert outcome(rows, marked(rows.model)) == expected, at
        made, _ = attempt(lambda rows=rows: rows.on(marked(rows.model)))
        assert not isinstance(made, QuerySet) or made._lazy_request() is None, at


def test_redis_filter_later_in_a_chain():
    for rows in (items.filter(big=1), items.exclude(big=1), items[:5]):
        ours = outcome(rows.redis_filter(Q(color="a"), size=1), marked(Item))
        assert ours == outcome(rows.filter(Q(color="a"), size=1), QuerySet(Item))


def test_a_lookup_that_another_package_has_patched(monkeypatch):
    monkeypatch.setattr(models.lookups.LessThan, "as_sql", lambda *arguments: ("1 = 1", []))
    assert marked(Item).filter(ratio__lt=1.0)._lazy_request() is None


def test_a_count_and_a_ranking():
    grouping = Grouping(Item._meta.get_field("color"), (), None)
    for rows in (items, items.filter(size=1), items.filter(size=1).values("big"), spread.order_by()):
        ours, plain = rows.on(marked(rows.model)).query, rows.on(QuerySet(rows.model))
        real = statement_of(plain.all(), counting=True).request()
        assert comparable(lazy_query.request_of(ours, "count")) == comparable(real)
        ranking = lazy_query.request_of(ours, "ranking", grouping=grouping)
        assert comparable(ranking) == comparable(reading.ranking_request(plain.query, grouping))
    assert lazy_query.request_of(marked(Item)[2:5].query, "count") is None


def test_a_lookup_by_keywords():
    lookups = {"size": 1, "big": "2"}
    for rows in (items, items.filter(color="a").order_by("size"), spread):
        request = rows.on(marked(rows.model))._lazy_get_request(lookups)
        real = rows.on(QuerySet(rows.model)).filter(**lookups).order_by()[:21].query
        assert comparable(request) == comparable(reading.rows_request(real, True))
    assert RedisIndexQuerySet(Item)._lazy_get_request(lookups)
    for start in (marked(Item)[:5], marked(Item).exclude(size=2)):
        assert start._lazy_get_request(lookups) is None
    assert marked(Item)._lazy_get_request({"size": 1.5}) is None


def test_datetimes_without_time_zones(settings):
    settings.USE_TZ = False
    assert marked(Item).filter(moment=NOON.replace(tzinfo=None))._lazy_request()
    assert marked(Item).filter(moment=NOON)._lazy_request() is None


def test_fields_and_orders_of_other_peoples_making(scratch):
    class Prepared(models.IntegerField):
        def get_prep_value(self, value):
            return int(value) + 1

    class Parsed(models.CharField):
        def to_python(self, value):
            return value.lower()

    class Turned(models.IntegerField):
        def get_lookup(self, name):
            return super().get_lookup({"lt": "gt"}.get(name, name))

    class Key(models.ForeignKey):
        def get_lookup(self, name):
            return super().get_lookup({"lt": "gt"}.get(name, name))

    class Wrapped(models.IntegerField):
        def get_col(self, alias, output_field=None):
            return models.functions.Abs(super().get_col(alias, output_field))

    class Looser(models.lookups.IExact):
        lookup_name = "exact"

    target = scratch.model("Target", id=Prepared(primary_key=True))
    ranged = scratch.model("Ranged", gt=models.IntegerField())
    model = scratch.model(
        "Odd",
        meta={"ordering": [F("plain").desc()]},
        plain=models.IntegerField(),
        prepared=Prepared(),
        parsed=Parsed(max_length=5),
        turned=Turned(),
        wrapped=Wrapped(),
        loose=models.CharField(max_length=5),
        target=models.ForeignKey(target, models.CASCADE),
        ranged=models.ForeignKey(ranged, models.CASCADE),
        key=Key(ranged, models.CASCADE, related_name="+"),
    )
    model._meta.get_field("loose").register_lookup(Looser)
    ordered = marked(model).order_by("plain")
    assert ordered.filter(plain=1, ranged__lt=1)._lazy_request()
    assert marked(model)._lazy_request() is None
    for name in ("prepared", "turned__lt", "wrapped", "target", "ranged__gt", "key__lt", "parsed", "loose"):
        assert ordered.filter(**{name: "1"})._lazy_request() is None, name


@pytest.mark.parametrize("start", [lambda: marked(Spread), lambda: RedisIndexQuerySet(Spread)])
def test_calls_on_the_query_itself(start):
    """As Django's own code and other packages make them."""
    calls = [
        lambda query: query.clear_ordering(force=True),
        lambda query: query.clear_ordering(force=True, clear_default=False),
        lambda query: query.clear_ordering(clear_default=False),
        lambda query: query.clear_ordering(),
        lambda query: query.add_ordering(),
        lambda query: query.add_ordering("big"),
        lambda query: query.set_limits(),
        lambda query: query.set_limits(high=4),
        lambda query: query.set_limits(2),
        lambda query: query.add_q(Q(labels=1)),
        lambda query: query.set_values(()),
        lambda query: setattr(query, "distinct", True),
    ]
    for at, first in enumerate(calls):
        for then, second in enumerate(calls):
            ours, real = start().query, Query(Spread)
            for query in (ours, real):
                first(query), second(query)
            assert (ours.order_by, ours.default_ordering) == (real.order_by, real.default_ordering), (
                at,
                then,
            )
            assert str(ours) == str(real), (at, then)
    assert type(start().query.chain(UpdateQuery)) is UpdateQuery
    assert vars(start().query).keys() >= vars(Query(Spread)).keys()
