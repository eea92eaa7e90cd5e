"""Checks of the settings and the models. None of them connects."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage, Error, Warning
from django.db import connections, router
from django.db.models import Model

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index.database.sqlite import SQLite
from django_redis_index.database.vendors import VENDORS
from django_redis_index.exceptions import NotServed
from django_redis_index.mirrored import RedisIndexMixin
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.schema import credentials, patterns, registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.validation import UNEXPECTED
from django_redis_index.store import measuring

T = TypeVar("T")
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
        found += _guarded(each.model, _about_declaration(each))
    for config in app_configs or apps.get_app_configs():
        for model in config.get_models():
            found += _guarded(model, _about_class(model))
    return found + list(_about_databases(declarations(app_configs)))


def _guarded(model: type[Model], results: Iterator[T]) -> list[T]:
    """An error while one model is checked must not stop the command."""
    try:
        return list(results)
    except Exception as error:
        contain(error, f"{model._meta.label} was not checked.", any_class=True)
        return []


def _about_declaration(declaration: Declaration) -> Iterator[CheckMessage]:
    model, group = declaration.model, declaration.group
    where = f"CacheGroup({group!r}) cannot expire on this model. " if group else ""
    for fault in declaration.faults:
        kind = Warning if fault.id == UNEXPECTED else Error
        yield kind(where + fault.message, hint=fault.hint, obj=model, id=f"django_redis_index.{fault.id}")
    if declaration.faults:
        return
    for name in declaration.unfit_links:
        message = f"The links of {name!r} cannot be mirrored, so conditions on it use SQL."
        hint = "Remove its SetIndex, or link by two ForeignKeys, of which ours leads to the primary key."
        yield warning(12, message, hint, model)
    asked = set(map(declaration.field, declaration.options.get("include", [])))
    for field in declaration.copied_fields:
        if field not in asked and (package := credentials.package_of(field)):
            message = f"{field.name!r} is copied to Redis, and {package} keeps a credential in it."
            fix = "Stop mirroring the model" if field.primary_key else "Name it in the option `secret`"
            yield warning(21, message, f"{fix}, or name it in `include` if you mean that.", model)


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


def _aliases_of(model: type[Model], *aliases: str) -> Iterator[str]:
    yield from (alias for alias in aliases if router.allow_migrate_model(alias, model))


def _about_databases(chosen: list[Declaration]) -> Iterator[CheckMessage]:
    for alias in connections:
        connection = connections[alias]
        if connection.vendor == "sqlite" or connection.vendor not in VENDORS:
            if not any(_guarded(each.model, _aliases_of(each.model, alias)) for each in chosen):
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
