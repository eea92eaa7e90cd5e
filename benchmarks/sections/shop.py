"""A whole site: django-oscar under visits, with a sale after each."""

import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from datetime import date
from difflib import unified_diff
from statistics import fmean, median
from time import sleep

import psycopg
from django.core.management import call_command

from benchmarks.distance import far_away
from benchmarks.meter import Load, Meter
from benchmarks.report import duration, factor, figure, table
from benchmarks.shop import goods, visitors
from benchmarks.shop.settings import settings_for
from benchmarks.sides import CACHALOT, INDEX, ORM, PEERS, Failed, Side
from example_project.servers import Redis

PRODUCTS, VISITS, LOCALE = 1300, 20, "en_US.UTF-8"
KINDS = (ORM, INDEX, *PEERS)
_WARM_UP, MAX_LAG = 2, 1.0


class _Shop(ExitStack):
    def __init__(self, stage):
        super().__init__()
        self.stage, self.folder = stage, self.enter_context(tempfile.TemporaryDirectory())
        self.visits = max(1, min(VISITS, round(VISITS * stage.seconds)))
        self.differing = Counter()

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
        self.sides[INDEX](install)
        self.meters = {kind: Meter(postgres, each["NAME"]) for kind, each in self.databases.items()}
        return self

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
        """Per side: the load of the GET pages, the whole load, and the pages' times."""
        gets, whole = (dict.fromkeys(KINDS, Load(0, 0, 0.0)) for _ in range(2))
        times = defaultdict(list)
        for number in numbers:
            (pk, steps), texts = self.steps(number), defaultdict(list)
            for kind in KINDS[number % 4 :] + KINDS[: number % 4]:
                side, meter = self.sides[kind], self.meters[kind]
                side(visitors.arrive)
                meter.take()
                for address, form in steps:
                    page, load = side(visitors.request, address, form), meter.take()
                    whole[kind] += load
                    if form is None:
                        gets[kind] += load
                        times[kind].append(page.seconds)
                        texts[kind].append(page.text)
                side(goods.sell, pk)
                whole[kind] += meter.take()
            self.compare("during the visits", texts)
        return gets, whole, times

    def compare(self, when, texts):
        for kind in KINDS[1:]:
            for ours, plain in zip(texts[kind], texts[ORM], strict=True):
                self.differing[when, kind] += ours != plain
                if ours != plain and kind == INDEX:
                    print(
                        *list(unified_diff(plain.splitlines(), ours.splitlines(), lineterm=""))[:30], sep="\n"
                    )

    def look(self, address):
        for side in self.sides.values():
            side(visitors.arrive)
        return {kind: [side(visitors.request, address).text] for kind, side in self.sides.items()}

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


def shop(stage, report):
    with _Shop(stage) as site:
        site.prepare().play(range(site.visits, site.visits + _WARM_UP))
        rows = [
            row for each in (("new", 88, 72), ("repeated", 95, 78)) for row in _visits(site, report, *each)
        ]
        stale, reloads = _changes(site, report), _reloads(site, report)
        head = ("", "plain Django", *KINDS[1:])
        title = f"{len(site.products):,} products, {site.visits} visits of 6 GET and 2 POST requests."
        when = f"Measured on {date.today()}, by `python run.py bench shop`."
        report.show("shop", title, table(head, [*rows, _at_a_distance(site, report), *stale]), reloads, when)


def _visits(site, report, title, selects_goal, all_goal):
    gets, whole, times = site.play(range(site.visits))
    for name, counts, goal in (
        (f"SELECTs per GET page, {title}", {k: gets[k].selects / len(times[k]) for k in KINDS}, selects_goal),
        (
            f"all statements per visit, {title}",
            {k: whole[k].statements / site.visits for k in KINDS},
            all_goal,
        ),
    ):
        shares = {kind: 100 * counts[kind] / counts[ORM] for kind in KINDS}
        report.at_most(f"shop: {name}", shares[INDEX], 100 - goal, "% of plain")
        yield (
            name,
            figure(counts[ORM]),
            *(f"{figure(counts[k])} ({shares[k] - 100:+.0f}%)" for k in KINDS[1:]),
        )
    if title == "repeated":
        against = whole[INDEX].statements / whole[CACHALOT].statements
        report.at_most("shop: all statements per visit, repeated, against cachalot", against, 1, "x")
    yield _times(report, f"time for a page, {title}", times, [ORM])


def _times(report, name, times, rivals):
    means = {kind: fmean(times[kind]) for kind in KINDS}
    report.faster(f"shop: {name}", min(map(means.get, rivals)) / means[INDEX], 1)
    report.compare(f"shop: {name}", means[INDEX], {kind: means[kind] for kind in KINDS if kind != INDEX})
    return (
        name,
        duration(means[ORM]),
        *(f"{duration(means[k])} ({factor(means[ORM] / means[k])})" for k in KINDS[1:]),
    )


def _changes(site, report):
    for (pk, address), (when, change, wait) in zip(
        site.products[1:],
        (
            ("right after update()", lambda kind, pk: site.sides[kind](goods.reprice_by_update, pk), 0),
            ("MAX_LAG after an outside write", site.reprice_outside, MAX_LAG),
            (
                "MAX_LAG after a killed writer",
                lambda kind, pk: site.sides[kind](goods.reprice_and_die, pk),
                MAX_LAG,
            ),
        ),
        strict=False,
    ):
        before = site.look(address)
        for kind in KINDS:
            change(kind, pk)
        sleep(wait)
        site.compare(when, after := site.look(address))
        if after[ORM] == before[ORM]:
            raise Failed(f"The page has not changed {when}.")
    wrong = sum(count for (_, kind), count in site.differing.items() if kind == INDEX)
    report.at_most("shop: pages that differ from plain Django's", wrong, 0, "")
    moments = dict.fromkeys(when for when, _ in site.differing)
    return [(f"wrong pages {when}", "", *(site.differing[when, k] for k in KINDS[1:])) for when in moments]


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
    return _times(report, "time for a page, repeated, at 1 ms", site.play(numbers)[2], [ORM, *PEERS])
