"""No write is lost, and no read is wrong, while a mirror is rebuilt or redefined."""

import threading
from contextlib import closing

import pytest
from django.db import connections

from django_redis_index import NotServed, SortedIndex
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.sync import catchup, filling, rebuild, replaying
from django_redis_index.sync.rebuild import AlreadyRunning, reindex
from tests.apps.kinds.models import Item
from tests.apps.store.models import Product
from tests.support import build, make_products, mirror_of, redis_client
from tests.support.judge import Rows, same
from tests.support.staging import (
    agrees,
    declared,
    drain,
    live,
    save,
    shown,
    snapshot,
    stopped,
    write_outside,
)

pytestmark = pytest.mark.usefixtures("long_lease")


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 2)


def begin():
    mirror = mirror_of(Product)
    views = mirror.store.look()
    rebuild.begin(mirror, views, range(len(views)))


def advance(pages=100):
    try:
        return rebuild.advance(mirror_of(Product), pages)
    except NotServed:
        return False


def rebuilding():
    reindex(mirror_of(Product))


@pytest.mark.parametrize(
    "step", [("start", 1), ("write", 1), ("write", 3), ("switch", 1), ("renew", 1)], ids=str
)
def test_writes_at_any_step_of_a_rebuild_are_seen_at_once_and_kept(products, step):
    old = live().id
    with stopped(rebuilding, before=step[0], nth=step[1]):
        save(products[0], color="first")
        save(products[-1], color="last")
        Product.objects.filter(pk=products[1]).delete()
        Product.objects.create(pk=products[0] - 1 or -1, sku="behind the fill")
        agrees()
    assert len(agrees()) == len(products)
    assert live().id != old


def test_a_switch_ends_the_lease_of_the_old_generation(pk):
    begin()
    with stopped(advance, before="switch"):
        save(pk, name="new")
    assert shown(pk) == "new"


def test_a_slow_page_does_not_undo_what_the_log_brought(products):
    begin()
    with stopped(advance, before="write"):
        save(products[0], name="new")
        Product.objects.filter(pk=products[1]).delete()
        replay_only()
    assert mirror_of(Product).store.look()[0].next is None
    assert agrees()[0].name == "new"


def replay_only():
    mirror = mirror_of(Product)
    views = mirror.store.look()
    assert replaying.replay(mirror, views, [view.next for view in views], catchup.sealed_end(mirror), 10)


def test_the_fill_does_not_step_over_a_page_that_redis_lost(products):
    begin()
    advance(pages=1)
    rewind = snapshot()
    with stopped(advance, before="ticket", nth=2):
        rewind()
    while not advance():
        pass
    assert len(agrees()) == len(products)


def test_a_generation_that_redis_lost_a_part_of_does_not_go_live(products):
    begin()
    rewind = snapshot()
    with stopped(advance, before="switch"):
        rewind()
    assert len(agrees()) == len(products)


def test_reindex_starts_again_if_redis_goes_back_to_before_it(products):
    old, rewind = live().id, snapshot()
    with stopped(rebuilding, before="write", nth=2):
        rewind()
    assert live().id != old
    agrees()


def test_reindex_waits_for_a_connection_that_holds_the_lock_of_the_log(pk, monkeypatch):
    write_outside(pk, name="new")
    with closing(connections.create_connection("default")) as other:
        cursor = other.cursor().cursor

        def let_go(seconds):
            cursor.execute("ROLLBACK")
            waits.append(seconds)

        def hold(rows):
            if not waits and rows == 2:
                for _ in range(101):  # too many to leave unsealed
                    write_outside(pk, name="newer")
                cursor.execute("BEGIN")
                cursor.execute("UPDATE django_redis_index_feed SET last_batch = last_batch")

        waits = []
        monkeypatch.setattr(catchup, "sleep", let_go)
        reindex(mirror_of(Product), hold)
    assert len(waits) == 1
    assert agrees()[0].name == "newer"


def test_two_that_begin_at_once_share_one_generation(products):
    with stopped(begin, before="start"):
        begin()
        advance(pages=1)
        first = mirror_of(Product).store.look()[0].next.id
    assert mirror_of(Product).store.look()[0].next.id == first


def test_a_slow_beginner_does_not_follow_a_whole_rebuild_with_another(products):
    with stopped(begin, before="start"):
        build(Product)
    assert mirror_of(Product).store.look()[0].next is None


def test_a_second_reindex_is_refused_while_the_first_is_alive(products):
    lock, done = rebuild_lock(mirror_of(Product).store.base), threading.Event()

    def keep():
        while not done.wait(0.02):
            lock.extend()

    assert lock.take_unless_alive()
    holder = threading.Thread(target=keep)
    holder.start()
    try:
        with pytest.raises(AlreadyRunning, match="another process"):
            rebuilding()
    finally:
        done.set()
        holder.join()
    lock.release()
    rebuilding()


@pytest.fixture
def overlapping(monkeypatch, small_pages):
    """Rounds of two scripts of two rows. Takes what to do while Redis has the first round."""
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 100)
    monkeypatch.setattr(filling, "BATCH_ROWS", 2)
    run_during = filling.run_during

    def before_the_first_round(action):
        actions = [action]

        def intercepted(calls, work):
            while actions:
                actions.pop()()
            return run_during(calls, work)

        monkeypatch.setattr(filling, "run_during", intercepted)
        return actions

    return before_the_first_round


@pytest.mark.parametrize(
    "partitioning", [{}, {"partitions": 2}, {"partitions": 2, "partition_by": "color"}], ids=str
)
@pytest.mark.parametrize("event", ["nothing", "the log is first", "scripts are lost", "connections are cut"])
def test_an_overlapped_fill_stores_every_row(overlapping, partitioning, event):
    made = make_products(21)

    def happen():
        with redis_client() as client:
            if event == "the log is first":
                save(made[0].pk, color="new")
                Product.objects.filter(pk=made[2].pk).delete()
                replay_only()
            elif event == "scripts are lost":
                client.script_flush()
            elif event == "connections are cut":
                client.client_kill_filter(_type="normal")

    with declared(Product, **partitioning):
        left = overlapping(happen)
        build(Product)
        assert (len(agrees()), left) == (21 - (event == "the log is first"), [])


def test_a_model_with_many_indexes_is_filled_in_smaller_scripts(monkeypatch):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 1000)
    Item.objects.bulk_create(Item(rest=number) for number in range(100))
    write_call, sizes = filling.write_call, []

    def noting(generation, ticket, changes, step):
        sizes.append(len(changes.names) * len(generation.layout.indexes))
        return write_call(generation, ticket, changes, step)

    monkeypatch.setattr(filling, "write_call", noting)
    build(Item)
    assert max(sizes) <= filling.SCRIPT_ENTRIES < sum(sizes)
    assert len(agrees(Item)) == 100


def test_a_lost_partition_is_rebuilt_beside_a_spoilt_rebuild_of_another(products):
    with declared(Product, partitions=2), redis_client() as client:
        build(Product)
        begin()
        store = mirror_of(Product).store
        store.mark_broken(store.look()[0].next, "it was left for too long")
        client.delete(live(partition=1).rows)
        assert len(agrees()) == len(products)


NEW = {"indexes": [SortedIndex("stock")], "defer": ["created"]}


@pytest.mark.parametrize("partitions", [1, 3])
def test_old_and_new_declarations_see_each_others_writes_at_once(products, partitions):
    with declared(Product, **NEW, partitions=partitions):
        build(Product)
    for pk in products:
        save(pk, name="by the old code")
        with declared(Product, **NEW, partitions=partitions):
            assert same(Rows(Product).filter(pk=pk))[0].name == "by the old code"
        drain()
        with declared(Product, **NEW, partitions=partitions):
            save(pk, name="by the new code")
        assert same(Rows(Product).filter(pk=pk))[0].name == "by the new code"


def test_old_and_new_declarations_each_follow_the_log(pk):
    with declared(Product, **NEW):
        build(Product)
    write_outside(pk, name="new")
    drain()
    with declared(Product, **NEW):
        drain()
        assert agrees()[0].name == "new"
    assert agrees()[0].name == "new"
