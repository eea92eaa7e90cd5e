"""The indexes that follow from a table's own: its keys, constraints, `Meta.indexes` and `Meta.ordering`."""

from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from django.db.models import Model, UniqueConstraint

from django_redis_index.columns.codecs import UNINDEXED_KINDS, ModelField, kind_of
from django_redis_index.indexes import Index, SetIndex, SortedIndex, UniqueIndex


def indexes_of(model: type[Model], kept_out: Collection[ModelField]) -> list[Index]:
    fields = {
        name: field
        for field in model._meta.concrete_fields
        if field not in kept_out and kind_of(field) not in (None, *UNINDEXED_KINDS)
        for name in (field.name, field.attname)
    }

    def usable(terms: Iterable[object]) -> tuple[str, ...]:
        """As far as they are columns of ours. Every index ends with the pk anyway."""
        found: dict[str, str] = {}
        for term in takewhile(lambda each: str(each).removeprefix("-") in fields, terms):
            if (field := fields[str(term).removeprefix("-")]).primary_key:
                break
            found.setdefault(field.name, "-" * str(term).startswith("-") + field.name)
        return tuple(found.values())

    keys = dict.fromkeys(filter(None, map(usable, _keys(model))))
    indexes: list[Index] = []
    for key in keys:
        first = fields[key[0].removeprefix("-")]
        if len(key) == 1 and first.unique:
            indexes.append(UniqueIndex(first.name))
        elif len(key) == 1 and (first.choices or kind_of(first) == "boolean"):
            indexes.append(SetIndex(first.name))
        elif not any(other[: len(key)] == key for other in keys if other != key):
            indexes.append(SortedIndex(*key))
    return indexes


def _keys(model: type[Model]) -> Iterator[Iterable[object]]:
    yield from ([each.name] for each in model._meta.concrete_fields if each.unique or each.db_index)  # type: ignore[attr-defined]
    for options in (each._meta for each in [model, *model._meta.get_parent_list()]):
        yield from options.unique_together
        yield from (each.fields for each in options.constraints if isinstance(each, UniqueConstraint))
        yield from (each.fields for each in options.indexes)
    yield model._meta.ordering or ()
