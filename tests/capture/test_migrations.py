"""Migrations work in both directions, and a mirror is never trusted across a change that it did not see."""

import importlib
import re
import sys
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from django.apps import apps
from django.conf import settings
from django.contrib.postgres.operations import AddIndexConcurrently
from django.core import checks
from django.core.management import call_command
from django.db import OperationalError, connection, connections, migrations, models
from django.db.migrations.operations.base import Operation
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState
from django.db.models import F, Q
from django.test.utils import override_settings

from django_redis_index import NotServed, SetIndex, SortedIndex, register
from django_redis_index.capture import migrating
from django_redis_index.database import ddl, feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from django_redis_index.sync import mirror
from tests.apps.store.models import Product, Seller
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
    "add a unique key": [migrations.AlterUniqueTogether("Thing", {("size", "note")})],
    "rename the pk by hand": [
        migrations.RemoveField("Thing", "marks"),
        migrations.SeparateDatabaseAndState(
            [
                migrations.RunSQL(
                    "alter table evolving_thing rename column id to number",
                    "alter table evolving_thing rename column number to id",
                )
            ],
            [migrations.RenameField("Thing", "id", "number")],
        ),
    ],
}


class Unknown(Operation):
    """Another package's operation."""

    model_name = "thing"

    def state_forwards(self, app_label, state):
        pass

    def database_forwards(self, app_label, schema_editor, from_state, to_state):
        schema_editor.execute("SELECT count(*) FROM evolving_thing")

    database_backwards = database_forwards


BY_SIZE = models.Index(fields=["size"], name="evolving_by_size")
#: Plain Django runs these while another transaction uses the table.
LOCK_FREE = {
    "nothing to do": [],
    "no SQL": [
        migrations.AlterField(
            "Thing", "size", models.IntegerField("Size", default=0, help_text="In cm", choices=[(1, "One")])
        ),
        migrations.AlterField("Thing", "id", models.AutoField(primary_key=True, verbose_name="Number")),
        migrations.AlterField("Thing", "marks", models.ManyToManyField("evolving.Mark", blank=True)),
    ],
    "RunSQL": [migrations.RunSQL(*["SELECT 'DROP TABLE evolving_thing' FROM evolving_thing"] * 2)],
    "unknown": [Unknown()],
}
#: These lock the table, but leave its mirrored columns alone. SQLite makes most of them by copying it.
ADDITIONS = {
    "index": [migrations.AddIndex("Thing", BY_SIZE)],
    "field": [migrations.AddField("Thing", "extra", models.IntegerField(db_default=5))],
    "default": [migrations.AlterField("Thing", "size", models.IntegerField(default=1))],
    "check": [migrations.AddConstraint("Thing", models.CheckConstraint(condition=Q(size__gt=0), name="big"))],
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
        mirror.invalidate()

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


def fail(apps, editor):
    grow(1)(apps, editor)
    raise RuntimeError


def generation(site):
    return mirror_of(site.model).store.look()[0].live.id


def our_ddl(statements):
    return [each for each in statements if re.match("CREATE|DROP|ALTER|LOCK", each)]


@contextmanager
def in_use(statement):
    """Another connection's transaction has run the statement, and ours has a short limit on waiting."""
    limit, usual = {
        "postgresql": ("SET lock_timeout = 200", "RESET lock_timeout"),
        "mysql": ("SET lock_wait_timeout = 1", "SET lock_wait_timeout = DEFAULT"),
        "sqlite": ("PRAGMA busy_timeout = 200", "PRAGMA busy_timeout = 20000"),
    }[VENDOR]
    with closing(connections.create_connection("default")) as other, closing(other.cursor().cursor) as cursor:
        cursor.execute("BEGIN")
        cursor.execute(statement)
        database().execute(limit)
        try:
            yield
        finally:
            database().execute(usual)
            cursor.execute("ROLLBACK")


READ, WRITE = "SELECT * FROM evolving_thing", "UPDATE evolving_thing SET size = size + 1"


@pytest.mark.parametrize("used", [READ] if VENDOR == "sqlite" else [READ, WRITE], ids=lambda sql: sql[:6])
@pytest.mark.parametrize("change", LOCK_FREE)
def test_a_migration_that_needs_no_lock_gets_none_from_us(site, change, used, statements, caplog):
    SECOND[:] = LOCK_FREE[change]
    live = generation(site)
    with in_use(used):
        for version in ("0002", "0002", "0001"):
            site.migrate(version)
    assert (our_ddl(statements), caplog.messages) == ([], [])
    site.verify()
    assert generation(site) == live


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    "operation",
    [
        AddIndexConcurrently("Thing", BY_SIZE),
        migrations.RunSQL("CREATE INDEX CONCURRENTLY by_size ON evolving_thing (size)", "DROP INDEX by_size"),
    ],
    ids=["operation", "RunSQL"],
)
def test_an_index_is_made_concurrently(site, operation, statements):
    SECOND[:] = [operation]
    live = generation(site)
    with in_use(READ):
        site.migrate("0002")
    site.verify()
    site.migrate("0001")
    assert (our_ddl(statements), generation(site)) == ([], live)


@pytest.mark.parametrize("change", ["index"] if VENDOR == "sqlite" else ADDITIONS)
def test_an_addition_leaves_triggers_and_mirror_alone(site, change, statements):
    SECOND[:] = ADDITIONS[change]
    live = generation(site)
    for version in ("0002", "0001"):
        site.migrate(version)
        site.verify()
    assert (our_ddl(statements), generation(site)) == ([], live)


@pytest.mark.parametrize("change", ["add a field", "widen the pk", "rename the table"])
def test_a_migration_that_runs_into_the_users_limit_can_be_run_again(site, change):
    SECOND[:] = CHANGES[change]
    with in_use(WRITE), pytest.raises(OperationalError, match=r"(?i)lock"):
        site.migrate("0002")
    site.write()
    assert list(site.manager.redis_filter().order_by("pk")) == list(site.manager.order_by("pk"))
    for version in ("0002", "0001"):
        site.deploy(version)
        site.verify()


@pytest.mark.only("mysql", "sqlite")
def test_we_wait_no_longer_than_the_user_allows():
    asked = {"mysql": ("SELECT @@lock_wait_timeout", 1), "sqlite": ("PRAGMA busy_timeout", 200)}[VENDOR]
    with in_use("SELECT 1"):
        assert database().change_schema(lambda: database().execute(asked[0])) == [(asked[1],)]


def test_a_failed_migration_that_changed_no_column_leaves_the_mirror_in_use(site):
    SECOND[:] = [migrations.RunPython(fail), *CHANGES["add a field"]]
    with pytest.raises(RuntimeError):
        site.migrate("0002")
    assert [each.size for each in same(site.manager.all())] == [102, 103]


def test_one_that_failed_after_changing_a_column_leaves_reads_to_sql_until_the_next(site, reads):
    SECOND[:] = [*CHANGES["drop and add a field again"], migrations.RunPython(fail)]
    with pytest.raises(RuntimeError):
        site.migrate("0002")
    assert list(site.manager.redis_filter().values_list("size", "note")) == [(102, "other"), (103, "other")]
    assert reads == ["not-built"]
    SECOND.pop()
    for version in ("0002", "0001"):
        site.migrate(version)
        site.verify()


@pytest.fixture
def atomic(history, monkeypatch):
    monkeypatch.setattr(importlib.import_module("evolving_history.0002").Migration, "atomic", True)


@pytest.mark.only("postgresql", "sqlite")
@pytest.mark.parametrize("change", ["rename the pk", "widen the pk", "RunPython on half-migrated rows"])
def test_in_one_transaction(site, atomic, change, caplog):
    test_forwards_and_backwards(site, change, caplog)


@pytest.mark.only("postgresql")
def test_a_statement_of_ours_that_fails_does_not_abort_the_transaction(site, atomic, monkeypatch, caplog):
    SECOND[:] = CHANGES["drop a field"]
    with monkeypatch.context() as patched:
        patched.setattr(feeds, "blocking", lambda database, *args: database.execute("SELECT 1 / 0"))
        site.deploy("0002")
    assert "division by zero" in caplog.text
    site.verify()
    site.deploy("0001")


@pytest.mark.only("postgresql", "sqlite")
def test_a_migration_that_is_rolled_back_leaves_no_trace(site, atomic):
    SECOND[:] = [*CHANGES["rename the pk"], migrations.RunPython(fail)]
    before = triggers(), generation(site)
    with pytest.raises(RuntimeError):
        site.migrate("0002")
    site.verify()
    assert (triggers(), generation(site)) == before


def test_old_code_gets_no_stale_copy_of_a_column_that_was_gone_meanwhile(site):
    site.model.objects.update(note="old")
    same(site.manager.all())
    SECOND[:] = CHANGES["drop a field"]
    site.deploy("0002")
    site.migrate("0001")
    site.load("0001")
    mirror_of(site.model).store.void()
    assert {each.note for each in same(site.manager.all())} == {"7"}


@pytest.mark.only("postgresql", "mysql")
def test_dropping_a_column_that_no_mirror_holds_rebuilds_nothing(site, statements):
    outside("ALTER TABLE evolving_thing ADD spare integer")
    SECOND[:] = [migrations.RunSQL("ALTER TABLE evolving_thing DROP spare", migrations.RunSQL.noop)]
    live = generation(site)
    for version in ("0002", "0001"):
        site.migrate(version)
        site.verify()
    assert (our_ddl(statements), generation(site)) == ([], live)


@pytest.mark.parametrize(
    ("sql", "lost"),
    [
        ('DROP TABLE IF EXISTS a, "s"."B c" CASCADE', [("a", None), ("B c", None)]),
        ("RENAME TABLE `a` TO b", [("a", None), ("b", None)]),
        ("alter table only a rename to b; ALTER TABLE c SET SCHEMA s", [("a", None), ("c", None)]),
        ("ALTER TABLE a RENAME b", [("a", None)]),
        ("ALTER TABLE a RENAME x TO y", [("a", {"x"})]),
        ('ALTER TABLE a ADD z int, DROP COLUMN IF EXISTS "X", CHANGE `key` k int', [("a", {"x", "key"})]),
        ("DO $$ BEGIN ALTER TABLE a /* why; */ ALTER x SET DATA TYPE text; END $$", [("a", {"x"})]),
        ("ALTER TABLE a ALTER COLUMN x DROP DEFAULT, DROP CONSTRAINT c, DROP FOREIGN KEY f", []),
        ("ALTER TABLE a RENAME INDEX i TO j", []),
        ("COMMENT ON TABLE a IS 'DROP TABLE a' -- DROP TABLE b", []),
    ],
)
def test_what_a_statement_takes_away(sql, lost):
    assert [(each.table, each.columns) for each in ddl.losses(database(), sql)] == lost


class Surprise(Exception):
    pass


def test_an_error_about_one_model_stops_neither_migrate_nor_the_others(boundary, monkeypatch, caplog, reads):
    make_products(3)
    build(Product, Seller)
    for model in (Product, Seller):
        feeds.pause(database(), mirror_of(model).log.feed)
    catalogue = type(database().inspect([registry.find(Product)]))
    site_of = catalogue.site_of

    def failing(self, database, declaration):
        if declaration.model is Product:
            raise Surprise
        return site_of(self, database, declaration)

    with monkeypatch.context() as patched:
        patched.setattr(catalogue, "site_of", failing)
        for _ in range(2):
            found = checks.run_checks(databases=["default"], tags=["database"])
            call_command("migrate", "django_redis_index", verbosity=0, skip_checks=True)
            assert Product not in [each.obj for each in found]
    errors = [record for record in caplog.records if record.levelname == "ERROR"]
    assert [("store.Product" in each.message, each.exc_info[0]) for each in errors] == [(True, Surprise)] * 2
    for model in (Product, Seller):
        mirror_of(model).store.void()
    assert (Product.objects.redis_filter().count(), reads) == (3, ["not-built"])
    assert len(same(Seller.objects.all())) == 3


@pytest.mark.parametrize("broken", ["ddl.losses", "origin.mark", "feeds.tables_by_feed"])
def test_an_error_of_ours_does_not_stop_a_migration(site, boundary, monkeypatch, caplog, broken):
    SECOND[:] = CHANGES["drop a field"]
    with monkeypatch.context() as patched:
        patched.setattr(f"django_redis_index.database.{broken}", lambda *args, **kwargs: 1 / 0)
        site.deploy("0002")
    assert {record.exc_info[0] for record in caplog.records if record.exc_info} == {ZeroDivisionError}
    assert (APP, "0002") in MigrationRecorder(connection).applied_migrations()
    site.verify()
    site.deploy("0001")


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
        call_command("migrate", "django_redis_index", verbosity=0, skip_checks=True)
    build(Product)
    assert {each.stock for each in same(Product.objects.all())} == {77}


@pytest.mark.parametrize("left", [1, 3], ids=["one table", "all"])
def test_the_logs_migration_runs_again_after_it_failed_unrecorded(configure, monkeypatch, left):
    configure(MAX_LAG=3600)
    call_command("migrate", "django_redis_index", "zero", verbosity=0, skip_checks=True)
    try:
        with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
            patched.setattr(MigrationRecorder, "record_applied", lambda *args: 1 / 0)
            call_command("migrate", "django_redis_index", verbosity=0, skip_checks=True)
        assert database().has_log()
        for table in ("feed", "batch", "change")[left:]:
            outside(f"DROP TABLE django_redis_index_{table}")
    finally:
        call_command("migrate", "django_redis_index", verbosity=0, skip_checks=True)
    assert ("django_redis_index", "0001_initial") in MigrationRecorder(connection).applied_migrations()
    assert mirror_of(Product).site.origin
    build(Product)
    make_products(3)
    assert len(same(Product.objects.all())) == 3
