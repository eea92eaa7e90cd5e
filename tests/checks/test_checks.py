"""Every system check: when it speaks, with which id, and what it never shows."""

import logging
from contextlib import closing, contextmanager

import pytest
from django.contrib.auth.models import AbstractUser, UserManager
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, connections, models
from django.db.models import Q
from django.test.utils import isolate_apps

from django_redis_index import (
    RedisIndexManager,
    RedisIndexMixin,
    RedisIndexQuerySet,
    SetIndex,
    SortedIndex,
    conf,
)
from django_redis_index.checks import project, servers
from django_redis_index.database.site import trigger_prefix
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync.mirror import database_for, locate
from example_project.servers import Redis
from example_project.servers.base import free_port
from example_project.servers.redis import ClusterNode
from tests.apps.kinds.models import Value
from tests.apps.store.models import Category, Product
from tests.support import VENDOR, build, mirror_of, outside
from tests.support.operating import declared, run


def messages(**options):
    found = [each for each in checks.run_checks(**options) if each.id.startswith("django_redis_index.")]
    assert all(each.hint for each in found)
    return found


def only(code, found):
    assert [each.id for each in found] == [f"django_redis_index.{code}"]
    assert found[0].is_serious() == code.startswith("E")
    return f"{found[0].msg} {found[0].hint}"


def connecting():
    return messages(tags=["database"], databases=["default"])


def test_a_sound_project_hears_nothing():
    assert messages(databases=["default", "other"]) == []


def test_only_database_checks_connect(own_redis, monkeypatch):
    with own_redis.client() as client:
        before = client.info()["total_connections_received"]
        with monkeypatch.context() as patch:
            patch.setattr(connections["default"], "cursor", None)
            assert project.check_settings() + project.check_models() == []
            assert servers.check_databases() + servers.check_redis() == []
        assert (messages(), client.info()["total_connections_received"]) == ([], before)
        assert (connecting(), client.info()["total_connections_received"]) == ([], before + 1)


class Odd(models.Field):
    def db_type(self, connection):
        return "odd"


@pytest.mark.parametrize(
    ("model", "options", "code", "words"),
    [
        (Product, {"index": []}, "E001", "The options are"),
        (Product, {"indexes": [SortedIndex("cost")]}, "E002", "'cost'"),
        (Product, {"indexes": [SetIndex("color")], "defer": ["color"]}, "E004", "Remove it"),
        (Value, {"indexes": [SetIndex("json")]}, "E005", "GeneratedField"),
        (Product, {"condition": Q(category__name="x")}, "E007", "own columns"),
    ],
)
def test_a_bad_declaration(model, options, code, words):
    with declared(model, **options):
        found = messages(databases=["default"])
        assert (words in only(code, found), found[0].obj) == (True, model)
        assert run("check", "auth").code == 0
        assert code in run("reindex", skip_checks=False).error


@pytest.fixture
def apps():
    with isolate_apps("tests.apps.store") as isolated:
        yield isolated


def test_a_field_or_a_primary_key_of_an_unsupported_type(apps):
    class WithOdd(models.Model):
        odd = Odd()

        class Meta:
            app_label = "store"

    class WithFloat(models.Model):
        id = models.FloatField(primary_key=True)

        class Meta:
            app_label = "store"

    for model, code in ((WithOdd, "E003"), (WithFloat, "E006")):
        with declared(model, indexes=[]):
            only(code, project.check_models())


def test_a_cache_group_that_expires_on_no_column():
    registry.add(declaration := Declaration(Product, {"include": ["cost"]}, group="prices"))
    try:
        assert "CacheGroup('prices')" in only("E002", messages())
    finally:
        registry.remove(declaration)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"MAXLAG": 1}, "Did you mean 'MAX_LAG'?"),
        ({"cache": "x"}, "Did you mean 'CACHE'?"),
        ({7: 1}, "Use: CACHE"),
        *(({"MAX_LAG": each}, "above zero") for each in (0, "1", True, float("nan"), None)),
        ({"AUTO_REBUILD_ROWS": -1}, "0 or more"),
        ({"ENABLED": "False"}, "type bool"),
        ({"CAPTURE": "magic"}, '"triggers" or "signals"'),
        ({"KEY_PREFIX": "{a}"}, "hash tags"),
        ({"REPLICAS": {"replica": "default"}}, "default, other"),
        ({"REPLICAS": {"other": ["default"]}}, "default, other"),
    ],
)
def test_a_bad_setting(settings, options, words):
    settings.REDIS_INDEX = settings.REDIS_INDEX | options
    assert words in only("E008", messages(databases=["default"]))
    with pytest.raises(ImproperlyConfigured, match="REDIS_INDEX"):
        conf.settings()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "CACHES['default'] is not one Redis server"),
        ({"CACHE": "absent"}, "CACHES['absent']"),
        ({"URL": "cache.invalid:1"}, "not valid"),
        ({"URL": "redis://cache.invalid/0", "OPTIONS": {"pasword": "x"}}, "pasword"),
    ],
)
def test_settings_that_name_no_redis(settings, options, words):
    settings.REDIS_INDEX = options
    assert words in only("W001", messages())
    settings.REDIS_INDEX = options | {"ENABLED": False}
    assert messages() == []


def test_a_declaration_or_a_mixin_that_does_nothing(apps):
    def model(name, *bases, **attributes):
        meta = type("Meta", (), {"app_label": "store"})
        return type(name, bases, {"__module__": __name__, "Meta": meta, **attributes})

    class Combined(RedisIndexManager, UserManager):
        pass

    class ByHand(models.Manager):
        def get_queryset(self):
            return RedisIndexQuerySet(self.model)

    forgetful = model("Forgetful", models.Model, RedisIndex=type("RedisIndex", (), {}))
    user = model("User", RedisIndexMixin, AbstractUser)
    model("Member", RedisIndexMixin, AbstractUser, objects=Combined())
    model("Guest", RedisIndexMixin, AbstractUser, redis=RedisIndexManager())
    model("Plain", RedisIndexMixin, objects=ByHand())
    found = project.check_models(list(apps.get_app_configs()))
    assert [(each.id[-4:], each.obj) for each in found] == [("W002", forgetful), ("W003", user)]


def test_a_proxy_with_indexes_of_its_own(apps):
    class Cheap(Product):
        class Meta:
            app_label, proxy = "store", True

        class RedisIndex:
            indexes = [SortedIndex("stock")]

    assert "store.Product" in only("W002", project.check_models(list(apps.get_app_configs())))


@pytest.mark.only("sqlite")
def test_sqlites_transaction_mode(monkeypatch, settings):
    monkeypatch.setitem(connections["other"].settings_dict, "OPTIONS", {})
    assert "DATABASES['other']" in only("W004", messages())
    settings.DATABASE_ROUTERS = [
        type("Router", (), {"allow_migrate": lambda self, db, *a, **k: db == "default"})()
    ]
    assert messages() == []


def test_a_database_of_another_kind(monkeypatch):
    monkeypatch.setattr(connections["other"], "vendor", "oracle")
    assert "'other'" in only("W005", project.check_models() + servers.check_databases(databases=["other"]))


@pytest.mark.only("postgresql")
def test_row_level_security():
    outside("ALTER TABLE store_category ENABLE ROW LEVEL SECURITY")
    try:
        assert "row-level security" in only("W006", connecting())
        assert "row-level security" in run("reindex", "store.Category").error
    finally:
        outside("ALTER TABLE store_category DISABLE ROW LEVEL SECURITY")


@pytest.fixture
def no_triggers():
    mirror = mirror_of(Category)
    mirror.database.drop_triggers(trigger_prefix(mirror.log.feed))
    yield
    build(Category)


def test_missing_triggers_of_a_cache_group():
    declaration = next(each for each in registry.select(["boards.Booking"]) if each.group)
    mirror = locate(declaration, database_for(declaration.model))
    mirror.database.drop_triggers(trigger_prefix(mirror.log.feed))
    try:
        assert "CacheGroup('diary') computes every value" in only("W007", connecting())
    finally:
        run("migrate", verbosity=0)


def test_missing_triggers(no_triggers, configure):
    assert "store.Category" in only("W007", connecting())
    assert messages() == []
    configure(CAPTURE="signals")
    assert connecting() == []
    configure(CAPTURE="triggers")
    assert (run("migrate", skip_checks=False, verbosity=0).code, connecting()) == (0, [])


@contextmanager
def user_with(privileges):
    """Makes "default" connect as a user who has only these, on every table."""
    usual = connections["default"]
    if VENDOR == "postgresql":
        name, tables, drop = "modest", "ALL TABLES IN SCHEMA public", ["DROP OWNED BY modest"]
    else:
        name, tables, drop = "modest@'127.0.0.1'", f"{usual.settings_dict['NAME']}.*", []
    outside(f"CREATE USER {name}")
    outside(f"GRANT {privileges} ON {tables} TO {name}")
    try:
        with closing(usual.copy()) as modest:
            modest.settings_dict["USER"], connections["default"] = "modest", modest
            yield
    finally:
        connections["default"] = usual
        for statement in (*drop, f"DROP USER {name}"):
            outside(statement)


@pytest.mark.only("postgresql", "mysql")
def test_a_user_who_may_not_create_triggers(no_triggers):
    with user_with("SELECT, INSERT, UPDATE, DELETE"):
        found = [each for each in connecting() if each.obj is Category]
    text = only("W008", found)
    assert {"postgresql": "ownership of public.store_category", "mysql": "TRIGGER on"}[VENDOR] in text
    assert '"CAPTURE": "signals"' in text


@pytest.mark.only("postgresql", "mysql")
def test_the_documented_privileges_are_enough_for_a_site():
    build(Category)
    with user_with("SELECT, INSERT, UPDATE, DELETE" + ", TRIGGER" * (VENDOR == "mysql")):
        Category.objects.bulk_create([Category(pk=1, name="new")])
        # On MySQL, the triggers still run as the user who migrated.
        assert {each.id[-4:] for each in connecting()} == ({"W013"} if VENDOR == "mysql" else set())
        assert run("reindex", "store.Category").code == 0
        assert Category.objects.redis_required().count() == 1


@pytest.mark.only("postgresql", "mysql")
def test_a_user_who_may_not_keep_the_log():
    with user_with("SELECT, INSERT"):
        assert "Grant it UPDATE, DELETE on " in only("W008", connecting())


@pytest.mark.only("postgresql", "mysql")
def test_a_database_that_is_away_is_left_to_django():
    with closing(connection.copy()) as absent, pytest.MonkeyPatch.context() as patch:
        absent.settings_dict["PORT"] = free_port()
        patch.setattr(servers, "connections", {"default": absent})
        assert servers.check_databases(databases=["default"]) == []


def test_an_eviction_policy_is_found_without_config(own_redis):
    with own_redis.client() as client:
        client.config_set("maxmemory-policy", "volatile-lru")
        assert connecting() == []
        client.config_set("maxmemory-policy", "allkeys-lfu")
        client.execute_command("ACL", "SETUSER", "default", "-config")
        assert "allkeys-lfu" in only("W010", connecting())
        client.execute_command("ACL", "SETUSER", "default", "-info")
        assert connecting() == []
    own_redis.stop()
    assert connecting() == []


def test_a_cluster_behind_a_plain_client_and_a_server_that_is_too_old(configure):
    with ClusterNode() as server:
        configure(URL=server.url, CLUSTER=False)
        assert '"CLUSTER"' in only("W011", connecting())
    assert "6.0.16" in only("W011", list(servers._about_redis({"redis_version": "6.0.16"})))


SECRET = "hunter2"


@pytest.mark.parametrize("case", ["wrong", "away", "slash", "digits", "scheme", "misspelt", "list", "alias"])
def test_no_message_shows_a_password(settings, caplog, case):
    with Redis("--requirepass", "another") as server:
        host = f"127.0.0.1:{free_port() if case == 'away' else server.port}"
        url = f"redis://:{SECRET}@{host}/0"
        settings.CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url}}
        settings.REDIS_INDEX = {
            "slash": {"URL": f"redis://:{SECRET}/x@{host}/0"},
            "digits": {"URL": f"redis://{host}/{SECRET}@{host}/0"},
            "scheme": {"URL": f"http://:{SECRET}@{host}/0"},
            "misspelt": {"URI": url},
            "list": {"URL": [url]},
            "alias": {},
        }.get(case, {"URL": url})
        caplog.set_level(logging.DEBUG)
        said = [str(each) for each in messages(databases=["default"])]
        for name in ("reindex", "check_drift", "redis_index_status"):
            outcome = run(name, "store.Category")
            assert outcome.code
            said.append(outcome)
        said.append(run("redis_index_worker", "store.Category", "--once"))
        if not conf.faults():
            said += [conf.settings(), Category.objects.redis_filter().redis_explain()]
    assert SECRET not in f"{said} {caplog.text}"
