"""Checks that connect: `migrate` and `check --database` run them. All warn, so none blocks its own fix."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from django.core.checks import CheckMessage
from django.db import Error, connections, router

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index.checks.project import AppConfigs, declarations, warning
from django_redis_index.database import feeds, inspecting, privileges
from django_redis_index.database.connection import Database
from django_redis_index.database.feeds import FeedState
from django_redis_index.database.vendors import VENDORS, database_of
from django_redis_index.exceptions import NotServed
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import measuring
from django_redis_index.sync import removal
from django_redis_index.sync.mirror import Mirror, locate, primary

_OLDEST_REDIS = (6, 2)
_MAX_ALIKE = 5


def check_databases(
    app_configs: AppConfigs = None, databases: Sequence[str] | None = None, **kwargs: object
) -> list[CheckMessage]:
    found: list[CheckMessage] = []
    for alias in databases if databases and not conf.faults() else ():
        if connections[alias].vendor in VENDORS and primary(alias) == alias:
            database = database_of(connections[alias])
            try:
                found += _about_database(database, app_configs)
            except Error:  # it is away or half migrated, which is for Django to report
                database.recover()
            except Exception as error:
                contain(error, f"The checks of the database {alias!r} were cut short.", any_class=True)
    return found


@contextmanager
def _boundary(declaration: Declaration) -> Iterator[None]:
    try:
        yield
    except NotServed:  # not migrated yet, or another check reports the declaration
        pass
    except Error:
        raise
    except Exception as error:
        contain(error, f"The mirror of {declaration.label} could not be checked.", any_class=True)


def _located(database: Database, declared: Sequence[Declaration]) -> list[Mirror]:
    found = []
    with inspecting.one_look(database, declared):
        for declaration in declared:
            with _boundary(declaration):
                if router.allow_migrate_model(database.connection.alias, declaration.model):
                    found.append(locate(declaration, database, afresh=True))
    return found


def _about_database(database: Database, app_configs: AppConfigs) -> Iterator[CheckMessage]:
    alias = database.connection.alias
    located = _located(database, declarations(app_configs))
    for site in {mirror.log.feeds: mirror.site for mirror in located}.values():
        if lacking := privileges.lacking_for_log(database, site):
            message = f"The user of {alias!r} may not keep the change log, so reads use SQL."
            yield warning(8, message, f"Grant it {'; '.join(lacking)}.")
            return
    states = feeds.states(database, [mirror.log for mirror in located if not mirror.site.refusal])
    about: list[CheckMessage] = []
    for mirror in located:
        with _boundary(mirror.declaration):
            about += _about_mirror(mirror, states)
    yield from _shortened(about)
    if not app_configs and (left := removal.unclaimed(database)):
        message = f"{alias!r} still has a change log for {', '.join(left)}, which this code does not mirror."
        yield warning(9, message, "Once no older code runs, run `manage.py redis_index_remove --old`.")


def _shortened(messages: list[CheckMessage]) -> Iterator[CheckMessage]:
    """With a wildcard, one cause may concern a hundred models."""
    for id in dict.fromkeys(each.id for each in messages):
        first, *alike = (each for each in messages if each.id == id)
        if len(alike) >= _MAX_ALIKE and all(each.hint == first.hint for each in alike):
            first.msg, alike = f"{first.msg} The same goes for {len(alike)} more models.", []
        yield from [first, *alike]


def _about_mirror(mirror: Mirror, states: Mapping[str, FeedState]) -> Iterator[CheckMessage]:
    database, model, alias = mirror.database, mirror.declaration.model, mirror.alias
    if mirror.site.refusal and mirror.declaration.origin == "wildcard":
        return
    if mirror.site.refusal:
        hint = "Change that, or stop mirroring the model."
        yield warning(6, f"Reads from {alias!r} use SQL. {mirror.site.refusal}", hint, model)
        return
    state = states[mirror.log.feed]
    if state.exists and state.working:
        yield from _about_definers(mirror, state)
        return
    if mirror.log.triggers and (
        lacking := privileges.lacking_for_triggers(database, mirror.site, mirror.declaration)
    ):
        hint = (
            f"It needs {'; '.join(lacking)}. Or run `migrate` as a user who has that, "
            'or do without triggers: REDIS_INDEX = {"CAPTURE": "signals"}.'
        )
        yield warning(8, f"The user of {alias!r} may not create the triggers of {mirror}.", hint, model)
    else:
        group = mirror.declaration.group
        effect = f"CacheGroup({group!r}) computes every value" if group else "its reads use SQL"
        hint = (
            "`manage.py migrate` installs them, so ignore this if you are running it now. "
            "Then `manage.py redis_index_worker --once` builds what is missing."
        )
        yield warning(7, f"The triggers of {mirror} are missing, so {effect}.", hint, model)


def _about_definers(mirror: Mirror, state: FeedState) -> Iterator[CheckMessage]:
    for source, triggers in state.triggers.items():
        for user in triggers.other_definers:
            message = (
                f"The triggers of {mirror} run as {user}. Without that user, writes to {source.table} fail."
            )
            hint = "Run `manage.py migrate` as the site's own user, which takes them over."
            yield warning(13, message, hint, mirror.declaration.model)


def check_redis(databases: Sequence[str] | None = None, **kwargs: object) -> list[CheckMessage]:
    """Says nothing of a Redis that is away: `migrate` and tests need none."""
    if not databases or conf.faults() or not conf.settings().enabled:
        return []
    try:
        found = {message.id: message for info in measuring.servers() for message in _about_redis(info)}
    except Exception as error:
        contain(error, "Redis could not be checked.", any_class=True)
        return []
    return list(found.values())


def _about_redis(info: dict[str, object]) -> Iterator[CheckMessage]:
    if (policy := str(info.get("maxmemory_policy"))).startswith("allkeys-"):
        message = f"Redis's eviction policy is {policy}. Losing one key costs its mirror a whole rebuild."
        yield warning(10, message, "Set maxmemory-policy to noeviction or to a volatile-* policy.")
    version = tuple(int(part) for part in str(info.get("redis_version")).split(".")[:2] if part.isdecimal())
    if version and version < _OLDEST_REDIS:
        yield warning(11, f"Redis {info['redis_version']} is too old.", "Use Redis 6.2 or later, or Valkey.")
    elif info.get("cluster_enabled") and not conf.settings().cluster:
        yield warning(11, "Redis is a cluster, but the client is not.", 'Set REDIS_INDEX["CLUSTER"] to True.')
