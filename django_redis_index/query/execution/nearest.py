"""Runs a `Find` whose order is a distance."""

from dataclasses import replace
from functools import partial
from math import inf

from django_redis_index.columns.column import Row
from django_redis_index.exceptions import AboutTheQuery, PastLimit
from django_redis_index.indexes.predicates import Term, select, sort
from django_redis_index.query.execution import finding
from django_redis_index.query.execution.leased_reads import run_scripts
from django_redis_index.query.execution.limits import SMALLER_RADIUS
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning.plan import Binding, Nearest, Vicinity
from django_redis_index.store import searching
from django_redis_index.store.searching import FEW_ROWS, MAX_ROWS


def rows(node: Nearest, binding: Binding, start: int, stop: int | None) -> Steps[list[Row]]:
    source = node.source
    if source.semijoins:
        yield from finding.join_keys(source, binding)
    vicinity = node.vicinity(binding)
    try:
        found = yield from _outwards(node, vicinity, binding, stop)
    except PastLimit as refusal:
        try:  # the other conditions may leave few rows
            found = yield from finding.rows(replace(source, paged=False), binding, 0, None)
        except AboutTheQuery:
            raise refusal from None
    by_pk = sort(found, [Term(each, False) for each in source.mirror.layout.pk])
    return sorted(by_pk, key=lambda row: vicinity.circle.distance(row) or 0)[start:stop]


def _outwards(node: Nearest, vicinity: Vicinity, binding: Binding, stop: int | None) -> Steps[list[Row]]:
    """At least the nearest `stop` that match, or all. Redis may not know every condition."""
    mirror, (index, circle, among, predicate) = node.source.mirror, vicinity
    paged, wanted = stop is not None, stop or MAX_ROWS
    if wanted > MAX_ROWS:
        raise PastLimit(
            f"A page of the nearest rows must end by row {MAX_ROWS:,}.", "Ask for fewer of the nearest rows."
        )
    for limit in sorted({wanted, *(each for each in (8 * wanted, FEW_ROWS) if wanted < each <= FEW_ROWS)}):
        build = partial(searching.near_call, index, circle, among, limit)
        replies = yield from run_scripts(mirror, range(mirror.layout.partitions), build, binding)
        found = select(predicate, [row for each in replies for row in mirror.layout.rows.decode(each[-1])])
        sure = min((each[3] / 1000 for each in replies if each[2] == b"near" and each[3] >= 0), default=inf)
        if sure == inf or (paged and sum((circle.distance(r) or 0) < sure for r in found) >= wanted):
            return found
    if not paged:
        reason = f"More than {MAX_ROWS:,} rows may be within the radius."
        raise PastLimit(reason, "Slice it, or ask for a smaller radius.")
    raise PastLimit(
        "Too few of the nearest rows meet the conditions that no index has tested. "
        f"Python tests {FEW_ROWS} rows, or as many as reach to the end of the page.",
        SMALLER_RADIUS,
    )
