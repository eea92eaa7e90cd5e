"""The memory budget of all mirrors, and which copies it goes to."""

from collections.abc import Collection, Mapping, Sequence
from time import monotonic

from django_redis_index import conf
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store import ledger, measuring
from django_redis_index.store.free_memory import room_for
from django_redis_index.store.ledger import Record, Share
from django_redis_index.sync import watching
from django_redis_index.sync.mirror import Mirror

#: Of `maxmemory`, unless MIRROR_BYTES is set. The rest is for rebuilds and the caches.
DEFAULT_SHARE = 0.75
#: A table takes the place of a copy only if it saves this many times as much for its bytes.
_MARGIN = 2
#: A copy is measured this often, and no longer than the second figure at a time.
MEASURE_EVERY, _MEASURING_SECONDS = 240.0, 0.25
#: What a table has saved counts for this long after its last read.
_WORTH_SECONDS = 3600.0
_GUESS_SECONDS = 24 * 3600.0
#: What Redis takes for a row besides its text, and for an entry of a sorted index.
_ROW_BYTES, _ENTRY_BYTES = 90, 130


def total(limit: measuring.Limit | None) -> int | None:
    """None if there is no budget."""
    given = conf.settings().mirror_bytes
    return int(limit.total * DEFAULT_SHARE) if given is None and limit else given


def spend(
    records: Mapping[Mirror, Record],
    chosen: Collection[Mirror],
    wishes: Sequence[Mirror],
    now: float,
    max_age: float,
) -> tuple[Sequence[Mirror], Sequence[Mirror]]:
    """Which of one place's `wishes` may be copied, and which copies must go. Those in `chosen` stay.

    What other places have noted of their copies counts for `max_age` seconds.
    """
    if (room := total(measuring.limit())) is None or not records:
        return wishes, ()
    copies = [each for each, record in records.items() if record.state == "copied"]
    _measure({each: records[each] for each in copies}, now)
    for each in wishes:
        if not records[each].size or now - records[each].sized > _GUESS_SECONDS:
            records[each].size, records[each].sized = _guess(each), now

    def share(mirror: Mirror) -> Share:
        record = records[mirror]
        worth = max(0.0, record.worth) if now - record.read < _WORTH_SECONDS else 0.0
        return Share(record.size, None if mirror in chosen else worth)

    held, sample = {each: share(each) for each in copies}, next(iter(records))
    others = ledger.shares_elsewhere(sample.place, list(held.values()), now, max_age)
    granted = _allot(held, {each: share(each) for each in wishes}, others, room)
    evicted = [each for each in copies if each not in granted]
    free = room_for(sample.store)
    spare, admitted = free.spare + sum(records[each].size for each in evicted), []
    for each in filter(granted.__contains__, wishes):
        if free.drops_caches or records[each].size < spare:
            spare -= records[each].size
            admitted.append(each)
    return admitted, evicted


def _measure(copies: Mapping[Mirror, Record], now: float) -> None:
    deadline = monotonic() + _MEASURING_SECONDS
    for mirror, record in sorted(copies.items(), key=lambda pair: pair[1].sized):
        if now - record.sized >= MEASURE_EVERY and monotonic() < deadline:
            live = [head.live for head in mirror.store.look() if head.live]
            record.size, record.sized = sum(measuring.memory(live).values()), now


def _guess(mirror: Mirror) -> int:
    """The bytes of a copy that is not there, by the table's first rows."""
    rows, database = mirror.table.page(mirror.database, None, 100), mirror.database
    each = len(encode(rows)) // max(1, len(rows)) + _ROW_BYTES + _ENTRY_BYTES * len(mirror.layout.sorted)
    return max(1, each * mirror.table.count(database, watching.UNASKED_ROWS))


def _allot(
    held: Mapping[Mirror, Share], wished: Mapping[Mirror, Share], others: Sequence[Share], room: int
) -> set[Mirror | None]:
    """Those that stay come first, then those that save most for their bytes, then the smallest."""
    claims: list[tuple[Mirror | None, Share, int]] = [
        *((mirror, share, _MARGIN) for mirror, share in held.items()),
        *((None, share, _MARGIN) for share in others),
        *((mirror, share, 1) for mirror, share in wished.items()),
    ]

    def rank(claim: tuple[Mirror | None, Share, int]) -> tuple[bool, float, int]:
        _, share, factor = claim
        return share.worth is not None, -(share.worth or 0) * factor / max(1, share.size), share.size

    granted = set()
    for mirror, share, _ in sorted(claims, key=rank):
        if share.worth is None or share.size <= room:
            room -= share.size
            granted.add(mirror)
    return granted
