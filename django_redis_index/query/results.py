"""Stored rows as the ORM would return them: instances, related instances and values."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from django.db import connections

from django_redis_index._orm.models import build_instances, value_converter
from django_redis_index.exceptions import NotServed, unsupported
from django_redis_index.query import advice, rows
from django_redis_index.query.driving import Steps, together
from django_redis_index.query.rows import Read
from django_redis_index.schema.columns import Column, Row
from django_redis_index.schema.layout import Layout
from django_redis_index.sync.mirror import Mirror


class Loader:
    """Picks columns from stored rows and converts them."""

    def __init__(self, layout: Layout, columns: tuple[Column, ...], alias: str) -> None:
        for column in columns:
            if column.position < 0:
                raise advice.not_stored(layout, column)
        self.positions = [column.position for column in columns]
        self.leading = self.positions == list(range(len(columns)))
        self.loads = [(at, column.codec.load) for at, column in enumerate(columns) if column.codec.load]
        converters = [
            (at, value_converter(column.field, connections[alias])) for at, column in enumerate(columns)
        ]
        self.converters: list[tuple[int, Callable[[Any, Any], Any]]] = [(at, c) for at, c in converters if c]

    def __call__(self, stored: Sequence[Row], alias: str) -> Sequence[Row]:
        """Each result starts with the columns' values, and may go on."""
        if self.leading and not self.loads and not self.converters:
            return stored
        return self.convert([[row[at] for at in self.positions] for row in stored], alias)

    def convert(self, picked: list[list[Any]], alias: str) -> list[list[Any]]:
        for at, load in self.loads:
            for row in picked:
                if row[at] is not None:
                    row[at] = load(row[at])
        for at, convert in self.converters:
            connection = connections[alias]
            for row in picked:
                row[at] = convert(row[at], connection)
        return picked


loader = lru_cache(maxsize=1024)(Loader)


@lru_cache(maxsize=1024)
def instance_loader(
    layout: Layout, alias: str, mask: frozenset[Any] = frozenset(), only: bool = False
) -> tuple[tuple[str, ...], Loader]:
    wanted = [
        column
        for field, column in layout.by_field.items()
        if (not mask or field in mask or column in layout.pk) and (column.position >= 0 or (only and mask))
    ]
    return tuple(column.name for column in wanted), Loader(layout, tuple(wanted), alias)


class Builder:
    """Makes instances of one model, and of those that `select_related` names."""

    def __init__(
        self,
        read: Read,
        mirror: Mirror,
        model: Any,
        mask: dict[Any, Any],
        only: bool,
        related: dict[str, Any],
    ):
        self.read, self.mirror, self.model = read, mirror, model
        self.names, self.loader = instance_loader(mirror.layout, read.alias, frozenset(mask), only)
        self.related: dict[Any, Builder] = {}
        for name, deeper in related.items():
            link = next((each for each in model._meta.concrete_fields if each.name == name), None)
            if not (link and link.is_relation and link.db_constraint and link.attname in self.names):
                raise unsupported(
                    f"select_related({name!r})", "Only foreign keys that are loaded are followed."
                )
            if link.remote_field.parent_link or not link.target_field.primary_key:
                raise unsupported(f"select_related({name!r}), which does not lead to another row's pk")
            other = read.mirror(link.related_model)
            self.related[link] = Builder(read, other, link.related_model, mask.get(link, {}), only, deeper)

    def build(self, stored: Sequence[Row], using: str, fetch_mode: Any) -> list[Any]:
        return build_instances(self.model, using, self.names, self.loader(stored, using), fetch_mode)

    def attach(self, instances: list[Any], stored: Sequence[Row], using: str, fetch_mode: Any) -> Steps[None]:
        yield from together(
            [self._follow(link, instances, stored, using, fetch_mode) for link in self.related]
        )

    def _follow(
        self, link: Any, instances: list[Any], stored: Sequence[Row], using: str, fetch_mode: Any
    ) -> Steps[None]:
        builder, at = self.related[link], self.mirror.layout.by_field[link].position
        other = builder.mirror
        owners = [
            (each, other.layout.name((row[at],)))
            for each, row in zip(instances, stored, strict=True)
            if row[at] is not None
        ]
        names = list({name for _, name in owners})
        self.read.steps.append(lambda: f"fetch each {link.name} by primary key ({other.declaration.label})")
        found = yield from rows.fetch(self.read, other, names, range(other.layout.partitions))
        by_name = dict(zip(other.layout.names(found), found, strict=True))
        if len(by_name) < len(names):
            raise NotServed("unsupported", f"A related row of {other.declaration.label} is not mirrored.")
        theirs = [by_name[name] for _, name in owners]
        targets = builder.build(theirs, using, fetch_mode)  # one per owner, as a join gives
        for instance in instances:
            link.set_cached_value(instance, None)
        for (instance, _), target in zip(owners, targets, strict=True):
            link.set_cached_value(instance, target)
            if link.unique:
                link.remote_field.set_cached_value(target, instance)
        yield from builder.attach(targets, theirs, using, fetch_mode)
