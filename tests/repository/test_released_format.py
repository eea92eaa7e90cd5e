"""What the release of format 1 has stored opens today, and the two run side by side."""

import subprocess
import tarfile
from contextlib import contextmanager
from io import BytesIO
from textwrap import dedent

import pytest
from django.conf import settings

from tests.support import ROOT, VENDOR, child_environment, spawn

RELEASE = "9b56b88"
pytestmark = [pytest.mark.slow, pytest.mark.only("sqlite", "postgresql", "mysql")]

SITE = """
import pickle
from django.core.management import call_command
from django.db import connection
from django_redis_index import CacheGroup, check_drift, signals
from tests.apps.store.models import Product

prices, rebuilds = CacheGroup("prices"), []
signals.rebuild_started.connect(lambda **details: rebuilds.append(1), weak=False)

def run(*arguments, **options):
    call_command(*arguments, verbosity=0, skip_checks=True, **options)

def outside(sql):
    connection.cursor().cursor.execute(sql)

def names():
    return [each.name for each in Product.objects.redis_required().order_by("pk")]

for line in sys.stdin:
    print(repr(eval(line)))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the released package."""
    folder = tmp_path_factory.mktemp("release")
    # tox runs a copy of the checkout inside the checkout, so git finds the history there too.
    top = subprocess.check_output(["git", "rev-parse", "--show-toplevel"], cwd=ROOT, text=True).strip()
    archive = subprocess.check_output(["git", "archive", RELEASE, "django_redis_index"], cwd=top)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture
def site(scratch, tmp_path, long_lease):
    """Starts a process on a new database. It evaluates each expression that it is given."""
    database = settings.DATABASES["default"] | {
        "NAME": str(tmp_path / "site") if VENDOR == "sqlite" else "site"
    }
    if VENDOR != "sqlite":
        scratch.sql("CREATE DATABASE site", "DROP DATABASE site")

    @contextmanager
    def start(package=None):
        environment = child_environment(DATABASES={"default": database})
        with spawn(
            dedent(SITE), env=environment | ({"PYTHONPATH": str(package)} if package else {})
        ) as process:

            def ask(expression):
                print(expression, file=process.stdin, flush=True)
                return eval(process.stdout.readline())

            assert ask("sys.modules['django_redis_index'].__file__").startswith(str(package)) == bool(package)
            try:
                yield ask
            finally:
                process.kill()

    return start


def test_todays_code_opens_what_the_release_stored_and_each_sees_the_others_writes(site, release):
    with site(release) as old, site() as new:
        old("run('migrate', run_syncdb=True)")
        old("[Product.objects.create(pk=pk, sku=pk, name='stored').pk for pk in (1, 2)]")
        old("run('reindex', 'store.Product'), prices.set(1, 'key', 'cached')")
        pickled = old("pickle.dumps(Product.objects.redis_required().filter(pk=1))")
        old("""outside("UPDATE store_product SET name = 'backlog' WHERE id = 2")""")

        new("run('migrate'), run('redis_index_worker', 'store.Product', once=True)")
        assert new("names(), prices.get(1, 'key')") == (["stored", "backlog"], "cached")
        assert new("len(rebuilds)") == 1  # a format has a mirror of its own
        assert new(f"pickle.loads({pickled!r}).all().get().name") == "stored"

        for writer, reader, name in ((old, new, "by old"), (new, old, "by new")) * 2:
            writer(f"Product.objects.filter(pk=1).update(name={name!r})")
            assert reader("names()") == [name, "backlog"]
            writer("Product.objects.filter(stock=0).update(name='backlog')")
            assert reader("names()") == ["backlog", "backlog"]
            assert reader("prices.set(1, 'key', 'cached'), prices.get(1, 'key')") == (True, "cached")
            writer("prices.expire(1)")
            assert reader("prices.get(1, 'key'), prices.set(1, 'key', 'next')") == (None, True)
        assert old("check_drift(Product)[0].clean") and new("check_drift(Product)[0].clean")
        # Only MySQL cannot replace a trigger without a gap.
        assert (old("len(rebuilds)"), new("len(rebuilds)")) == (1 + (VENDOR == "mysql"), 1)

        new("run('redis_index_remove', old=True, interactive=False)")
        new("""outside("UPDATE store_product SET name = 'last'"), run('redis_index_worker', once=True)""")
        assert new("names(), len(rebuilds)") == (["last", "last"], 1)


@pytest.mark.only("postgresql")
def test_migrate_replaces_the_releases_triggers(site, release):
    with site(release) as old, site() as new:
        old("run('migrate', run_syncdb=True)")
        new("run('migrate'), outside('ALTER SCHEMA public RENAME TO moved')")
        assert new("""outside("INSERT INTO moved.store_category (name) VALUES ('saved')")""") is None
