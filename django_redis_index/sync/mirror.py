"""A mirror: one declaration on one database. This module finds it and keeps it."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from math import inf
from time import monotonic

from django.db import DEFAULT_DB_ALIAS, Error, connections, router
from django.db.models import Model

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index._logging import FAULTS
from django_redis_index._process import owned
from django_redis_index.database import feeds, inspecting
from django_redis_index.database.connection import Database
from django_redis_index.database.log import Log
from django_redis_index.database.site import FEED, Site
from django_redis_index.database.table import Table
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotBuilt, NotServed, RedisIndexError, Unsupported
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.layout import Layout, digest
from django_redis_index.store.failures import Failure
from django_redis_index.store.state import Store
from django_redis_index.sync.lease import Lease
from django_redis_index.sync.usage import Usage

_RETRY_SECONDS, _LONGEST_RETRY = 2.0, 120.0
#: Shorter, since this process does not deliver its writes to a table that it takes for missing.
_LONGEST_MISSING = 16.0
_LOCATE_ALL_SECONDS = 3600.0
#: A process that has so many, as with many tenants, makes no more ahead of their use.
_MANY_MIRRORS = 2000


def key_base(name: str, database: Database, schema: str, origin: str | None) -> str:
    """The start of a key, up to inside its hash tag. Tests, tenants and shards each get their own."""
    return f"{conf.settings().key_prefix}:{{{name}:{_account(database, schema, origin)}"


def _account(database: Database, schema: str, origin: str | None) -> str:
    return digest(*_names(database, schema), *filter(None, [origin]))


def _names(database: Database, schema: str) -> list[object]:
    return [database.connection.alias, database.identity(), schema, conf.cache_alias().get("KEY_PREFIX")]


def home(database: Database, server: str) -> str:
    """What the mirrors of all schemas of one database have in common."""
    return digest(*_names(database, ""), server)


class Mirror:
    def __init__(self, declaration: Declaration, database: Database, site: Site) -> None:
        self.declaration, self.site = declaration, site
        self.alias: str = database.connection.alias
        self.layout = Layout(declaration, site.dialect)
        self.log = Log(declaration, site)
        self.table = Table(self.layout, site, database)
        self.store = Store(self.layout, key_base(declaration.label, database, site.schema, site.origin))
        #: Noted in Redis, so that its keys can be found once its schema is gone.
        self.home = f"{home(database, site.server)} {site.schema}" if site.server else ""
        #: The catalogue is asked again from this time.
        self.trusted_until = inf
        self.refused_seconds = _RETRY_SECONDS
        #: Until this time it is taken to have too many rows to do without an index.
        self.large_until = 0.0
        self.lease = Lease(self.store)
        #: What the mirrors have in common that one statement can poll.
        self.place = digest(*_names(database, site.tables[FEED]), site.origin, str(database.scope()))
        #: When this process last read each of those.
        self.last_reads = _read.setdefault(self.place, {})
        #: Its schema's part of the ledger. A table that tenants share is in many places, and in one account.
        self.account = _account(database, site.schema, site.origin)
        #: Per replica's connection, whether it reads the same tables.
        self.reached_by: dict[Hashable, bool] = {}
        #: The last batch of the log when this process counted its rows.
        self.counted_at_batch = 0
        #: The failures that Redis did not note, or may evict, by whether they are a rebuild's.
        self.own_failures: dict[bool, Failure] = {}
        #: Why reads use SQL while its upkeep goes on in slices.
        self.unfinished_because: NotServed | None = None
        #: The unfinished generations that this process has found to be within a reader's budget.
        self.approved_rebuild: bytes | None = None
        #: What this process has not handed in to the ledger yet.
        self.usage = Usage()
        #: "watched" or "resting", where the ledger has last said that the table has stepped back.
        self.state = ""
        #: The copy with the model's earlier indexes, while it serves in this one's place, and until when that
        #: choice holds. Such a copy is never rebuilt.
        self.earlier: Mirror | None = None
        self.settled_until, self.is_earlier = 0.0, False

    def __str__(self) -> str:
        return self.log.feed + ("" if self.alias == "default" else f" on {self.alias!r}")

    def stores_like(self, other: "Mirror") -> bool:
        mine, theirs = (
            (each.store.base, each.store.fingerprint, each.log.triggers) for each in (self, other)
        )
        return mine == theirs

    def recheck_soon(self) -> None:
        """Something has failed that may mean that its tables are not what they were."""
        self.trusted_until = min(self.trusted_until, monotonic() + _RETRY_SECONDS)

    @property
    def database(self) -> Database:
        return database_of(connections[self.alias])


_known: dict[tuple[Declaration, str, Hashable], Mirror] = owned({})
_read: dict[str, dict[Mirror, float]] = owned({})
#: Per place, when the declarations that nobody has used are looked for again.
_all_located: dict[str, float] = owned({})
#: Tables that are missing: when they are looked for again, and how long the wait after that is.
_retry_at: dict[tuple[Declaration, str, Hashable], tuple[float, float]] = owned({})


def primary(alias: str) -> str:
    """The database whose mirror serves reads from `alias`."""
    given = connections.settings.get(alias) or connections[alias].settings_dict  # Django's error if unknown
    return conf.settings().replicas.get(alias) or given["TEST"]["MIRROR"] or alias


def locate(declaration: Declaration, database: Database, *, afresh: bool = False) -> Mirror:
    """The mirror for this connection as it is now. Asks the catalogue once per process."""
    key = (declaration, database.connection.alias, database.session_key())
    known = _known.get(key)
    if known and not afresh and monotonic() < known.trusted_until:
        return known
    if declaration.faults:
        fault = declaration.faults[0]
        raise Unsupported(f"{declaration.label}: {fault.message}", fault.hint)
    site, (due, wait) = None, _retry_at.get(key, (0.0, _RETRY_SECONDS))
    # Without triggers, a write that took the tables for missing would never be logged.
    if afresh or monotonic() >= due or conf.settings().capture == "signals":
        site = inspecting.site_of(database, declaration, afresh=afresh or bool(known or due))
        if site and (unknown := database.backend_refusal()):
            site = replace(site, refusal=" ".join(unknown))
        _retry_at[key] = (
            (0, _RETRY_SECONDS) if site else (monotonic() + wait, min(_LONGEST_MISSING, 2 * wait))
        )
    if site is None:
        _known.pop(key, None)
        reason = f"The tables of {declaration.label} or of django_redis_index are missing on {key[1]!r}."
        raise NotBuilt(reason, "Run `manage.py migrate`. A router must allow both apps there.")
    try:
        mirror = _known[key] = known if known and known.site == site else Mirror(declaration, database, site)
    except FAULTS as error:
        raise Unsupported(f"{declaration.label} cannot be mirrored: {error!r}") from error
    if known and mirror is not known:
        known.last_reads.pop(known, None)
    mirror.trusted_until = inf
    if site.refusal or site.origin is None:  # that seldom changes, so we ask ever less often
        mirror.trusted_until = monotonic() + mirror.refused_seconds
        mirror.refused_seconds = min(_LONGEST_RETRY, 2 * mirror.refused_seconds)
    return mirror


def located() -> list[Mirror]:
    """The mirrors that this process has used."""
    return list(_known.values())


def located_on(alias: str) -> list[Mirror]:
    return [each for each in located() if each.alias == alias]


def known_among(mirrors: Iterable[Mirror], database: Database) -> Mirror | None:
    """One of these that this connection would find as it is now."""
    alias, session = database.connection.alias, database.session_key()
    return next((each for each in mirrors if _known.get((each.declaration, alias, session)) is each), None)


def all_beside(sample: Mirror) -> list[Mirror]:
    """Every mirror that one statement can poll along with this one, which the connection has just found."""
    database, now = sample.database, monotonic()
    if now > _all_located.get(sample.place, 0) and len(_known) < _MANY_MIRRORS:
        _all_located[sample.place] = now + _LOCATE_ALL_SECONDS
        for declaration in registry.everything():
            try:
                if write_alias(declaration.model) == sample.alias:
                    locate(declaration, database)
            except NotServed:
                continue
            except Error:
                raise
            except Exception as error:
                contain(error, f"The tables of {declaration.label} were not examined.", any_class=True)
    session = database.session_key()
    found = (_known.get((each, sample.alias, session)) for each in registry.everything())
    return [each for each in found if each and each.place == sample.place and not each.site.refusal]


def invalidate() -> None:
    """Have every mirror located anew, as after a migration."""
    _known.clear()
    _read.clear()
    _all_located.clear()
    _retry_at.clear()
    inspecting.forget()


def write_alias(model: type[Model], using: str | None = None, hints: dict[str, Model] | None = None) -> str:
    """A mirror follows the database that is written, even where reads go to a replica."""
    if not (using or hints or router.routers):
        return primary(DEFAULT_DB_ALIAS)
    try:
        chosen = using or router.db_for_write(model, **hints or {})
    except Exception:  # a router may forbid writing, as in a GET
        chosen = router.db_for_read(model, **hints or {})
    return primary(chosen)


def database_for(model: type[Model], using: str | None = None) -> Database:
    """The one that this model's mirror follows."""
    return database_of(connections[write_alias(model, using)])


def select(labels: Iterable[str] = (), using: str | None = None) -> list[tuple[Declaration, Database]]:
    """What a command works on: each named model, on `using` or else where the router writes it."""
    labels = [_without_schema(label, using) for label in labels]
    return [
        (declaration, database_for(declaration.model, using))
        for declaration in registry.select(labels)
        if labels or not using or router.allow_migrate_model(primary(using), declaration.model)
    ]


def _without_schema(label: str, using: str | None) -> str:
    """The commands print names such as public.shop.Product. Another tenant's name must not select ours."""
    schema, plain = feeds.split_name(label)
    if schema:
        declaration = registry.select([plain])[0]
        name = locate(declaration, database_for(declaration.model, using)).log.feed
        if feeds.split_name(name)[0] != schema:
            raise RedisIndexError(
                f"No mirrored model matches {label!r}, because this connection reaches {name}. "
                f"Run the command for the tenant {schema!r}, or name {plain} alone."
            )
    return plain
