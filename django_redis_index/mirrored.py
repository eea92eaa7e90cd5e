"""The two ways to have a model mirrored: the mixin, and `register()`."""

from typing import TYPE_CHECKING, Any, ClassVar

from django.apps import apps
from django.db import models
from django.db.models.signals import class_prepared

from django_redis_index._orm.connections import receive_first
from django_redis_index._orm.instances import supply_objects
from django_redis_index.query.queryset import RedisIndexManager, RegisteredManager
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration


class RedisIndexMixin(models.Model):
    """Mirrors the model as its inner class `RedisIndex` says, and brings `objects` if it has none."""

    if TYPE_CHECKING:
        objects: ClassVar[RedisIndexManager]

    class Meta:
        abstract = True


del RedisIndexMixin.Meta  # or a model without its own would inherit this one, and not its other base's


def register(model: type[models.Model], **options: Any) -> RedisIndexManager:
    """Mirror a model that you cannot edit. Takes the options of `RedisIndex`, and returns a manager.

    Call it where every process loads it: in a `models.py`, or in `AppConfig.ready()`.
    """
    if not (isinstance(model, type) and issubclass(model, models.Model)) or model._meta.abstract:
        raise TypeError(f"register() takes a concrete model class, not {model!r}.")
    registry.add(Declaration(model, options, origin="register"))
    manager = RegisteredManager()
    manager.model, manager.name = model, "objects"
    return manager


def _prepared(sender: Any, **kwargs: Any) -> None:
    if not issubclass(sender, RedisIndexMixin) or sender._meta.swapped:
        return
    supply_objects(sender, RedisIndexManager())
    if sender._meta.apps is apps and not (sender._meta.proxy and registry.find(sender)):
        declared = getattr(sender, "RedisIndex", object)
        options = {name: getattr(declared, name) for name in dir(declared) if not name.startswith("_")}
        registry.add(Declaration(sender, options))


# First, so that a package which wraps each model's manager finds ours.
receive_first(class_prepared, _prepared, None)
