"""A django-debug-toolbar panel. List "django_redis_index.panels.RedisIndexPanel" in DEBUG_TOOLBAR_PANELS."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from debug_toolbar.panels import Panel
from debug_toolbar.utils import get_stack_trace, get_template_info, render_stacktrace
from django.core.exceptions import EmptyResultSet
from django.http import HttpRequest
from django.utils.translation import gettext, gettext_lazy

from django_redis_index import _context, signals
from django_redis_index.pages.visits import visit_of

__all__ = ["RedisIndexPanel"]

#: Further reads of one request are counted, and not listed.
_MAX_LISTED = 500
_MAX_SQL = 5000
_PACKAGE = Path(__file__).parent
_SIGNALS = (signals.read_served, signals.read_fell_back)
_TOTAL_OF = {"indexes": "redis", "remembered": "redis"}


class RedisIndexPanel(Panel):
    """Lists a request's reads: who answered, the plan or the reason, and the index to add."""

    title = gettext_lazy("Redis index")
    template = "django_redis_index/panel.html"
    is_async = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reads: list[dict[str, Any]] = []
        self._totals: dict[str, float] = dict.fromkeys(("redis", "memory", "sql", "none", "groups", "ms"), 0)
        self._memory: dict[str, float] = {}
        self._unlisted = 0
        self._page: dict[str, str] = {}

    @property
    def nav_subtitle(self) -> str:
        stats = self.get_stats()
        if not stats:
            return ""
        parts = [
            gettext("page: %(outcome)s") % stats["page"] if stats["page"] else "",
            gettext("%(memory)d memory") if stats["memory"] else "",
            gettext("%(groups)d to cache groups") if stats["groups"] else "",
            gettext("%(redis)d Redis, %(sql)d SQL in %(ms).2fms"),
        ]
        return ", ".join(each % stats for each in parts if each)

    def enable_instrumentation(self) -> None:
        # Only for this request, so that a toolbar which is installed but hidden costs nothing.
        _context.update(panel=self)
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

    def _note(self, sender: Any, using: str, duration: float, sql: Callable[[], str], **details: Any) -> None:
        if _context.current().panel is not self:  # another request's read
            return
        source = details.get("source", "sql")
        self._totals[_TOTAL_OF.get(source, source)] += 1
        self._memory = {
            name: details[name] for name in ("hit_rate", "size") if name in details
        } or self._memory
        told = {name: details.get(name, "") for name in ("plan", "code", "reason", "hint")}
        self._list(duration, sql, model=sender._meta.label, using=using, source=source, **told)

    def _note_group(self, group: str, outcome: str, reason: str, duration: float, **details: Any) -> None:
        if _context.current().panel is self:
            self._totals["groups"] += 1
            self._list(duration, str, model=group, using="default", source=outcome, reason=reason)

    def _note_page(self, **details: Any) -> None:
        if _context.current().panel is self:
            self._page = {name: details[name] for name in ("outcome", "code", "reason", "hint")}

    def _list(self, duration: float, sql: Callable[[], str], **read: str) -> None:
        self._totals["ms"] += duration * 1000
        if len(self._reads) >= _MAX_LISTED:
            self._unlisted += 1
            return
        origin = {"stack": render_stacktrace(_callers()), "template": get_template_info()}
        self._reads.append({"ms": duration * 1000, "sql": _as_text(sql), **origin, **read})

    def generate_stats(self, request: HttpRequest, response: object) -> None:
        if visit := visit_of(request):  # the toolbar's middleware comes after ours, which has not decided yet
            self._page = dict(zip(("outcome", "code", "reason", "hint"), visit.outcome[:4], strict=True))
        listed = {"reads": self._reads, "unlisted": self._unlisted, "page": self._page}
        self.record_stats({**listed, **self._memory, **self._totals})

    def generate_server_timing(self, request: HttpRequest, response: object) -> None:
        title = "Redis index: {redis} from Redis, {memory} from memory and {sql} from SQL".format(
            **self._totals
        )
        self.record_server_timing("reads", title, self._totals["ms"])


def _as_text(sql: Callable[[], str]) -> str:
    try:
        text = sql()
    except EmptyResultSet:
        return gettext("No row can match.")
    except Exception:  # compiling may ask the database, which an event loop must not
        return ""
    return text if len(text) <= _MAX_SQL else f"{text[:_MAX_SQL]}…"


def _callers() -> list[Any]:
    """The stack down to the line that asked, without our own frames below it."""
    frames = list(get_stack_trace())
    ours = (at for at, frame in enumerate(frames) if Path(frame[0]).is_relative_to(_PACKAGE))
    return frames[: next(ours, None)]
