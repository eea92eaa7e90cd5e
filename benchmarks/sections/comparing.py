"""What SHADOW and VERIFY cost a page, on two real sites.

In shadow, every request takes part, and each page is checked to be plain Django's. The caches are warm, and
nothing is written. Each read is then made twice. About two thirds of the added time is the read that the
package would have made anyway, and the rest is the comparison. The page cache adds its notes on each read.

The mean cost of VERIFY is the time that goes into choosing what to compare, plus a thousandth of what a
request takes longer if all its reads are drawn. A cached page that is drawn is rendered, which takes as long
as 40 to 300 hits. So the share costs more than 1% of a hit, but far less than 1% of the plain page.
"""

import os
from collections import defaultdict
from contextlib import ExitStack
from datetime import date
from statistics import median
from time import perf_counter
from unittest import mock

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
    """With `--profile`, it only prints a profile of requests in shadow."""
    own, shadows, shares = Report(), [], []
    count = max(2, round(_ROUNDS * stage.seconds))
    for kind in (Shop, CMS):
        with kind(stage) as site:
            site.prepare({each: ORM if each == PLAIN else INDEX for each in _LIKE}, _settings)
            addresses = site.addresses[: min(count, _ADDRESSES)]
            rounds = [addresses[at % len(addresses)] for at in range(count)]
            if stage.profile:
                _profile(site, rounds)
                continue
            plain, row = _in_shadow(site, rounds, own)
            shadows.append(row)
            shares += _with_a_share(site, rounds, plain, own)
    if stage.profile:
        return
    flags = f" --seconds {stage.seconds:g}" * (stage.seconds != 1)
    report.show(
        "comparing",
        f"Measured on {date.today()}, by `python run.py bench comparing{flags}`, on {os.cpu_count()} cores.",
        table((f"Median of {count} rounds", PLAIN, _SHADOW, _SHADOW_PAGES, "Reads compared a page"), shadows),
        table(("VERIFY", "Not drawn", "Of that, choosing", "Drawn", f"Mean cost at {_SHARE:g}"), shares),
        own.target_table(),
    )
    report.targets += [each._replace(work=f"comparing, {each.work}") for each in own.targets]


def _profile(site, rounds):
    for title in (None, None, None, f"the {site.name}, {_SHADOW_PAGES}"):
        for address in rounds:
            site.sides[_SHADOW_PAGES](serving.ask, address, cookies_of(0) + site.cookies, 1, title)
    site.sides[_SHADOW_PAGES](serving.print_profiles)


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
    """A share of 0.001 costs less than two requests differ by, so its parts are timed apart."""
    for name, what, outcome in ((SCOPES, "a rendered page", RENDERED), (PAGES, "a cached page", HIT)):
        side, cookies = site.sides[name], cookies_of(0) + site.cookies
        undrawn, sampling, drawn = [], [], []
        for address in dict.fromkeys(rounds):
            side(_ask_with, _NEVER, address, cookies, 3)
        for address in rounds:
            answers, seconds = side(_ask_with, _NEVER, address, cookies, _HITS if name == PAGES else 1)
            if usual := [each.seconds for each in answers if each.outcome == outcome]:
                undrawn.append(median(usual))
                sampling.append(seconds / len(answers))
            (answer,), _ = side(_ask_with, 1, address, cookies, 1)
            drawn += [answer.seconds] * (answer.outcome in (RENDERED, "compared"))
        if min(len(undrawn), len(drawn)) < len(rounds) / 2:
            raise Failed(f"{site.name}: most requests for {what} had another outcome.")
        undrawn, sampling, drawn = map(median, (undrawn, sampling, drawn))
        added = sampling + _SHARE * (drawn - undrawn)
        report.at_most(f"{site.name}: VERIFY {_SHARE:g} on {what}", 100 * added / undrawn, 1, "%")
        cost = f"{figure(100 * added / undrawn)}%, or {figure(100 * added / plain)}% of a plain page"
        yield f"{site.name}: {what}", *map(duration, (undrawn, sampling, drawn)), cost


# The rest runs in a side's process.


def _ask_with(share, address, cookies, times):
    """Returns the answers, and the seconds that went into choosing what to compare."""
    from django_redis_index import conf
    from django_redis_index.pages import rehearsals
    from django_redis_index.query.verifying import sampling

    spent = []

    def timed(function):
        def call(*arguments):
            started = perf_counter()
            found = function(*arguments)
            spent.append(perf_counter() - started)
            return found

        return call

    object.__setattr__(conf.settings(), "verify", share)  # a change of the setting would empty the caches
    sampling.sampler.advance = 0
    with ExitStack() as stack:
        for module, name in ((sampling, "is_due"), (sampling, "may_be_new"), (rehearsals, "is_due")):
            stack.enter_context(mock.patch.object(module, name, timed(getattr(module, name))))
        return serving.ask(address, cookies, times), sum(spent)


def _compared_reads():
    from django_redis_index.adviser.findings import findings
    from django_redis_index.sync import tally

    tally.flush()
    found = findings().evidence
    if found.differences:
        raise Failed(found.differences[0].report())
    return found.compared_reads
