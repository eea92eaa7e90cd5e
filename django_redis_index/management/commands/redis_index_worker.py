import signal
import threading
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django_redis_index.management.mirror_command import MirrorCommand
from django_redis_index.sync.worker import Worker


class Command(MirrorCommand):
    help = (
        "Catch up, rebuild lost mirrors and shorten the log, off the request path. "
        "Optional; any number may run. Stops cleanly on SIGTERM or SIGINT."
    )
    is_maintenance = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--once", action="store_true", help="Do what is due, then exit.")

    def handle(self, *args: object, labels: list[str], database: str | None, **options: Any) -> None:
        worker = Worker(self.select(labels, database), self.say)
        with _stopped_by_signals(worker):
            worker.run(once=options["once"])
        if worker.stopping:
            self.say("Stopped.")


@contextmanager
def _stopped_by_signals(worker: Worker) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: worker.stop()))
        yield
