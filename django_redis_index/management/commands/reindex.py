from functools import partial
from time import monotonic
from typing import Any

from django_redis_index.management.base import MirrorCommand
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.reindex import prepare, reindex


class Command(MirrorCommand):
    help = (
        "Build or rebuild mirrors in Redis. Reads and writes go on meanwhile, and an interrupted run resumes."
    )

    def handle(self, *args: Any, labels: list[str], database: str | None, **options: Any) -> None:
        chosen = mirrors.select(labels, database)
        if not chosen:
            self.say("No model is mirrored. Add RedisIndexMixin to one.")
        for declaration, source in chosen:
            mirror, started = prepare(declaration, source), monotonic()
            with self.progress(str(mirror), partial(mirror.table.count, source)) as progress:
                rows = reindex(mirror, progress)
            self.say(f"{mirror}: {rows:,} row{'s' * (rows != 1)} in {monotonic() - started:.1f} s")
