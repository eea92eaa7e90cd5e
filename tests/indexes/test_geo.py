"""GeoIndex and redis_near()."""

from decimal import Decimal
from math import acos, asin, cos, degrees, radians, sin
from random import Random

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import FieldError
from django.db import models

from django_redis_index import GeoIndex, SetIndex, check_drift
from django_redis_index.testing import redis_away
from tests.apps.store.models import Product
from tests.support import expire_lease, outside
from tests.support.judge import same

CENTRES = [(52.5, 13.4), (90, 0), (-89.99, 77), (0, 180), (10, -179.999), (0, 0), (-52.5, -166.6)]
ODD = [(None, 1), (1, None), (91, 0), (0, -181), (90, 50), (-90, 0), (0, 180), (0, -180), *[(52.5, 13.4)] * 3]


def places_of(scratch, decimal=False, **options):
    def degrees_field():
        return (
            models.DecimalField(max_digits=9, decimal_places=6, null=True)
            if decimal
            else models.FloatField(null=True)
        )

    fields = {name: degrees_field() for name in ("latitude", "longitude")}
    model = scratch.create(
        scratch.model("Place", **fields, kind=models.IntegerField(), size=models.IntegerField())
    )
    random = Random(3)
    points = [(degrees(asin(random.uniform(-1, 1))), random.uniform(-180, 180)) for _ in range(500)]
    for latitude, longitude in CENTRES * 60:
        near = (
            min(90, max(-90, random.gauss(latitude, 0.05))),
            (random.gauss(longitude, 0.1) + 180) % 360 - 180,
        )
        points.append(near)
    model.objects.bulk_create(
        model(
            **{name: each and Decimal(f"{each:.6f}") for name, each in zip(fields, point, strict=True)},
            kind=at % 3,
            size=at % 7,
        )
        for at, point in enumerate(points + ODD)
    )
    return scratch.mirror(model, indexes=[GeoIndex("latitude", "longitude"), SetIndex("kind")], **options)


@pytest.fixture
def places(scratch, long_lease):
    return places_of(scratch)


def by_cosines(centre, place):
    """Another formula than ours."""
    first, second, across = map(radians, (centre[0], place.latitude, float(place.longitude) - centre[1]))
    return 6371.0088 * acos(min(1, sin(first) * sin(second) + cos(first) * cos(second) * cos(across)))


def agrees(rows):
    """Redis answers as SQL does, within a millimetre. Returns the rows."""
    served = list(rows._in_mode("required"))
    with redis_away():
        expected = list(rows._in_mode("try"))
    assert [each.distance_km for each in served] == pytest.approx(
        [e.distance_km for e in expected], abs=1e-6, rel=0
    )
    apart = {round(each.distance_km, 5) for each in expected}
    assert served == expected or len(apart) < len(expected)
    return served


@pytest.mark.parametrize("options", [{}, {"decimal": True}, {"partitions": 3}], ids=str)
def test_the_nearest_are_those_of_sql_and_of_plain_geometry(scratch, options):
    places, random = places_of(scratch, **options), Random(4)
    real = list(places.model.objects.filter(latitude__range=(-90, 90), longitude__range=(-180, 180)))
    for centre in [*CENTRES, *((random.uniform(-90, 90), random.uniform(-180, 180)) for _ in range(12))]:
        nearest = agrees(places.redis_near(*centre)[:10])
        truth = sorted(by_cosines(centre, each) for each in real)
        assert [each.distance_km for each in nearest] == pytest.approx(truth[:10], abs=1e-3)
        assert len(agrees(places.redis_filter(kind=1).redis_near(*centre)[5:12])) == 7
        assert len(agrees(places.redis_near(*centre).filter(size=2)[:5])) == 5
        for km in (4, 900):
            within = places.redis_near(*centre, km=km).redis_required()
            assert len(agrees(within)) == within.count() == sum(each <= km for each in truth)
    assert places.redis_near(0, 0).redis_required().count() == len(real)
    assert check_drift(places.model)[0].clean


def test_ties_go_by_the_pk(places):
    first = [each.pk for each in places.redis_near(52.5, 13.4).redis_required()[:3]]
    assert first == list(
        places.model.objects.filter(latitude=52.5).order_by("pk").values_list("pk", flat=True)
    )


def test_it_chains_like_any_queryset(places):
    rows = places.redis_near(52.5, 13.4, km=Decimal(5)).redis_required()
    nearest = agrees(rows)
    assert list(rows.values("pk", "distance_km")[:2]) == [
        {"pk": e.pk, "distance_km": e.distance_km} for e in nearest[:2]
    ]
    assert list(rows.values_list("pk", flat=True)) == [each.pk for each in nearest]
    assert async_to_sync(rows.all().afirst)() == rows.all().first() == nearest[0]
    assert rows.all().exists()
    assert rows.get(pk=nearest[5].pk).distance_km == nearest[5].distance_km
    assert agrees(rows.order_by("size")) == sorted(nearest, key=lambda each: (each.size, each.pk))
    assert places.redis_near(52.5, 13.4, km=5).last().distance_km == pytest.approx(nearest[-1].distance_km)
    assert 'search GeoIndex("latitude", "longitude") outwards' in rows[:3].redis_explain()


@pytest.mark.parametrize("decimal", [False, True])
def test_bounding_boxes(scratch, decimal):
    places = places_of(scratch, decimal)
    for south, north, west, east in (
        (52.5, 52.55, 13.3, 13.4),
        (80, 95, -180, 180),
        (-1, 1, -190, -179.9),
        (0, 40, 0, 9),
    ):
        ends = [
            tuple(Decimal(str(each)) if decimal else each for each in pair)
            for pair in ((south, north), (west, east))
        ]
        box = places.filter(latitude__range=ends[0], longitude__range=ends[1])
        assert len(same(box.order_by("size"))) == box.redis_required().count() > 0
    assert "GeoIndex" in box.redis_explain()


def test_writes_move_a_place_and_one_out_of_range_does_no_harm(places):
    place = places.create(latitude=-33.9, longitude=18.4, kind=0, size=0)
    assert agrees(places.redis_near(-33.9, 18.4)[:1]) == [place]
    place.latitude = 1e300
    place.save()
    assert agrees(places.redis_near(-33.9, 18.4)[:1]) != [place]
    outside(f"UPDATE scratch_place SET latitude = 33.9 WHERE id = {place.pk}")
    expire_lease(places.model)
    assert agrees(places.redis_near(33.9, 18.4, km=1)) == [place]
    assert check_drift(places.model)[0].clean


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((91, 0), ValueError, "latitude must be from -90 to 90"),
        ((0, float("nan")), ValueError, "longitude must be from -180 to 180"),
        ((0, 0, -1), ValueError, "km must be from 0"),
        (("52.5", 0), TypeError, "latitude must be a number"),
        ((0, 0), FieldError, 'Add GeoIndex("latitude", "longitude") to Product.RedisIndex.indexes'),
    ],
)
def test_a_mistake_is_a_clear_error(arguments, error, words):
    with pytest.raises(error) as raised:
        Product.objects.redis_near(*arguments)
    assert words in str(raised.value)
