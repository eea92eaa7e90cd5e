"""`expire_on`: a mirror of just the columns that name a row's group, whose syncs expire that group."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from django_redis_index._orm.instances import when_loaded
from django_redis_index.columns.column import Row
from django_redis_index.groups import parts, places
from django_redis_index.query.planning.loading import Loader
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.validation import UNEXPECTED
from django_redis_index.store import group_entries
from django_redis_index.store.transport import transport
from django_redis_index.sync.mirror import Mirror

ExpireOn = Mapping[Any, str | Sequence[str]]
_EXAMPLE = 'Write it as {"booking.Booking": ("therapist_id", "date")}.'


def _label(model: type[Model]) -> str:
    if isinstance(model, type) and issubclass(model, Model) and not model._meta.abstract:
        return model._meta.label
    if not isinstance(model, str) or model.count(".") != 1:
        raise ValueError(f"expire_on takes models or their labels, not {model!r}. {_EXAMPLE}")
    if apps.models_ready:
        try:
            apps.get_model(model)
        except LookupError as error:
            raise ValueError(f"expire_on names {model!r}, which is not installed. {error}") from None
    return model


def _names(fields: object) -> list[str]:
    names = [fields] if isinstance(fields, str) else fields
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"expire_on takes a tuple of field names per model, not {fields!r}. {_EXAMPLE}")
    return list(names)


class Tracking:
    """The trackers of one cache group."""

    def __init__(self, name: str, expire_on: ExpireOn) -> None:
        if not isinstance(expire_on, Mapping):
            raise TypeError(f"expire_on must be a dict. {_EXAMPLE}")
        self.name = name
        self._wanted = [(_label(model), _names(fields)) for model, fields in expire_on.items()]
        self._found: dict[int, type[Model]] = {}
        for position, (label, _) in enumerate(self._wanted):
            when_loaded(label, partial(self._track, position))
        self._labels = tuple(label for label, _ in self._wanted)
        if self._labels:
            _with_trackers[name, self._labels] = self

    def __reduce__(self) -> tuple[object, ...]:
        """For the entry of a value or a page that one of the group's values went into."""
        return _defined, (self.name, self._labels)

    def _track(self, position: int, model: type[Model]) -> None:
        declaration = Declaration(model, {"include": self._wanted[position][1]}, group=self.name)
        declaration.on_sync = self._expire
        registry.add(declaration)
        self._found[position] = model

    @property
    def declarations(self) -> list[Declaration]:
        """Not kept, since the registry replaces one when another model's `secret` comes to concern it."""
        return [self._declaration(position) for position in range(len(self._wanted))]

    def _declaration(self, position: int) -> Declaration:
        found = registry.find(self._found[position], self.name) if position in self._found else None
        # After an unexpected error the cache is bypassed, as it is for any mirror that cannot be read.
        faults = [each for each in found.faults if each.id != UNEXPECTED] if found else []
        if found is None or faults:
            why = f"{faults[0].message} {faults[0].hint}" if faults else "It is not installed."
            label = self._wanted[position][0]
            raise ImproperlyConfigured(f"CacheGroup({self.name!r}) cannot expire on {label}. {why}")
        return found

    @cached_property
    def fields(self) -> list[object]:
        """Per place in a group, the field that gives its type: that of the first model to have one."""
        fields: list[object] = []
        for each in self.declarations:
            fields += map(each.field, each.options["include"][len(fields) :])
        return fields

    def _expire(self, mirror: Mirror, rows: Sequence[Row]) -> None:
        """Runs before a sync writes, with the old and the new rows. If it fails, so does the sync."""
        base, keys = places.base_of(self.name), set()
        for path in self._paths(mirror, rows):
            keys.add(group_entries.generation_key(base, path))
            # A value of a shorter group, such as a therapist's whole month, depends on the row too.
            keys.update(group_entries.own_generation_key(base, path[:length]) for length in range(len(path)))
        if keys:
            transport().run(group_entries.expire_calls(keys))

    def _paths(self, mirror: Mirror, rows: Sequence[Row]) -> list[parts.Path]:
        declaration, columns = mirror.declaration, []
        for name in declaration.options["include"]:
            column = mirror.layout.column(declaration.field(name))
            if not column.codec.equal:  # the database finds this row under other spellings as well
                break
            columns.append(column)
        loaded = Loader(columns, mirror.alias)(rows, mirror.alias)
        try:
            return [parts.path_of(row[: len(columns)], self.fields) for row in loaded]
        except (ValueError, ImproperlyConfigured):  # expiring too much is always safe
            return [()]


_with_trackers: dict[tuple[str, tuple[str, ...]], Tracking] = {}


def _defined(name: str, labels: tuple[str, ...]) -> Tracking:
    """Raises LookupError if the group has trackers, and this process has not defined it."""
    return _with_trackers[name, labels] if labels else Tracking(name, {})
