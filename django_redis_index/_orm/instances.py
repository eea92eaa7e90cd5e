"""The inside of a model: building its instances, giving it a manager, and waiting for it to be defined."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from inspect import getattr_static
from typing import Any
from weakref import ref

from django.apps import apps
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Manager, Model
from django.db.models.base import ModelState
from django.db.models.fields.files import FileDescriptor
from django.db.models.fields.related_descriptors import ForeignKeyDeferredAttribute
from django.db.models.query_utils import DeferredAttribute
from django.db.models.signals import post_init, pre_init

from django_redis_index.columns.codecs import ModelField, kind_of

_PLAIN_DESCRIPTORS = (DeferredAttribute, ForeignKeyDeferredAttribute, FileDescriptor)


@lru_cache(maxsize=1024)
def _only_assigns(model: type[Model]) -> bool:
    """Whether `from_db()` would do nothing but fill the instance's dict."""
    hooks = ("__new__", "__init__", "__setattr__", "from_db")
    bases = [base for base in model.__mro__ if base not in (Model, object)]
    return not any(hook in vars(base) for base in bases for hook in hooks) and all(
        type(getattr_static(model, field.attname)) in _PLAIN_DESCRIPTORS
        for field in model._meta.concrete_fields
    )


def build_instances(
    model: type[Model], using: str, names: tuple[str, ...], rows: Iterable[Sequence[object]], fetch_mode: Any
) -> list[object]:
    """What the ORM would build from these rows. Values beyond `names` are ignored."""
    heard = (pre_init.receivers and pre_init.has_listeners(model)) or (
        post_init.receivers and post_init.has_listeners(model)
    )
    if _only_assigns(model) and not heard:
        instances: list[Any] = []
        new = object.__new__
        for row in rows:
            instance: Any = new(model)
            instance._state = state = ModelState()
            state.adding = False
            state.db = using
            instance.__dict__.update(zip(names, row))  # noqa: B905 (a keyword makes it a third slower)
            instances.append(instance)
    else:
        instances = [model.from_db(using, names, row[: len(names)]) for row in rows]
    if fetch_mode is not None:
        peers = [ref(instance) for instance in instances] if fetch_mode.track_peers else None
        for instance in instances:
            instance._state.fetch_mode = fetch_mode
            if peers:
                instance._state.peers = peers
    return instances


def value_converter(field: ModelField, connection: BaseDatabaseWrapper) -> Callable[[Any, Any], Any] | None:
    """The field's own conversion on load (`from_db_value`), as a function of value and connection."""
    column = field.get_col(field.model._meta.db_table)
    # DurationField lists the backend's converter as its own, and the codec has done that one's work.
    converters = [
        each
        for each in column.get_db_converters(connection)
        if each != connection.ops.convert_durationfield_value or kind_of(field) != "duration"
    ]

    def convert(value: object, connection: BaseDatabaseWrapper) -> object:
        for converter in converters:
            value = converter(value, column, connection)
        return value

    return convert if converters else None


def supply_objects(model: Any, manager: Manager[Any]) -> None:
    """Add `objects`, unless the model has one of its own. The default manager stays the default."""
    options = model._meta
    present = options.managers_map.get("objects")
    if present is not None and not present.auto_created:
        return
    if options.default_manager.name != "objects":
        options.default_manager_name = options.default_manager.name
    options.local_managers = [each for each in options.local_managers if each.name != "objects"]
    model.add_to_class("objects", manager)


class NeverSaved:
    """A model's base that makes saving do nothing, even for `loaddata`, which skips `save()`."""

    def _save_table(self, *args: object, **kwargs: object) -> bool:
        return True


def when_loaded(label: str, function: Callable[[Any], None]) -> None:
    """Call `function` with the model, now or once it is defined. Django's checks report one that never is."""
    app_label, model_name = label.split(".")
    apps.lazy_model_operation(function, (app_label, model_name.lower()))
