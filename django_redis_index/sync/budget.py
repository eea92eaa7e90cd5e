"""The memory budget of all mirrors, and which copies it goes to."""

from collections.abc import Collection, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from django_redis_index import conf
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store import measuring
from django_redis_index.store.free_memory import room_for
from django_redis_index.store.ledger import Record, Share, Summary
from django_redis_index.sync import watching
from django_redis_index.sync.mirror import Mirror

#: Of `maxmemory`, unless MIRROR_BYTES is set. The rest is for rebuilds and the caches.
DEFAULT_SHARE = 0.75
#: A table takes the place of a copy only if it saves this many times as much for its bytes.
_MARGIN = 2
#: A copy is measured this often, and no longer than the second figure at a time.
MEASURE_EVERY, _MEASURING_SECONDS = 240.0, 0.25
#: A table that nobody has read for this long saves nothing, and nor does an account that nobody has reviewed.
IDLE_SECONDS = 900.0
_GUESS_SECONDS = 24 * 3600.0
#: What Redis takes for a row besides its text, and for an entry of a sorted index.
_ROW_BYTES, _ENTRY_BYTES = 90, 130
#: A summary has at most so many optional shares, so that a review can read those of a thousand tenants.
_SUMMED_SHARES = 8


class Spending(NamedTuple):
    admitted: Sequence[Mirror]
    evicted: Sequence[Mirror] = ()
    #: The idle accounts whose optional copies must go. Any other sees to its own.
    evicted_accounts: Sequence[str] = ()
    left: float = float("inf")  # bytes


class _Claim(NamedTuple):
    owner: Mirror | str | None
    share: Share
    factor: int

    def rank(self) -> tuple[bool, float, int]:
        """Those that stay come first, then those that save most for their bytes, then the smallest."""
        size, worth = self.share.size, self.share.worth
        return worth is not None, -(worth or 0) * self.factor / max(1, size), size


def total(limit: measuring.Limit | None) -> int | None:
    """None if there is no budget."""
    given = conf.settings().mirror_bytes
    return int(limit.total * DEFAULT_SHARE) if given is None and limit else given


class Budget:
    """As one account sees it. The copies of `chosen` stay, whatever they save."""

    def __init__(self, records: Mapping[Mirror, Record], chosen: Collection[Mirror], now: float) -> None:
        self._records, self._chosen, self._now = records, chosen, now

    def spend(self, wishes: Sequence[Mirror], elsewhere: Mapping[str, Summary]) -> Spending:
        """Which of the `wishes` may be copied, and which copies must go."""
        if (room := total(measuring.limit())) is None or not self._records:
            return Spending(wishes)
        copies = self._copies()
        self._measure(copies)
        for mirror in wishes:
            record = self._records[mirror]
            if not record.size or self._now - record.sized >= _GUESS_SECONDS:
                record.size, record.sized = _guess(mirror), self._now
        claims = [
            claim for account, summary in elsewhere.items() for claim in self._claims_of(account, summary)
        ]
        claims += (_Claim(each, self._share(each), _MARGIN) for each in copies)
        claims += (_Claim(each, self._share(each), 1) for each in wishes)
        refused = []
        for claim in sorted(claims, key=_Claim.rank):
            if claim.share.worth is None or claim.share.size <= room:
                room -= claim.share.size
            else:
                refused.append(claim.owner)
        evicted = [each for each in copies if each in refused]
        admitted = self._fitting([each for each in wishes if each not in refused], evicted)
        return Spending(admitted, evicted, [each for each in refused if isinstance(each, str)], room)

    def summary(self) -> Summary:
        claims = sorted((_Claim(None, self._share(each), 1) for each in self._copies()), key=_Claim.rank)
        optional = [each.share for each in claims if each.share.worth is not None]
        step = len(optional) // _SUMMED_SHARES + 1
        groups = (optional[at : at + step] for at in range(0, len(optional), step))
        shares = [Share(sum(s.size for s in own), sum(s.worth or 0 for s in own)) for own in groups]
        return Summary(self._now, sum(each.share.size for each in claims if each.share.worth is None), shares)

    def _copies(self) -> list[Mirror]:
        return [each for each, record in self._records.items() if record.state == "copied"]

    def _share(self, mirror: Mirror) -> Share:
        record = self._records[mirror]
        worth = max(0.0, record.worth) if self._now - record.read < IDLE_SECONDS else 0.0
        return Share(record.size, None if mirror in self._chosen else worth)

    def _claims_of(self, account: str, summary: Summary) -> list[_Claim]:
        claims = [_Claim(None, Share(summary.fixed, None), 1)]
        if self._now - summary.noted < IDLE_SECONDS:
            return claims + [_Claim(None, each, _MARGIN) for each in summary.optional]
        size = sum(each.size for each in summary.optional)
        return claims + [_Claim(account, Share(size, 0.0), 1)] * bool(size)

    def _measure(self, copies: Sequence[Mirror]) -> None:
        deadline = monotonic() + _MEASURING_SECONDS
        for mirror in sorted(copies, key=lambda each: self._records[each].sized):
            record = self._records[mirror]
            if self._now - record.sized >= MEASURE_EVERY and monotonic() < deadline:
                live = [head.live for head in mirror.store.look() if head.live]
                record.size, record.sized = sum(measuring.memory(live).values()), self._now

    def _fitting(self, wishes: Sequence[Mirror], evicted: Sequence[Mirror]) -> list[Mirror]:
        """Redis may hold much else, so the budget does not show that they have room."""
        found, freed = [], sum(self._records[each].size for each in evicted)
        for mirror in wishes:
            free, size = room_for(mirror.store), self._records[mirror].size
            if free.drops_caches or size < free.spare + freed:
                freed -= size
                found.append(mirror)
        return found


def _guess(mirror: Mirror) -> int:
    """The bytes of a copy that is not there, by the table's first rows."""
    rows, database = mirror.table.page(mirror.database, None, 100), mirror.database
    each = len(encode(rows)) // max(1, len(rows)) + _ROW_BYTES + _ENTRY_BYTES * len(mirror.layout.sorted)
    return max(1, each * mirror.table.count(database, watching.UNASKED_ROWS))
