"""What follows a difference: its shape is left to SQL, cached answers go, and the operator is told."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distributions

import django
from django.db import connections

from django_redis_index import _boundary, signals
from django_redis_index._logging import logger
from django_redis_index.database import masking
from django_redis_index.exceptions import NotServed
from django_redis_index.query.reads import Read
from django_redis_index.query.references import Reference
from django_redis_index.query.verifying import quarantine
from django_redis_index.query.verifying.naming import shape_name
from django_redis_index.store import differences
from django_redis_index.store.differences import Difference
from django_redis_index.sync import tally
from django_redis_index.sync.mirror import Mirror

_MAX_SQL = 4000


def sound(read: Read, reference: Reference, mirrors: Sequence[Mirror], source: str, what: str) -> None:
    sql = masking.without_values(connections[read.alias].vendor, reference.sql())
    found = Difference(
        shape=shape_name(read),
        model=read.model._meta.label,
        tables=tuple(each.declaration.label for each in mirrors),
        source=source,
        what=what,
        sql=sql if len(sql) <= _MAX_SQL else f"{sql[: _MAX_SQL // 2]} … {sql[-_MAX_SQL // 2 :]}",
        time=datetime.now(UTC).replace(microsecond=0),
        software=_software(read.alias),
    )
    tally.counters.totals["differed"] += 1
    with suppress(NotServed):
        quarantine.add(found)
        for mirror in mirrors:  # or the wrong answer would still be in the caches after a release
            mirror.store.move_version()
    logger.error("An answer has differed from SQL's, and its shape is now left to SQL.\n%s", found.report())
    details = {"shape": found.shape, "source": source, "reason": what, "report": found.report()}
    _boundary.send(signals.answer_differed, read.model, using=read.alias, **details)


def _software(alias: str) -> str:
    connection = connections[alias]
    numbers = [each.version for each in distributions(name="django-redis-index")][:1]
    return (
        f"{' '.join(['django-redis-index', *numbers])} (build {differences.build()}), "
        f"Django {django.get_version()}, Python {platform.python_version()}, "
        f"{connection.display_name} {'.'.join(map(str, connection.get_database_version()))}, "
        f"backend {connection.settings_dict['ENGINE']}"
    )
