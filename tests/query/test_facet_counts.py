"""Counts of one value per facet, whether the values are kept as sets, as bitmaps or as both."""

from itertools import product

import pytest

from django_redis_index import NotServed
from django_redis_index.store import searching
from tests.apps.kinds.models import Item
from tests.support import build, mirror_of, redis_client

served = Item.objects.redis_required().filter


@pytest.fixture
def forms(configure):
    """Each facet has a common value, a rare one and NULL. Returns the type of each value's key."""
    configure(MAX_LAG=60)
    Item.objects.bulk_create(
        Item(
            size=2 if at % 7 == 0 else 1,
            color="rare" if at % 10 == 0 else "red",
            flag=at % 6 != 0,
            rest=at,
        )
        for at in range(700)
    )
    build(Item)
    assert served().count() == 700
    with redis_client() as client:
        return {
            value: client.type(key_of(name, value)) for name, value in [("color", "red"), ("color", "rare")]
        }


def key_of(name, value):
    mirror = mirror_of(Item)
    (facet,) = [each for each in mirror.layout.facets if each.column.name == name]
    return mirror.store.live[0].facet_value(facet, facet.column.key(value))


def test_every_mix_agrees_with_sql(forms):
    assert forms == {"red": b"string", "rare": b"set"}
    for size, color, flag in product([1, 2, 3, ...], ["red", "rare", None, ...], [True, False, ...]):
        lookups = {k: v for k, v in {"size": size, "color": color, "flag": flag}.items() if v is not ...}
        assert served(**lookups).count() == Item.objects.filter(**lookups).count(), lookups
    with redis_client() as client:
        assert not list(client.scan_iter("*scratch*"))


@pytest.mark.parametrize("color", ["red", "rare"])
def test_an_evicted_value_never_counts_as_none(forms, color):
    with redis_client() as client:
        assert client.delete(key_of("color", color))
    lookups = {"color": color, "flag": True}
    assert Item.objects.redis_filter(**lookups).count() == Item.objects.filter(**lookups).count() > 0


@pytest.mark.parametrize(
    ("color", "limit", "words"), [("red", "MAX_BITMAP_BYTES", "16 MB"), ("rare", "MAX_STEPS", "6,000 steps")]
)
def test_too_much_work_is_left_to_sql(forms, monkeypatch, color, limit, words):
    monkeypatch.setattr(searching, limit, 20)
    with pytest.raises(NotServed, match=words):
        served(color=color, flag=True).count()
