"""The Lua scripts, and a call to one."""

from hashlib import sha1
from importlib.resources import files
from typing import Any

from msgspec import Struct

Reply = list[Any]  # each script's file says what it holds


class Script:
    def __init__(self, name: str, *shared: str) -> None:
        folder = files("django_redis_index.store") / "lua"
        self.name = name
        self.source = b"".join((folder / f"{part}.lua").read_bytes() for part in ("_prelude", *shared, name))
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


class Call(Struct, frozen=True):
    script: Script
    keys: tuple[bytes, ...]
    args: tuple[Any, ...]  # bytes, str and int


LOOK, RENEW, MARK_BROKEN, EXAMINED = map(Script, ("look", "renew", "mark_broken", "examined"))
FAILURE, FREE_MEMORY = map(Script, ("failure", "free_memory"))
NEWS, AGING, EXTEND = map(Script, ("news", "aging", "extend"))
VERSIONS, JOURNAL, ANSWER_GET, TALLY = map(Script, ("versions", "journal", "answer_get", "tally"))
LEDGER_ADD, LEDGER_SET = map(Script, ("ledger_add", "ledger_set"))
ANSWER_SET = Script("answer_set", "_budget")
START, SWITCH, DISCARD, RETIRE = (
    Script(name, "_generations") for name in ("start", "switch", "discard", "retire")
)
TICKET, VOID, WRITE = (Script(name, "_voiding") for name in ("ticket", "void", "write"))
FETCH, PAGE, BOARD, VALUES, OVERLAP = (
    Script(name, "_reading") for name in ("fetch", "page", "board", "values", "overlap")
)
SEARCH, NEAR = (Script(name, "_reading", "_filtering") for name in ("search", "near"))
