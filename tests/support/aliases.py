"""Further entries of DATABASES, for the length of a test."""

from contextlib import contextmanager
from copy import deepcopy

from django.db import connections

from django_redis_index.models import Batch, Change, Feed
from tests.apps.store.models import Category, Product, Seller, Tag
from tests.support import build

STORE = (Category, Seller, Tag, Product)
LOG = (Feed, Change, Batch)


@contextmanager
def alias(name, options=None, **changes):
    """Like "default", but for the changes. Yields the connection."""
    entry = deepcopy(connections.settings["default"]) | changes
    entry["OPTIONS"] |= options or {}
    connections.settings[name] = entry
    try:
        yield connections[name]
    finally:
        connections[name].close()
        del connections[name], connections.settings[name]


def create_tables(connection, *models):
    with connection.schema_editor() as editor:
        for model in models:
            editor.create_model(model)


def add_schema_aside(scratch):
    """A second schema, with a product of its own. Only the first is mirrored."""
    scratch.sql("CREATE SCHEMA aside", "DROP SCHEMA aside CASCADE")
    with alias("setup", {"options": "-c search_path=aside"}) as setup:
        create_tables(setup, *STORE)
        Product.objects.using("setup").create(sku="aside")
    Product.objects.create(sku="public")
    build(Product)


def run(connection, sql, params=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


def skus(using):
    """The products that Redis has."""
    return sorted(Product.objects.using(using).redis_required().values_list("sku", flat=True))


class ToReplica:
    """The usual router."""

    def __init__(self, replica):
        self.replica = replica

    def db_for_read(self, model, **hints):
        return self.replica

    def db_for_write(self, model, **hints):
        return "default"
