"""The README's figures. They are copied from the text of docs/benchmarks.md, so the two cannot disagree."""

from textwrap import fill

from benchmarks.report import Figures, factor, table
from benchmarks.sides import CACHALOT, CACHEOPS, INDEX, ORM, PEERS

_WIDTH = 130


def _first(cell):
    """The figure without its ratio or its p99."""
    return cell.split(" (")[0].split(" / ")[0]


def _shop(blocks, page):
    shop, sides = Figures(blocks["shop"]), ("plain Django", INDEX, CACHEOPS, CACHALOT)
    rows = [
        (f"{work[0].upper()}{work[1:]}, {visits}", *map(_first, shop.row(f"{visits}: {work}", *sides)[1:]))
        for work in ("SELECTs for a page", "time for a page", "all statements of a visit")
        for visits in ("first visits", "repeated visits")
    ]
    for title, moment in (
        ("Stale page right after `update()`", "right after `update()`"),
        ("Stale page a second after another program's write", "`MAX_LAG` after an outside write"),
    ):
        counts = shop.row(f"stale pages {moment}", *sides[1:])[1:]
        rows.append((title, "no", *("no" if each == "0" else "yes" for each in counts)))
    return table(("", "Plain Django", "This package", "django-cacheops", "django-cachalot"), rows)


def _applications(blocks, page):
    def span(column):
        head, *rows = Figures(page).table_with(column)
        shares = [float(row[head.index(column)].partition("%")[0]) for row in rows]
        return f"{min(shares):.0f}% to {max(shares):.0f}%"

    return fill(
        f"Six large applications, from django CMS to Nautobot, send {span('First visits')} fewer statements "
        f"on first visits, and {span('Repeated visits')} fewer on repeated visits.",
        _WIDTH,
    )


def _pages(blocks, page):
    pages, sides = Figures(blocks["pages"]), ("Plain Django", "Django's cache", "The page cache")
    rows = [
        (title, *pages.row(step, *sides)[1:])
        for title, step in (
            ("Time for a cached list of products", "shop: a hit"),
            ("The same, after a write to another product", "shop: after a write"),
            ("Stale pages right after `save()`", "shop: stale pages right after `save()`"),
            ("Requests a second, from visitors with their own cookies", "shop under load: requests"),
        )
    ]
    return table(("", "Plain Django", "Django's cache middleware", "The page cache"), rows)


def _reads(blocks, page):
    reads, best, rows = Figures(blocks["reads"]), Figures(blocks["composite"]), []
    for title, read, figures in (
        ("One row by a unique field", "get by", reads),
        ("A filtered page of 20", "one destination", reads),
        ("A page deep in that list", "the same at offset", reads),
        ("A count on two fields (SQL has a composite B-tree)", "count on", best),
    ):
        cells = (*figures.row(read, INDEX, ORM, "Against the ORM")[1:], *reads.row(read, *PEERS)[1:])
        ours, orm, ratio, *caches = map(_first, cells)
        rows.append((title, ours, f"{orm} ({ratio} as long)", *caches))
    return table(("Median time", "`redis_filter()`", "The ORM", "cacheops, warm", "cachalot, warm"), rows)


def _costs(blocks, page):
    _, ours, plain, ratio = Figures(blocks["writes"]).row("`save()`", INDEX, ORM, "Cost, by medians")
    _, *sites = Figures(blocks["comparing"]).table_with("In shadow")
    shadow = sorted(float(cell.partition(", ")[2][:-1]) for site in sites for cell in site if ", " in cell)
    return fill(
        f"A `save()` takes {_first(ours)} instead of {_first(plain)}, which is {ratio} as long. A flight "
        f"takes {blocks['redis-costs'].split('**')[1].removesuffix(' a row')} of Redis's memory, with its "
        f"indexes. In shadow mode, a page takes {factor(shadow[0])} to {factor(shadow[-1])} as long as "
        "without the package.",
        _WIDTH,
    )


#: By marker. Each takes the blocks of the benchmarks page, and its whole text.
HEADLINES = {
    "readme-shop": _shop,
    "readme-applications": _applications,
    "readme-pages": _pages,
    "readme-reads": _reads,
    "readme-costs": _costs,
}
