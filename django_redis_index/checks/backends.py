"""The check of database backends that we have not studied. It does not connect."""

from django.core.checks import CheckMessage
from django.db import connections

from django_redis_index import conf
from django_redis_index.checks.project import AppConfigs, declarations, warning
from django_redis_index.database import backends
from django_redis_index.database.vendors import VENDORS


def check_backends(app_configs: AppConfigs = None, **kwargs: object) -> list[CheckMessage]:
    if conf.faults() or not conf.settings().enabled:
        return []
    found: list[CheckMessage] = []
    for connection in connections.all():
        refusal = connection.vendor in VENDORS and backends.refusal(connection)
        if refusal and declarations(app_configs):
            found.append(warning(15, f"{refusal[0]} So its reads use SQL.", refusal[1]))
    return found
