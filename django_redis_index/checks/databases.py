"""Checks of each database's backend and routers. They do not connect."""

from django.core.checks import CheckMessage
from django.db import connections, router

from django_redis_index import conf
from django_redis_index.checks.project import AppConfigs, declarations, warning
from django_redis_index.database import backends
from django_redis_index.database.vendors import VENDORS
from django_redis_index.models import Feed
from django_redis_index.sync.mirror import primary


def check_backends(app_configs: AppConfigs = None, **kwargs: object) -> list[CheckMessage]:
    if conf.faults() or not conf.settings().enabled:
        return []
    found: list[CheckMessage] = []
    for connection in connections.all():
        refusal = connection.vendor in VENDORS and backends.refusal(connection)
        if refusal and declarations(app_configs):
            found.append(warning(15, f"{refusal[0]} So its reads use SQL.", refusal[1]))
        mirrored = (
            router.allow_migrate_model(connection.alias, each.model) for each in declarations(app_configs)
        )
        closed = primary(connection.alias) == connection.alias and not router.allow_migrate_model(
            connection.alias, Feed
        )
        closed = closed and not backends.tenant_finder(connection)  # its tenants may share a log
        if connection.vendor in VENDORS and closed and any(mirrored):
            message = f"A router keeps the change log off {connection.alias!r}, so its reads use SQL."
            hint = (
                'Have allow_migrate() return True for the app "django_redis_index" there, and run `migrate`.'
            )
            found.append(warning(16, message, hint))
    return found
