"""Installs the package on the site, and prints what became of each model."""

import json
import logging
import time
from contextlib import suppress
from io import StringIO
from logging.handlers import BufferingHandler

from django.apps import apps
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connection, models

from django_redis_index import CacheGroup, read_scope, signals
from django_redis_index.query import local_cache
from django_redis_index.schema import registry
from tests.schema.odd.models import Declared, NextToBad, Noted


def run(*arguments, **options):
    call_command(*arguments, stdout=StringIO(), stderr=StringIO(), **options)


def source_of(rows):
    """Who answers the second time, in a process that has nothing in its memory."""
    heard = []

    def note(source="sql", **details):
        heard.append(source)

    signals.read_served.connect(note)
    for _ in range(2):
        heard.clear()
        local_cache.cache().clear()
        with read_scope():
            found = list(rows.all())
        assert found == list(rows.all()) != [], rows.model
    signals.read_served.disconnect(note)
    return heard[-1] if heard else "sql"


def tell():
    logging.getLogger("django_redis_index").addHandler(log := BufferingHandler(1000))
    group = CacheGroup("odd", expire_on={Declared: "note"})
    run("migrate", run_syncdb=True, skip_checks=False)
    run("migrate", skip_checks=False)
    noted = [each for each in apps.get_models() if issubclass(each, Noted)]
    for model in noted:
        model.objects.create()
    if connection.vendor == "mysql":
        # It dates a table in whole seconds, so the answers about one that was just made are dropped once.
        time.sleep(2)
    failure = ""
    try:
        run("redis_index_reindex")
    except CommandError as error:
        failure = str(error)

    class Late(Noted):
        class Meta:
            app_label = "odd"

    class Dangling(Noted):
        gone = models.ForeignKey("nowhere.Gone", models.CASCADE, null=True)
        many = models.ManyToManyField("nowhere.Gone")

        class Meta:
            app_label = "odd"

    late = {model.__name__: why for model, why in registry.left_alone(["odd.Late"]).items()}
    sources = {}
    for note in ("first", "second"):
        for model in noted:
            model.objects.update(note=note)
            sources[model.__name__] = source_of(model.objects.order_by("pk").values_list("note"))
        row = NextToBad.objects.get()
        sources["join"] = source_of(NextToBad.objects.values_list("bad__note"))
        assert group.get_or_set("a", "key", lambda note=note: note) == note == row.note
    with suppress(CommandError):  # for the declared model
        run("redis_index_status")
    run("redis_index_advise")
    registry._by_pattern.clear()  # as if the late ones had been there from the start
    registry._changed()
    warnings = [each for each in checks.run_checks(databases=["default"]) if each.id.endswith("W020")]
    found = {
        "sources": sources,
        "failure": failure,
        "late": late,
        "left alone": {model.__name__: why for model, why in registry.left_alone().items()},
        "warned": [each.obj.__name__ for each in warnings],
        "logged": [each.getMessage() for each in log.buffer if each.levelno >= logging.ERROR],
    }
    connection.close()
    print(json.dumps(found))
