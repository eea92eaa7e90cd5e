"""States, jobs and reports in the user's language."""

from collections.abc import Iterator

from django.utils.formats import number_format
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext, gettext_lazy, ngettext

from django_redis_index.dashboard.jobs import Job
from django_redis_index.dashboard.tasks import Copied
from django_redis_index.drift import Report
from django_redis_index.sync.status import UNFINISHED

STATES = {
    "ready": gettext_lazy("Ready"),
    "behind": gettext_lazy("Behind"),
    "building": gettext_lazy("Building"),
    "broken": gettext_lazy("Broken"),
    "not-built": gettext_lazy("Not built"),
    "left-alone": gettext_lazy("Left alone"),
    "unsupported": gettext_lazy("Unsupported"),
    "disabled": gettext_lazy("Disabled"),
    "redis-away": gettext_lazy("Redis is away"),
    "redis-error": gettext_lazy("Redis refuses"),
}
KINDS = {
    "check": gettext_lazy("Check"),
    "repair": gettext_lazy("Repair"),
    "rebuild": gettext_lazy("Rebuild"),
    "check-rows": gettext_lazy("Check of selected rows"),
    "resync-rows": gettext_lazy("Resync of selected rows"),
}
#: The parts of a mirror's memory that no declaration names.
PARTS = {
    "rows": gettext_lazy("Rows"),
    "the primary key": gettext_lazy("Primary key"),
    UNFINISHED: gettext_lazy("Unfinished rebuild"),
}


def _number(count: int) -> str:
    return number_format(count, force_grouping=True)


def with_code(text: str) -> str:
    """HTML, in which what stood between backticks is code."""
    parts = enumerate(text.split("`"))
    return format_html_join(
        "", "{}", ([format_html("<code>{}</code>", each) if at % 2 else each] for at, each in parts)
    )


def is_good(job: Job) -> bool:
    if job.state != "done" or (job.copied and job.copied.outside):
        return False
    return job.report is None or job.report.clean or job.report.repaired


def outcome(job: Job) -> str:
    """How far the job is, or how it ended."""
    done = _number(job.done)
    if job.state == "running":
        if job.total is None:
            return gettext("Counting rows…")
        return gettext("%(done)s of %(total)s rows") % {"done": done, "total": _number(job.total)}
    if job.state != "done":
        return {
            "failed": gettext("Failed: %s") % job.error,
            "stopped": gettext("Stopped before its end."),
            "lost": gettext("Its web process ended, or lost touch with Redis. Start it again."),
        }[job.state]
    if job.report is None:
        return " ".join(_copies(job.copied or Copied(job.done)))
    return " ".join(_findings(job.report))


def _copies(copied: Copied) -> Iterator[str]:
    yield ngettext("Copied %s row to Redis.", "Copied %s rows to Redis.", copied.rows) % _number(copied.rows)
    if copied.outside:
        yield ngettext(
            "%s is outside the mirror's condition.", "%s are outside the mirror's condition.", copied.outside
        ) % _number(copied.outside)
    if copied.repaired:
        yield gettext("They had drifted in a way that took a repair of the whole mirror.")


def _findings(report: Report) -> list[str]:
    checked = ngettext("Checked %s row.", "Checked %s rows.", report.checked) % _number(report.checked)
    lines = [report.broken or checked]
    for label, count, kind in (
        (gettext("Missing from Redis: %s"), report.missing, "missing"),
        (gettext("Stale: %s"), report.stale, "stale"),
        (gettext("Only in Redis: %s"), report.orphaned, "orphaned"),
        (gettext("Wrong index entries: %s"), report.index_faults, "index"),
        (gettext("Wrong scores: %s"), report.score_faults, ""),
        (gettext("Scores too busy to judge: %s"), report.unsettled, ""),
    ):
        if count:
            pks = [str(pk) for pk in report.pks.get(kind, ())]
            examples = f" (pk {', '.join(pks)}{', …' * (count > len(pks))})" if pks else ""
            lines.append(f"{label % _number(count)}{examples}.")
    if parts := [*report.fields, *report.indexes]:
        lines.append(gettext("It concerns %s.") % ", ".join(parts))
    if report.clean:
        lines.append(gettext("No drift."))
    elif report.repaired:
        lines.append(gettext("Repaired by a rebuild.") if report.rebuilt else gettext("Repaired."))
    elif report.rebuilt:
        lines.append(gettext("A rebuild did not repair it."))
    return lines
