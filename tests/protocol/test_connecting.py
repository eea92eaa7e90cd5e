"""Every way of reaching Redis, for sync and async code."""

import re
import socket
from pathlib import Path

import pytest
import redis
from asgiref.sync import async_to_sync
from django.core.management import call_command

import django_redis_index
from django_redis_index import CacheGroup, check_drift
from example_project.servers import Redis, RedisCluster
from example_project.servers.redis import RedisSentinel
from tests.apps.store.models import Product
from tests.protocol.test_redis_faults import every_index
from tests.support import ROOT, build, eventually, make_products
from tests.support.staging import agrees, drain, live, right, save, shown, write_in_every_way

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("only_our_servers", "long_lease")]


def works():
    """A build, writes, catch-up, and reads from Redis with and without an event loop."""
    pk = make_products(6)[0].pk
    build(Product)
    write_in_every_way("written")
    drain()
    assert agrees()[0].name == "written"
    assert async_to_sync(Product.objects.redis_filter().redis_required().aget)(pk=pk).name == "written"


def falls_back(reads):
    product = Product.objects.create(sku="a")
    save(product.pk, name="new")
    assert shown(product.pk) == async_to_sync(Product.objects.all().aredis_get)(pk=product.pk).name == "new"
    assert len(reads) == 2
    return set(reads)


def test_the_guard_stops_a_connection_to_a_port_that_is_no_server_of_ours(only_our_servers):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(pytest.fail.Exception):
            redis.Redis(*listener.getsockname()).ping()
        assert only_our_servers.pop() == listener.getsockname()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_django_redis_alias_with_a_password_a_database_and_replicas(through_cache):
    with Redis("--requirepass", "p@ss/word") as server, Redis() as replica:
        urls = [server.url.replace("/0", "/3"), replica.url]
        pool = {"max_connections": 1, "decode_responses": True, "retry_on_timeout": True}
        through_cache(urls, PASSWORD="p@ss/word", CONNECTION_POOL_KWARGS=pool)
        works()
        assert list(server.client(password="p@ss/word").info("keyspace")) == ["db3"]
        assert replica.client().dbsize() == 0


def test_djangos_own_redis_backend(own_redis, settings, configure):
    backend = "django.core.cache.backends.redis.RedisCache"
    options = {"db": 2, "pool_class": "redis.BlockingConnectionPool", "timeout": 20}
    location = own_redis.url.removesuffix("/0")
    settings.CACHES = {"default": {"BACKEND": backend, "LOCATION": location, "OPTIONS": options}}
    configure(URL="")
    works()
    assert list(own_redis.client().info("keyspace")) == ["db2"]


@pytest.mark.parametrize("separator", ",;")
def test_the_first_of_djangos_several_locations(own_redis, settings, configure, separator):
    location = separator.join([own_redis.url.removesuffix("/0") + "/3"] * 2)
    settings.CACHES = {
        "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": location}
    }
    configure(URL="")
    works()
    assert list(own_redis.client().info("keyspace")) == ["db3"]


def test_a_unix_socket(through_cache):
    with Redis("--unixsocket", "redis.sock") as server:
        through_cache(f"unix://{server.directory}/redis.sock?db=1")
        works()
        assert list(server.client().info("keyspace")) == ["db1"]


@pytest.mark.parametrize("asked_by", ["url", "connection class", "setting"])
def test_tls(certificate, through_cache, configure, asked_by):
    with Redis(certificate=certificate) as server:
        trust, plain = {"ssl_ca_certs": str(certificate)}, server.url.replace("rediss", "redis")
        if asked_by == "url":
            through_cache(server.url, CONNECTION_POOL_KWARGS=trust)
        elif asked_by == "connection class":
            through_cache(plain, CONNECTION_POOL_KWARGS=trust | {"connection_class": redis.SSLConnection})
        else:
            configure(URL=plain, CLUSTER=False, OPTIONS=server.tls)
        works()


def test_a_certificate_that_is_not_trusted_is_refused(certificate, configure, reads, caplog):
    with Redis(certificate=certificate) as server:
        configure(URL=server.url, CLUSTER=False)
        assert falls_back(reads) == {"redis-away"}
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text


def test_a_wrong_password_falls_back_and_is_not_logged(configure, reads, caplog):
    with Redis("--requirepass", "right") as server:
        configure(URL=server.url.replace("//", "//:hunter2@"), CLUSTER=False)
        assert falls_back(reads) == {"redis-away"}
    assert "AuthenticationError" in caplog.text
    assert "hunter2" not in caplog.text


def test_an_option_that_redis_py_does_not_know_fails_no_write(own_redis, configure, reads):
    configure(OPTIONS={"pasword": "hunter2"})
    assert falls_back(reads) == {"disabled"}
    explanation = Product.objects.redis_filter().redis_explain()
    assert "pasword" in explanation
    assert "hunter2" not in explanation


def test_a_server_that_is_no_cluster_fails_no_write(own_redis, configure, reads):
    configure(CLUSTER=True)
    assert falls_back(reads) == {"redis-away"}


def test_sentinel_through_django_redis(under_sentinel):
    with RedisSentinel() as servers:
        under_sentinel(servers).set("theirs", 1)
        works()
        assert servers.primary().client().info("keyspace")["db1"]["keys"] > 10
        with servers.sentinel.client() as sentinel:
            before = len(sentinel.client_list())
            for _ in range(3):  # each on an event loop of its own
                assert async_to_sync(Product.objects.redis_filter().redis_required().acount)() == 6
            eventually(lambda: len(sentinel.client_list()) <= before)


@pytest.mark.parametrize("asked_by", ["url", "connection class"])
def test_sentinel_with_tls(certificate, under_sentinel, asked_by):
    with RedisSentinel(certificate) as servers:
        pool = {"ssl_ca_certs": str(certificate)}
        if asked_by == "connection class":
            pool["connection_class"] = redis.sentinel.SentinelManagedSSLConnection
        scheme = "rediss" if asked_by == "url" else "redis"
        under_sentinel(servers, scheme, SENTINEL_KWARGS=servers.sentinel.tls, CONNECTION_POOL_KWARGS=pool)
        works()


def documented_rules():
    """The ACL rules in the manual, by the line that grants them."""
    text = (ROOT / "docs/redis.md").read_text().replace("\\\n", " ")
    return [line.split()[3:] for line in text.splitlines() if line.startswith("ACL SETUSER site ")]


def add_user(server, *more):
    rules = [">secret" if rule.startswith(">") else rule for rule in documented_rules()[0]]
    server.client().execute_command("ACL", "SETUSER", "site", *rules, *more)


def denied(server):
    """Except redis-py's greetings, whose failure it ignores."""
    objects = {entry["object"] for entry in server.client().acl_log()}
    return {each for each in objects if not each.startswith("client")}


def test_the_documented_acl_names_every_command_of_every_script():
    source = "".join(
        path.read_text() for path in (Path(django_redis_index.__file__).parent / "store/lua").glob("*.lua")
    )
    with Redis() as server:
        commands = {each.upper() for each in server.client().command()}
    used = set(re.findall(r"'([A-Z]{3,})'", source)) & commands
    assert len(used) > 30
    assert {f"+{each.lower()}" for each in used} - set(documented_rules()[0]) == set()


def test_the_documented_acl_is_enough(own_redis, through_cache):
    add_user(own_redis)
    through_cache(own_redis.url.replace("/0", "/1"), USERNAME="site", PASSWORD="secret")
    works()
    assert right(every_index())
    build(Product)
    assert check_drift(Product, sample=2)[0].clean
    generation = live()
    with own_redis.client(db=1) as client:
        client.zadd(generation.index[generation.layout.sorted[1]], {"a stray entry": 0})
        client.sadd(next(client.scan_iter(generation.index[generation.layout.facets[0]] + b":*")), 999)
    assert check_drift(Product, repair=True)[0].repaired
    call_command("redis_index_status", "store.Product", verbosity=0)
    group = CacheGroup("acl", timeout=60)
    assert [group.get_or_set((1,), "key", each) for each in (lambda: 1, lambda: 2)] == [1, 1]
    group.expire((1,))
    assert group.get((1,), "key") is None
    assert denied(own_redis) == set()


def test_a_user_without_info_is_served_too(own_redis, configure):
    add_user(own_redis, "-info")
    configure(URL=own_redis.url.replace("//", "//site:secret@"))
    works()
    assert denied(own_redis) == {"info"}


def test_a_cluster_with_tls_and_the_documented_acl(certificate, configure):
    with RedisCluster(certificate=certificate) as cluster:
        for node in cluster.nodes:
            add_user(node, *documented_rules()[1])
        url = cluster.url.replace("//", "//site:secret@")
        configure(URL=url, CLUSTER=True, OPTIONS={"ssl_ca_certs": str(certificate)})
        works()
        build(Product)
        assert [denied(node) for node in cluster.nodes] == [set()] * 3
