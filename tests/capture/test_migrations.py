"""Migrations work in both directions, and a mirror is never trusted across a change that it did not see."""

import importlib
import sys
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections, migrations, models
from django.db.migrations.state import ProjectState
from django.db.models import F
from django.test.utils import override_settings

from django_redis_index import NotServed, SetIndex, SortedIndex, register
from django_redis_index.capture import migrating
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from django_redis_index.sync import mirror
from tests.apps.store.models import Product
from tests.support import VENDOR, build, make_products, mirror_of, outside
from tests.support.judge import facts, same

pytestmark = [pytest.mark.slow, pytest.mark.only("sqlite", "postgresql", "mysql")]
APP = "evolving"
FIRST = [
    migrations.CreateModel("Mark", [("id", models.AutoField(primary_key=True))]),
    migrations.CreateModel(
        "Thing",
        [
            ("id", models.AutoField(primary_key=True)),
            ("size", models.IntegerField(default=0)),
            ("note", models.CharField(max_length=10, default="7")),
            ("marks", models.ManyToManyField("evolving.Mark")),
        ],
    ),
]
SECOND = []  # each test's own


def grow(by):
    return lambda apps, editor: apps.get_model(APP, "Thing").objects.update(size=F("size") + by)


def save_each(apps, editor):
    for thing in apps.get_model(APP, "Thing").objects.all():
        thing.size += 1
        thing.save()


CHANGES = {
    "add a field": [migrations.AddField("Thing", "extra", models.IntegerField(default=5))],
    "convert a field": [migrations.AlterField("Thing", "note", models.IntegerField(default=7))],
    "rename a field": [migrations.RenameField("Thing", "note", "remark")],
    "drop a field": [migrations.RemoveField("Thing", "note")],
    "drop and add a field again": [
        migrations.RemoveField("Thing", "note"),
        migrations.AddField("Thing", "note", models.CharField(max_length=10, default="other")),
    ],
    "drop a many-to-many field": [migrations.RemoveField("Thing", "marks")],
    "rename the pk": [
        migrations.RemoveField("Thing", "marks"),
        migrations.RenameField("Thing", "id", "number"),
    ],
    "widen the pk": [migrations.AlterField("Thing", "id", models.BigAutoField(primary_key=True))],
    "make the pk text": [
        migrations.RemoveField("Thing", "marks"),
        migrations.AlterField("Thing", "id", models.CharField(primary_key=True, max_length=10)),
    ],
    "widen the related pk": [migrations.AlterField("Mark", "id", models.BigAutoField(primary_key=True))],
    "rename the model": [migrations.RenameModel("Thing", "Article")],
    "rename the related model": [migrations.RenameModel("Mark", "Badge")],
    "rename the table": [migrations.AlterModelTable("Thing", "evolving_renamed")],
    "delete the model": [migrations.DeleteModel("Thing")],
    "RunPython": [migrations.RunPython(grow(10), grow(-10))],
    "RunPython on half-migrated rows": [
        migrations.RenameField("Thing", "note", "remark"),
        migrations.RunPython(save_each, save_each),
    ],
    "RunSQL": [migrations.RunSQL(*["UPDATE evolving_thing SET size = -size"] * 2)],
}


class Site:
    """A project that is deployed version by version. The code of each is that migration's own models."""

    def __init__(self):
        self.model = self.manager = None
        self.written = 100

    def retire(self):
        if self.model:
            registry.remove(registry.find(self.model))
        self.model = self.manager = None
        mirror.forget()

    def load(self, version):
        self.retire()
        state = ProjectState()
        for operation in FIRST + SECOND * (version == "0002"):
            operation.state_forwards(APP, state)
        for name in ("Thing", "Article"):
            with suppress(LookupError):
                self.model = state.apps.get_model(APP, name)
                links = [SetIndex("marks")] if self.model._meta.many_to_many else []
                self.manager = register(self.model, indexes=[SortedIndex("size"), *links])

    def migrate(self, version):
        # The suite's other apps would take most of the time.
        own = SimpleNamespace(everything=lambda: [registry.find(self.model)] if self.model else [])
        apps.set_available_apps(["django_redis_index", f"tests.apps.{APP}"])
        try:
            with patch.object(migrating, "registry", own):
                call_command("migrate", APP, version, verbosity=0, skip_checks=True)
        finally:
            apps.unset_available_apps()

    def deploy(self, version):
        self.load(version)
        self.migrate(version)

    def write(self):
        self.written += 1
        thing = self.model.objects.create(pk=self.written, size=self.written)
        if self.model._meta.many_to_many:
            thing.marks.add(1)

    def verify(self):
        """Redis agrees with SQL as things are, after a write of ours, and after another program's."""
        if not self.model:
            return
        rows = self.manager.order_by("size", "pk")
        assert facts(list(rows.redis_filter())) == facts(list(rows))
        try:
            same(rows)
        except NotServed:  # a model under a new name has not been asked for yet
            assert self.model.__name__ == "Article"
            build(self.model)
        self.write()
        outside(f"UPDATE {self.model._meta.db_table} SET size = size + 1000")
        mirror_of(self.model).store.void()
        assert same(rows)
        if self.model._meta.many_to_many:
            assert same(rows.filter(marks=1))


@pytest.fixture(scope="module")
def history(tmp_path_factory, django_db_setup, django_db_blocker):
    folder = tmp_path_factory.mktemp("history")
    (package := folder / "evolving_history").mkdir()
    (package / "__init__.py").touch()
    for name, operations, after in (("0001", "FIRST", []), ("0002", "SECOND", [(APP, "0001")])):
        (package / f"{name}.py").write_text(
            f"from django.db import migrations\nfrom {__name__} import {operations}\n"
            f"class Migration(migrations.Migration):\n"
            f"    atomic, dependencies, operations = False, {after}, {operations}\n"
        )
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    lease = settings.REDIS_INDEX | {"MAX_LAG": 3600}
    with override_settings(MIGRATION_MODULES={APP: package.name}, REDIS_INDEX=lease):
        yield
        with django_db_blocker.unblock():
            SECOND.clear()
            Site().migrate("zero")
            for feed in feeds.tables_by_feed(database()):
                if APP in feed:
                    feeds.remove(database(), feed)
    sys.path.remove(str(folder))


@pytest.fixture
def site(history):
    SECOND.clear()
    site = Site()
    site.load("0001")
    if "evolving_thing" not in connection.introspection.table_names():
        site.migrate("0001")
    site.model.objects.all().delete()
    site.model.marks.field.related_model.objects.get_or_create(pk=1)
    site.write()
    site.write()
    build(site.model)
    same(site.manager.all())
    yield site
    site.retire()


def database():
    return database_of(connections["default"])


def triggers():
    listing = {
        "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
        "postgresql": "SELECT tgname FROM pg_trigger UNION SELECT proname FROM pg_proc",
        "mysql": "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
    }
    return {name for (name,) in outside(listing[VENDOR]) if name.startswith("dri_")}


@pytest.mark.parametrize("change", CHANGES)
def test_forwards_and_backwards(site, change, caplog):
    SECOND[:] = CHANGES[change]
    before = triggers()
    try:
        site.deploy("0002")
        site.verify()
    finally:
        site.deploy("0001")
    site.verify()
    assert triggers() == before
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_old_code_goes_on_while_a_column_is_added(site):
    SECOND[:] = [migrations.AddField("Thing", "extra", models.IntegerField(null=True))]
    site.migrate("0002")
    site.verify()
    site.migrate("0001")


def test_new_code_migrates_back_past_its_own_columns(site, caplog):
    SECOND[:] = [*CHANGES["rename the pk"], migrations.RunPython(save_each, save_each)]
    site.deploy("0002")
    site.verify()
    site.migrate("0001")
    outside("UPDATE evolving_thing SET size = size + 1")  # no trigger names the column that has gone
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    site.deploy("0001")
    site.verify()


def test_a_failed_migration_leaves_reads_to_sql_until_the_next(site, reads):
    def fail(apps, editor):
        grow(1)(apps, editor)
        raise RuntimeError

    SECOND[:] = [migrations.RunPython(fail), *CHANGES["add a field"]]
    with pytest.raises(RuntimeError):
        site.migrate("0002")
    assert list(site.manager.redis_filter().values_list("size", flat=True)) == [102, 103]
    assert reads == ["not-built"]
    site.migrate("0001")
    site.verify()


@pytest.mark.parametrize("change", ["convert a field", "RunPython", "RunPython on half-migrated rows"])
def test_without_triggers(site, configure, change):
    configure(CAPTURE="signals")
    feeds.pause(database(), mirror_of(site.model).log.feed)
    build(site.model)
    SECOND[:] = CHANGES[change]
    for version in ("0002", "0001"):
        site.deploy(version)
        assert same(site.manager.all())


def test_harmless_operations_rebuild_nothing(site):
    SECOND[:] = [
        migrations.AddField("Mark", "extra", models.IntegerField(default=5)),
        migrations.AddIndex("Thing", models.Index(fields=["size"], name="evolving_by_size")),
        *CHANGES["RunPython"],
    ]
    live = mirror_of(site.model).store.look()[0].live.id
    for version in ("0002", "0001"):
        site.migrate(version)
        site.verify()
        assert mirror_of(site.model).store.look()[0].live.id == live


def test_without_the_mixin_migrations_and_writes_go_on(site):
    SECOND[:] = CHANGES["rename the pk"]
    ours = {name for name in triggers() if name.startswith(tuple(mirror_of(site.model).log.triggers))}
    site.retire()
    site.migrate("0002")
    outside("UPDATE evolving_thing SET size = size + 1")
    assert ours
    assert not ours & triggers()
    site.deploy("0001")
    site.verify()


def test_a_column_that_another_program_converts_is_noticed(site):
    conversions = {
        "sqlite": ["DROP COLUMN note", "ADD COLUMN note varchar(20) NOT NULL DEFAULT 'new'"],
        "postgresql": ["ALTER note TYPE varchar(10) USING 'new'"],
        "mysql": ["DROP COLUMN note, ADD COLUMN note varchar(20) NOT NULL DEFAULT 'new'"],
    }
    for each in conversions[VENDOR]:
        outside(f"ALTER TABLE evolving_thing {each}")
    mirror_of(site.model).store.void()
    assert {each.note for each in same(site.manager.all())} == {"new"}


@pytest.mark.only("sqlite")
def test_the_triggers_learn_of_a_new_unique_index(site):
    outside("DELETE FROM evolving_thing_marks")
    outside("CREATE UNIQUE INDEX evolving_size ON evolving_thing (size)")
    try:
        mirror_of(site.model).store.void()
        list(site.manager.redis_filter())
        assert len(same(site.manager.all())) == 2
        outside("REPLACE INTO evolving_thing (id, size, note) VALUES (1, 101, '')")
        mirror_of(site.model).store.void()
        assert len(same(site.manager.all())) == 2
    finally:
        outside("DROP INDEX evolving_size")
        feeds.pause(database(), "evolving.Thing")
        site.migrate("0001")


def test_the_app_can_be_uninstalled_and_installed_again(configure, reads):
    configure(MAX_LAG=3600)
    make_products(3)
    build(Product)
    call_command("migrate", "django_redis_index", "zero", verbosity=0, skip_checks=True)
    try:
        assert triggers() == set()
        Product.objects.update(stock=77)
        assert {each.stock for each in Product.objects.redis_filter()} == {77}
        assert reads == ["not-built"]
    finally:
        call_command("migrate", verbosity=0, skip_checks=True)
    build(Product)
    assert {each.stock for each in same(Product.objects.all())} == {77}
