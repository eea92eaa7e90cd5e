from argparse import ArgumentParser
from contextlib import suppress

from django.core.management.base import CommandError
from django.db import DEFAULT_DB_ALIAS, Error, connections

from django_redis_index._wording import plural
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.management.mirror_command import MirrorCommand
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync import removal
from django_redis_index.sync.rebuild import require_autocommit


class Command(MirrorCommand):
    help = "Remove mirrors: their keys in Redis, their triggers and their log. Your tables keep every row."
    labels_help = "Also takes a model that is no longer mirrored."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        which = parser.add_mutually_exclusive_group()
        which.add_argument("--old", action="store_true", help="Only what this code does not use.")
        which.add_argument("--all", action="store_true", help="Every mirror, as before uninstalling.")
        parser.add_argument(
            "--noinput", "--no-input", action="store_false", dest="interactive", help="Do not ask first."
        )

    def handle(self, *args: object, labels: list[str], database: str | None, **options: object) -> None:
        if not options["old"] and bool(labels) == options["all"]:
            raise CommandError("Name the models, or give either --old or --all.")
        written = [source.connection.alias for _, source in mirrors.select()]
        aliases = [mirrors.primary(database)] if database else dict.fromkeys(written or [DEFAULT_DB_ALIAS])
        databases = [database_of(connections[alias]) for alias in aliases]
        for each in databases:
            require_autocommit(each, "redis_index_remove")
        removal.require_known(databases, labels)
        find = removal.old if options["old"] else removal.whole
        work = [
            (f"{what} on {each.connection.alias!r}", run)
            for each in databases
            for what, run in find(each, labels)
        ]
        with suppress(NotServed):  # they expire anyway, and removing a mirror says that Redis is away
            work += removal.shared() if options["all"] else []
        if not work:
            self.say("There is nothing to remove.")
        elif options["interactive"]:
            self._confirm([what for what, _ in work])
        failures = []
        for what, run in work:
            try:
                keys = run()
            except (RedisIndexError, Error) as error:  # as for a table whose triggers are not ours to drop
                failures.append(f"Could not remove {what}. {error}")
                for each in databases:
                    each.recover()
            else:
                self.say(f"Removed {what}" + (f" ({plural(keys, 'key')})." if keys else "."))
        if failures:
            raise CommandError("\n".join(failures))

    def _confirm(self, listed: list[str]) -> None:
        self.stdout.write("\n  ".join(["This removes:", *listed]))
        try:
            answer = input("Type 'yes' to go on: ")
        except EOFError:
            raise CommandError("Nothing was removed. Give --noinput to skip the question.") from None
        if answer != "yes":
            raise CommandError("Nothing was removed.")
