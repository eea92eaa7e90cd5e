"""Taking mirrors away: their triggers, their part of the log and their keys. Reads stay right throughout."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from django.db import Error

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index._wording import old_copies
from django_redis_index.database import feeds, origin
from django_redis_index.database.connection import Database
from django_redis_index.database.site import FEED
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.schema import registry
from django_redis_index.store import cached_answers, cached_pages, differences, housekeeping, ledger, tallies
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.sync import rebuild
from django_redis_index.sync.estimate import trial_base
from django_redis_index.sync.mirror import Mirror, home, key_base, locate


class Removal(NamedTuple):
    what: str
    run: Callable[[], int]  # returns the number of keys removed


def _is_named(feed: str, labels: Sequence[str]) -> bool:
    model = feeds.split_name(feed)[1].partition(":")[0].lower()
    names = (model, model.partition(".")[0], feed.partition(":")[0].lower())
    return not labels or any(label.lower() in names for label in labels)


def _located(database: Database) -> Iterator[Mirror]:
    for declaration in registry.everything():
        try:
            yield locate(declaration, database, afresh=True)
        except NotServed:  # it has no tables here
            continue
        except Error:
            raise
        except Exception as error:  # `--all` still finds its feed, by its name
            contain(error, f"The tables of {declaration.label} were not examined.", any_class=True)


def _is_claimed(feed: str) -> bool:
    return any(each.label == feeds.split_name(feed)[1] for each in registry.everything())


def unclaimed(database: Database) -> list[str]:
    """The feeds of models and cache groups that this code does not mirror."""
    return [feed for feed in feeds.tables_by_feed(database) if not _is_claimed(feed)]


def _known(database: Database, every_schema: bool = False) -> list[str]:
    """Unless asked for, another tenant's feeds are left out."""
    ours = [mirror.log.feed for mirror in _located(database)]
    listed = [feed for feed in feeds.tables_by_feed(database) if every_schema or not _is_claimed(feed)]
    return sorted({*ours, *listed})


def require_known(databases: Sequence[Database], labels: Sequence[str]) -> None:
    known = [feed for database in databases for feed in _known(database)]
    for label in labels:
        if not any(_is_named(feed, [label]) for feed in known):
            names = ", ".join(sorted({feeds.split_name(feed)[1].partition(":")[0] for feed in known}))
            raise RedisIndexError(f"No mirror matches {label!r}. There are mirrors of: {names or 'nothing'}.")


def _whole(database: Database, feed: str) -> Removal:
    return Removal(f"the mirror, triggers and log of {feed}", partial(remove, database, feed))


def whole(database: Database, labels: Sequence[str]) -> list[Removal]:
    """The mirrors with these labels, declared or not. With no label, all of every schema."""
    known = _known(database, every_schema=not labels)
    return [_whole(database, feed) for feed in known if _is_named(feed, labels)]


def old(database: Database, labels: Sequence[str]) -> list[Removal]:
    """What only other code uses: other fingerprints, spare triggers and whole feeds. Partial copies too."""
    left = dict.fromkeys([*unclaimed(database), *feeds.orphaned(database)])
    found = [_whole(database, feed) for feed in left if _is_named(feed, labels)]
    found += (each for feed, each in _orphaned_keys(database) if feed not in left and _is_named(feed, labels))
    for mirror in _located(database):
        if not _is_named(mirror.log.feed, labels):
            continue
        base, ours = mirror.store.base, {mirror.store.fingerprint}
        if others := set().union(*housekeeping.fingerprints(base).values()) - ours:
            what = f"{old_copies(len(others))} of {mirror.log.feed}"
            found.append(Removal(what, partial(housekeeping.retire, base, ours)))
        if any(head.next for head in mirror.store.look()) and not rebuild_lock(base).held():
            what = f"the partial copy of an interrupted rebuild of {mirror.log.feed}"
            found.append(Removal(what, partial(_discard, mirror)))
        if feeds.spare_triggers(database, mirror.log):
            what = f"triggers that {mirror.log.feed} no longer uses"
            found.append(Removal(what, partial(_drop_spare_triggers, mirror)))
    return found


def _orphaned_keys(database: Database) -> Iterator[tuple[str, Removal]]:
    """A tenant's own log goes with its schema, and then only Redis knows that it had mirrors."""
    server = database.server()
    for base, noted in housekeeping.homes(conf.settings().key_prefix).items() if server else ():
        place, _, schema = noted.partition(" ")
        if place == home(database, server) and not database.has_schema(schema):
            feed = f"{schema}.{base.partition('{')[2].rpartition(':')[0]}"
            yield (
                feed,
                Removal(f"the keys of {feed}, whose schema is gone", partial(housekeeping.erase, base)),
            )


def _discard(mirror: Mirror) -> int:
    rebuild.discard(mirror)
    return 0


def shared() -> list[Removal]:
    """What belongs to no one mirror."""
    found = [Removal("the cached pages", cached_pages.erase)] if cached_pages.usage() else []
    if (
        cached_answers.usage()[0]
        or tallies.last_weeks()
        or any(hour.totals or hour.routes for hour in tallies.last_day())
    ):
        what = "the shared cache and the adviser's counts"
        found.append(Removal(what, lambda: cached_answers.erase() + tallies.erase()))
    if differences.keys():
        found.append(Removal("the results of the comparisons with SQL", differences.erase))
    if ledger.keys():
        found.append(Removal("the figures on what each table saves and costs", ledger.erase))
    return found


def _drop_spare_triggers(mirror: Mirror) -> int:
    feeds.drop_spare_triggers(mirror.database, mirror.log)
    return 0


def remove(database: Database, feed: str) -> int:
    """Triggers first, or readers would rebuild what was just removed. The feed last, so a rerun finds it."""
    feeds.pause(database, feed)
    feeds.empty(database, feed)
    schema, label = feeds.split_name(feed)
    place = (database, schema, origin.read(database, database.quote(FEED)))
    try:
        keys = sum(housekeeping.erase(base(label, *place)) for base in (key_base, trial_base))
    except NotServed as refusal:
        raise RedisIndexError(
            f"The triggers of {feed} are gone, but its keys are not. {refusal.reason} "
            "Run this again once Redis can be reached."
        ) from refusal
    # A declared model keeps its feed, paused: with CAPTURE "signals" its writers still log, and must prune.
    if not _is_claimed(feed) or not database.has_schema(schema):
        feeds.remove(database, feed)
    return keys
