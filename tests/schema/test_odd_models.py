"""An odd model costs only that model its speed."""

import json
from datetime import time, timedelta

import pytest
from django.conf import settings
from django.core import checks
from django.db import connection, models

from django_redis_index import check_drift
from django_redis_index.adviser import mirrors, weighing
from django_redis_index.schema import patterns
from django_redis_index.sync import tally
from django_redis_index.sync.mirror import Mirror
from tests.apps.press.models import Book, Shop
from tests.support import VENDOR, child, child_environment, expire_lease, outside
from tests.support.admin_site import STATUS, open_site, text
from tests.support.press import elsewhere, in_scope

BROKEN = ["BadChild", "BadColumn", "BadDbType", "BadInternalType"]
WATCHED = ["Both", "ByAddress", "ByDuration", "ByFlag", "ByFloat", "ByTime"]


class Refused(Exception):
    pass


def refuse(*args, **kwargs):
    raise Refused


def logged(caplog):
    return [each.getMessage().partition(" The cause")[0] for each in caplog.records if each.exc_info]


def test_a_site_of_odd_models_migrates_and_the_sound_ones_are_served(scratch, tmp_path):
    name = str(tmp_path / "odd") if VENDOR == "sqlite" else "odd"
    if VENDOR != "sqlite":
        scratch.sql("CREATE DATABASE odd", "DROP DATABASE odd")
    environment = child_environment(DATABASES={"default": settings.DATABASES["default"] | {"NAME": name}})
    environment["DJANGO_SETTINGS_MODULE"] = "tests.schema.odd.settings"
    found = json.loads(child("from tests.schema.odd.story import tell; tell()", env=environment))
    sources = found["sources"]
    if VENDOR != "postgresql":  # the others' catalogues are not searched for a quoted name
        del sources["Quoted"]
    assert {name: source for name, source in sources.items() if source != "indexes"} == {
        **dict.fromkeys([*BROKEN, "Declared", "Twin", "join"], "sql"),
        **dict.fromkeys(WATCHED, "remembered"),
    }
    assert {"Plain", "WithTarget", "NextToBad", "Joined", "Ordered"} < sources.keys()
    broken = [*BROKEN, "Dangling", "Dangling_many"]
    assert list(found["left alone"]) == [*broken, "Twin"]
    assert found["left alone"]["BadColumn"].startswith("examining the model raised Refused")
    assert found["left alone"]["Twin"] == "it is unmanaged"
    assert found["late"] == {"Late": "it was defined after startup"}
    assert sorted(each.split()[3] for each in found["logged"]) == [f"odd.{n}" for n in [*broken, "Declared"]]
    assert found["warned"] == ["Declared", "Declared"]  # its own mirror, and the cache group's
    assert found["failure"].startswith("odd.Declared: Examining") and "odd.Bad" not in found["failure"]


def test_an_error_that_concerns_only_the_rows_leaves_the_table_watched(scratch, boundary, caplog):
    model = scratch.model("Row", note=models.TextField())
    model._meta.indexes = [type("Odd", (), {"fields": property(refuse)})()]
    declaration = patterns.unasked(model, {})
    assert declaration.watched and "raised Refused" in declaration.why_watched
    assert logged(caplog) == ["The rows of scratch.Row are not copied to Redis."]


@pytest.mark.parametrize("capture", ["triggers", "signals"])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (models.GenericIPAddressField, ["10.0.0.1", "::1"]),
        (models.FloatField, [0.1, 1e300 if VENDOR == "mysql" else float("inf")]),
        (models.TimeField, [time(9), time(9, 0, 0, 5)]),
        (models.DurationField, [timedelta(0), timedelta(-400, 1)]),
        (models.BooleanField, [False, True]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_table_whose_key_cannot_be_copied_can_be_watched(scratch, configure, capture, kind, keys):
    configure(CAPTURE=capture, MAX_LAG=600)
    model = scratch.create(scratch.model("Row", id=kind(primary_key=True), size=models.IntegerField()))
    scratch.mirror(model, rows=False)

    def by_another_program():
        outside(f"UPDATE {connection.ops.quote_name(model._meta.db_table)} SET size = 7")
        expire_lease(model)

    def read():
        return sorted(model.objects.values_list("size"))

    for write in (
        lambda: model.objects.create(pk=keys[0], size=1),
        lambda: model.objects.bulk_create([model(pk=keys[1], size=2)]),
        lambda: model(pk=keys[1], size=3).save(),
        *[by_another_program] * (capture == "triggers"),
        lambda: model.objects.filter(pk=keys[0]).delete(),
    ):
        write()
        assert in_scope(read) == {"unsupported"}
        assert elsewhere(read) == {"remembered"}
    assert all(each.clean for each in check_drift(model))


def test_an_error_in_one_models_check_does_not_stop_the_others(configure, boundary, monkeypatch, caplog):
    configure(MODELS={"press.Book": {"defer": ["nothing"]}})
    monkeypatch.setattr(type(Shop), "RedisIndex", property(lambda model: model is Shop and refuse()), False)
    assert [each.id for each in checks.run_checks() if each.is_serious()] == ["django_redis_index.E002"]
    assert logged(caplog) == ["press.Shop was not checked."]


def test_an_error_about_one_model_costs_the_admin_only_its_entry(
    press, settings, boundary, monkeypatch, caplog
):
    in_scope(lambda: (Book.objects.get(pk=1), list(Book.objects.filter(pages=300))))
    tally.flush()
    usual, odd = Mirror.__str__, (Shop, Book)
    monkeypatch.setattr(Mirror, "__str__", lambda m: refuse() if m.declaration.model is Shop else usual(m))
    for module in (mirrors, weighing):
        choose = module.database_for
        monkeypatch.setattr(module, "database_for", lambda m, f=choose: refuse() if m in odd else f(m))
    weighing.weigh.cache_clear()
    client = open_site(settings)
    page = text(client.get(f"{STATUS}?q=press."))
    assert "An unexpected Refused was raised." in page and "press.Author" in page
    page = text(client.get(f"{STATUS}advice/"))
    weighing.weigh.cache_clear()
    assert "SortedIndex(&quot;pages&quot;)" in page
    assert sorted(logged(caplog)) == [
        "The advice on press.Book is incomplete.",
        "The advice on press.Shop is incomplete.",
        "The status of press.Shop is not shown.",
    ]
