"""Serve the example site on loopback, with a Redis and a database of its own that last until Ctrl-C."""

import argparse
import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.exceptions import ImproperlyConfigured
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application

from example_project.servers import MissingProgram, Redis


def count(text):
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def manage(*command):
    """In a process of its own, as in a deploy. The adviser counts the statements of those that serve."""
    subprocess.run([sys.executable, "-m", "django", *command], check=True)


def prepare(rows, flights):
    """Fill the database and Redis. Returns the admin's password."""
    from django.contrib.auth.models import User

    from example_project import data
    from example_project.flights import data as flight_data

    print("Loading data...", flush=True)
    manage("migrate", "--verbosity=0")
    data.load(rows)
    flight_data.load(limit=flights)
    password = secrets.token_urlsafe(9)
    User.objects.create_superuser("admin", "admin@example.com", password)
    manage("reindex")
    return password


def serve(server, rows, flights):
    with TemporaryDirectory(prefix="example-site-") as folder:
        redis = Redis().start_until_exit()
        os.environ["DJANGO_SETTINGS_MODULE"] = "example_project.settings"
        os.environ["EXAMPLE_DATABASE"] = str(Path(folder, "site.sqlite3"))
        os.environ["EXAMPLE_REDIS_URL"] = redis.url
        server.set_app(StaticFilesHandler(get_wsgi_application()))
        password = prepare(rows, flights)
        url = f"http://127.0.0.1:{server.server_port}/"
        print(f"\nDatabase: {os.environ['EXAMPLE_DATABASE']}\nRedis:    {redis.url}\nSite:     {url}")
        print(f"Admin:    {url}admin/ (user admin, password {password})\nStop with Ctrl-C.", flush=True)
        server.serve_forever()


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python run.py site", description=__doc__)
    parser.add_argument("--port", type=count, default=8000, help="default: 8000; 0 takes any free port")
    parser.add_argument("--rows", type=count, default=10_000, help="products, and posts; default: 10000")
    parser.add_argument("--flights", type=count, help="at most 336776; default: as many as --rows")
    parser.add_argument("--toolbar", action="store_true", help="add django-debug-toolbar, with our panel")
    options = parser.parse_args(argv)
    os.environ["EXAMPLE_TOOLBAR"] = "1" if options.toolbar else ""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        server = ThreadedWSGIServer(("127.0.0.1", options.port), WSGIRequestHandler)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot serve on port {options.port} ({error}). Choose another with --port.")
    try:
        with server, suppress(KeyboardInterrupt):
            serve(server, options.rows, options.rows if options.flights is None else options.flights)
    except (ImproperlyConfigured, MissingProgram) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
