"""django-tenants, in a project and a database of its own."""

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


@pytest.mark.parametrize("own_logs", ["", "1"], ids=["shared log", "own logs"])
def test_tenants_come_are_renamed_and_go(scratch, tmp_path, shared_redis, own_logs):
    scratch.sql("CREATE DATABASE tenanted", "DROP DATABASE tenanted")
    (tmp_path / "made").mkdir()
    (tmp_path / "made/__init__.py").touch()
    environment = child_environment(
        DATABASES={"default": settings.DATABASES["default"] | {"NAME": "tenanted"}}
    )
    environment |= {"DJANGO_SETTINGS_MODULE": "tests.packages.tenants.settings", "PYTHONPATH": str(tmp_path)}
    output = child(STORY, env=environment | {"OWN_LOGS": own_logs})
    assert "south.store.Product" in output and "north.store.Product" in output
    assert len(list(shared_redis.scan_iter("*store.Product*:head"))) == 1
