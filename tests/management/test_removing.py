"""`manage.py redis_index_remove`: a mirror, what older code left, and everything."""

import pytest
from django.core import checks

from django_redis_index import NotServed, SetIndex, SortedIndex, check_drift
from django_redis_index.database import feeds
from django_redis_index.schema import registry
from tests.apps.store.models import Category, Product, Tag
from tests.support import build, make_products, mirror_of, outside
from tests.support.judge import same
from tests.support.operating import contents, declared, log_size, run, triggers


@pytest.fixture(autouse=True)
def products():
    make_products(12)
    build(Product, Category)
    yield
    build(Product)  # its triggers


def remove(*arguments):
    return run("redis_index_remove", *arguments, "--noinput")


def keys_of(client, label):
    return {key for key in client.scan_iter() if label.encode() in key}


def test_a_mirror_goes_with_its_triggers_and_log_and_nothing_else(shared_redis, reads):
    shared_redis.set("dri:{store.Product:someone else:0}:head", "kept")
    outside("UPDATE store_product SET stock = 50")
    check_drift(Product)
    others = {
        key: value for key, value in contents(shared_redis).items() if b"Category" in key or b" " in key
    }
    assert triggers(Product)
    assert remove("store.Product").code == 0
    assert (contents(shared_redis), triggers(Product), log_size(Product)) == (others, set(), (0, 0))
    assert len(same(Category.objects.all())) == 4


def test_the_commands_take_the_name_that_they_print_and_no_other_tenants():
    name = run("redis_index_status", "store.Product").output.partition(":")[0]
    assert run("redis_index_reindex", name).code == 0
    for command in (["redis_index_reindex"], ["redis_index_remove", "--noinput"]):
        refused = run(*command, "acme.store.Product")
        assert refused.code == 1 and "'acme.store.Product'" in refused.error
    assert triggers(Product)
    assert (remove(name).code, triggers(Product)) == (0, set())


def test_a_removed_mirror_stays_away_until_reindex(shared_redis):
    remove("store.Product")
    Product.objects.create(sku="new")
    assert Product.objects.redis_filter().count() == 13
    with pytest.raises(NotServed, match="reindex"):
        Product.objects.redis_required().count()
    run("redis_index_worker", "store.Product", "--once")
    lasting = {key for key in keys_of(shared_redis, "store.Product") if shared_redis.ttl(key) < 0}
    assert (lasting, triggers(Product)) == (set(), set())
    build(Product)
    assert len(same(Product.objects.all())) == 13


def test_old_removes_other_declarations_and_their_spare_triggers(shared_redis):
    before = triggers(Product)
    with declared(Product, indexes=[SortedIndex("stock")], partitions=3):
        build(Product)
    with declared(Product, indexes=[SetIndex("color")]):
        known = keys_of(shared_redis, "store.Product")
        build(Product)
        ours = keys_of(shared_redis, "store.Product") - known | {mirror_of(Product).store.live[0].head}
        assert "2 old copies" in remove("--old").output
        assert keys_of(shared_redis, "store.Product") == ours
        assert len(triggers(Product)) == len(before) // 2  # those of the tags have gone
        Product.objects.create(sku="new", color="mauve")
        assert len(same(Product.objects.filter(color="mauve"))) == 1
        assert remove("--old").output == "There is nothing to remove.\n"
    # The older code, if it comes back, trusts nothing that it left.
    Product.objects.get(sku="new").tags.add(tag := Tag.objects.create(name="new"))
    assert len(same(Product.objects.filter(tags=tag))) == 1


def test_old_drops_the_triggers_that_capture_by_signals_does_not_need(configure):
    configure(CAPTURE="signals")
    assert (remove("--old", "store.Product").code, triggers(Product)) == (0, set())
    Product.objects.create(sku="new")
    assert (len(same(Product.objects.all())), bool(triggers(Category))) == (13, True)
    configure(CAPTURE="triggers")


@pytest.mark.parametrize("how", ["--old", "store.tag"])
def test_a_model_that_is_no_longer_mirrored(shared_redis, how):
    with declared(Tag, indexes=[SortedIndex("name")]):
        build(Tag)
    (warning,) = checks.run_checks(tags=["database"], databases=["default"])
    assert (warning.id, "store.Tag" in warning.msg) == ("django_redis_index.W009", True)
    assert keys_of(shared_redis, "store.Tag")
    assert remove(how).code == 0
    assert (keys_of(shared_redis, "store.Tag"), triggers(Tag)) == (set(), set())
    assert checks.run_checks(tags=["database"], databases=["default"]) == []
    assert len(same(Product.objects.all())) == 12


def test_all_leaves_no_key_and_no_trigger_on_that_database(shared_redis):
    assert remove("--all").code == 0
    assert contents(shared_redis) == {}
    assert not any(triggers(each.model) for each in registry.everything())
    assert Product.objects.count() == 12


def test_one_database_is_removed_without_the_other():
    build(Product, using="other")
    remove("store.Product", "--database", "other")
    assert not mirror_of(Product, "other").store.look()[0].live
    assert mirror_of(Product).store.look()[0].live


def test_without_redis_the_triggers_go_and_a_second_run_takes_the_keys(shared_redis, configure):
    with declared(Tag, indexes=[SortedIndex("name")]):
        build(Tag)
    configure(ENABLED=False)
    code, _, error = remove("store.Tag")
    assert (code, "its keys are not" in error, triggers(Tag)) == (1, True, set())
    configure(ENABLED=True)
    assert (remove("store.Tag").code, keys_of(shared_redis, "store.Tag")) == (0, set())


@pytest.mark.parametrize(
    ("arguments", "error"),
    [((), "Name the models"), (("store", "--all"), "Name the models"), (("store", "shop"), "store.Product")],
)
def test_an_unclear_request_removes_nothing(arguments, error):
    assert error in remove(*arguments).error
    assert triggers(Product)


def test_it_asks_first(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "no")
    code, output, _ = run("redis_index_remove", "store.Product")
    assert (code, "store.Product on 'default'" in output, bool(triggers(Product))) == (1, True, True)
    monkeypatch.setattr("builtins.input", lambda prompt: "yes")
    assert (run("redis_index_remove", "store.Product").code, triggers(Product)) == (0, set())


@pytest.mark.parametrize(
    ("feed", "parts"),
    [
        ("shop.Product", ("", "shop.Product")),
        ("a.b.shop.Product", ("a.b", "shop.Product")),
        ("public.shop.Product:by.day", ("public", "shop.Product:by.day")),
        ("shop.Product:by.day", ("", "shop.Product:by.day")),
    ],
)
def test_a_feeds_name_tells_its_schema_and_label(feed, parts):
    assert feeds.split_name(feed) == parts
