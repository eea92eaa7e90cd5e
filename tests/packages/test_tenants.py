"""django-tenants and django-pgschemas, each in a project and a database of its own."""

import pytest
from django.conf import settings

from tests.support import child, child_environment

STORY = """
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django_tenants.utils import schema_context, schema_rename
from tests.apps.store.models import Product
from tests.packages.tenants.models import Client

def run(*arguments, **options):
    call_command(*arguments, verbosity=0, **options)

def skus():
    found = [each.sku for each in Product.objects.redis_required()]
    assert async_to_sync(Product.objects.redis_required().afirst)().sku == found[0]
    return found

run("makemigrations", "store", "tenants")
run("migrate_schemas", shared=True)
clients = {}
for name in ("north", "south"):
    clients[name] = Client(schema_name=name)
    clients[name].save(verbosity=0)
    with schema_context(name):
        Product.objects.create(sku=name)
        run("reindex", "store.Product", "tenants.Client")
for name in clients:
    with schema_context(name):
        assert skus() == [name]

schema_rename(clients["north"], "east")
with schema_context("east"):
    Product.objects.create(sku="renamed")
    assert Product.objects.redis_filter().count() == 2
    run("reindex", "store.Product")
    assert skus() == ["north", "renamed"]

clients["south"].delete()
Client(schema_name="west").save(verbosity=0)
assert [each.schema_name for each in Client.objects.redis_required()] == ["east", "west"]
call_command("redis_index_remove", old=True, interactive=False)
with schema_context("east"):
    assert skus() == ["north", "renamed"]
"""


SCHEMAS = """
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import transaction
from django.db.models import QuerySet
from tests.apps.store.models import Product
from tests.packages.schemas.models import Tenant
from django_redis_index import CacheGroup, read_scope, signals

call_command("makemigrations", "store", "schemas", verbosity=0)
call_command("migrate", schemas=["public"], verbosity=0)
tenants = [Tenant(schema_name=name) for name in ("north", "south")]
for tenant in tenants:
    tenant.save(verbosity=0)
    with tenant:
        Product.objects.create(pk=1, sku=tenant.schema_name)
        call_command("redis_index_reindex", verbosity=0)

def first():
    return QuerySet(Product).get(pk=1).sku

def by_pattern():
    return QuerySet(Product).get(sku__regex="th$").sku

def in_scope(read):
    sources = []
    note = lambda source=None, code=None, **details: sources.append(source or code)
    signals.read_served.connect(note), signals.read_fell_back.connect(note)
    with read_scope():
        found = read()
    assert found == read(), (found, sources)
    return set(sources)

group = CacheGroup("first")
for sources in (["indexes", "unsupported"], ["memory", "memory"]):
    for tenant in tenants:
        with tenant:
            assert [in_scope(first), in_scope(by_pattern)] == [{each} for each in sources]
            assert group.get_or_set((), "key", first) == first() == tenant.schema_name
            assert async_to_sync(Product.objects.redis_required().aget)(pk=1).sku == tenant.schema_name
with transaction.atomic():
    for tenant in tenants:
        with tenant:
            Product.objects.filter(pk=1).update(sku=f"new in {tenant.schema_name}")
for tenant in tenants:
    with tenant:
        assert in_scope(first) == {"indexes"}
"""


def run_project(scratch, tmp_path, name, story, **variables):
    scratch.sql("CREATE DATABASE tenanted", "DROP DATABASE tenanted")
    (tmp_path / "made").mkdir()
    (tmp_path / "made/__init__.py").touch()
    environment = child_environment(
        DATABASES={"default": settings.DATABASES["default"] | {"NAME": "tenanted"}}
    )
    environment |= {"DJANGO_SETTINGS_MODULE": f"tests.packages.{name}.settings", "PYTHONPATH": str(tmp_path)}
    return child(story, env=environment | variables)


@pytest.mark.parametrize("limited", ["", "1"], ids=["for each cursor", "when it moves"])
def test_pgschemas_gives_each_tenant_its_own_rows(scratch, tmp_path, shared_redis, limited):
    run_project(scratch, tmp_path, "schemas", SCHEMAS, LIMIT_SET_CALLS=limited)
    assert len(list(shared_redis.scan_iter("*store.Product:*:head"))) == 2


@pytest.mark.parametrize("own_logs", ["", "1"], ids=["shared log", "own logs"])
def test_tenants_come_are_renamed_and_go(scratch, tmp_path, shared_redis, own_logs):
    output = run_project(scratch, tmp_path, "tenants", STORY, OWN_LOGS=own_logs)
    assert "south.store.Product" in output and "north.store.Product" in output
    assert len(list(shared_redis.scan_iter("*store.Product*:head"))) == 1
