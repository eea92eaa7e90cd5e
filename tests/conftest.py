"""Every test commits for real, on "default" and "other". Tables and Redis are emptied after it."""

import gc
import time
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.conf import settings as django_settings
from django.core.management import call_command
from django.db import connections, transaction

from django_redis_index import _context, _process, signals
from django_redis_index.capture import migrating
from django_redis_index.database.connection import Database
from django_redis_index.query import versions
from django_redis_index.query.execution import finding
from django_redis_index.sync import usage
from example_project.servers import Redis
from tests import support
from tests.support.press import fill, mirrored
from tests.support.scratch import Scratch

_KEPT = ("auth.Permission", "contenttypes.ContentType", "django_redis_index.Feed")


def pytest_report_header():
    return f"database: {support.VENDOR}, cluster: {django_settings.REDIS_INDEX['CLUSTER']}"


def pytest_collection_modifyitems(items):
    for item in items:
        for only in item.iter_markers("only"):
            if support.VENDOR not in only.args:
                item.add_marker(pytest.mark.skip(reason=f"only on {', '.join(only.args)}"))
        if item.get_closest_marker("single_redis") and django_settings.REDIS_INDEX["CLUSTER"]:
            item.add_marker(pytest.mark.skip(reason="not on a cluster"))


def pytest_collection_finish():
    """Otherwise each full garbage collection visits all the tests, and pauses the one that is running."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def django_db_setup(django_db_blocker):
    """The servers are this run's own, so their databases are the test databases."""
    with django_db_blocker.unblock():
        for alias in connections:
            call_command("migrate", database=alias, run_syncdb=True, verbosity=0, skip_checks=True)
        yield
        connections.close_all()


@pytest.fixture(scope="session")
def shared_redis():
    with support.redis_client() as client:
        yield client


@pytest.fixture(autouse=True)
def clean_slate(django_db_setup, django_db_blocker, shared_redis):
    with django_db_blocker.unblock():
        yield
        shared_redis.flushall()
        for alias in ("default", "other"):
            _empty(connections[alias])
    _process.reset(lasting=True)
    _context.update(transacting=())  # a connection that a test closed in a transaction would still count


def _empty(connection):
    models = apps.get_models(include_auto_created=True)
    tables = {m._meta.db_table for m in models if m._meta.managed and m._meta.label not in _KEPT}
    tables &= set(connection.introspection.table_names())
    logs = sorted(table for table in tables if table.startswith("django_redis_index"))
    filled = " UNION ALL ".join(
        f"SELECT '{t}' WHERE EXISTS (SELECT 1 FROM {connection.ops.quote_name(t)})" for t in tables
    )
    # On the driver's own cursor: this is no write of the test's.
    with (
        connection.constraint_checks_disabled(),
        transaction.atomic(connection.alias),
        connection.cursor() as cursor,
    ):
        cursor.cursor.execute(filled)
        for table in [*(table for (table,) in cursor.fetchall()), *logs]:
            cursor.cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
        cursor.cursor.execute("UPDATE django_redis_index_feed SET wanted = FALSE WHERE wanted")
        cursor.cursor.execute("SELECT 1 FROM django_redis_index_feed WHERE paused")
        paused = cursor.fetchall()
    if paused:
        migrating.after_migrate(connection.alias)


@pytest.fixture
def configure(settings):
    """Changes REDIS_INDEX for this test, and for the child processes that it starts."""

    def change(**options):
        settings.REDIS_INDEX = settings.REDIS_INDEX | options

    return change


@pytest.fixture(autouse=True)
def every_table_is_large(request, monkeypatch):
    """Or the few rows of a test would never need an index."""
    if not request.node.get_closest_marker("small_tables"):
        monkeypatch.setattr(finding, "SMALL_ROWS", 0)


@pytest.fixture(autouse=True)
def every_read_is_simple(monkeypatch):
    """Reviews weigh a read by SQL's time for it. Otherwise one pause of the machine could decide a review."""
    monkeypatch.setattr(usage, "SIMPLE_SECONDS", 60)


@pytest.fixture
def long_lease(configure):
    """No lease runs out during the test, so only the rule under test can make a read right."""
    configure(MAX_LAG=600)


@pytest.fixture
def scope_clock(monkeypatch):
    """For the versions that a scope holds, time passes only when the test adds to `now`."""
    clock = SimpleNamespace(now=time.monotonic() + 3600)  # ahead, so that no renewal seems to come after it
    monkeypatch.setattr(versions, "monotonic", lambda: clock.now)
    return clock


@pytest.fixture
def boundary(settings):
    """An error in the package's own code is contained, as it is on a site."""
    settings._REDIS_INDEX_RAISES = False


@pytest.fixture
def scratch():
    with Scratch() as made:
        yield made


@pytest.fixture
def own_redis(configure):
    with Redis() as server:
        configure(URL=server.url, CLUSTER=False)
        yield server


@pytest.fixture
def reads():
    """Per read, "redis" or the code of the reason why SQL answered."""
    found = []

    def note(code="redis", **details):
        found.append(code)

    for signal in (signals.read_served, signals.read_fell_back):
        signal.connect(note)
    yield found
    for signal in (signals.read_served, signals.read_fell_back):
        signal.disconnect(note)


@pytest.fixture
def statements(monkeypatch):
    """The package's own statements, which Django's query log does not show."""
    found, execute = [], Database._execute_on

    def noting(database, cursor, sql, params):
        found.append(sql)
        return execute(database, cursor, sql, params)

    monkeypatch.setattr(Database, "_execute_on", noting)
    return found


@pytest.fixture
def press(configure, request):
    """The app "press", filled and mirrored by a wildcard. Only a write can end a lease."""
    marker = request.node.get_closest_marker("redis_index")
    configure(**{"MODELS": {"press.*": {}}, "MAX_LAG": 600} | (marker.kwargs if marker else {}))
    fill()
    with mirrored():
        yield
