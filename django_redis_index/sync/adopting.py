"""Lets a deploy's new models be built unasked, once the user has run `reindex` for others of their kind.

The first `reindex` stays the user's own decision, and so does the first for the models of a wildcard.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress

from django_redis_index.database import feeds
from django_redis_index.database.connection import DDL_PATIENCE, Database
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import state
from django_redis_index.store.state import Head
from django_redis_index.sync import backoff, watching
from django_redis_index.sync.mirror import Mirror


def adopt(database: Database, new_mirrors: Sequence[Mirror], all_located_mirrors: Sequence[Mirror]) -> None:
    """Mark the new feeds as wanted whose kin in the same log and schema are."""
    declarations = {mirror.log.feed: mirror.declaration for mirror in all_located_mirrors}
    known = set(all_located_mirrors) - set(new_mirrors)
    places = defaultdict(list)
    for mirror in new_mirrors:
        places[mirror.log.feeds, mirror.site.schema].append(mirror)
    adopted = []
    for (log, schema), new in places.items():
        wanted = {feed for feed, is_wanted in feeds.beside(database, new[0].log).items() if is_wanted}
        # None stands for a model that only other code mirrors, as under its name before this deploy.
        built = map(declarations.get, wanted)
        evidence = [each for each in built if not (each and each.model._meta.auto_created)]
        beside = [each for each in known if (each.log.feeds, each.site.schema) == (log, schema)]
        if evidence and _has_built_a_wildcard(beside, wanted):
            adopted += new
        elif evidence:
            adopted += (mirror for mirror in new if not _is_by_wildcard(mirror.declaration))
    feeds.want(database, [mirror.log for mirror in adopted], DDL_PATIENCE)
    with suppress(NotServed):
        for mirror in adopted:
            backoff.reset(mirror)  # a reader that came before `migrate` has told all to wait for `reindex`


def _has_built_a_wildcard(mirrors: Sequence[Mirror], wanted: Container[str]) -> bool:
    """Whether most of its models were built as a wildcard's. Only Redis tells them from once named ones."""
    kin = [
        each
        for each in mirrors
        if _is_by_wildcard(each.declaration)
        and not (each.declaration.model._meta.auto_created or each.site.refusal)
    ]
    with suppress(NotServed):
        looks = state.look([each.store for each in kin if each.log.feed in wanted])
        return 2 * sum(_was_unasked(head) for head, *_ in looks) > len(kin)
    return False


def _was_unasked(head: Head) -> bool:
    live = filter(None, (head.own(b"live", each) for each in head.fingerprints))
    return any(head.own(b"choice", each) != watching.ASKED_FOR.encode() for each in live)


def _is_by_wildcard(declaration: Declaration) -> bool:
    """The table that Django makes for a many-to-many field counts as its model does."""
    if declaration.group:
        return False
    owner = declaration.model._meta.auto_created
    return ((owner and registry.find(owner)) or declaration).origin == "wildcard"
