"""The judge of leaderboards: a plain GROUP BY, put in the documented order by Python."""

from collections import Counter

from django.db.models import Count, QuerySet, Sum

from django_redis_index.query.sql_rankings import SQLRanking
from django_redis_index.schema import registry
from tests.support.judge import facts


def group_by(model, field, sum=None, using=("default",), **filters):
    condition = registry.find(model).condition
    places = getattr(sum and model._meta.get_field(sum), "decimal_places", 0)
    totals = Counter()
    for alias in using:
        rows = QuerySet(model, using=alias).filter(*filter(None, [condition]), **filters)
        for value, total in rows.values_list(field).annotate(total=Sum(sum) if sum else Count("pk")):
            totals[value] += round(total or 0, places)
    return sorted(totals.items(), key=lambda group: (-group[1], group[0] is not None, group[0]))


def agrees(model, field, n=1000, offset=0, sum=None, using=None, **filters):
    """Assert that Redis answers with the judge's page, and the fallback with the same. Returns the page."""
    expected = group_by(model, field, sum, using or ["default"], **filters)[offset : offset + n]
    rows = model.objects.redis_filter(**filters)
    served = rows.redis_required().redis_top(field, n, offset=offset, sum=sum, using=using)
    assert served == expected
    assert facts(fallback(rows, field, sum, using).top(offset, offset + n)) == facts(served)
    return served


def ranks_agree(model, field, values, sum=None, using=None, **filters):
    """The same for the rank of each value. Returns the ranks."""
    judged = group_by(model, field, sum, using or ["default"], **filters)
    expected = list(map({value: at for at, (value, _) in enumerate(judged, 1)}.get, values))
    rows = model.objects.redis_filter(**filters)
    required = rows.redis_required()
    assert [required.redis_rank(field, value, sum=sum, using=using) for value in values] == expected
    assert list(map(fallback(rows, field, sum, using).rank, values)) == expected
    return expected


def fallback(rows, field, sum, using):
    find = rows.model._meta.get_field
    return SQLRanking(
        [rows._for_sql().using(alias) for alias in using or ["default"]], find(field), sum and find(sum)
    )


def post(model, totals, using="default", **fields):
    """Per author, that many rows."""
    rows = [model(author=author, **fields) for author, count in totals.items() for _ in range(count)]
    model.objects.using(using).bulk_create(rows)
