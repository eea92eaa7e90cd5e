"""Many visitors at once on the shop's lists, through gunicorn, with a sale every second."""

import pickle
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from itertools import accumulate, count
from random import Random
from time import perf_counter, sleep

from benchmarks.pages.contenders import CONTENDERS, DJANGO, PAGES, PLAIN, SCOPES, TIMEOUT
from benchmarks.pages.serving import HIT, HOST, RECHECKED, outcome_of
from benchmarks.pages.site import cookies_of
from benchmarks.report import factor, figure, spread, table
from benchmarks.shop import goods
from benchmarks.sides import CHECKOUT, Failed
from benchmarks.timing import Times
from example_project.servers import Server

_WORKERS, _CLIENTS, _RETURNING, _ONE_OFF = 2, 4, 200, 0.02
#: Each turn's contender, its seconds of warming up, and its measured seconds. A cache has one long turn,
#: because its pages would expire during the others' turns.
_TURNS = (
    (PLAIN, 2, 8),
    (SCOPES, 5, 8),
    (DJANGO, 5, TIMEOUT),
    (PAGES, 5, TIMEOUT),
    (PLAIN, 0, 8),
    (SCOPES, 0, 8),
)


class _Gunicorn(Server):
    def __init__(self, set_up):
        super().__init__()
        self._set_up = set_up

    def prepare(self):
        (self.directory / "set_up").write_bytes(pickle.dumps(self._set_up))
        # Newer releases would open a socket in the home directory. Older ones ignore the name.
        (self.directory / "gunicorn.conf.py").write_text("control_socket_disable = True\n")

    def command(self):
        options = ["--bind", f"127.0.0.1:{self.port}", "--workers", _WORKERS, "--pythonpath", CHECKOUT]
        return [sys.executable, "-m", "gunicorn", *options, "benchmarks.pages.serving:for_gunicorn('set_up')"]

    def ready(self):
        try:
            return bool(self.get("/catalogue/", ""))
        except ConnectionError:
            return False

    def get(self, address, cookies):
        """Returns the outcome."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                "GET", address, headers={"Host": HOST} | ({"Cookie": cookies} if cookies else {})
            )
            (response := connection.getresponse()).read()
        if response.status != 200:
            raise Failed(f"Through gunicorn, {address} answered with {response.status}.")
        return outcome_of(response.headers)


def _requests(addresses, seed):
    """Addresses and cookies. By Zipf's law, the list of rank n is asked for 1/n as often as the first."""
    random, weights = Random(seed), list(accumulate(1 / (at + 1) for at in range(len(addresses))))
    for number in count():
        (address,) = random.choices(addresses, cum_weights=weights)
        if random.random() < _ONE_OFF:
            address += "?&"["?" in address] + f"click={seed}-{number}"
        yield address, cookies_of(random.randrange(_RETURNING)) if random.random() < 0.5 else ""


def _client(server, requests, start, end):
    """Returns the outcome and the seconds of each request that began after `start`, and their rate."""
    answers, first = [], None
    while (began := perf_counter()) < end or not answers:
        outcome = server.get(*next(requests))
        if began >= start:
            first = first or began
            answers.append((outcome, perf_counter() - began))
    return answers, len(answers) / (began - first)


def _fill(server, address):
    """A cache that has been running has met each list. Ours stores one at its second miss."""
    for _ in range(2):
        server.get(address, cookies_of(0))


def rush(shop, report):
    """Returns its paragraphs."""
    scale, answers, rates = min(1, shop.stage.seconds), defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        servers = {each: stack.enter_context(_Gunicorn(shop.set_ups[each])) for each in CONTENDERS}
        pool = stack.enter_context(ThreadPoolExecutor(_CLIENTS))
        streams = {each: [_requests(shop.addresses, seed) for seed in range(_CLIENTS)] for each in CONTENDERS}
        for contender, warming, measured in _TURNS:
            if contender in (DJANGO, PAGES):
                list(pool.map(partial(_fill, servers[contender]), shop.addresses))
            start, seller = perf_counter() + warming * scale, shop.sides[contender]
            seller.begin(_sell, shop.pks, (warming + measured) * scale)
            clients = [
                pool.submit(_client, servers[contender], each, start, start + measured * scale)
                for each in streams[contender]
            ]
            results = [each.result() for each in clients]
            seller.result()
            answers[contender] += [answer for each, _ in results for answer in each]
            rates[contender].append(sum(rate for _, rate in results))
    rates = {contender: sum(each) / len(each) for contender, each in rates.items()}
    report.faster(
        f"shop: requests a second through gunicorn, against {PLAIN}", rates[PAGES] / rates[PLAIN], 20
    )
    rows = []
    for contender in CONTENDERS:
        outcomes = Counter(outcome for outcome, _ in answers[contender])
        kept = [outcomes[HIT], outcomes[RECHECKED]]
        shares = (f"{each / outcomes.total():.1%}" for each in (*kept, outcomes.total() - sum(kept)))
        times, rate = Times([seconds for _, seconds in answers[contender]]), rates[contender]
        rows.append((contender, figure(rate), factor(rate / rates[PLAIN]), spread(times), *shares))
    renders = Counter(outcome for outcome, _ in answers[PAGES] if outcome not in (HIT, RECHECKED))
    head = (
        "Through gunicorn",
        "Requests a second",
        "Against plain",
        "Median / p99",
        "Hits",
        "Rechecked",
        "Rendered",
    )
    how = (
        f"{_CLIENTS} clients keep {_WORKERS} sync workers busy, on the same cores. They choose among the "
        f"shop's {len(shop.addresses)} lists by Zipf's law, with an exponent of 1, and {_ONE_OFF:.0%} of the "
        "requests have a query string that never comes again. Half come from new visitors, and half from "
        f"{_RETURNING} who return with their cookie. Every second, a random product is sold, which changes "
        f"a row of two lists. Each cache is first asked for every list twice, and then measured for "
        f"{TIMEOUT * scale:g} s. The other sides are measured before and after that."
    )
    why = ", ".join(f"{number:,} `{outcome}`" for outcome, number in renders.most_common())
    return how, table(head, rows), why and f"The page cache's renders, by outcome: {why}."


def _sell(pks, seconds):
    """Runs in a side's process."""
    random, started = Random(1), perf_counter()
    for second in range(max(1, round(seconds))):
        sleep(max(0, started + second - perf_counter()))
        goods.sell(random.choice(pks))
