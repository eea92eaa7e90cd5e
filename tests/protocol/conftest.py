import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from django.conf import settings as django_settings
from django.core.cache import caches
from django_redis.pool import ConnectionFactory

from example_project.servers import Server
from tests.apps.store.models import Product
from tests.support import build, make_products, need


@pytest.fixture
def products():
    """The pks of a few mirrored products. List it after any fixture that changes the settings."""
    made = make_products(6)
    build(Product)
    return [each.pk for each in made]


@pytest.fixture
def pk(products):
    return products[0]


@pytest.fixture
def short_waits(configure):
    configure(MAX_LAG=0.25, COOL_DOWN=0.1)


@pytest.fixture
def only_our_servers(monkeypatch, shared_redis):
    """Refuses, before it is made, a TCP connection to any port but those of the tests' own servers."""
    start, connect, strays = Server.start, socket.socket.connect, []
    nodes = shared_redis.get_nodes() if hasattr(shared_redis, "get_nodes") else ()
    ours = {urlsplit(django_settings.REDIS_INDEX["URL"]).port, *(node.port for node in nodes)}

    def starting(server):
        ours.add(server.port)
        start(server)

    def connecting(sock, address):
        if sock.family != socket.AF_UNIX and (address[0] != "127.0.0.1" or address[1] not in ours):
            strays.append(address)
            pytest.fail(f"{address} is not a server of this test.")
        return connect(sock, address)

    monkeypatch.setattr(Server, "start", starting)
    monkeypatch.setattr(socket.socket, "connect", connecting)
    yield strays
    assert strays == []


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "-"]
    name = ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
    made = subprocess.run([need("openssl"), "req", "-x509", *key, *name], capture_output=True, check=True)
    path.write_bytes(made.stdout)
    return path


@pytest.fixture
def through_cache(settings, configure):
    """Name Redis by a django-redis alias, and return that cache."""

    def use(location, **options):
        alias = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location, "OPTIONS": options}
        settings.CACHES = {"default": alias}
        configure(URL="", CLUSTER=False)
        return caches["default"]

    yield use
    while ConnectionFactory._pools:  # django-redis keeps them by URL for the life of the process
        ConnectionFactory._pools.popitem()[1].disconnect()


@pytest.fixture
def under_sentinel(through_cache):
    def use(servers, scheme="redis", **options):
        return through_cache(
            f"{scheme}://{servers.SERVICE}/1",
            CLIENT_CLASS="django_redis.client.SentinelClient",
            CONNECTION_FACTORY="django_redis.pool.SentinelConnectionFactory",
            SENTINELS=[("127.0.0.1", servers.sentinel.port)],
            **options,
        )

    return use
