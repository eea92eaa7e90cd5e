"""A drift check from start to end, and its repair."""

import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import Any

from msgspec import DecodeError

from django_redis_index._context import maintenance
from django_redis_index.database.log import BATCH_ROWS
from django_redis_index.drift import entry_checks, row_checks
from django_redis_index.drift.answer_checks import check_answers
from django_redis_index.drift.audit import MAX_SYNCED, Audit, pk_named
from django_redis_index.drift.report import Report
from django_redis_index.drift.score_checks import Scores
from django_redis_index.exceptions import NotBuilt, NotServed
from django_redis_index.schema.layout import Key
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store import auditing, housekeeping
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync import watching
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.rebuild import prepare, refuse_unfit, reindex, require_autocommit
from django_redis_index.sync.status import LastCheck, why_left_alone
from django_redis_index.sync.syncing import sync

PAGE_ROWS = 1000
_ATTEMPTS = 3
_RUNS = 20  # stretches of the table in a sample

Progress = Callable[[int], object]
Drifted = dict[bytes, Key | None]


def check_drift(
    *models: object, using: str | None = None, repair: bool = False, sample: int | None = None
) -> list[Report]:
    """Compare mirrors with SQL, and return one report for each. Live writes raise no false alarm.

    Takes model classes and "app" or "app.Model" labels; with none, it checks every mirror. `sample`
    compares only that many rows. Raises `RedisIndexError` if a mirror cannot be checked. A table that
    a wildcard leaves alone has no report.
    """
    return [
        check(mirrors.locate(declaration, database, afresh=True), repair=repair, sample=sample)
        for declaration, database in mirrors.select(map(label_of, models), using)
        if not why_left_alone(declaration, database)
    ]


def label_of(model: Any) -> str:
    if not (isinstance(model, str) or (isinstance(model, type) and hasattr(model, "_meta"))):
        raise TypeError(f'Expected a model class or a label such as "shop.Product", not {model!r}.')
    return model if isinstance(model, str) else str(model._meta.concrete_model._meta.label)


@maintenance()
def check(
    mirror: Mirror,
    *,
    repair: bool = False,
    sample: int | None = None,
    pks: Iterable[object] | None = None,
    progress: Progress = lambda done: None,
) -> Report:
    """Check the whole mirror, a sample, or the rows with these `pks`. `progress` gets the rows done."""
    if sample is not None and (type(sample) is not int or sample < 1):
        raise ValueError(f"sample must be a number of rows, 1 or more, not {sample!r}.")
    require_autocommit(mirror.database, "check_drift")
    refuse_unfit(mirror)
    keys = None if pks is None else [row_checks.key_of(mirror, pk) for pk in pks]
    report, drifted = _examine(mirror, sample, keys, progress, repair)
    if repair and not report.clean:
        report = _repair(mirror, report, drifted, progress)
    if report.repaired or not (report.partial or report.watched):
        record = {each.name: getattr(report, each.name, None) for each in fields(LastCheck)}
        with suppress(NotServed):  # a full Redis can still be checked
            housekeeping.save_check(
                mirror.store.base, mirror.store.fingerprint, encode(record | {"time": datetime.now(UTC)})
            )
    return report


def _examine(
    mirror: Mirror, sample: int | None, keys: list[Key] | None, progress: Progress, may_build: bool = False
) -> tuple[Report, Drifted]:
    chosen = keys is not None
    for _ in range(_ATTEMPTS):
        try:
            audit = Audit(mirror)
            if mirror.store.watches:
                return replace(audit.report, watched=True), {}
            if keys is None and sample and mirror.table.count(mirror.database, sample + 1) > sample:
                keys = _sample(audit, sample)
            if keys is None:
                _check_all(audit, progress)
            else:
                _check_some(audit, keys, progress, strays=chosen)
        except auditing.Moved:
            continue
        except DecodeError:
            return Report(str(mirror), broken="A stored row is damaged, and blocks catch-up."), {}
        except NotBuilt as refusal:
            if not (may_build or any(v.live for v in mirror.store.look())):
                raise
            return Report(str(mirror), broken=refusal.reason), {}
        except Exception as error:
            if watching.watch_after(mirror, error):
                continue
            raise
        return audit.report, audit.drifted
    raise auditing.Moved


def _check_all(audit: Audit, progress: Progress) -> None:
    mirror, after = audit.mirror, None
    boards = [Scores(audit, board) for board in audit.layout.boards]
    while page := mirror.table.page(mirror.database, after, PAGE_ROWS):
        row_checks.check_page(audit, page)
        for board in boards:
            board.add(page)
        after = audit.layout.pk_of(page[-1])
        progress(audit.report.checked)
    # Totals first: the sooner they are read, the fewer have moved.
    for board in boards:
        board.finish()
    held = [auditing.census(each).sizes[each.rows] for each in audit.generations]
    quiet = audit.was_quiet()
    for each, size in zip(audit.generations, held, strict=True):
        if not quiet or size != audit.explained[each.rows]:
            row_checks.find_orphans(audit, each)
    for each in audit.generations:
        entry_checks.find_strays(audit, each, quiet)
    entry_checks.find_unlisted(audit)
    if quiet and audit.report.clean:
        check_answers(audit)
    audit.follow()  # none of this counts if the generation went away meanwhile


def _check_some(audit: Audit, keys: list[Key], progress: Progress, strays: bool) -> None:
    layout, mirror = audit.layout, audit.mirror
    audit.report.partial = True
    for chunk in auditing.chunks(dict.fromkeys(keys), PAGE_ROWS):
        found = mirror.table.fetch(mirror.database, chunk)
        row_checks.check_page(audit, found)
        names = set(layout.names(found))
        absent = {name: pk for pk in chunk if (name := layout.name(pk)) not in names}
        row_checks.recheck(audit, absent)
        for each in audit.generations if strays else ():
            entry_checks.find_strays_of(audit, each, [*names, *absent])
        audit.report.checked += len(absent)
        progress(audit.report.checked)


def _sample(audit: Audit, size: int) -> list[Key]:
    """Half at random from Redis, to find orphans, and half in runs from SQL, to find missing rows."""
    layout, mirror, share = audit.layout, audit.mirror, -(-size // (2 * len(audit.generations)))
    drawn = [pair for each in audit.generations for pair in auditing.random_rows(each, share).items()]
    random.shuffle(drawn)
    chosen = dict.fromkeys(filter(None, (pk_named(layout, *pair) for pair in drawn[: size // 2])))
    starts = [*list(chosen)[: _RUNS - 1], None]
    for runs_left, after in zip(range(len(starts), 0, -1), starts, strict=True):
        goal = len(chosen) + (size - len(chosen)) // runs_left
        while len(chosen) < goal and (
            page := mirror.table.page(mirror.database, after, min(PAGE_ROWS, goal - len(chosen)))
        ):
            chosen |= dict.fromkeys(map(layout.pk_of, page))
            after = layout.pk_of(page[-1])
    return list(chosen)


def would_move_totals(mirror: Mirror, report: Report) -> bool:
    """A sync moves a leaderboard by the difference from the stored row, which it may never have counted."""
    ranked = {column.name for board in mirror.layout.boards for column in board.uses}
    return bool(ranked and (report.missing or report.orphaned or ranked & report.fields.keys()))


def _repair(mirror: Mirror, report: Report, drifted: Drifted, progress: Progress) -> Report:
    """Sync the rows if that can be enough, or else rebuild. Either way the whole mirror is checked again."""
    pks = [pk for pk in drifted.values() if pk]
    harmless = report.score_faults or not would_move_totals(mirror, report)
    if 0 < len(pks) == len(drifted) <= MAX_SYNCED and not report.index_faults and harmless:
        with suppress(DecodeError, NotServed):
            for chunk in auditing.chunks(pks, BATCH_ROWS):
                sync(mirror, mirror.store.live, chunk)
            if _examine(mirror, None, None, progress)[0].clean:
                return replace(report, repaired=True)
    for view in mirror.store.look():
        if view.live:  # it is known to be wrong, so SQL answers until the new one is ready
            mirror.store.mark_broken(view.live, "a drift check found it wrong")
    mirror = prepare(mirror.declaration, mirror.database)
    reindex(mirror, progress)
    return replace(report, rebuilt=True, repaired=_examine(mirror, None, None, progress)[0].clean)
