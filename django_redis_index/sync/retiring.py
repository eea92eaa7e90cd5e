"""Removes the copies that other code has built, once no process has used them for a day."""

from collections.abc import Mapping

from django_redis_index._logging import logger
from django_redis_index.database import feeds
from django_redis_index.store import housekeeping
from django_redis_index.store.state import Head
from django_redis_index.sync import payoff, removal
from django_redis_index.sync.mirror import Mirror, key_base


def retire_unused(looks: Mapping[Mirror, list[Head]]) -> None:
    """For all the mirrors of one place, and for the models there that this code no longer mirrors."""
    for mirror, (head, *_) in looks.items():
        _retire(mirror.log.feed, mirror.store.base, head)
    for sample, (head, *_) in list(looks.items())[:1]:
        database, site = sample.database, sample.site
        for feed in removal.unclaimed(database):
            schema, label = feeds.split_name(feed)
            base = key_base(label, database, schema, site.origin)
            _retire(feed, base, Head(head.time, b"", housekeeping.head_fields(base), b"", None, None))


def _retire(feed: str, base: str, head: Head) -> None:
    for fingerprint, partitions in head.fingerprints.items():
        unused_for = (head.time - int(head.own(b"seen", fingerprint) or head.time)) / 1e6
        if fingerprint != head.fingerprint and unused_for > payoff.UNREAD_SECONDS:
            housekeeping.retire_one(base, fingerprint, partitions)
            logger.info(
                "Removed a copy of %s that other code had built, and nobody has used for a day.", feed
            )
