"""Workers that were forked after a read from Redis must not share its connection."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from example_project.servers import free_port
from tests.apps.store.models import Product
from tests.support import ROOT, build, child_environment, eventually, make_products

APPLICATION = "tests.packages.site:application"
SERVERS = {
    "uwsgi": f"--master --processes 4 --module {APPLICATION} --virtualenv {sys.prefix} --http-socket",
    "gunicorn": f"{APPLICATION} --preload --workers 4 --no-control-socket --bind",
}


@pytest.mark.parametrize("server", SERVERS)
def test_each_worker_gets_its_own_reply(server, tmp_path):
    products, address = make_products(20) * 15, f"127.0.0.1:{free_port()}"
    build(Product)

    def fetch(product):
        with build_opener(ProxyHandler({})).open(f"http://{address}/{product.pk}", timeout=30) as response:
            return response.read().decode().split()

    def is_up():
        assert process.poll() is None, (tmp_path / "log").read_text()
        with suppress(OSError):
            return fetch(products[0])

    command = [Path(sys.executable).with_name(server), *SERVERS[server].split(), address]
    with (
        open(tmp_path / "log", "w") as log,
        subprocess.Popen(command, cwd=ROOT, env=child_environment(), stdout=log, stderr=log) as process,
    ):
        try:
            eventually(is_up)
            with ThreadPoolExecutor(8) as pool:
                skus, workers = zip(*pool.map(fetch, products), strict=True)
        finally:
            process.send_signal(signal.SIGINT)
    assert list(skus) == [each.sku for each in products]
    assert len(set(workers)) > 1
