"""The page cache on two real sites, beside plain Django, scopes alone and Django's own cache middleware.

A round takes a new address through its first miss, its second, 50 hits and a write to another row. The sides
take turns at each step, and a ratio is the median of the rounds' ratios. A time runs from the call of
Django's WSGI handler to the response's `close()`. Each outcome is checked, by `Cache-Status` and by whether
Django has called the view. A request with another outcome than its row's is left out of the time, and listed.
It also misses the target, unless it is a recheck among the hits.

The other row is the stock of a product that is not on the list, or a text on another page of the CMS. The
page that cannot be stored is a product's, which counts its views, or the CMS's login form, which forbids it.
Pages are compared with plain Django's, apart from CSRF tokens and the time of day that Oscar prints.

The CMS's own caches of pages, placeholders and menus are off on every side. Each of its menus tests a column
whose name suggests a secret, so its pages stay in their process. `--seconds` below 1 flatters the page cache
through gunicorn: the shop is smaller, and no page reaches its timeout while it is measured.

Why targets are missed:

- Under load, renders set the pace. If one request in 20 must be rendered, no cache can be much more than 20
  times as fast. Here those are the one-off addresses, the lists that a sale has changed, and each list once
  a minute, when its timeout ends.
- Unlike a hit of Django's cache, a hit resolves the URL, checks the tables' versions and makes a CSRF token.
- A render also notes its reads, which weighs more on the CMS, whose pages are quicker than the shop's.
- A page that cannot be stored is still looked up, which shows on the CMS's quick login form.
- A visitor with a session bypasses the page cache before any lookup. The likely cause of that miss is the
  order of the steps: it is the page cache's first render since the write, while scopes alone have already
  rendered once and filled their local cache again.
"""

import os
from datetime import date

from benchmarks.pages import serving
from benchmarks.pages.cms import CMS
from benchmarks.pages.contenders import CONTENDERS, PAGES
from benchmarks.pages.flood import flood
from benchmarks.pages.rush import rush
from benchmarks.pages.shop import Shop
from benchmarks.pages.single import Rounds, wrong_pages
from benchmarks.report import Report, table


def pages(stage, report):
    """With `--profile`, it makes only the single requests, and prints a profile of each kind."""
    own, sites, times, left_out, wrong, crowds = Report(), [], [], [], [], []
    for kind in (Shop, CMS):
        with kind(stage) as site:
            rounds = Rounds(site.prepare()).play()
            if stage.profile:
                site.sides[PAGES](serving.print_profiles)
                continue
            sites.append(f"The {site.name} has {site.size} ({site.versions}).")
            times += rounds.rows()
            left_out += rounds.left_out()
            rounds.judge(own)
            wrong += wrong_pages(site, own)
            if kind is Shop:
                crowds += rush(site, own)
    if stage.profile:
        return
    crowds.append(flood(stage, own))
    flags = f" --seconds {stage.seconds:g}" * (stage.seconds != 1)
    how = f"Measured on {date.today()}, by `python run.py bench pages{flags}`, on {os.cpu_count()} cores."
    report.show(
        "pages",
        "\n".join([how, *sites]),
        table(
            (
                f"Median of {rounds.count} rounds",
                *CONTENDERS,
                "Its trips, median / mean",
                "Its lead over plain",
            ),
            times,
        ),
        " ".join(left_out),
        table(("Pages that differ from plain Django's", *list(CONTENDERS)[1:]), wrong),
        *crowds,
        own.target_table(),
    )
    report.targets += [each._replace(work=f"pages, {each.work}") for each in own.targets]
