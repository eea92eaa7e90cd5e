"""A plan that is kept by its query's shape answers as SQL does for every other value."""

from operator import attrgetter
from random import Random

import pytest
from django.db import connection

from django_redis_index import NotServed
from django_redis_index.query.planning import access
from tests.apps.kinds.models import Item, Label, Owner, Spread
from tests.query.test_parity import fill
from tests.support import build
from tests.support import parity_cases as cases
from tests.support.judge import Rows, facts, same

SHAPES = [
    (["pk"], []),
    (["word"], []),
    (["big__gt"], ["-big"]),
    (["ratio__range"], ["ratio"]),
    (["size", "price__gte", "price__lt"], ["-price"]),
    (["price__lte", "size"], ["price", "pk"]),
    (["color"], ["-moment"]),
    (["color", "moment__gt", "moment__gte"], ["moment"]),
    (["owner", "day", "big__range"], ["big"]),
    (["size", "word__lt"], ["-word", "pk"]),
    (["color", "flag", "size"], None),
    (["flag"], None),
    (["color", "flag", "big__isnull"], ["-big"]),
    (["flag", "price__gte"], ["price"]),
    ([], ["price"]),
]


@pytest.fixture(params=[Item, Spread])
def model(request):
    Label.objects.bulk_create(Label(pk=pk) for pk in cases.LABELS)
    Owner.objects.bulk_create(Owner(pk=pk, email=pk) for pk in cases.OWNERS)
    fill(request.param, cases.Table(200, 0))
    build(request.param)
    return request.param


def test_other_values_reuse_the_plan_and_agree_with_sql(model, monkeypatch):
    random, planned, plan = Random(0), [], access.choose
    monkeypatch.setattr(access, "choose", lambda *args: planned.append(args) or plan(*args))
    pools = cases.POOLS | {"owner": cases.OWNERS, "pk": [cases.key(model, at) for at in range(0, 300, 30)]}

    def value(key):
        if key.endswith("isnull"):
            return random.random() < 0.1
        pool = pools[key.partition("__")[0]]
        return random.sample(pool, 2) if key.endswith("range") else random.choice(pool)

    for keys, order in SHAPES:
        if "pk" in (order or ()) and model is Spread and getattr(connection, "mysql_is_mariadb", False):
            continue  # it has an order of its own for UUIDs
        planned.clear()
        found = 0
        for _ in range(20):
            lookups = {key: value(key) for key in keys}
            served = model.objects.redis_required().filter(**lookups)
            found += served.count()
            assert served.count() == model.objects.filter(**lookups).count(), lookups
            if order is not None:
                start = random.randrange(3)
                same(Rows(model).filter(**lookups).order_by(*order)[start : start + 5])
        assert found, keys
        assert len(planned) < 20, keys  # of 40 to 80 reads; a NULL, and contradictions at first, are planned


def test_a_value_that_only_sql_can_judge_is_not_bound(model):
    assert model.objects.redis_required().filter(size=1).count()
    with pytest.raises(NotServed, match="left to the database"):
        model.objects.redis_required().filter(size=2**63).count()


def test_a_list_that_changes_later_does_not_change_the_query(model):
    sizes = [1]
    served = model.objects.redis_required().filter(size__in=sizes)
    sizes.append(2)
    found, expected = (sorted(rows, key=attrgetter("pk")) for rows in (served, model.objects.filter(size=1)))
    assert expected
    assert facts(found) == facts(expected)
