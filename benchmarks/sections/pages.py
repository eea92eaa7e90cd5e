"""The page cache on two real sites, beside plain Django, scopes alone and Django's own cache middleware."""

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
