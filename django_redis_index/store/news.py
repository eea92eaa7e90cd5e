"""A mirror has news once it gets a commit that other mirrors may lack. A note in its head says since when.

Another mirror has that commit too if its lease is younger than the note, or rests on the same poll.
"""

from collections.abc import Sequence

from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.state import Store
from django_redis_index.store.transport import transport

NO_POLL = b"-"
#: Per store, the note and the one that it has replaced.
Notes = list[tuple[Store, list[bytes]]]


def announce(stores: Sequence[Store], poll: bytes = NO_POLL, looked: int = 0, untold: bool = False) -> Notes:
    """Call it before the rows are written. `looked` is Redis's time just before the poll.

    `untold`: no writer has voided the lease, so the commit is probably another program's.
    """
    calls = [Call(scripts.NEWS, (each.live[0].head,), (poll, looked, int(untold))) for each in stores]
    return list(zip(stores, transport().run(calls), strict=True))


def retract(notes: Notes) -> None:
    """Every mirror has the commit now, or has lost its lease."""
    if calls := [Call(scripts.NEWS, (each.live[0].head,), tuple(both)) for each, both in notes if both[0]]:
        transport().run(calls)
