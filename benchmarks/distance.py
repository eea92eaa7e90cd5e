"""A proxy on loopback that adds a millisecond to each round trip."""

import multiprocessing
import socket
from contextlib import contextmanager, suppress
from threading import Thread
from time import sleep

DELAY = 0.001


@contextmanager
def far_away(port):
    """Yields the port that leads to `port`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(listener, port), daemon=True
        )
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def _serve(listener, port):
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target, delay in ((client, server, DELAY), (server, client, 0)):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=_pass_on, args=(source, target, delay), daemon=True).start()


def _pass_on(source, target, delay):
    with suppress(OSError):
        while data := source.recv(1 << 20):
            if delay:
                sleep(delay)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
