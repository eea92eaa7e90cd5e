"""`django_redis_index.testing`, and a project's own tests run as its developers would run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from django.db import connection

import django_redis_index
from django_redis_index import NotServed, testing
from example_project.servers import Redis
from example_project.servers.base import free_port
from tests.apps.store.models import Category, Product
from tests.support import ROOT, VENDOR, build, make_products, outside
from tests.support.judge import same
from tests.support.operating import contents, unseen


def lasting(client):
    """The note that a mirror is not built expires by itself."""
    return {key: value for key, value in contents(client).items() if client.ttl(key) == -1}


def test_assert_served_needs_no_redis_and_names_the_missing_index(configure, django_assert_num_queries):
    configure(ENABLED=False)
    cheap = Product.objects.redis_filter(price__lt=3)
    with django_assert_num_queries(0):
        assert 'SortedIndex("price")' in testing.assert_served(cheap.order_by("price")[:20])
        assert testing.assert_served(cheap, count=True).startswith("count")
    with pytest.raises(AssertionError, match=r'Add SortedIndex\("stock"\)'):
        testing.assert_served(Product.objects.redis_filter(stock=1))


@pytest.mark.parametrize("given", [lambda: Product.objects.filter(sku="A"), list, lambda: Product.objects])
def test_assert_served_refuses_what_never_asks_redis(given):
    with pytest.raises(AssertionError, match="never asks Redis"):
        testing.assert_served(given())


def test_assert_in_sync():
    make_products(5)
    build(Product)
    testing.assert_in_sync(Product)
    unseen("UPDATE store_product SET stock = 50")
    with pytest.raises(AssertionError, match="stale rows: 5 in stock"):
        testing.assert_in_sync("store.Product")
    with pytest.raises(NotServed, match="reindex"):
        testing.assert_in_sync(Category)


def test_live_mirrors_leave_nothing_behind(shared_redis, reads):
    make_products(5)
    with pytest.raises(ZeroDivisionError), testing.live_mirrors("store"):
        assert len(same(Product.objects.all())) == 5
        raise ZeroDivisionError
    assert (Product.objects.redis_filter().count(), reads[-1]) == (5, "not-built")
    assert lasting(shared_redis) == {}


def test_redis_away_is_an_outage_that_ends_with_the_block(shared_redis, reads, configure):
    configure(MAX_LAG=60)
    build(Category)
    before = contents(shared_redis)
    with testing.redis_away():
        with testing.redis_away():
            Category.objects.create(name="meanwhile")
        assert (Category.objects.redis_filter().count(), reads) == (1, ["redis-away"])
        assert contents(shared_redis) == before
    assert len(same(Category.objects.all())) == 1


@pytest.fixture(scope="module")
def project(tmp_path_factory, django_db_setup):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "tests/project", folder, dirs_exist_ok=True)
    database = {name: connection.settings_dict[name] for name in ("ENGINE", "USER", "HOST", "PORT")}
    if VENDOR == "sqlite":
        database |= {"NAME": "development.sqlite3", "OPTIONS": {"transaction_mode": "IMMEDIATE"}}
    else:
        database["NAME"] = "development"
        outside("CREATE DATABASE development")
    ours = ("PYTEST", "TEST_", "DJANGO")

    def python(url, *arguments):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        environment |= {"DJANGO_SETTINGS_MODULE": "settings", "PROJECT_REDIS": url}
        environment |= {"PROJECT_DATABASE": json.dumps(database), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        environment["PYTHONPATH"] = os.pathsep.join(
            [str(folder), str(Path(django_redis_index.__file__).parent.parent)]
        )
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return python


DJANGO = ("-m", "django", "test", "--pattern", "cases.py")
PYTEST = ("-m", "pytest", "-q", "--assert=plain", "-p", "django", "library/cases.py", "library/functions.py")
RUNNERS = {
    "django": DJANGO,
    "django in parallel": (*DJANGO, "--parallel", "2"),
    "pytest": PYTEST,
    "pytest in parallel": (*PYTEST, "-p", "xdist", "-n", "2"),
}


@pytest.fixture(scope="module")
def development(project):
    """A Redis that holds the mirror of the project's development database."""
    with Redis() as server:
        project(server.url, "develop.py")
        yield server


@pytest.mark.slow
@pytest.mark.parametrize(
    "runner",
    [
        pytest.param("django", marks=pytest.mark.only("sqlite", "mysql")),
        pytest.param("django in parallel", marks=pytest.mark.only("sqlite", "postgresql")),
        pytest.param("pytest in parallel", marks=pytest.mark.only("sqlite")),
    ],
)
def test_a_projects_tests_leave_its_development_mirror_alone(project, development, runner):
    with development.client() as client:
        before = lasting(client)
        output = project(development.url, *RUNNERS[runner])
        assert lasting(client) == before != {}
    assert ("Ran 5 tests" in output or "7 passed" in output, "skipped" in output) == (True, False)


@pytest.mark.slow
@pytest.mark.only("sqlite")
@pytest.mark.parametrize("runner", ["django in parallel", "pytest"])
def test_a_projects_tests_pass_without_redis(project, runner):
    output = project(f"redis://127.0.0.1:{free_port()}/0?client_name=absent", *RUNNERS[runner])
    assert "OK (skipped=1)" in output or "6 passed, 1 skipped" in output
