"""What a plan may still run into. That depends on a query's values and on the rows, which a trial lacks."""

from collections.abc import Iterable, Iterator

from django_redis_index._orm.shapes import Shape, Subquery, tests
from django_redis_index.adviser import rewrites
from django_redis_index.indexes.structures import MAX_FACET_VALUES, Scan, parts_of
from django_redis_index.query.execution.limits import RANGE_ROWS
from django_redis_index.query.planning.access import Access
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.store.searching import FEW_ROWS, MAX_ROWS, MAX_STEPS


def of_the_cache(why: str) -> str:
    """`why`: the reason that the indexes have given."""
    return (
        f"{why} So its answers will be cached instead. The first read of each value, and the first after a "
        "write to its tables, still go to SQL."
    )


OF_A_SECRET = "An answer that holds a secret is cached only in the process that has read it, never in Redis."


def has_ranges(access: Access) -> bool:
    """Whether the rows of a range must be put in a bitmap."""
    return any(isinstance(each, Scan) for each in parts_of(access.filter))


def of_accesses(accesses: Iterable[Access]) -> Iterator[str]:
    for access in accesses:
        if not access.scan:
            yield (
                f"SQL still answers for values that match more than {FEW_ROWS} rows, such as a common "
                "search term."
            )
        elif has_ranges(access):
            yield (
                "No one index covers all of the query. SQL still answers where one of its conditions alone "
                f"matches more than {RANGE_ROWS:,} rows."
            )
        else:
            yield (
                f"SQL still answers where Redis would have to pass over more than {MAX_STEPS:,} rows to "
                "fill the page."
            )


def of_plan(plan: Plan, binding: Binding, shape: Shape, is_large: bool) -> Iterator[str]:
    """`is_large`: the model's table is."""
    in_words = plan.explain(binding)
    if is_large and ("group them in Python" in in_words or "add them up in Python" in in_words):
        yield (
            f"Python does the grouping or the sum, so SQL still answers where more than {MAX_ROWS:,} rows "
            "match."
        )
    if is_large and "count each value of" in in_words:
        yield (
            f"SQL still answers if the field has more than {MAX_FACET_VALUES} values, or a range has more "
            f"than {RANGE_ROWS:,} rows."
        )
    if plan.ties:
        yield (
            "SQL still answers a page that begins or ends among rows which its order does not tell apart. "
            f'To rule that out, end the order with "{rewrites.last_term(shape)}".'
        )
    is_joined = any(isinstance(each, Subquery) or each.path for each in tests(shape.where))
    if is_joined and len({find.mirror for find in binding.chosen}) > 1:
        yield "SQL still answers where a condition matches hundreds of related rows."
    for mirror in plan.mirrors[1:]:
        if mirror.declaration.condition:
            yield (
                f"Only some rows of {mirror.declaration.label} are mirrored. A query that may want others "
                "uses SQL."
            )
