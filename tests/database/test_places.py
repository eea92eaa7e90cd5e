"""Nothing crosses from one server, database or schema to another."""

import subprocess

import pytest
from django.db import connection

from example_project.servers import MySQL, Postgres
from example_project.servers.databases import PgBouncer
from tests.apps.store.models import Product
from tests.support import VENDOR, build, child, child_environment, need, outside
from tests.support.aliases import LOG, STORE, add_schema_aside, create_tables, run, skus
from tests.support.operating import run as command

pytestmark = pytest.mark.usefixtures("long_lease")

SITE = """
from django.core.management import call_command
from django_redis_index import CacheGroup
from tests.apps.store.models import Product
if {name!r}:
    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    Product.objects.update_or_create(pk=1, defaults=dict(sku={name!r}))
    call_command("reindex", "store.Product", verbosity=0, skip_checks=True)
print(Product.objects.redis_required().get().sku, CacheGroup("site").get_or_set(1, "name", lambda: {name!r}))
"""


def on(database, name=""):
    """Set a site up under this name, or with none only read. Returns its product and its cached value."""
    return child(SITE.format(name=name), env=child_environment(DATABASES={"default": database}))


@pytest.mark.slow
@pytest.mark.only("postgresql", "mysql")
def test_two_servers_with_databases_of_one_name():
    kind = (
        Postgres
        if VENDOR == "postgresql"
        else lambda: MySQL("mariadb" if connection.mysql_is_mariadb else "mysql")
    )
    with kind() as first, kind() as second:
        north, south = first.settings("site"), second.settings("site")
        assert [on(north, "north"), on(south, "south")] == ["north north", "south south"]
        assert [on(north), on(south)] == ["north north", "south south"]
        if VENDOR == "postgresql":  # another address of the same server
            need("pgbouncer")
            with PgBouncer(first.port) as pooler:
                assert on(north | {"PORT": pooler.port}) == "north north"


@pytest.mark.slow
@pytest.mark.only("postgresql")
def test_a_copy_of_the_database_on_another_server():
    with Postgres() as first, Postgres() as second:
        live, copy = first.settings("site"), second.settings("site")
        on(live, "live")
        source, target = (
            f"host=127.0.0.1 port={each.port} user=postgres dbname=site" for each in (first, second)
        )
        dump = subprocess.check_output([need("pg_dump"), source])
        subprocess.run([need("psql"), "--quiet", target], input=dump, check=True, capture_output=True)
        assert [on(copy, "copy"), on(live)] == ["copy copy", "live live"]


@pytest.mark.only("mysql")
def test_another_database_by_use(reads):
    for using in ("default", "other"):
        Product.objects.using(using).create(pk=1, sku=using)
    build(Product)
    run(connection, "USE tests_other")
    try:
        Product.objects.filter(pk=1).update(stock=5)
        assert Product.objects.redis_get(pk=1).sku == "other"
    finally:
        run(connection, "USE `tests_default`")
    assert (Product.objects.redis_required().get().sku, reads) == ("default", ["database", "redis"])


TEMPORARY = {
    "CREATE TEMPORARY TABLE store_product (id integer)": ("sqlite", "postgresql", "mysql"),
    "CREATE TABLE temp.store_product (id integer)": ("sqlite",),
    'CREATE TABLE "pg_temp"."store_product" (id integer)': ("postgresql",),
    "SELECT 1 AS id INTO TEMP store_product WHERE false": ("postgresql",),
    "CREATE OR REPLACE TEMP VIEW store_product AS SELECT 1 AS id WHERE false": ("postgresql",),
}


@pytest.mark.parametrize(
    "sql", [pytest.param(sql, marks=pytest.mark.only(*on)) for sql, on in TEMPORARY.items()]
)
def test_a_temporary_table_of_the_same_name(sql):
    Product.objects.create(pk=1, sku="lasting")
    build(Product)
    run(connection, sql)
    try:
        assert Product.objects.redis_filter().count() == 0
    finally:
        connection.close()
    assert skus("default") == ["lasting"]


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("known", [True, False], ids=["by its code", "once seen"])
def test_a_search_path_that_another_wrapper_sets(scratch, known):
    scratch.callback(command, "migrate", skip_checks=True)
    add_schema_aside(scratch)
    prefix = "SET LOCAL search_path = aside, public; "

    def send(execute, sql, *rest):
        result = execute(sql, *rest)
        while hasattr(result, "nextset") and result.nextset():
            pass
        return result

    def spelled_out(execute, sql, *rest):
        return send(execute, "SET LOCAL search_path = aside, public; " + sql, *rest)

    def hidden(execute, sql, *rest):
        return send(execute, prefix + sql, *rest)

    with connection.execute_wrapper(spelled_out if known else hidden):
        assert known or Product.objects.get().sku == "aside"
        assert Product.objects.redis_get().sku == "aside"
    assert skus("default") == ["public"]


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("log", [LOG, ()], ids=["own log", "shared log"])
def test_the_keys_of_a_dropped_tenant_are_removed(scratch, shared_redis, log):
    build(Product)
    others = set(shared_redis.scan_iter())
    scratch.sql("CREATE SCHEMA gone", "DROP SCHEMA IF EXISTS gone CASCADE")
    run(connection, "SET search_path = gone")
    try:
        create_tables(connection, *STORE, *log)
        run(connection, "SET search_path = gone, public")
        build(Product)
    finally:
        connection.close()
    outside("DROP SCHEMA gone CASCADE")
    assert "gone.store.Product" in command("redis_index_remove", old=True, interactive=False).output
    assert set(shared_redis.scan_iter()) == others
    assert "nothing to remove" in command("redis_index_remove", old=True, interactive=False).output
