"""Writers may reach Redis in any order. `python -m tests.rules` removes each rule in turn."""

from contextlib import ExitStack

import pytest

from django_redis_index import Leaderboard, NotServed
from django_redis_index.store.transport import Transport
from django_redis_index.sync import syncing
from django_redis_index.sync.syncing import sync
from tests.apps.kinds.models import Grouped, Item, Listed
from tests.apps.store.models import Product
from tests.support import VENDOR, build, mirror_of, redis_client
from tests.support.judge import Rows, same
from tests.support.staging import (
    agrees,
    declared,
    drain,
    live,
    save,
    saving,
    shift_tickets,
    snapshot,
    stopped,
    try_catch_up,
    write_outside,
)

pytestmark = pytest.mark.usefixtures("long_lease")


def test_a_slow_writer_does_not_overwrite_a_newer_row(pk):
    with stopped(saving(pk, color="slow", price=1), before="write"):
        save(pk, color="quick", price=2)
        drain()
    assert agrees()[0].color == "quick"


def test_the_row_is_read_after_the_ticket_is_taken(pk):
    with stopped(saving(pk, color="slow"), before="ticket"):
        save(pk, color="quick")
        drain()
    assert agrees()[0].color == "quick"


def test_a_row_that_changed_since_the_ticket_leaves_no_index_entry_behind(pk):
    with ExitStack() as first:
        first.enter_context(stopped(saving(pk, color="first", price=11), before="write"))
        with stopped(saving(pk, color="second", price=12), before="write"):
            first.close()
    assert same(Rows(Product).filter(color="first")) == []
    assert [each.pk for each in same(Rows(Product).filter(price__gt=10))] == [pk]
    agrees()


def test_a_value_that_goes_a_b_a_is_not_left_at_b(pk):
    save(pk, color="a")
    with stopped(saving(pk, color="b"), before="write"):
        save(pk, color="a")
        drain()
    assert agrees()[0].color == "a"


def test_a_slow_writer_does_not_bring_a_deleted_row_back(pk):
    with stopped(saving(pk, color="slow"), before="write"):
        Product.objects.filter(pk=pk).delete()
        drain()
    assert pk not in [each.pk for each in agrees()]


def test_a_slow_insert_does_not_bring_in_a_row_that_left_the_condition():
    build(Listed)
    with stopped(lambda: Listed.objects.create(pk=1, rest=5), before="write"):
        Listed.objects.filter(pk=1).update(rest=0)
        drain(Listed)
    assert same(Rows(Listed).filter(rest__gte=2)) == []


def test_a_slow_delete_does_not_remove_a_row_that_was_made_again(pk):
    with stopped(lambda: Product.objects.filter(pk=pk).delete(), before="write"):
        Product.objects.create(pk=pk, sku="again")
        drain()
    assert agrees()[0].sku == "again"


def test_old_tombstones_are_pruned_and_a_ticket_that_old_is_refused(products):
    with stopped(saving(products[0], color="slow"), before="write"), redis_client() as client:
        Product.objects.filter(pk=products[0]).delete()
        drain()
        assert client.zscore(live().tombstones, products[0])
        shift_tickets(61)
        save(products[1], color="later")
        assert client.zscore(live().tombstones, products[0]) is None
    assert len(agrees()) == len(products) - 1


def test_tickets_rise_when_the_clock_of_redis_steps_back(pk):
    with redis_client() as client:  # the last sync is now 30 s in the future
        ticket = int(client.hget(live().head, "ticket"))
        row = client.hget(live().rows, pk).rsplit(b",", 2)
        client.hset(live().head, "ticket", ticket + 30_000_000)
        client.hset(live().rows, pk, b"%b,%d,%b" % (row[0], ticket + 30_000_000, row[2]))
    save(pk, color="last")
    assert agrees()[0].color == "last"


def test_a_ticket_from_a_past_that_redis_lost_is_refused(pk):
    rewind = snapshot()
    shift_tickets(30)
    with stopped(saving(pk, color="slow"), before="write"):
        rewind()
    save(pk, color="quick")
    assert agrees()[0].color == "quick"


@pytest.mark.slow
def test_a_ticket_from_another_server_is_refused(own_redis, pk):
    own_redis.client().save()
    shift_tickets(30)  # the first server's clock is ahead
    with stopped(saving(pk, color="slow"), before="write"):
        own_redis.restart()
        save(pk, color="quick")
        drain()
        shift_tickets(40)
    assert agrees()[0].color == "quick"


def test_a_script_that_is_sent_twice_counts_once(products, monkeypatch):
    run = Transport.run

    def twice(transport, calls):
        if calls and calls[0].script.name == "write":
            run(transport, calls)
        return run(transport, calls)

    with monkeypatch.context() as patch:
        patch.setattr(Transport, "run", twice)
        save(products[0], color="twice", price=77)
        Product.objects.filter(pk=products[1]).delete()
        Product.objects.create(sku="new", price=5)
    assert len(agrees()) == len(products)


def test_two_rows_trade_a_unique_value_and_sync_in_either_order(products):
    first, second = products[:2]
    save(first, sku="spare")
    with stopped(saving(second, sku="A-0"), before="ticket"):
        save(first, sku="A-1")
    assert [same(Rows(Product).filter(sku=sku))[0].pk for sku in ("A-0", "A-1")] == [second, first]


def test_a_writer_follows_a_switch_of_generation(pk):
    store = mirror_of(Product).store
    old = store.live[0]
    build(Product)
    store.live[0] = old  # as in a process that has not heard of it
    save(pk, color="followed")
    with redis_client() as client:
        assert b"followed" in client.hget(live().rows, pk)
        assert not client.exists(old.rows)


def test_a_sync_into_a_generation_that_is_gone_leaves_no_key(pk):
    old = live()
    with stopped(saving(pk, color="slow"), before="write"):
        build(Product)
    with pytest.raises(NotServed):
        sync(mirror_of(Product), [old], [(pk,)])
    with redis_client() as client:
        assert list(client.scan_iter(old.prefix + b"*")) == []
    assert agrees()[0].color == "slow"


def test_a_board_finds_its_group_again_however_a_float_is_spelt():
    with declared(Item, indexes=[Leaderboard("ratio")]):
        build(Item)
        extremes = [] if VENDOR == "mysql" else [float("inf"), float("-inf")]
        made = [Item.objects.create(ratio=ratio, rest=0) for ratio in (0.0, -0.0, *extremes, *extremes)]
        for each in made[1:4]:
            each.delete()
        assert Item.objects.redis_filter().redis_required().redis_top("ratio") == [
            (ratio, 1) for ratio in sorted([0.0, *extremes])
        ]


@pytest.fixture
def sizes():
    """Two values that live in different partitions, and a row that has the first."""
    build(Grouped)
    layout = mirror_of(Grouped).layout
    by_partition = {layout.partition(layout.partition_by.key(size)): size for size in range(20)}
    Grouped.objects.create(pk="row", size=by_partition[0], rest=0)
    drain(Grouped)
    return by_partition[0], by_partition[1]


def test_a_row_that_changes_partition_is_never_seen_missing(sizes):
    with stopped(lambda: Grouped.objects.filter(pk="row").update(size=sizes[1]), after="write"):
        assert Grouped.objects.redis_filter().redis_required().count() == 1
    assert agrees(Grouped)[0].size == sizes[1]


def test_a_read_of_two_partitions_does_not_straddle_a_move(sizes, monkeypatch):
    run, moves = Transport.run, [sizes[1]]

    def move_between_the_replies(transport, calls):
        if not (moves and len(calls) == 2 and calls[0].script.name in ("page", "search")):
            return run(transport, calls)
        first = run(transport, calls[:1])
        Grouped.objects.filter(pk="row").update(size=moves.pop())
        drain(Grouped)
        return first + run(transport, calls[1:])

    Grouped.objects.redis_filter().count()  # a process's first read has one more call
    monkeypatch.setattr(Transport, "run", move_between_the_replies)
    assert Grouped.objects.redis_filter().redis_required().count() == 1
    assert not moves


def test_two_syncs_that_each_win_in_one_partition_do_not_lose_a_row(pk, monkeypatch):
    with declared(Product, partitions=2, partition_by="stock"):
        mirror = mirror_of(Product)
        homes = {mirror.layout.partition(mirror.layout.partition_by.key(each)): each for each in range(20)}
        write_outside(pk, stock=homes[0])
        build(Product)
        write_outside(pk, name="new")
        first, second = ({each: [b"%d" % pk]} for each in mirror.store.live)
        claims = syncing.claim(mirror, first)
        with stopped(try_catch_up, after="ticket"):
            claims += syncing.claim(mirror, second)
            rows = mirror.table.fetch(mirror.database, [(pk,)])
            write_outside(pk, stock=homes[1])
        with monkeypatch.context() as slow:  # the sync that has taken those tickets, and read that row
            slow.setattr(syncing, "claim", lambda *arguments: claims)
            slow.setattr(mirror.table, "fetch", lambda *arguments: rows)
            syncing.sync(mirror, mirror.store.live, [(pk,)], writer=True)
        assert Product.objects.redis_required().filter(pk=pk).count() == 1
