"""Checks of the settings and the models. None of them connects."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage, Error, Warning
from django.db import connections, router
from django.db.models import Model

from django_redis_index import conf
from django_redis_index.database.sqlite import SQLite
from django_redis_index.database.vendors import VENDORS
from django_redis_index.exceptions import NotServed
from django_redis_index.mirrored import RedisIndexMixin
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.schema import patterns, registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import measuring

AppConfigs = Sequence[AppConfig] | None


def warning(number: int, message: str, hint: str, obj: Any = None) -> Warning:
    return Warning(message, hint=hint, obj=obj, id=f"django_redis_index.W{number:03}")


def declarations(app_configs: AppConfigs) -> list[Declaration]:
    return [
        each
        for each in registry.everything()
        if not app_configs or each.model._meta.app_config in app_configs
    ]


def check_settings(app_configs: AppConfigs = None, **kwargs: object) -> list[CheckMessage]:
    if faults := conf.faults():
        hint = "Correct REDIS_INDEX in your settings."
        return [Error(fault, hint=hint, id="django_redis_index.E008") for fault in faults]
    if not conf.settings().enabled:
        return []
    try:
        measuring.check_address()
    except NotServed as refusal:  # only a warning: test settings often swap the cache for one in memory
        return [warning(1, refusal.reason, refusal.hint)]
    except ImportError:  # of the cache's backend, which Django reports
        pass
    return []


def check_models(app_configs: AppConfigs = None, **kwargs: object) -> list[CheckMessage]:
    found: list[CheckMessage] = [
        Error(fault.message, hint=fault.hint, id=f"django_redis_index.{fault.id}")
        for fault in patterns.faults()
    ]
    for each in declarations(app_configs):
        where = f"CacheGroup({each.group!r}) cannot expire on this model. " if each.group else ""
        found += [
            Error(where + fault.message, hint=fault.hint, obj=each.model, id=f"django_redis_index.{fault.id}")
            for fault in each.faults
        ]
        for name in () if each.faults else each.unfit_links:
            message = f"The links of {name!r} cannot be mirrored, so conditions on it use SQL."
            hint = "Remove its SetIndex, or link by two ForeignKeys, of which ours leads to the primary key."
            found.append(warning(12, message, hint, each.model))
    for config in app_configs or apps.get_app_configs():
        for model in config.get_models():
            found += _about_class(model)
    return found + list(_about_databases(declarations(app_configs)))


def _about_class(model: type[Model]) -> Iterator[CheckMessage]:
    declaration, mixed_in = registry.find(model), issubclass(model, RedisIndexMixin)
    if isinstance(declared := getattr(model, "RedisIndex", None), type) and not mixed_in:
        hint = "Add RedisIndexMixin to the model's bases."
        yield warning(2, "RedisIndex is ignored, because the model lacks RedisIndexMixin.", hint, model)
    elif declaration and model._meta.proxy and "RedisIndex" in vars(model):
        options = {name: getattr(declared, name) for name in dir(declared) if not name.startswith("_")}
        if options != declaration.options:
            message = f"RedisIndex is ignored, because a proxy shares the mirror of {declaration.label}."
            yield warning(2, message, "Declare these indexes there.", model)
    if mixed_in and not any(map(_offers_redis, model._meta.managers)):
        hint = (
            "Derive a manager from the model's own and from RedisIndexManager, and put it in that one's "
            "place: class Manager(UserManager, RedisIndexManager), then objects = Manager()."
        )
        yield warning(3, "None of the model's managers has redis_filter().", hint, model)


def _offers_redis(manager: Any) -> bool:
    if hasattr(manager, "redis_filter"):
        return True
    try:
        return isinstance(manager.get_queryset(), RedisIndexQuerySet)
    except Exception:  # a manager may need a request or a tenant, and then we cannot tell
        return True


def _about_databases(chosen: list[Declaration]) -> Iterator[CheckMessage]:
    for alias in connections:
        connection = connections[alias]
        if connection.vendor == "sqlite" or connection.vendor not in VENDORS:
            if not any(router.allow_migrate_model(alias, each.model) for each in chosen):
                continue
            if connection.vendor == "sqlite" and not SQLite(connection).takes_write_lock():
                message = (
                    f"The SQLite database {alias!r} defers its write lock. Catch-up can then make a "
                    'transaction fail with "database is locked", and reads in a transaction use SQL.'
                )
                hint = f'Set DATABASES[{alias!r}]["OPTIONS"]["transaction_mode"] to "IMMEDIATE".'
                yield warning(4, message, hint)
            elif connection.vendor not in ("sqlite", "unknown"):  # "unknown" is an alias left empty
                message = f"The database {alias!r} cannot be mirrored, so reads from it use SQL."
                yield warning(5, message, "Use PostgreSQL, MySQL, MariaDB or SQLite.")
