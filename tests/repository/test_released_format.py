"""What each release has stored opens today, and it runs side by side with today's code."""

from contextlib import contextmanager
from textwrap import dedent

import pytest
from django.conf import settings

from benchmarks import history
from tests.support import VENDOR, child_environment, spawn

FORMAT_1, FORMAT_2 = history.RELEASES
pytestmark = [pytest.mark.slow, pytest.mark.only("sqlite", "postgresql", "mysql")]

SITE = '''
import pickle
from django.core.management import call_command
from django.db import connection
from django.db.models.functions import Length
from django_redis_index import CacheGroup, check_drift, signals
from tests.apps.press.models import Shop
from tests.apps.store.models import Product

prices, rebuilds = CacheGroup("prices"), []
signals.rebuild_started.connect(lambda **details: rebuilds.append(details["sender"].__name__), weak=False)

def run(*arguments, **options):
    call_command(*arguments, verbosity=0, skip_checks=True, **options)

def outside(sql):
    connection.cursor().cursor.execute(sql)

def names():
    return [each.name for each in Product.objects.redis_required().order_by("pk")]

def scoped(read):
    """What `read` gives in a scope, and who answered."""
    from django_redis_index import read_scope

    def note(source="sql", **details):
        sources.append(source)

    sources = []
    for signal in (signals.read_served, signals.read_fell_back):
        signal.connect(note)
    with read_scope():
        return read(), sources

for line in sys.stdin:
    print(repr(eval(line)))
'''


@pytest.fixture
def release(request, tmp_path):
    """A folder with the released package."""
    return history.extract(request.param, tmp_path / request.param)


@pytest.fixture
def site(request, scratch, tmp_path, long_lease):
    """Starts a process on a new database. It evaluates each expression that it is given.

    On MySQL its collation is binary, unless the parameter names another.
    """
    database = settings.DATABASES["default"] | {
        "NAME": str(tmp_path / "site") if VENDOR == "sqlite" else "site"
    }
    if VENDOR != "sqlite":
        collation = VENDOR == "mysql" and getattr(request, "param", database["TEST"]["COLLATION"])
        scratch.sql("CREATE DATABASE site" + f" COLLATE {collation}" * bool(collation), "DROP DATABASE site")

    @contextmanager
    def start(package=None, **options):
        environment = child_environment(
            DATABASES={"default": database}, REDIS_INDEX=settings.REDIS_INDEX | options
        )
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


@pytest.mark.parametrize("site", ["utf8mb4_general_ci"], indirect=True)
@pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2], indirect=True)
def test_todays_code_opens_what_the_release_stored_and_each_sees_the_others_writes(site, release):
    older = release.name == FORMAT_1
    own_copy = older or VENDOR == "mysql"  # a format has a mirror of its own, and so has folded text
    with site(release) as old, site() as new:
        old("run('migrate', run_syncdb=True)")
        old("[Product.objects.create(pk=pk, sku=pk, name='stored').pk for pk in (1, 2)]")
        old("run('reindex', 'store.Product'), prices.set(1, 'key', 'cached')")
        pickled = old("pickle.dumps(Product.objects.redis_required().filter(pk=1))")
        old("""outside("UPDATE store_product SET name = 'backlog' WHERE id = 2")""")

        new("run('migrate'), run('redis_index_worker', 'store.Product', once=True)")
        assert new("names(), prices.get(1, 'key')") == (["stored", "backlog"], "cached")
        assert new("len(rebuilds)") == own_copy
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
        assert (old("len(rebuilds)"), new("len(rebuilds)")) == (1 + (older and VENDOR == "mysql"), own_copy)

        new("run('redis_index_remove', old=True, interactive=False)")
        new("""outside("UPDATE store_product SET name = 'last'"), run('redis_index_worker', once=True)""")
        assert new("names(), len(rebuilds)") == (["last", "last"], own_copy)


@pytest.mark.parametrize("release", [FORMAT_2], indirect=True)
def test_whole_sites_run_side_by_side_and_leave_each_others_mirrors_whole(site, release):
    listed = "scoped(lambda: [each.name for each in Shop.objects.filter(pk=1)])"
    measured = "scoped(lambda: [each.n for each in Shop.objects.annotate(n=Length('name'))])"
    options = {"MODELS": {"*": {}}, "MEMORY_BYTES": 0}
    with site(release, **options) as old, site(**options) as new:
        old("run('migrate', run_syncdb=True), Shop.objects.create(pk=1, name='stored').pk, run('reindex')")
        old(measured)
        new("run('migrate'), run('redis_index_worker', once=True)")
        assert new(listed) == (["stored"], ["indexes"])
        assert "Shop" not in new("rebuilds")
        built = old("rebuilds"), new("rebuilds")

        for writer, reader, name in ((old, new, "old"), (new, old, "by new")) * 2:
            writer(f"Shop.objects.filter(pk=1).update(name={name!r})")
            assert reader(listed) == ([name], ["indexes"])
            assert reader(measured) == ([len(name)], ["sql"])
            assert reader(measured) == ([len(name)], ["remembered"])
            writer("""outside("UPDATE press_shop SET name = 'outside'"), run('check_drift', 'press.Shop')""")
            assert (reader(listed)[0], reader(measured)[0]) == (["outside"], [7])
            writer("run('migrate'), run('redis_index_worker', once=True)")
        assert old("run('check_drift')") is new("run('check_drift')") is None
        assert (old("rebuilds"), new("rebuilds")) == built


@pytest.mark.only("sqlite", "postgresql")
@pytest.mark.parametrize("release", [FORMAT_2], indirect=True)
def test_an_answer_under_a_key_does_not_outlast_a_write_that_the_release_left_out_of_the_journal(
    site, release
):
    measured = "scoped(lambda: [each.n for each in Shop.objects.filter(pk=1).annotate(n=Length('name'))])"
    options = {"MODELS": {"press.Shop": {}}, "MEMORY_BYTES": 0}
    with site(release, **options) as old, site(**options) as new:
        old("run('migrate', run_syncdb=True), [Shop.objects.create(pk=pk, name='a').pk for pk in (1, 2)]")
        new("run('migrate'), run('reindex'), run('check_drift')")
        assert [old(measured), new(measured)] == [([1], ["sql"]), ([1], ["remembered"])]
        for writer, name in ((new, "new"), (old, "by old")):
            writer(f"Shop.objects.filter(pk=1).update(name={name!r})")
            new("Shop.objects.filter(pk=2).update(name='b')")
            assert new(measured) == ([len(name)], ["sql"])
            for _ in range(5):  # in doubt an answer is dropped, and that depends on when the leases fall
                new("run('check_drift', 'press.Shop')"), new(measured)
                new("Shop.objects.filter(pk=2).update(name='c')")
                found, sources = new(measured)
                assert found == [len(name)]
                if sources == ["remembered"]:
                    break
            assert (sources, old(measured)[0]) == (["remembered"], [len(name)])
            new("Shop.objects.filter(pk=1).update(name='a'), run('check_drift', 'press.Shop')")
            new(measured)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("release", [FORMAT_1], indirect=True)
def test_migrate_replaces_the_releases_triggers(site, release):
    with site(release) as old, site() as new:
        old("run('migrate', run_syncdb=True)")
        new("run('migrate'), outside('ALTER SCHEMA public RENAME TO moved')")
        assert new("""outside("INSERT INTO moved.store_category (name) VALUES ('saved')")""") is None
