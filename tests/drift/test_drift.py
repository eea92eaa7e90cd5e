"""Drift of every kind is found, from both sides, and repaired. Writes meanwhile are not drift."""

import json
import threading
import tracemalloc
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest
from django.db import connection, connections, transaction
from django.db.models import F, Q

from django_redis_index import RedisIndexError, check_drift, drift
from django_redis_index.database.connection import Database
from django_redis_index.drift import checking, row_checks
from django_redis_index.store import auditing
from tests.apps.kinds.models import Grouped, Item, Listed, Pair, Spread, Value
from tests.apps.store.models import Category, Product, Seller
from tests.support import build, make_products, mirror_of, outside
from tests.support.operating import Terminal, live, run, unseen

COUNTS = ("missing", "stale", "orphaned", "index_faults", "score_faults")


@pytest.fixture
def products(monkeypatch):
    monkeypatch.setattr(checking, "PAGE_ROWS", 16)
    made = make_products(40)
    build(Product)
    return made


def check(model=Product, **options):
    (report,) = check_drift(model, **options)
    return report


def found(report):
    return {name: count for name in COUNTS if (count := getattr(report, name))}


def repair(model=Product):
    report = check(model, repair=True)
    assert report.repaired, report
    assert check(model).clean
    mirrored = model.objects.filter(mirror_of(model).declaration.condition or Q())
    assert mirrored.redis_required().count() == mirrored.count()
    return report


def index_key(name, model=Product):
    return next(key for index, key in live(model).index.items() if index.name == name)


def test_a_true_mirror_is_clean(products):
    report = check()
    assert (report.clean, report.checked, report.partial, report.unsettled) == (True, 40, False, 0)


def test_a_stale_row_is_reported_with_its_fields(products):
    unseen("UPDATE store_product SET name = 'x', stock = 99 WHERE id = %s", [products[3].pk])
    report = check()
    assert found(report) == {"stale": 1}
    assert (report.fields, report.pks) == ({"name": 1, "stock": 1}, {"stale": [products[3].pk]})
    assert not repair().rebuilt


def test_a_missing_row(products):
    build(Category)
    unseen("INSERT INTO store_category (name) VALUES ('new')")
    report = check(Category)
    assert (found(report), report.pks) == ({"missing": 1}, {"missing": [Category.objects.get(name="new").pk]})
    assert not repair(Category).rebuilt


def test_an_orphan_is_found_though_a_missing_row_evens_the_count():
    pk = Category.objects.create(name="old").pk
    build(Category)
    unseen("UPDATE store_category SET id = %s", [pk + 1000])
    assert check(Category).pks == {"missing": [pk + 1000], "orphaned": [pk]}
    assert not repair(Category).rebuilt


def test_a_changed_link(products):
    owner = Product.tags.through.objects.first().product_id
    unseen("DELETE FROM store_product_tags WHERE product_id = %s", [owner])
    report = check()
    assert (report.fields, report.pks) == ({"tags": 1}, {"stale": [owner]})
    repair()


def test_a_stale_amount_shows_in_the_scores_too(products):
    unseen("UPDATE store_product SET price = price + 1 WHERE id = %s", [products[0].pk])
    report = check()
    assert found(report) == {"stale": 1, "score_faults": 1}
    assert report.indexes == {'Leaderboard("seller", sum="price")': 1}
    assert not repair().rebuilt


def test_an_emptied_table(products):
    unseen("DELETE FROM store_product_tags")
    unseen("DELETE FROM store_product")
    report = check()
    assert (report.checked, report.orphaned, len(report.pks["orphaned"])) == (0, 40, 10)
    assert report.score_faults == 8
    repair()
    assert Product.objects.redis_required().count() == 0


def test_more_drift_than_is_worth_syncing_is_rebuilt(products, monkeypatch):
    monkeypatch.setattr(checking, "MAX_SYNCED", 5)
    unseen("UPDATE store_product SET stock = stock + 1")
    report = repair()
    assert (report.stale, report.rebuilt) == (40, True)


def lose_member(client, key):
    client.zrem(key, *client.zrange(key, 5, 5))


def stray_member(client, key):
    client.zadd(key, {b"\x7f" + client.zrange(key, 5, 5)[0]: 0})


def trade_member(client, key):
    stray_member(client, key)
    lose_member(client, key)


def rescore_member(client, key):
    client.zadd(key, {client.zrange(key, 5, 5)[0]: 1})


def rescore_last(client, key):
    client.zadd(key, {client.zrange(key, -1, -1)[0]: 1})


def junk_member(client, key):
    client.zadd(key, {b"?": 0})


def value_keys(client, key):
    return sorted(client.scan_iter(key + b":*"))


def lose_number(client, key):
    client.spop(value_keys(client, key)[0])


def stray_number(client, key):
    first, second, *_ = value_keys(client, key)
    client.sadd(first, client.srandmember(second))


def number_of_no_row(client, key):
    client.sadd(value_keys(client, key)[0], 60_000)


def lose_value(client, key):
    client.delete(value_keys(client, key)[0])


def unlist_value(client, key):
    client.hdel(key, max(client.hkeys(key)))


def mislabel_value(client, key):
    client.hset(key, max(client.hkeys(key)), '"mauve"')


def unlisted_value(client, key):
    client.sadd(key + b":" + b"smauve\1".hex().encode(), client.srandmember(value_keys(client, key)[0]))


def wrong_total(client, key):
    client.hset(key + b":totals", max(client.hkeys(key + b":totals")), "3 0 3")


def lose_total(client, key):
    client.hdel(key + b":totals", max(client.hkeys(key + b":totals")))


def junk_total(client, key):
    client.hset(key + b":totals", "?", "1 0 1")


def lose_place(client, key):
    client.zpopmax(key)


SORTED, FACET, BOARD = 'SortedIndex("price")', 'SetIndex("color")', 'Leaderboard("category")'


@pytest.mark.parametrize(
    ("index", "damage"),
    [
        *((SORTED, each) for each in (lose_member, stray_member, trade_member, rescore_member, junk_member)),
        *((FACET, each) for each in (lose_number, stray_number, number_of_no_row, lose_value)),
        *((FACET, each) for each in (unlist_value, mislabel_value, unlisted_value)),
        *(("the primary key", each) for each in (lose_member, trade_member, rescore_member, rescore_last)),
        ('SortedIndex("seller", "-price")', trade_member),
        ('SetIndex("tags")', lose_number),
        *((BOARD, each) for each in (wrong_total, lose_total, junk_total, lose_place, junk_member)),
    ],
)
def test_a_damaged_index_is_named(products, shared_redis, index, damage):
    damage(shared_redis, index_key(index))
    report = repair()
    assert list(found(report)) == ["score_faults" if index == BOARD else "index_faults"]
    assert (list(report.indexes), report.rebuilt) == ([index], True)


@pytest.mark.parametrize("far", [False, True], ids=["close together", "far apart"])
def test_a_wrong_bit_in_a_bitmap(shared_redis, far):
    pks = [*range(1, 600), *([60_000] if far else [])]
    Item.objects.bulk_create(Item(pk=pk, rest=0, flag=pk != 7) for pk in pks)
    build(Item)
    key = max(value_keys(shared_redis, index_key('SetIndex("flag")', Item)))
    assert (shared_redis.type(key), check(Item).clean) == (b"string", True)
    shared_redis.setbit(key, 7, 1)
    shared_redis.setbit(key, 500, 0)
    report = check(Item)
    assert (found(report), sorted(report.pks["index"])) == ({"index_faults": 2}, [7, 500])


def test_wrong_row_numbers(products, shared_redis):
    generation = live(Product)
    number = json.loads(shared_redis.hget(generation.rows, products[0].pk))[-1] or products[0].pk
    shared_redis.setbit(generation.used, number, 0)
    assert list(repair().indexes) == ["row numbers"]
    number = json.loads(shared_redis.hget(live(Product).rows, products[0].pk))[-1] or products[0].pk
    shared_redis.hset(live(Product).numbers, number, products[1].pk)
    assert "row numbers" in repair().indexes


@pytest.mark.parametrize("text", [b"", b"not json", b"[1,2]", b"\xff", b"null"])
def test_a_damaged_row(products, shared_redis, text):
    shared_redis.hset(live(Product).rows, products[0].pk, text)
    report = repair()
    assert (report.fields, report.pks["stale"]) == ({"(damaged)": 1}, [products[0].pk])


def test_a_damaged_row_that_catch_up_must_replace(products, shared_redis):
    shared_redis.hset(live(Product).rows, products[0].pk, "not json")
    outside("UPDATE store_product SET stock = 77 WHERE id = %s", [products[0].pk])
    assert not repair().clean


def test_a_row_under_a_name_that_is_no_pk(products, shared_redis):
    shared_redis.hset(live(Product).rows, b"\xffodd", "[]")
    assert repair().pks["orphaned"] == ["\\xffodd"]


@pytest.mark.parametrize("replaced", [False, True], ids=["lost", "of another type"])
def test_an_index_key_that_is_gone(products, shared_redis, replaced):
    key = index_key(SORTED)
    shared_redis.set(key, "text") if replaced else shared_redis.delete(key)
    assert "key is missing" in repair().broken


def fill(model):
    random = Random(1)
    keys = {
        Spread: lambda at: {"id": UUID(int=at)},
        Grouped: lambda at: {"id": f"{{é:{at}*"},
        Pair: lambda at: {"left": at % 4, "right": f"r,{at}"},
    }.get(model, lambda at: {})
    choices = {
        "size": (1, 2, 3),
        "color": ("red", "", "{a}"),
        "price": (Decimal("1.5"), Decimal("-0.125")),
        "ratio": (0.0, -2.5),
        "big": (2**62, -1),
        "moment": (datetime(2024, 1, 1, 0, 0, 0, 1, UTC),),
        "day": (date(2024, 2, 29),),
        "span": (timedelta(days=-1),),
    }
    model.objects.bulk_create(
        model(**keys(at), rest=at, **{name: random.choice((*each, None)) for name, each in choices.items()})
        for at in range(30)
    )
    build(model)


@pytest.mark.parametrize("model", [Spread, Grouped, Pair, Listed])
def test_partitions_odd_keys_and_conditions(model, monkeypatch):
    monkeypatch.setattr(checking, "PAGE_ROWS", 7)
    fill(model)
    assert (check(model).clean, check(model, sample=10).clean) == (True, True)
    table = model._meta.db_table
    unseen(f"DELETE FROM {table} WHERE rest IN (5, 6, 7)")
    unseen(f"UPDATE {table} SET word = 'new' WHERE rest > 25")
    report = repair(model)
    assert (report.orphaned, report.stale, report.missing, report.index_faults) == (3, 4, 0, 0)
    assert not report.rebuilt


def test_a_row_that_belongs_in_another_partition():
    fill(Grouped)
    unseen("UPDATE kinds_grouped SET size = 4 WHERE size = 1")
    unseen("UPDATE kinds_grouped SET size = 5 WHERE size = 2")
    report = repair(Grouped)
    assert (report.stale, report.orphaned) == (Grouped.objects.filter(size__gt=3).count(), 0)


def test_rows_that_began_or_ceased_to_meet_the_condition():
    fill(Listed)
    unseen("UPDATE kinds_listed SET rest = CASE rest WHEN 0 THEN 9 ELSE 0 END WHERE rest IN (0, 9)")
    report = repair(Listed)
    assert (report.missing, report.orphaned) == (1, 1)


def test_every_type_of_value_is_compared():
    Value.objects.create(json={"b": [1.5, None], "a": "é"}, binary=b"\0\xff", integer=2**53, real=1e-7)
    Value.objects.create(text="", decimal=Decimal("1.1"), duration=timedelta(microseconds=1))
    build(Value)
    assert check(Value).clean
    column = connection.ops.quote_name
    unseen(f"UPDATE kinds_value SET {column('integer')} = {column('integer')} + 1, {column('text')} = NULL")
    assert repair(Value).fields == {"integer": 1, "text": 1}


def test_writes_between_any_two_steps_are_not_drift(products, monkeypatch):
    """Before each look at Redis another program writes, or this one does and syncs."""
    random, writing, writes = Random(2), False, 0

    def write():
        pk = random.choice(list(Product.objects.values_list("pk", flat=True)))
        match random.randrange(5):
            case 0:
                outside("UPDATE store_product SET price = price + 1, color = 'pink' WHERE id = %s", [pk])
            case 1:
                Product.objects.filter(pk=pk).update(price=F("price") + 1, color=f"c{writes}", category=None)
            case 2:
                Product.objects.create(sku=f"new {writes}", seller=Seller.objects.first())
            case 3:
                Product.objects.filter(pk=pk).delete()
            case 4:
                Product.objects.get(pk=pk).tags.clear()

    def preceded(function):
        def wrapper(*args):
            nonlocal writing, writes
            if not writing:
                writing, writes = True, writes + 1
                write()
                writing = False
            return function(*args)

        return wrapper

    for name in ("_run", "values", "has_run", "fields"):
        monkeypatch.setattr(auditing, name, preceded(getattr(auditing, name)))
    report = check()
    assert (found(report), report.broken) == ({}, "")
    assert writes > 50


def test_a_row_that_is_written_during_every_second_look_is_not_drift(products, monkeypatch):
    fetch, looks = row_checks._fetch, []

    def write(*_):
        outside("UPDATE store_product SET stock = stock + 1 WHERE id = %s", [products[-1].pk])

    def overtaken(audit, pks):
        looks.append(fetch(audit, pks))
        write()
        return looks[-1]

    monkeypatch.setattr(row_checks, "_fetch", overtaken)
    assert drift.check(mirror_of(Product), progress=write).clean
    assert sum(b"%d" % products[-1].pk in each for each in looks) > 1


def test_real_drift_stands_out_among_live_writes(products):
    quiet, busy, done, writes = products[0], products[1:], threading.Event(), []
    unseen("UPDATE store_product SET stock = 99 WHERE id = %s", [quiet.pk])

    def write():
        random = Random(3)
        try:
            while not done.wait(0.002):
                product = random.choice(busy)
                product.price, product.color = random.randrange(1, 9), random.choice("abc")
                product.save()
                writes.append(product)
        finally:
            connections.close_all()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        while writer.is_alive() and len(writes) < 60:
            report = check()
            assert (found(report), report.pks) == ({"stale": 1}, {"stale": [quiet.pk]})
    finally:
        done.set()
        writer.join()
    assert len(writes) >= 60


def test_a_rebuild_during_the_check_restarts_it(products):
    rebuilds = [Product]
    report = drift.check(mirror_of(Product), progress=lambda done: rebuilds and build(rebuilds.pop()))
    assert (rebuilds, report.clean, report.checked) == ([], True, 40)


def test_a_sample_looks_at_both_sides(products):
    report = check(sample=10)
    assert (report.checked, report.partial, report.clean) == (10, True, True)
    assert not check(sample=40).partial
    Category.objects.bulk_create(Category(name=f"c{at}") for at in range(30))
    Product.objects.update(category=None)
    build(Category)
    unseen("UPDATE store_category SET id = id + 100000")
    assert list(found(check(Category, sample=20))) == ["missing", "orphaned"]
    assert check(Category, sample=20, repair=True).repaired
    assert check(Category).clean


def test_tables_are_read_in_pages_with_no_offset(products, monkeypatch):
    statements, execute = [], Database.execute

    def noting(self, sql, params=()):
        result = execute(self, sql, params)
        statements.append((sql, len(result)))
        return result

    monkeypatch.setattr(Database, "execute", noting)
    check()
    assert [rows for sql, rows in statements if "sku" in sql and "ORDER BY" in sql and "LIMIT" in sql] == [
        16,
        16,
        8,
        0,
    ]
    check(sample=10), build(Product), run("reindex", "store", estimate=True)
    assert not [sql for sql, _ in statements if "OFFSET" in sql.upper()]


def test_memory_does_not_grow_with_the_table(monkeypatch):
    monkeypatch.setattr(checking, "PAGE_ROWS", 200)
    peaks = []
    for start, stop in ((0, 600), (600, 3000)):
        Category.objects.bulk_create(Category(name=f"{at:050}") for at in range(start, stop))
        build(Category)
        tracemalloc.start()
        try:
            assert check(Category).checked == stop
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_the_function_refuses_what_it_cannot_do(products):
    with pytest.raises(TypeError, match="model class or a label"):
        check_drift(products[0])
    with pytest.raises(ValueError, match="1 or more"):
        check_drift(Product, sample=0)
    with pytest.raises(RedisIndexError, match=r"reindex store\.Seller"):
        check_drift("store.seller")
    with transaction.atomic(), pytest.raises(RedisIndexError, match="inside a transaction"):
        check_drift(Product)


def test_the_other_database_is_checked_by_itself(products):
    make_products(5, "other")
    build(Product, using="other")
    unseen("UPDATE store_product SET stock = 99")
    (entry,) = run("check_drift", "store.Product", "--database", "other", "--json").json()
    assert (entry["database"], entry["checked"], entry["clean"]) == ("other", 5, True)


def test_the_command_exits_with_1_on_drift_and_0_once_repaired(products):
    clean = run("check_drift", "store.Product")
    assert (clean.code, clean.output.endswith("store.Product: 40 rows checked, clean\n")) == (0, True)
    unseen("UPDATE store_product SET stock = 99 WHERE id = %s", [products[0].pk])
    code, output, error = run("check_drift", "store.Product")
    assert (code, "--repair" in error) == (1, True)
    assert f"stale rows: 1 in stock (pk {products[0].pk})" in output
    outcome = run("check_drift", "store.Product", "--json")
    assert (outcome.code, outcome.json()[0]["fields"]) == (1, {"stock": 1})
    code, output, _ = run("check_drift", "store.Product", "--repair")
    assert (code, "repaired by syncing the rows" in output) == (0, True)
    assert run("check_drift", "store.Product").code == 0


def test_the_command_exits_with_2_if_it_cannot_check_and_checks_the_rest(products):
    outcome = run("check_drift", "store", "--json")
    assert outcome.code == 2
    assert [bool(each["error"]) for each in outcome.json()] == [True, False, True]
    assert "reindex store.Category" in outcome.error
    assert run("check_drift", "store", "--repair").code == 0
    assert run("check_drift", "store.Nothing").code == 2


def test_no_other_failure_looks_like_drift(products, own_redis, configure):
    own_redis.stop()
    code, _, error = run("check_drift", "store.Product")
    assert (code, "Redis is away" in error) == (2, True)
    configure(MAX_LAGG=1)
    assert run("check_drift", skip_checks=False).code == run("check_drift").code == 2


def test_a_terminal_gets_a_progress_bar(products, capsys):
    assert run("check_drift", "store.Product", stdout=Terminal()).code == 0
    assert "/40 " in capsys.readouterr().err
