"""Removes copies that no reviewer has a mirror for: those of other code, and those of an idle tenant."""

from collections.abc import Mapping

from django_redis_index._logging import logger
from django_redis_index.database import feeds
from django_redis_index.schema import registry
from django_redis_index.store import housekeeping, ledger
from django_redis_index.store.ledger import Summary
from django_redis_index.store.state import Head
from django_redis_index.sync import payoff
from django_redis_index.sync.mirror import Mirror, key_base
from django_redis_index.sync.payoff import Step


def retire_unused(looks: Mapping[Mirror, list[Head]], seconds: float) -> None:
    """Other code's copies that nobody has used for so long, of one account's mirrors and other feeds."""
    for mirror, (head, *_) in looks.items():
        _retire(mirror.log.feed, mirror.store.base, head, seconds)
    if looks:
        sample = next(iter(looks))
        _retire_undeclared(sample, looks[sample][0].time, seconds)


def _retire_undeclared(sample: Mirror, time: int, seconds: float) -> None:
    database, site = sample.database, sample.site
    declared = {each.label for each in registry.everything()}
    for feed in feeds.beside(database, sample.log):
        if (label := feeds.split_name(feed)[1]) not in declared:
            base = key_base(label, database, site.schema, site.origin)
            _retire(feed, base, Head(time, b"", housekeeping.head_fields(base), b"", None, None), seconds)


def _retire(feed: str, base: str, head: Head, seconds: float) -> None:
    for fingerprint, partitions in head.fingerprints.items():
        unused_for = (head.time - int(head.own(b"seen", fingerprint) or head.time)) / 1e6
        if fingerprint != head.fingerprint and unused_for > seconds:
            housekeeping.retire_one(base, fingerprint, partitions)
            logger.info("Removed other code's copy of %s, unused for %d minutes.", feed, unused_for / 60)


def vacate(account: str, summary: Summary, step: Step, now: float) -> None:
    """Remove an idle account's optional copies. Its next reader finds them lost, and only watches them."""
    if (used := ledger.last_use(account)) > summary.noted:  # a small tenant's turn to review is rare
        ledger.summarize(account, Summary(used, summary.fixed, summary.optional))
        return
    records = {feed: each for feed, each in ledger.records(account).items() if each.copy}
    copies = {feed: record.copy for feed, record in records.items() if record.copy}
    for record in records.values():
        payoff.take(record, step, now)
        record.copy = None
    ledger.save(account, records)
    for feed, (base, fingerprint) in copies.items():
        housekeeping.retire_one(base, fingerprint.encode(), 1)
        logger.info("%s is now %s, as %s.", feed, step.state, step.why)
    ledger.summarize(account, Summary(summary.noted, summary.fixed, []))
