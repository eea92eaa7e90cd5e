"""Whether an answer lacks a row that a foreign key may name. Code takes such a row for granted."""

import sys
from functools import lru_cache
from typing import Any

from django.db.models.expressions import Col, ColPairs
from django.db.models.sql import Query

from django_redis_index._orm.frames import is_within
from django_redis_index._orm.sql_queries import all_of

#: Django's functions that follow a foreign key, a generic one too.
_FOLLOWING = {
    ("django.db.models.fields.related_descriptors", "get_object"),
    ("django.db.models.query", "prefetch_one_level"),
    ("django.contrib.contenttypes.models", "get_object_for_this_type"),
}


def lacks_a_target(query: Query, rows: int) -> bool:
    """Whether the query names rows by a key, and its answer of so many `rows` does not have them all."""
    if query.low_mark or rows == query.high_mark or query.group_by is not None:
        return False
    tests = list(all_of(query.where))
    for test in tests:
        if getattr(test, "lookup_name", "") not in ("exact", "in") or type(test.lhs) not in (Col, ColPairs):
            continue
        listed = test.lookup_name == "in" and isinstance(test.rhs, list | tuple)
        if rows >= (len(test.rhs) if listed else test.lookup_name == "exact"):
            continue
        fields = test.lhs.targets if type(test.lhs) is ColPairs else [test.lhs.target]
        named = all(map(_is_target, fields))
        if (named and len(tests) == 1) or (
            (named or fields[0].primary_key) and is_within(sys._getframe(), _FOLLOWING)
        ):
            return not listed or rows < len({repr(each) for each in test.rhs if each is not None})
    return False


@lru_cache(maxsize=4096)
def _is_target(field: Any) -> bool:
    """A child's row goes with its parent's, so the link between them counts too."""
    relations = (each for each in field.model._meta.get_fields(include_hidden=True) if not each.concrete)
    return (field.is_relation and field.remote_field.parent_link) or any(
        field in getattr(getattr(each, "field", None), "foreign_related_fields", ()) for each in relations
    )
