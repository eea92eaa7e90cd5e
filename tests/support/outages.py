"""What can happen to a Redis server. Each fault lasts for its block."""

from contextlib import contextmanager


@contextmanager
def stopped(server):
    """It comes back empty."""
    server.kill()
    (server.directory / "dump.rdb").unlink(missing_ok=True)
    try:
        yield
    finally:
        server.start()


@contextmanager
def silent(server):
    server.pause()
    try:
        yield
    finally:
        server.resume()


@contextmanager
def full(server):
    with server.client() as client:
        client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            client.config_set("maxmemory", 0)


@contextmanager
def flushed(server):
    with server.client() as client:
        client.flushdb()
    yield


@contextmanager
def without_scripts(server):
    with server.client() as client:
        client.script_flush()
    yield


@contextmanager
def restored(server):
    """It is restarted from a snapshot that lacks whatever happened in the block."""
    with server.client() as client:
        client.save()
    yield
    server.kill()
    server.start()


@contextmanager
def disconnected(server):
    with server.client() as client:
        client.client_kill_filter(_type="normal")
    yield


OUTAGES = (stopped, silent, full, flushed, without_scripts, restored, disconnected)
