"""How much more the Redis of a mirror can take."""

from math import inf
from time import monotonic, sleep
from typing import NamedTuple

from django_redis_index.exceptions import RedisRefused
from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.state import Store
from django_redis_index.store.transport import transport

_FREEING_SECONDS = 0.25


class FreeMemory(NamedTuple):
    #: The bytes left below `maxmemory`. Infinite if there is no limit, or Redis does not say.
    free: float = inf
    #: The part of those that a copy may take.
    spare: float = inf
    #: At its limit Redis drops only keys that expire, so there may be more room than it shows.
    drops_caches: bool = False
    #: At its limit Redis drops any key, and it has done so.
    evicts: bool = False


class NoRoom(RedisRefused):
    def __init__(self) -> None:
        super().__init__("Redis has no room for it below maxmemory.")


def is_lack_of_room(error: Exception) -> bool:
    return isinstance(error, NoRoom) or (isinstance(error, RedisRefused) and "'maxmemory'" in error.reason)


def reserve(limit: int) -> int:
    """What copies leave free, for the writes and the answers of the mirrors that are there."""
    return max(1_000_000, limit // 32)


def room_for(store: Store) -> FreeMemory:
    """On the fullest of its nodes. Keys that were just unlinked are given a moment to go."""
    calls, deadline = (
        [Call(scripts.FREE_MEMORY, (each.head,), ()) for each in store.live],
        monotonic() + _FREEING_SECONDS,
    )
    while True:
        nodes = [dict(line.decode().split(":") for line in reply) for reply in transport().run(calls)]
        limited = [each for each in nodes if int(each.get("maxmemory", 0)) and "used_memory" in each]
        if monotonic() > deadline or not any(
            int(each.get("lazyfree_pending_objects", 0)) for each in limited
        ):
            return min(map(_room, limited), default=FreeMemory())
        sleep(0.005)


def _room(info: dict[str, str]) -> FreeMemory:
    limit, policy = int(info["maxmemory"]), info.get("maxmemory_policy", "")
    free = limit - int(info["used_memory"]) + int(info.get("mem_not_counted_for_evict", 0))
    evicts = policy.startswith("allkeys") and int(info.get("evicted_keys", 0)) > 0
    return FreeMemory(free, free - reserve(limit), policy.startswith("volatile"), evicts)


def require_room(store: Store, *, for_rows: bool) -> None:
    """Raises NoRoom before Redis would refuse the writes of other mirrors, or evict their keys."""
    room = room_for(store)
    if (room.spare if for_rows else room.free) <= 0 and not room.drops_caches:
        raise NoRoom
