"""The memory that a mirror would take, from a small trial copy that is weighed and removed."""

from typing import NamedTuple

from django_redis_index.database.connection import Database
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import housekeeping, measuring
from django_redis_index.store.locks import Lock, rebuild_lock
from django_redis_index.store.state import FILLED, Store
from django_redis_index.sync import rebuild, watching
from django_redis_index.sync.mirror import Mirror, key_base, locate
from django_redis_index.sync.rebuild import AlreadyRunning, keep, require_autocommit

#: Weighed at this many rows and at twice as many, where Redis's hash tables are equally full.
STAGE_ROWS = 6000


class CannotWeigh(RedisIndexError):
    pass


class Estimate(NamedTuple):
    rows: int
    weighed: int  # the rows of the trial copy
    memory: dict[str, int]  # empty if it would be only watched
    why_watched: str = ""  # where that is not what its declaration says


def trial_base(label: str, database: Database, schema: str, origin: str | None) -> str:
    return key_base(f"{label}~trial", database, schema, origin)


def estimate(declaration: Declaration, database: Database, stage_rows: int) -> Estimate:
    """Installs no trigger, and leaves the real mirror alone."""
    require_autocommit(database, "redis_index_reindex")
    real = locate(declaration, database, afresh=True)
    rebuild.refuse_unfit(real)
    if (why := watching.why_too_large(real)) or declaration.watched:
        return Estimate(0, 0, {}, why)
    rows = real.table.count(database)
    # In one partition: Redis packs small keys tightly, which would flatter many partitions.
    whole = Declaration(
        declaration.model, declaration.options | {"partitions": 1}, declaration.group, declaration.origin
    )
    trial = Mirror(whole, database, real.site)
    trial.store = Store(
        trial.layout, trial_base(declaration.label, database, real.site.schema, real.site.origin)
    )
    lock = rebuild_lock(trial.store.base)
    if not lock.take_unless_alive():
        raise AlreadyRunning(f"{real} is being estimated by another process. Wait for it.")
    try:
        try:
            housekeeping.retire(trial.store.base)  # what a killed run left
            stages = _weigh(trial, lock, stage_rows)
        except Exception as error:
            if not (watching.is_ours_to_choose(real) and watching.is_about_the_rows(error)):
                raise
            return Estimate(0, 0, {}, watching.why_not_copied(error))
        finally:
            housekeeping.retire(trial.store.base)
    finally:
        lock.release()
    (few, light), (more, heavy) = stages[0], stages[-1]
    if not heavy:
        raise CannotWeigh("This Redis forbids MEMORY USAGE. Estimate on another, such as a local one.")
    # By the growth between the stages: an index over few values has stopped growing, and rows have not.
    further = max(0, rows - more) / (more - few) if more > few else 0
    memory = {name: size + int(max(0, size - light[name]) * further) for name, size in heavy.items()}
    return Estimate(rows, more, memory)


def _weigh(trial: Mirror, lock: Lock, stage_rows: int) -> list[tuple[int, dict[str, int]]]:
    store, position = trial.store, b""
    store.start(0, store.look()[0], b"0 trial", "")
    copy = [view.next for view in store.look() if view.next]
    stages: list[tuple[int, dict[str, int]]] = []
    while position != FILLED and len(stages) < 2:
        for _ in range(stage_rows // rebuild.PAGE_ROWS):
            if position != FILLED:
                position = rebuild.fill_page(trial, copy, position, lambda rows: keep(lock))
        stages.append((store.rows(copy), measuring.memory(copy)))
    return stages
