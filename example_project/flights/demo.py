"""Mirrors real flights from SQLite into a private Redis, and queries both. Leaves nothing behind."""

import argparse
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connections

from example_project.flights import data
from example_project.servers import Redis


def row_count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above zero, not {text!r}")
    return int(text)


def set_up(database, redis_url):
    sqlite = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": database,
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA cache_size = -262144"},
    }
    settings.configure(
        INSTALLED_APPS=["django_redis_index", "example_project.flights"],
        DATABASES={"default": sqlite},
        CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url}},
        TIME_ZONE="UTC",
    )
    django.setup()
    call_command("migrate", "flights", verbosity=0)


def load(rows):
    print(data.CREDIT, "Loading them into SQLite...", sep="\n", flush=True)
    started = perf_counter()
    loaded = data.load(rows)
    with connections["default"].cursor() as cursor:
        cursor.execute(f"ANALYZE {data.TABLE}")
    print(f"{loaded:,} rows in {perf_counter() - started:.1f} s\n\n$ manage.py migrate", flush=True)
    call_command("migrate", verbosity=0)  # only now, or the triggers would log every row of the load
    print("$ manage.py redis_index_reindex", flush=True)
    call_command("reindex")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python run.py demo", description=__doc__)
    parser.add_argument("--rows", type=row_count, help=f"load only the first so many of {data.ROWS:,}")
    rows = parser.parse_args(arguments).rows
    try:
        data.archive()
    except ImproperlyConfigured as error:
        sys.exit(str(error))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="flights-") as directory:
        set_up(Path(directory, "flights.sqlite3"), Redis().start_until_exit().url)
        from example_project.flights import tour  # its models need the settings

        try:
            load(rows)
            tour.run()
        finally:
            connections.close_all()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
