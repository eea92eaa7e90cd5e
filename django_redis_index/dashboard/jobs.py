"""Long work runs in a thread of the web process, and reports to Redis, where any process can see it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Event, Thread

import msgspec
from django.db import Error, connections
from django.http import HttpRequest
from django.utils.translation import get_language, gettext, override

from django_redis_index._logging import logger
from django_redis_index.dashboard.tasks import Copied, Progress, Work
from django_redis_index.drift import Report
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.store.job_records import JobSlot
from django_redis_index.sync.mirror import Mirror, locate

_REPORT_SECONDS = 0.5


class _Stopped(Exception):
    pass


@dataclass
class Job:
    kind: str  # check, repair, rebuild, resync-rows or check-rows
    user: str
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    state: str = "running"  # then done, failed, stopped or lost
    done: int = 0
    total: int | None = None
    report: Report | None = None
    copied: Copied | None = None
    error: str = ""

    def run(self, work: Work, progress: Progress = lambda done: None) -> None:
        """Do the work here and now, and note how it ended."""
        try:
            result = work(progress)
        except _Stopped:
            self.state = "stopped"
        except (RedisIndexError, Error) as error:
            self.error, self.state = str(error), "failed"
        except Exception as error:
            logger.exception("The admin's %s failed.", self.kind)
            self.error = unexpected(error)
            self.state = "failed"
        else:
            if isinstance(result, Copied):
                self.done, self.copied = result.rows, result
            else:
                self.done, self.report = result.checked, result
            self.state = "done"


def unexpected(error: Exception) -> str:
    """Its text may quote a row, and is for the log alone."""
    return gettext("An unexpected %s was raised. The site's log has the traceback.") % type(error).__name__


def user_of(request: HttpRequest) -> str:
    """Empty where Django's authentication does not know who is asking."""
    name = getattr(getattr(request, "user", None), "get_username", None)
    return str(name()) if name else ""


def latest(mirror: Mirror) -> Job | None:
    """None too while Redis is away, or if other code wrote the record."""
    with suppress(NotServed, msgspec.DecodeError):
        record, alive = JobSlot(mirror.store.base).read()
        job = msgspec.json.decode(record or b"", type=Job)
        if alive:  # until its slot is free, or the page would offer a job that is then refused
            job.state = "running"
        elif job.state == "running":
            job.state = "lost"
        return job
    return None


def stop(mirror: Mirror) -> None:
    JobSlot(mirror.store.base).ask_to_stop()


def start(mirror: Mirror, job: Job, work: Work, count: Callable[[], int]) -> None:
    """Returns at once. Raises RedisIndexError if Redis is away, or if the mirror has a job running."""
    slot = JobSlot(mirror.store.base)
    if not slot.take():
        raise RedisIndexError(gettext("A job is running on %s. Wait for it, or stop it.") % mirror)
    slot.report(msgspec.json.encode(job))
    logger.info("%r started a %s of %s in the admin.", job.user, job.kind, mirror)
    runner = _Runner(mirror, job, work, count)
    # Daemons, so that a deploy need not wait. A rebuild resumes, and the rest can be run again.
    Thread(target=runner.watch, args=(slot,), name=f"redis-index {mirror}", daemon=True).start()


@dataclass
class _Runner:
    mirror: Mirror
    job: Job
    work: Work
    count: Callable[[], int]
    stopping: Event = field(default_factory=Event)
    language: str | None = field(default_factory=get_language)  # the request's, which a thread lacks

    def watch(self, slot: JobSlot) -> None:
        """Reports apart from the work, so that one slow query does not look like a dead process."""
        worker = Thread(target=self._run, daemon=True)
        worker.start()
        working = True
        while working:
            worker.join(_REPORT_SECONDS)
            working = worker.is_alive()
            with suppress(NotServed):
                if not slot.report(msgspec.json.encode(self.job)):
                    self.stopping.set()
        with suppress(NotServed):
            slot.release()
        logger.info(
            "The admin's %s of %s ended: %s. %s", self.job.kind, self.mirror, self.job.state, self.job.error
        )

    def _run(self) -> None:
        try:
            with override(self.language):
                self.job.run(self._counted, self._progress)
        finally:
            connections.close_all()

    def _counted(self, progress: Progress) -> Report | Copied:
        mirror = self.mirror
        # This thread has its own connection, on which no middleware has chosen a tenant.
        if locate(mirror.declaration, mirror.database).store.base != mirror.store.base:
            raise RedisIndexError(
                gettext("A new connection leads to another tenant. Use the management commands.")
            )
        self.job.total = self.count()
        return self.work(progress)

    def _progress(self, done: int) -> None:
        self.job.done = done
        if self.stopping.is_set():
            raise _Stopped
