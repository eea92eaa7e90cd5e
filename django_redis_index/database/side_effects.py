"""Which other tables a write can reach: by a project's own triggers, a view, a partition or a cascade."""

import re
from collections import defaultdict
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

#: What was created by another process is known after at most this long.
KEPT_SECONDS = 60.0
_WORD = re.compile(r"\w+")
_WRITES = {"insert", "update", "delete", "merge", "truncate", "replace"}
_ANY_TABLE = {"execute", "prepare"}


class Link(NamedTuple):
    """Writing or calling `source` writes the table `target`, or runs `program`."""

    source: str
    target: str | None = None
    program: str | None = None
    on_delete: bool = False


def words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))


class SideEffects:
    """It goes by the names that a program mentions, so it may find too much, but not too little."""

    def __init__(self, links: Iterable[Link]) -> None:
        self.expires = monotonic() + KEPT_SECONDS
        self.links: dict[str, list[Link]] = defaultdict(list)
        for link in links:
            self.links[link.source.lower()].append(link)
        #: The tables on which a statement may do more than it says.
        self.triggered = {name for name, own in self.links.items() if not all(each.on_delete for each in own)}
        self._reached: dict[tuple[str, bool], list[frozenset[str]]] = {}

    def reaches(self, table: str, deleting: bool, other: str) -> bool:
        """Whether a write to `table` may change rows of `other` that the statement does not name."""
        if (table, deleting) not in self._reached:
            self._reached[table, deleting] = self._follow(table, deleting)
        name = words(other)
        return any(name <= each or each & _ANY_TABLE for each in self._reached[table, deleting])

    def _follow(self, table: str, deleting: bool) -> list[frozenset[str]]:
        """The words of every program or name by which something is written."""
        written, seen = [], set()
        waiting = [link for link in self.links.get(table, ()) if deleting or not link.on_delete]
        while waiting:
            if (link := waiting.pop()) in seen:
                continue
            seen.add(link)
            mentioned = words(link.target or link.program or "")
            if link.target or mentioned & (_WRITES | _ANY_TABLE):
                written.append(mentioned)
            waiting += [each for name, own in self.links.items() if words(name) <= mentioned for each in own]
        return written
