"""Some of Redis's answers against the ORM's.

The other checks read rows with the code that mirrors them, and so would share a mistake about the table.
"""

from collections.abc import Iterator
from contextlib import suppress

from django.db.models import Model, Q, QuerySet

from django_redis_index.columns.column import Column
from django_redis_index.drift.audit import Audit
from django_redis_index.exceptions import NotServed
from django_redis_index.query import explaining
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.query.scope_blocks import sql_only


@sql_only()
def check_answers(audit: Audit) -> None:
    """Count all rows, and per index those that compare in some way with one row. Writes void the result."""
    declaration, alias = audit.mirror.declaration, audit.mirror.alias
    if declaration.group:
        return
    plain: QuerySet[Model] = QuerySet(declaration.model, using=alias).filter(declaration.condition or Q())
    wrong = []
    for index, test in _questions(audit, plain.order_by()):
        served: RedisIndexQuerySet[Model] = RedisIndexQuerySet(plain.model, plain.filter(test).query, alias)
        with suppress(NotServed):
            _, ((counted,),) = explaining.run_unannounced(
                served, explaining.request_of(served, counting=True)
            )
            if counted != plain.filter(test).count():
                wrong.append(index)
    for index in wrong if wrong and audit.was_quiet() else ():
        audit.index_fault(f"answers by {index}")


def _questions(audit: Audit, plain: QuerySet[Model]) -> Iterator[tuple[str, Q]]:
    by_pk, *others = audit.layout.ordered
    yield by_pk.name, Q()
    asked: list[tuple[str, Column, str]] = [
        (each.name, each.column, "exact") for each in audit.layout.facets if each.whole_values
    ]
    asked += [
        (each.name, each.columns[0], "gt" if each.columns[0].codec.ordered else "exact") for each in others
    ]
    for index, column, lookup in asked:
        name = column.name if column.many else column.field.attname
        for value in plain.filter(**{f"{name}__isnull": False}).values_list(name, flat=True)[:1]:
            yield index, Q(**{f"{name}__{'iexact' if column.upper else lookup}": value})
