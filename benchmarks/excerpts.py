"""Which of the printed figures the manual quotes. Each cell is copied, and none is worked out again."""

from benchmarks.report import Figures, table

_PAGE_COLUMNS = {
    "plain Django": "Plain Django",
    "scopes alone": "Read scopes alone",
    "Django's cache": "Django's cache",
    "page cache": "The page cache",
}


def _whole(figures):
    return figures.paragraphs


def _without(*starts):
    return lambda figures: [each for each in figures.paragraphs if not each.startswith(starts)]


def _pages(figures):
    steps = ("a hit", "a hit after `MAX_LAG`", "after a write", "the first miss")
    rows = [figures.row(f"shop: {step}", *_PAGE_COLUMNS) for step in steps]
    rows += [figures.row(f"CMS: {step}", *_PAGE_COLUMNS) for step in ("a hit", "a page that cannot")]
    for moment in ("right after `save()`", "`MAX_LAG` after an outside write"):
        _, *cells = figures.row(f"shop: {moment}", *list(_PAGE_COLUMNS)[1:])
        rows.append((f"shop: stale pages {moment}", "", *cells))
    rates = (figures.cell(each, "Requests a second") for each in _PAGE_COLUMNS)
    rows.append(("shop under load: requests a second", *rates))
    return table(("", *_PAGE_COLUMNS.values()), rows), figures.paragraph("Measured")


def _comparing(figures):
    costs = ("plain Django", "in shadow", "in shadow, with the page cache")
    rows = [
        (*figures.row(site, *costs), figures.cell(f"{site}: a rendered", "Mean cost at 0.001").split(",")[0])
        for site in ("shop", "CMS")
    ]
    head = ("Site", "Plain Django", "In shadow", "In shadow, with the page cache", "Added by `VERIFY` 0.001")
    return table(head, rows), figures.paragraph("Measured")


def _in_a_scope(figures):
    reads = {
        "get, 20 to a scope, from the local": "`get()` from the local cache",
        "get, 20 to a scope, from the indexes": "`get()` from the Redis indexes",
        "newest 20, 20 to a scope, from the indexes": "a page of 20 from the Redis indexes",
        "get with an annotation, 20 to a scope, from the shared": "`get()` from the shared cache",
    }
    rows = [
        (title, *figures.row(read, "working tree", "ORM", "Against ORM")[1:]) for read, title in reads.items()
    ]
    when = "Measured" + figures.paragraph("Each time").partition("Measured")[2]
    return table(("Median, with 20 reads in each scope", "redis-index", "ORM", "Against the ORM"), rows), when


def _groups(figures):
    (small, quick), (large, slow) = ((row[0], row[1]) for row in figures.table_with("First `expire()`")[1:])
    return [
        f"Expiring a group of {small} entries takes {quick}, and expiring one of {large} takes {slow}.\n"
        f"{figures.paragraph('A hit').removesuffix('.')} (median / p99)."
    ]


def _load(figures):
    rows = [figures.row(work, "Ratio") for work in ("a page of ten models", "a view counter by pk")]
    size = figures.table_with("Catch-up")[0][0]
    rows += [(f"{verb} of {size}", figures.cell(verb, "Ratio")) for verb in ("`update()`", "`delete()`")]
    _, statements, cpu = figures.row("with the worker", "Statements a second", "PostgreSQL's CPU")
    idle = f"Keeping 100 idle models fresh takes {statements} statements a second and {cpu}."
    when = figures.paragraph("Measured")
    return table(("Work", "PostgreSQL's CPU against plain Django"), rows), f"{idle}\n{when}"


def _growth(figures):
    works = ("get by", "count on", "carrier and origin", "`reindex`, time", "Redis memory")
    get, count, page, build, memory = (figures.cell(work, "Growth") for work in works)
    return [
        f"With ten times the rows, the mirror takes {memory} the memory, and {build} the time to build. "
        f"A lookup takes {get} as long.\nReads that combine two `SetIndex` fields grow with the table: "
        f"their count takes {count} as long, and a page with that count {page}.\n"
        f"{figures.paragraph('Measured')}"
    ]


#: By the name of a printed block, which is also that of its marker: the paragraphs that its place gets.
EXCERPTS = {
    "conditions": _whole,
    "shop": _without("Reloading"),
    "pages": _pages,
    "comparing": _comparing,
    "reads": _whole,
    "composite": _whole,
    "releases": _in_a_scope,
    "places": _without("A `TextIndex`"),
    "groups": _groups,
    "mixed": _whole,
    "writes": _without("The limit"),
    "load": _load,
    "breakeven": _whole,
    "redis-costs": _without("|"),
    "growth": _growth,
}


def excerpt(name, printed):
    return "\n\n".join(EXCERPTS[name](Figures(printed)))


def missed(judged, recorded, order):
    """One row for each section that misses a target. One that is not `judged` keeps its recorded row."""
    rows = {row[0]: row for each in Figures(recorded).tables for row in each[1:]}
    for section, targets in judged.items():
        rows.pop(f"`{section}`", None)
        if failed := [each for each in targets if not each.met]:
            worst, share = max(failed, key=lambda each: each.shortfall), f"{len(failed)} of {len(targets)}"
            rows[f"`{section}`"] = (f"`{section}`", share, worst.work, worst.goal, worst.measured)
    head = ("Section", "Missed", "Furthest from its target", "Target", "Measured")
    return table(head, [rows[f"`{section}`"] for section in order if f"`{section}`" in rows])
