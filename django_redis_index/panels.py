"""A django-debug-toolbar panel. List "django_redis_index.panels.RedisIndexPanel" in DEBUG_TOOLBAR_PANELS."""

import asyncio
import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from debug_toolbar.panels import Panel
from debug_toolbar.settings import get_config
from debug_toolbar.utils import get_stack_trace, get_template_info, render_stacktrace
from django import dispatch
from django.core.exceptions import EmptyResultSet
from django.http import HttpRequest
from django.utils.translation import gettext, gettext_lazy, override

from django_redis_index import _context, signals
from django_redis_index._orm.frames import module_of
from django_redis_index.dashboard.wording import with_code
from django_redis_index.pages.visits import visit_of

__all__ = ["RedisIndexPanel"]

#: Further reads of one request are counted, and not listed.
_MAX_LISTED = 500
_MAX_SQL = 5000
#: The code that lies between the line that reads and this panel.
_PLUMBING = (Path(__file__).parent, Path(dispatch.__file__).parent)
_SIGNALS = (signals.read_served, signals.read_fell_back)
_SOURCES = {
    "memory": gettext_lazy("local cache"),
    "indexes": gettext_lazy("Redis indexes"),
    "remembered": gettext_lazy("shared cache"),
    "sql": gettext_lazy("SQL"),
}


class RedisIndexPanel(Panel):
    """Lists a request's reads: who answered, the plan or the reason, and the index to add."""

    title = gettext_lazy("Redis index")
    template = "django_redis_index/panel.html"
    is_async = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reads: list[dict[str, Any]] = []
        self._totals: dict[str, float] = dict.fromkeys((*_SOURCES, "none", "groups", "ms"), 0)
        self._memory: dict[str, float] = {}
        self._unlisted = 0
        self._page: dict[str, str] = {}
        self._task: asyncio.Task[object] | None = None

    @property
    def nav_subtitle(self) -> str:
        stats = self.get_stats()
        if not stats:
            return ""
        parts = [
            gettext("page: %(outcome)s") % stats["page"] if stats["page"] else "",
            _by_source(stats),
            gettext("cache groups: %(groups)d") % stats if stats["groups"] else "",
        ]
        return gettext("%(reads)s in %(ms).2fms") % {
            "reads": ", ".join(filter(None, parts)),
            "ms": stats["ms"],
        }

    def enable_instrumentation(self) -> None:
        # Only for this request, so that a toolbar which is installed but hidden costs nothing.
        _context.update(panel=self)
        with suppress(RuntimeError):  # there is no event loop
            self._task = asyncio.current_task()
        for signal in _SIGNALS:
            signal.connect(self._note)
        signals._group_read.connect(self._note_group)
        signals.page_answered.connect(self._note_page)

    def disable_instrumentation(self) -> None:
        for signal in _SIGNALS:
            signal.disconnect(self._note)
        signals._group_read.disconnect(self._note_group)
        signals.page_answered.disconnect(self._note_page)
        _context.update(panel=None)
        self._task = None

    def _note(self, sender: Any, using: str, duration: float, sql: Callable[[], str], **details: Any) -> None:
        if _context.current().panel is not self:  # another request's read
            return
        source = details.get("source", "sql")
        self._totals[source] += 1
        self._memory = {
            name: details[name] for name in ("hit_rate", "size") if name in details
        } or self._memory
        told = {name: details.get(name) or "" for name in ("plan", "code")} | _why(details)
        self._list(duration, sql, model=sender._meta.label, using=using, source=source, **told)

    def _note_group(self, group: str, outcome: str, duration: float, **details: Any) -> None:
        if _context.current().panel is self:
            self._totals["groups"] += 1
            self._list(duration, str, model=group, using="default", source=outcome, **_why(details))

    def _note_page(self, **details: Any) -> None:
        if _context.current().panel is self:
            self._page = {name: details[name] for name in ("outcome", "code")} | _why(details)

    def _list(self, duration: float, sql: Callable[[], str], **read: str) -> None:
        self._totals["ms"] += duration * 1000
        if len(self._reads) >= _MAX_LISTED:
            self._unlisted += 1
            return
        origin = {"stack": render_stacktrace(_callers(self._task)), "template": get_template_info()}
        self._reads.append({"ms": duration * 1000, "sql": _as_text(sql), **origin, **read})

    def generate_stats(self, request: HttpRequest, response: object) -> None:
        if visit := visit_of(request):  # the toolbar's middleware comes after ours, which has not decided yet
            page = dict(zip(("outcome", "code", "reason", "hint"), visit.outcome[:4], strict=True))
            self._page = page | _why(page)
        listed = {"reads": self._reads, "unlisted": self._unlisted, "page": self._page}
        self.record_stats({**listed, **self._memory, **self._totals})

    def generate_server_timing(self, request: HttpRequest, response: object) -> None:
        with override(None):  # a header takes only ASCII
            title = f"Redis index: {_by_source(self._totals)}"
        self.record_server_timing("reads", title, self._totals["ms"])


def _by_source(totals: dict[str, float]) -> str:
    return ", ".join(
        f"{name}: {totals[each]}" for each, name in _SOURCES.items() if totals[each] or each == "sql"
    )


def _why(details: dict[str, Any]) -> dict[str, str]:
    """As HTML."""
    return {name: with_code(details.get(name) or "") for name in ("reason", "hint")}


def _as_text(sql: Callable[[], str]) -> str:
    try:
        text = sql()
    except EmptyResultSet:
        return gettext("No row can match.")
    except Exception:  # compiling may ask the database, which an event loop must not
        return ""
    return text if len(text) <= _MAX_SQL else f"{text[:_MAX_SQL]}…"


def _callers(request: "asyncio.Task[object] | None") -> list[Any]:
    """The stack down to the line that asked, without the package's own frames."""
    frames = [*(_awaiting(request) if request else ()), *get_stack_trace()]
    return [each for each in frames if not any(map(Path(each[0]).is_relative_to, _PLUMBING))]


def _awaiting(request: "asyncio.Task[object]") -> Iterator[tuple[str, int, str, str, None]]:
    """Where an async request waits. Its reads may run in a thread, whose own stack lacks the view."""
    config, coroutine = get_config(), request.get_coro()
    hidden = tuple(f"{each}." for each in config["HIDE_IN_STACKTRACES"] or ())
    # A coroutine that is running awaits nothing, and is on the stack anyway.
    while config["ENABLE_STACKTRACES"] and (awaited := getattr(coroutine, "cr_await", None)):
        frame, coroutine = getattr(coroutine, "cr_frame", None), awaited
        if frame and not f"{module_of(frame)}.".startswith(hidden):
            path, line = frame.f_code.co_filename, frame.f_lineno
            yield path, line, frame.f_code.co_name, linecache.getline(path, line).strip(), None
