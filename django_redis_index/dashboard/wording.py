"""States, jobs and reports in the user's language."""

import re
from collections.abc import Iterator

from django.contrib import messages
from django.utils.formats import number_format
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext, gettext_lazy, ngettext

from django_redis_index.dashboard.jobs import Job
from django_redis_index.dashboard.tasks import Copied
from django_redis_index.drift import Report
from django_redis_index.sync.status import OLD_COPIES, UNFINISHED

STATES = {
    "ready": gettext_lazy("Ready"),
    "shadow": gettext_lazy("In shadow"),
    "resting": gettext_lazy("Resting"),
    "differed": gettext_lazy("Answers differed"),
    "behind": gettext_lazy("Behind"),
    "building": gettext_lazy("Building"),
    "broken": gettext_lazy("Broken"),
    "not-built": gettext_lazy("Not built"),
    "left-alone": gettext_lazy("Left alone"),
    "unsupported": gettext_lazy("Unsupported"),
    "disabled": gettext_lazy("Disabled"),
    "redis-away": gettext_lazy("Redis is unavailable"),
    "redis-full": gettext_lazy("Redis is full"),
    "redis-error": gettext_lazy("Redis refuses commands"),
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
    OLD_COPIES: gettext_lazy("Old copies"),
}


def _number(count: int) -> str:
    return number_format(count, force_grouping=True)


def with_code(text: str) -> str:
    """HTML, in which what stood between backticks is code."""
    parts = enumerate(re.split("`([^`]+)`", text))
    return format_html_join(
        "", "{}", ([format_html("<code>{}</code>", each) if at % 2 else each] for at, each in parts)
    )


def level(job: Job) -> int:
    """Of a job that has ended, as `django.contrib.messages` has them."""
    report, copied = job.report, job.copied
    if job.error:
        return messages.ERROR
    if (
        job.state != "done"
        or (copied and copied.outside)
        or (report and not (report.clean or report.repaired))
    ):
        return messages.WARNING
    return messages.INFO if report and report.watched else messages.SUCCESS


def outcome(job: Job) -> str:
    """How far the job is, or how it ended."""
    if job.state == "running":
        if job.total is None:
            return gettext("Counting rows…")
        counts = {"done": _number(job.done), "total": _number(job.total)}
        return ngettext("%(done)s of %(total)s row", "%(done)s of %(total)s rows", job.total) % counts
    if job.state != "done":
        return {
            "failed": gettext("Failed: %s") % job.error,
            "stopped": gettext("Stopped before its end."),
            "lost": gettext("Its web process ended, or lost touch with Redis. Start it again."),
        }[job.state]
    if job.report is None:
        return " ".join(_copies(job.copied or Copied(job.done)))
    return " ".join(_findings(job.report))


def outcome_with_code(job: Job) -> str:
    """For a page. Only an error names a command: any other backtick is part of a row's primary key."""
    names_a_command = job.error or (job.report and job.report.broken)
    return with_code(outcome(job)) if names_a_command else outcome(job)


def _not_checked() -> str:
    return gettext("Other rows, leaderboard totals and stray index entries were not checked.")


def _copies(copied: Copied) -> Iterator[str]:
    if copied.watched:
        yield gettext("The table is only watched, so no row was copied to Redis.")
        return
    yield ngettext("Copied %s row to Redis.", "Copied %s rows to Redis.", copied.rows) % _number(copied.rows)
    if copied.outside:
        yield ngettext(
            "%s row does not meet the mirror’s condition, and stays out of Redis.",
            "%s rows do not meet the mirror’s condition, and stay out of Redis.",
            copied.outside,
        ) % _number(copied.outside)
    if copied.repaired:
        yield gettext("Copying alone would have left something wrong, so the whole mirror was repaired.")
    if copied.partial:
        yield _not_checked()


def _findings(report: Report) -> Iterator[str]:
    if report.watched:
        yield gettext("Nothing was compared, because Redis holds none of this table’s rows.")
        return
    checked = ngettext("Checked %s row.", "Checked %s rows.", report.checked) % _number(report.checked)
    yield report.broken or checked
    yield from _faults(report)
    if parts := [*report.fields, *report.indexes]:
        yield gettext("The differences are in %s.") % ", ".join(parts)
    if report.clean:
        yield gettext("No difference from SQL was found.")
    elif report.repaired:
        yield gettext("Repaired by a rebuild.") if report.rebuilt else gettext("Repaired.")
    elif report.rebuilt:
        yield gettext("A rebuild did not repair it.")
    else:
        yield (
            gettext("Resync the selection to mend that.")
            if report.partial
            else gettext("Press Repair to mend that.")
        )
    if report.partial:
        yield _not_checked()


def _faults(report: Report) -> Iterator[str]:
    if count := report.missing:
        text = ngettext("%s row is missing from Redis", "%s rows are missing from Redis", count)
        yield _fault(text, count, report.pks.get("missing"))
    if count := report.stale:
        text = ngettext("%s row differs from SQL", "%s rows differ from SQL", count)
        yield _fault(text, count, report.pks.get("stale"))
    if count := report.orphaned:
        text = ngettext("%s row is only in Redis", "%s rows are only in Redis", count)
        yield _fault(text, count, report.pks.get("orphaned"))
    if count := report.index_faults:
        text = ngettext("%s index entry is wrong", "%s index entries are wrong", count)
        yield _fault(text, count, report.pks.get("index"))
    if count := report.score_faults:
        yield _fault(
            ngettext("%s leaderboard total is wrong", "%s leaderboard totals are wrong", count), count
        )
    if count := report.unsettled:
        busy = ngettext(
            "%s total changed too often to be checked", "%s totals changed too often to be checked", count
        )
        yield _fault(busy, count)


def _fault(text: str, count: int, pks: list[object] | None = None) -> str:
    examples = f" (pk {', '.join(map(str, pks))}{', …' * (count > len(pks))})" if pks else ""
    return f"{text % _number(count)}{examples}."
