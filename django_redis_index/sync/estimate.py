"""The memory that a mirror would take, from a small trial copy that is weighed and removed."""

from base64 import b64encode
from hashlib import shake_128
from itertools import zip_longest
from secrets import token_bytes
from typing import NamedTuple
from uuid import UUID

from django_redis_index._context import maintenance
from django_redis_index.columns.column import Row
from django_redis_index.database.connection import Database
from django_redis_index.database.site import Site
from django_redis_index.database.table import Table
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.layout import Key, Layout
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store import housekeeping, measuring
from django_redis_index.store.locks import Lock, rebuild_lock
from django_redis_index.store.state import FILLED, Store
from django_redis_index.sync import rebuild, watching
from django_redis_index.sync.mirror import Mirror, key_base, locate
from django_redis_index.sync.rebuild import AlreadyRunning, keep, require_autocommit

#: Weighed at this many rows and at twice as many, where Redis's hash tables are equally full.
STAGE_ROWS = 6000
_HIDDEN = ("text", "json", "binary", "array", "hstore", "uuid", "integer")
_LONG = 10**6  # a smaller number is seldom a secret


class CannotWeigh(RedisIndexError):
    pass


class Estimate(NamedTuple):
    rows: int
    weighed: int  # the rows of the trial copy
    memory: dict[str, int]  # empty if it would be only watched
    why_watched: str = ""  # where that is not what its declaration says


class _Scrambled(Table):
    """An estimate comes before the user has named the secrets, so its trial copy scrambles what could be one.

    Equal values stay equal, and each keeps its size. The key and the indexed columns stay as they are.
    """

    def __init__(self, layout: Layout, site: Site, database: Database) -> None:
        super().__init__(layout, site, database)
        declaration, self._salt = layout.declaration, token_bytes()
        indexes = declaration.options.get("indexes", ())
        asked = {declaration.field(name) for each in indexes for name in each._names}
        self._hidden = [
            each.codec.kind in _HIDDEN and not (each in layout.pk or each.many or each.field in asked)
            for each in layout.columns
        ]

    def page(self, database: Database, after: Key | None, size: int) -> list[Row]:
        return [
            [self._hide(value) if hidden else value for value, hidden in zip_longest(row, self._hidden)]
            for row in super().page(database, after, size)
        ]

    def _hide(self, value: object) -> object:
        if isinstance(value, list):
            return list(map(self._hide, value))
        if isinstance(value, dict):
            return {key: self._hide(each) for key, each in value.items()}
        if isinstance(value, bytes):
            return shake_128(self._salt + value).digest(len(value))
        if isinstance(value, UUID):
            return UUID(bytes=shake_128(self._salt + value.bytes).digest(16))
        if isinstance(value, int) and value >= _LONG:
            least = 10 ** (len(str(value)) - 1)
            return least + int.from_bytes(shake_128(b"%b%d" % (self._salt, value)).digest(16)) % least
        if isinstance(value, str):
            text = encode(value)[1:-1]
            return b64encode(shake_128(self._salt + text).digest(len(text))).decode()[: len(text)]
        return value


def trial_base(label: str, database: Database, schema: str, origin: str | None) -> str:
    return key_base(f"{label}~trial", database, schema, origin)


@maintenance()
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
    trial.table = _Scrambled(trial.layout, real.site, database)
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
    copy = [head.next for head in store.look() if head.next]
    stages: list[tuple[int, dict[str, int]]] = []
    while position != FILLED and len(stages) < 2:
        for _ in range(stage_rows // rebuild.PAGE_ROWS):
            if position != FILLED:
                position = rebuild.fill_page(trial, copy, position, lambda rows: keep(lock))
        stages.append((store.rows(copy), measuring.memory(copy)))
    return stages
