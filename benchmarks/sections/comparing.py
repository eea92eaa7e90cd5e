"""What SHADOW and VERIFY cost a page, on two real sites."""

import os
from collections import defaultdict
from datetime import date
from statistics import median

from benchmarks.pages import serving
from benchmarks.pages.cms import CMS
from benchmarks.pages.contenders import PAGES, PLAIN, SCOPES, settings_of
from benchmarks.pages.serving import HIT, RENDERED
from benchmarks.pages.shop import Shop
from benchmarks.pages.site import cookies_of
from benchmarks.report import Report, duration, factor, figure, table
from benchmarks.sides import INDEX, ORM, Failed

_SHADOW, _SHADOW_PAGES = "in shadow", "in shadow, with the page cache"
#: What each is like, apart from SHADOW.
_LIKE = {PLAIN: PLAIN, _SHADOW: SCOPES, _SHADOW_PAGES: PAGES, SCOPES: SCOPES, PAGES: PAGES}
_ROUNDS, _ADDRESSES, _HITS = 60, 6, 20
_SHARE, _NEVER = 0.001, 1e-12


def _settings(contender, site, redis_url):
    found = settings_of(_LIKE[contender], site, redis_url)
    if contender in (_SHADOW, _SHADOW_PAGES):
        found["REDIS_INDEX"]["SHADOW"] = True
    return found


def comparing(stage, report):
    own, shadows, shares = Report(), [], []
    count = max(2, round(_ROUNDS * stage.seconds))
    for kind in (Shop, CMS):
        with kind(stage) as site:
            site.prepare({each: ORM if each == PLAIN else INDEX for each in _LIKE}, _settings)
            addresses = site.addresses[: min(count, _ADDRESSES)]
            rounds = [addresses[at % len(addresses)] for at in range(count)]
            plain, row = _in_shadow(site, rounds, own)
            shadows.append(row)
            shares += _with_a_share(site, rounds, plain, own)
    flags = f" --seconds {stage.seconds:g}" * (stage.seconds != 1)
    report.show(
        "comparing",
        f"Measured on {date.today()}, by `python run.py bench comparing{flags}`, on {os.cpu_count()} cores.",
        table((f"Median of {count} rounds", PLAIN, _SHADOW, _SHADOW_PAGES, "Reads compared a page"), shadows),
        table(("VERIFY", "Not set", "Set, and not drawn", "Drawn", f"Mean cost at {_SHARE:g}"), shares),
        own.target_table(),
    )
    report.targets += [each._replace(work=f"comparing, {each.work}") for each in own.targets]


def _in_shadow(site, rounds, report):
    """The sides take turns at each address. Returns plain Django's median time, and a row of the table."""
    names, times = [PLAIN, _SHADOW, _SHADOW_PAGES], defaultdict(list)
    for address in dict.fromkeys(rounds):
        for name in names:
            site.ask(name, address, 3)
    before = site.sides[_SHADOW](_compared_reads)
    for number, address in enumerate(rounds):
        answers = {name: site.ask(name, address)[0] for name in names[number % 3 :] + names[: number % 3]}
        if {(each.outcome, each.text) for each in answers.values()} != {(RENDERED, answers[PLAIN].text)}:
            raise Failed(f"In shadow, {address} is not plain Django's page.")
        for name, answer in answers.items():
            times[name].append(answer.seconds)
    if not (compared := site.sides[_SHADOW](_compared_reads) - before):
        raise Failed("In shadow, no read was compared.")
    cells = []
    for name in names[1:]:
        cost = median(ours / plain for ours, plain in zip(times[name], times[PLAIN], strict=True))
        report.at_most(f"{site.name}: {name}, time against {PLAIN}", cost, 1.3)
        cells.append(f"{duration(median(times[name]))}, {factor(cost)}")
    plain = median(times[PLAIN])
    return plain, (site.name, duration(plain), *cells, figure(compared / len(rounds)))


def _with_a_share(site, rounds, plain, report):
    """One process changes its setting between requests, since two processes differ by more than is sought."""
    for name, what, outcome in ((SCOPES, "a rendered page", RENDERED), (PAGES, "a cached page", HIT)):
        times, side, cookies = defaultdict(list), site.sides[name], cookies_of(0) + site.cookies
        for number, address in enumerate([*dict.fromkeys(rounds), *rounds]):
            site.ask(name, address, 3 if name == PAGES else 1)
            for share in (*[None, _NEVER][:: (-1) ** number], 1):
                repeats = _HITS if name == PAGES and share != 1 else 1
                answers = side(_ask_with, share, address, cookies, repeats)
                expected = "compared" if name == PAGES and share == 1 else outcome
                times[share].append([each.seconds for each in answers if each.outcome == expected])
        timed = [list(map(median, each)) for each in zip(*times.values(), strict=True) if all(each)]
        if len(timed := timed[-len(rounds) :]) < len(rounds) / 2:
            raise Failed(f"{site.name}: most requests for {what} had another outcome.")
        unset, undrawn, drawn = map(median, zip(*timed, strict=True))
        added = median(b - a for a, b, _ in timed) + _SHARE * (drawn - undrawn)
        report.at_most(f"{site.name}: VERIFY {_SHARE:g} on {what}", 100 * added / unset, 1, "%")
        cost = f"{figure(100 * added / unset)}%, or {figure(100 * added / plain)}% of a plain page"
        yield f"{site.name}: {what}", *map(duration, (unset, undrawn, drawn)), cost


# The rest runs in a side's process.


def _ask_with(share, address, cookies, times):
    from django_redis_index import conf
    from django_redis_index.query.verifying.sampling import sampler

    object.__setattr__(conf.settings(), "verify", share)  # a change of the setting would empty the caches
    sampler.advance = 0
    try:
        return serving.ask(address, cookies, times)
    finally:
        object.__setattr__(conf.settings(), "verify", None)


def _compared_reads():
    from django_redis_index.adviser.findings import findings
    from django_redis_index.sync import tally

    tally.flush()
    found = findings().evidence
    if found.differences:
        raise Failed(found.differences[0].report())
    return found.compared_reads
