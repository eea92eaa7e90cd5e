"""Lets a deploy's new models be built unasked, once the user has run `reindex` for others of their kind.

The first `reindex` stays the user's own decision, and so does the first for the models of a wildcard.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from django_redis_index.database import feeds
from django_redis_index.database.connection import DDL_PATIENCE, Database
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import backoff
from django_redis_index.sync.mirror import Mirror


def adopt(database: Database, new_mirrors: Sequence[Mirror], all_located_mirrors: Sequence[Mirror]) -> None:
    """Mark the new feeds as wanted whose kin in the same log and schema are."""
    declarations = {mirror.log.feed: mirror.declaration for mirror in all_located_mirrors}
    places = defaultdict(list)
    for mirror in new_mirrors:
        places[mirror.log.feeds, mirror.site.schema].append(mirror)
    adopted = []
    for new in places.values():
        # None stands for a model that only other code mirrors, as under its name before this deploy.
        built = map(declarations.get, feeds.wanted_beside(database, new[0].log))
        evidence = [each for each in built if not (each and each.model._meta.auto_created)]
        if any(each and _is_by_wildcard(each) for each in evidence):
            adopted += new
        elif evidence:
            adopted += (mirror for mirror in new if not _is_by_wildcard(mirror.declaration))
    feeds.want(database, [mirror.log for mirror in adopted], DDL_PATIENCE)
    with suppress(NotServed):
        for mirror in adopted:
            backoff.reset(mirror)  # a reader that came before `migrate` has told all to wait for `reindex`


def _is_by_wildcard(declaration: Declaration) -> bool:
    """The table that Django makes for a many-to-many field counts as its model does."""
    if declaration.group:
        return False
    owner = declaration.model._meta.auto_created
    return ((owner and registry.find(owner)) or declaration).origin == "wildcard"
