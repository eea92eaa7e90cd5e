"""What `store` assumes of redis-py and hiredis beyond their manuals. A failure names what has changed."""

import asyncio

import hiredis
import pytest
from redis.connection import parse_url
from redis.exceptions import NoScriptError, ResponseError

from django_redis_index.store import clients
from example_project.servers import RedisCluster
from example_project.servers.redis import RedisSentinel

PING_AND_MISS = (hiredis.pack_command((b"PING",)) + hiredis.pack_command((b"EVALSHA", b"0" * 40, 0)),)


def bare_connection(asynchronous=False):
    pool = clients.build(clients.address(), asynchronous).connection_pool
    return pool.connection_class(**pool.connection_kwargs)


def test_hiredis_packs_bytes_text_and_numbers():
    assert hiredis.pack_command((b"a", "é", 12)) == b"*3\r\n$1\r\na\r\n$2\r\n\xc3\xa9\r\n$2\r\n12\r\n"


def test_a_url_is_parsed_into_connection_options():
    options = parse_url("rediss://:secret@127.0.0.1:1/2")
    assert (options["password"], options["db"], options["connection_class"].__name__) == (
        "secret",
        2,
        "SSLConnection",
    )


@pytest.mark.single_redis
def test_a_bare_connection_sends_packed_commands_and_survives_an_error():
    connection = bare_connection()
    connection.connect()
    for _ in range(2):
        connection.send_packed_command(PING_AND_MISS, False)
        assert connection.read_response() == b"PONG"
        with pytest.raises(NoScriptError):
            connection.read_response()
    connection.disconnect()


@pytest.mark.single_redis
def test_so_does_an_async_one():
    async def exchange():
        connection = bare_connection(asynchronous=True)
        await connection.connect()
        connection.socket_timeout = None
        await connection.send_packed_command(PING_AND_MISS, False)
        assert await connection.read_response() == b"PONG"
        with pytest.raises(ResponseError):
            await connection.read_response()
        await connection.disconnect(nowait=True)

    asyncio.run(exchange())


@pytest.mark.slow
def test_a_cluster_client_gives_the_pool_of_a_keys_node():
    with RedisCluster(masters=1) as cluster, cluster.client() as client:
        node = client.get_node_from_key(b"key")
        assert (
            client.get_redis_connection(node).connection_pool.connection_kwargs["port"]
            == cluster.nodes[0].port
        )
        assert node.name


@pytest.mark.slow
def test_a_sentinel_pool_asks_on_connect_and_keeps_its_sentinels():
    with RedisSentinel() as servers:
        where = clients.Address(
            f"redis://{servers.SERVICE}/0", {}, False, (("127.0.0.1", servers.sentinel.port),)
        )
        pool = clients.build(where).connection_pool
        connection = pool.connection_class(**pool.connection_kwargs)
        connection.connect()
        assert connection.port == servers.primary().port
        connection.disconnect()
        assert len(clients.build(where, asynchronous=True).connection_pool.sentinel_manager.sentinels) == 1
