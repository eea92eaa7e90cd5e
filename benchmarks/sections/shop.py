"""A whole site: django-oscar under visits, with a sale after each.

Every side has a copy of the same database, and two visits to warm up. Statements are counted by
`pg_stat_statements`. That includes the package's own, but not what runs inside its triggers and functions,
so PostgreSQL's CPU is measured too. The first `reindex` is not counted.

The statements that remain are mostly the POSTs and the sales, which must use SQL, and the syncs after them.

On a first visit, the package also plans each query and stores its answer, which takes about as long as SQL
on loopback would have. Leases are renewed by the clock, so on a slower machine more of the reloaded pages
include the round trips of a renewal.
"""

import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from datetime import date
from difflib import unified_diff
from statistics import fmean, median
from time import perf_counter, sleep
from typing import NamedTuple

import psycopg
from django.core.management import call_command

from benchmarks.distance import far_away
from benchmarks.meter import Load, Meter
from benchmarks.report import duration, factor, figure, table
from benchmarks.sections.commands import megabytes
from benchmarks.shop import goods, visitors
from benchmarks.shop.settings import settings_for
from benchmarks.sides import CACHALOT, INDEX, ORM, PEERS, Failed, Side
from example_project.servers import Redis

PRODUCTS, VISITS, LOCALE = 1300, 20, "en_US.UTF-8"
KINDS = (ORM, INDEX, *PEERS)
_WARM_UP, MAX_LAG = 2, 1.0


class _Played(NamedTuple):
    """Each is a dict by side. `whole` and `visit_times` include the POSTs and the sales."""

    gets: dict
    whole: dict
    page_times: dict
    visit_times: dict


class _Shop(ExitStack):
    def __init__(self, stage):
        super().__init__()
        self.stage, self.folder = stage, self.enter_context(tempfile.TemporaryDirectory())
        self.visits = max(1, min(VISITS, round(VISITS * stage.seconds)))
        self.differing, self.faults = Counter(), 0

    def prepare(self):
        postgres = self.stage.postgres
        template = new_database(postgres, "shop") | {"ATOMIC_REQUESTS": True}
        self.redis = {kind: self.enter_context(Redis()) for kind in KINDS}
        with postgres.connect() as server:
            url = self.redis[ORM].url
            with Side(ORM, template, url, **settings_for(ORM, self.folder, url)) as side:
                count = max(100, min(PRODUCTS, self.stage.rows // 10))
                self.categories, self.products = side(goods.fill, count, self.visits + _WARM_UP)
            self.databases = {kind: template | {"NAME": f"shop_{at}"} for at, kind in enumerate(KINDS)}
            for each in self.databases.values():
                server.execute(f"CREATE DATABASE {each['NAME']} TEMPLATE shop")
        self.sides = self.start(postgres.port, {kind: each.port for kind, each in self.redis.items()})
        self.empty = self.used_memory()
        self.sides[INDEX](install)
        self.meters = {kind: Meter(postgres, each["NAME"]) for kind, each in self.databases.items()}
        return self

    def used_memory(self):
        used = {}
        for kind, server in self.redis.items():
            with server.client() as client:
                used[kind] = client.info("memory")["used_memory"]
        return used

    def start(self, postgres_port, redis_ports):
        urls = {kind: f"redis://127.0.0.1:{port}/0" for kind, port in redis_ports.items()}
        return {
            kind: self.enter_context(
                Side(
                    kind,
                    self.databases[kind] | {"PORT": postgres_port},
                    urls[kind],
                    self.stage.profile and kind == INDEX,
                    **settings_for(kind, self.folder, urls[kind]),
                )
            )
            for kind in KINDS
        }

    def steps(self, number):
        """The pages that differ from visit to visit, then the others."""
        pk, address = self.products[number * 61 % len(self.products)]
        words = f"{goods.WORDS[number % len(goods.WORDS)]}+{goods.THINGS[number % len(goods.THINGS)]}"
        login = {"login-username": f"customer{number}@example.com", "login-password": goods.PASSWORD}
        return pk, [
            (f"/catalogue/?page={number % (len(self.products) // 20) + 1}", None),
            (self.categories[number % len(self.categories)], None),
            (address, None),
            (f"/search/?q={words}", None),
            ("/accounts/login/", None),
            ("/accounts/login/", login | {"login_submit": "Log in"}),
            (f"/basket/add/{pk}/", {"quantity": 1}),
            ("/basket/", None),
        ]

    def play(self, numbers):
        gets, whole = (dict.fromkeys(KINDS, Load(0, 0, 0.0)) for _ in range(2))
        page_times, visit_times = defaultdict(list), defaultdict(list)
        for number in numbers:
            (pk, steps), texts = self.steps(number), defaultdict(list)
            for kind in KINDS[number % 4 :] + KINDS[: number % 4]:
                side, meter = self.sides[kind], self.meters[kind]
                side(visitors.arrive)
                meter.take()
                seconds = 0
                for address, form in steps:
                    page, load = side(visitors.request, address, form), meter.take()
                    whole[kind] += load
                    seconds += page.seconds
                    if form is None:
                        gets[kind] += load
                        page_times[kind].append(page.seconds)
                        texts[kind].append(page.text)
                visit_times[kind].append(seconds + side(_time_sale, pk))
                whole[kind] += meter.take()
            self.compare("during the visits", texts)
        return _Played(gets, whole, page_times, visit_times)

    def compare(self, when, texts, may_lag=False):
        for kind in KINDS[1:]:
            for ours, plain in zip(texts[kind], texts[ORM], strict=True):
                self.differing[when, kind] += ours != plain
                if ours != plain and kind == INDEX and not may_lag:
                    self.faults += 1
                    print(
                        *list(unified_diff(plain.splitlines(), ours.splitlines(), lineterm=""))[:30], sep="\n"
                    )

    def look(self, kind, address):
        self.sides[kind](visitors.arrive)
        return [self.sides[kind](visitors.request, address).text]

    def reprice_outside(self, kind, pk):
        with self.stage.postgres.connect(self.databases[kind]["NAME"]) as other:
            other.execute("UPDATE partner_stockrecord SET price = 2 WHERE product_id = %s", [pk])


def new_database(postgres, name):
    """Returns its settings. It sorts text as most sites' databases do, and its connections stay open."""
    with postgres.connect() as server:
        try:
            server.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE '{LOCALE}'")
        except psycopg.Error:
            raise Failed(f"A site needs the locale {LOCALE}: localedef -i en_US -f UTF-8 {LOCALE}") from None
    return postgres.settings(f"beside_{name}") | {"NAME": name, "CONN_MAX_AGE": None}


def install():
    call_command("migrate", verbosity=0, skip_checks=True)
    call_command("reindex", verbosity=0, skip_checks=True)


def _time_sale(pk):
    started = perf_counter()
    goods.sell(pk)
    return perf_counter() - started


def shop(stage, report):
    with _Shop(stage) as site:
        site.prepare().play(range(site.visits, site.visits + _WARM_UP))
        rows = [*_visits(site, report, "first", 88, 72), *_visits(site, report, "repeated", 95, 78)]
        used = site.used_memory()
        memory = (
            "Redis's memory after the visits",
            "",
            *(megabytes(used[k] - site.empty[k]) for k in KINDS[1:]),
        )
        reloads, stale = _reloads(site, report), _changes(site, report)
        rows += [_at_a_distance(site, report), memory, *stale]
        when = (
            f"Measured on {date.today()}, by `python run.py bench shop`, with {len(site.products):,} "
            f"products and {site.visits} visits of 6 GET and 2 POST requests."
        )
        report.show("shop", table(("", "plain Django", *KINDS[1:]), rows), reloads, when)


def _visits(site, report, title, selects_goal, all_goal):
    played = site.play(range(site.visits))
    selects = {kind: played.gets[kind].selects / len(played.page_times[kind]) for kind in KINDS}
    statements = {kind: played.whole[kind].statements / site.visits for kind in KINDS}
    for work, counts, goal in (
        ("SELECTs for a page", selects, selects_goal),
        ("all statements of a visit", statements, all_goal),
    ):
        name = f"{title} visits: {work}"
        report.at_most(f"shop, {name}", 100 * counts[INDEX] / counts[ORM], 100 - goal, "% of plain")
        yield _savings(name, counts, figure)
    if title == "repeated":
        against = statements[INDEX] / statements[CACHALOT]
        report.at_most("shop, repeated visits: all statements, against cachalot", against, 1, "x")
    cpu = {kind: played.whole[kind].cpu / site.visits for kind in KINDS}
    yield _savings(f"{title} visits: PostgreSQL's CPU for a visit", cpu, duration)
    yield _times(report, f"{title} visits: time for a page", played.page_times, [ORM])
    yield _times(report, f"{title} visits: time for a visit, with its writes", played.visit_times)


def _savings(name, costs, shown):
    others = (f"{shown(costs[kind])} ({costs[kind] / costs[ORM] - 1:+.0%})" for kind in KINDS[1:])
    return name, shown(costs[ORM]), *others


def _times(report, name, times, rivals=()):
    """The target is to be as fast as each of the `rivals`."""
    means = {kind: fmean(times[kind]) for kind in KINDS}
    if rivals:
        report.faster(f"shop, {name}", min(map(means.get, rivals)) / means[INDEX], 1)
    report.compare(f"shop, {name}", means[INDEX], {kind: means[kind] for kind in KINDS if kind != INDEX})
    return (
        name,
        duration(means[ORM]),
        *(f"{duration(means[k])} ({factor(means[ORM] / means[k])})" for k in KINDS[1:]),
    )


def _changes(site, report):
    """Changes a price in each way. A list is read at once, and again when the package may lag no longer.

    A product's own page would flatter the package: it counts its views, and that write makes it catch up.
    """
    ways = (
        ("`update()`", lambda kind, pk: site.sides[kind](goods.reprice_by_update, pk), False),
        ("an outside write", site.reprice_outside, True),
        ("a killed writer", lambda kind, pk: site.sides[kind](goods.reprice_and_die, pk), True),
    )
    address = "/catalogue/"
    for pk, (way, change, may_lag) in zip(visitors.listed(*site.look(ORM, address)), ways, strict=False):
        before, after = {}, {}
        for kind in KINDS:  # one by one, or the others' turns would give a side time to catch up
            site.look(kind, address)
            before[kind] = site.look(kind, address)
            change(kind, pk)
            after[kind] = site.look(kind, address)
        if after[ORM] == before[ORM]:
            raise Failed(f"The page has not changed after {way}.")
        site.compare(f"right after {way}", after, may_lag)
        if may_lag:
            sleep(MAX_LAG)
            site.compare(f"`MAX_LAG` after {way}", {kind: site.look(kind, address) for kind in KINDS})
    report.at_most("shop: pages that differ from plain Django's", site.faults, 0, "")
    moments = dict.fromkeys(when for when, _ in site.differing)
    return [(f"stale pages {when}", "", *(site.differing[when, k] for k in KINDS[1:])) for when in moments]


def _reloads(site, report):
    side, meter, pages, selects = site.sides[INDEX], site.meters[INDEX], [], []
    side(visitors.arrive)
    for _ in range(site.visits + 4):
        pages.append(side(visitors.request, "/catalogue/"))
        selects.append(meter.take().selects)
    trips, selects = [each.trips for each in pages[2:]], selects[2:]
    report.at_most("shop: round trips to Redis for a reloaded page", median(trips), 4, "")
    report.at_most("shop: SELECTs for a reloaded page", median(selects), 0, "")
    return (
        f"Reloading the catalogue takes a median of {median(trips):g} round trips to Redis and "
        f"{median(selects):g} SELECTs. With the renewals of leases, the means are "
        f"{figure(fmean(trips))} and {figure(fmean(selects))}."
    )


def _at_a_distance(site, report):
    postgres = site.enter_context(far_away(site.stage.postgres.port))
    site.sides = site.start(
        postgres, {k: site.enter_context(far_away(each.port)) for k, each in site.redis.items()}
    )
    numbers = range(max(1, site.visits // 4))
    site.play(numbers)
    name = "repeated visits, servers 1 ms away: time for a page"
    return _times(report, name, site.play(numbers).page_times, [ORM, *PEERS])
