"""Failovers, slot migration and a change of partitions, under writes, with every read checked."""

from time import monotonic

import pytest
from redis.crc import key_slot

from example_project.servers import RedisCluster
from example_project.servers.redis import RedisSentinel
from tests.apps.store.models import Product
from tests.support import build, eventually, mirror_of, spawn
from tests.support.history import History, traffic, values
from tests.support.staging import agrees, declared, drain, live

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("only_our_servers")]


@pytest.fixture
def history(tmp_path, configure):
    configure(MAX_LAG=0.5, COOL_DOWN=0.2)
    history = History.begin(tmp_path / "history")
    yield history
    assert history.wrong == []


def goes_on(history, *kinds):
    """Wait for more writes, and for Redis to answer sync and async reads."""
    before = history.counts.copy()

    def enough():
        since = history.counts - before
        since["sync redis"] = since["redis"] - since["async redis"]
        return history.wrong or all(
            since[each] >= 15 for each in kinds or ("writes", "sync redis", "async redis")
        )

    eventually(enough, 90)
    assert history.wrong == []


def test_the_history_tells_a_wrong_answer(tmp_path):
    history = History.begin(tmp_path / "history")
    history.be_strict(True)
    first = [{"pk": pk, **values(pk, 0)} for pk in range(1, 25)]
    first.sort(key=lambda row: (row["price"], row["pk"]))
    history.judge(monotonic(), bool, first)
    assert history.wrong == []
    for answer in (first[1:], first[::-1], [*first[:-1], first[-1] | {"name": "other"}], 23):
        history.judge(monotonic(), bool, answer)
        assert history.wrong.pop()
    with traffic(history, writer=0, readers=()):
        goes_on(history, "writes")
    history.judge(monotonic(), bool, first)
    assert "after it was replaced" in history.wrong[-1]


@pytest.mark.parametrize("how", ["the primary dies", "the primary steps down"])
def test_a_sentinel_failover(history, under_sentinel, how):
    with RedisSentinel() as servers:
        under_sentinel(servers)
        build(Product)
        old, new = servers.nodes
        with traffic(history, writer=0):
            goes_on(history)
            if how == "the primary dies":
                new.pause()  # so that it may miss the last writes
                goes_on(history, "writes")
                old.kill()
                new.resume()
            else:
                servers.sentinel.client().execute_command("SENTINEL", "FAILOVER", servers.SERVICE)
            eventually(lambda: servers.primary() is new, 90)
            if how == "the primary steps down":
                goes_on(history)  # meanwhile there are two primaries
                old.client().replicaof("127.0.0.1", new.port)  # as the sentinel would, some seconds later
            new.client().config_resetstat()
            eventually(lambda: "cmdstat_evalsha" in new.client().info("commandstats"), 90)
            goes_on(history)
        drain()
        agrees()


def owner(cluster, slot):
    with cluster.client() as client:
        port = client.nodes_manager.get_node_from_slot(slot).port
    return next(node for node in cluster.nodes if node.port == port)


def migrate(cluster, slot, meanwhile):
    source = owner(cluster, slot)
    target = next(node for node in cluster.nodes[: cluster.masters] if node is not source)
    with source.client() as giver, target.client() as taker:
        giver_id, taker_id = (each.execute_command("CLUSTER", "MYID") for each in (giver, taker))
        taker.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", giver_id)
        giver.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", taker_id)
        while keys := giver.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 10):
            meanwhile()
            giver.migrate("127.0.0.1", target.port, keys, 0, 30_000)
        for each in (taker, giver):
            each.execute_command("CLUSTER", "SETSLOT", slot, "NODE", taker_id)
    return target


def test_a_slot_migration_and_a_failover_in_a_cluster(history, configure):
    with RedisCluster(replicas=1) as cluster, declared(Product, partitions=3):
        configure(URL=cluster.url, CLUSTER=True)
        build(Product)
        generations = [live(partition=number).id for number in range(3)]
        slot = key_slot(mirror_of(Product).store.live[0].head)
        with traffic(history, writer=0):
            goes_on(history)
            holder = migrate(cluster, slot, lambda: goes_on(history, "writes"))
            goes_on(history)
            assert [live(partition=number).id for number in range(3)] == generations
            cluster.nodes.sort(key=lambda node: node is holder)  # the first is the one that tests ask
            holder.kill()
            goes_on(history, "sql")
            goes_on(history)
        assert owner(cluster, slot) is not holder
        drain()
        agrees()


@pytest.mark.parametrize(
    ("rows", "change", "forms"),
    [
        pytest.param(3, "leave", [b"set", b"none"], id="a set is emptied"),
        pytest.param(256, "leave", [b"string", b"none"], id="a bitmap is emptied"),
        pytest.param(255, "join", [b"set", b"string"], id="a set becomes a bitmap"),
    ],
)
def test_a_write_that_ends_a_key_in_a_migrating_slot(configure, rows, change, forms):
    """There, Redis refuses a script any command on a key that the script has deleted."""
    with RedisCluster() as cluster, cluster.client() as client:
        configure(URL=cluster.url, CLUSTER=True)
        colors = ["red"] * (rows - 1) + ["blue"] * 2 + ["red"]
        Product.objects.bulk_create(
            Product(pk=pk, sku=str(pk), **values(1, 0) | {"color": color})
            for pk, color in enumerate(colors, 1)
        )
        build(Product)
        if change == "leave":  # all but the last, so that one row's write empties the key
            Product.objects.filter(pk__lt=rows).update(color="blue")
        Product.objects.filter(pk=rows + 1).update(stock=1)  # such a slot takes no new key, such as a journal
        drain()
        generation, found = live(), []
        (facet,) = (each for each in mirror_of(Product).layout.facets if each.column.name == "color")
        key, slot = generation.facet_value(facet, facet.column.codec.key("red")), key_slot(generation.head)

        def write_once():
            if not found:
                found.append(client.type(key))
                pk, color = (len(colors), "blue") if change == "leave" else (rows, "red")
                Product.objects.filter(pk=pk).update(color=color)

        migrate(cluster, slot, write_once)
        assert [*found, client.type(key)] == forms
        drain()
        assert live().id == generation.id
        agrees()


OLD_RELEASE = """
from tests.support.history import History, traffic
from tests.support import eventually
history = History({path!r})
with traffic(history, writer=1, writers=2, pause=0.03):
    eventually(lambda: history.counts["redis"] and history.counts["writes"])
    print("running")
    input()
print(history.wrong)
"""


@pytest.mark.parametrize("change", [{"partitions": 3}, {"partitions": 2, "partition_by": "color"}], ids=str)
def test_changing_partitions_is_an_online_rebuild(history, change):
    history.be_strict(True)
    build(Product)
    with spawn(OLD_RELEASE.format(path=str(history.path))) as old, declared(Product, **change):
        try:
            assert old.stdout.readline() == "running\n"
            with traffic(history, writer=0, writers=2):
                build(Product)
                goes_on(history, "writes")  # each release voids the other's lease, so SQL answers often
                assert old.communicate("\n", 60)[0] == "[]\n"
                goes_on(history)
        finally:
            old.kill()
        drain()
        agrees()
        assert len(mirror_of(Product).store.look()) == change["partitions"]
    agrees()
