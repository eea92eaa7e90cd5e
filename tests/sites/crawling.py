"""Follows a site's links, and asks for each page with the package and without."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.sites.comparing import agrees, difference, in_any_nesting, in_any_order, is_settled

#: The default MAX_LAG, and a little more.
LAG = 1.1
#: Only the timeout bounds what a cached page takes from the clock.
_CLOCK = r"\b(\d+|an?)\s(second|minute)s? ago|\bnow\b|DTSTAMP:\w+|Expires: .*|Content-Length: \d+"
_WRITES = {"INSERT", "UPDATE", "DELETE"}
#: Where an order is open: the pattern of the URLs, the cause, and the function that removes the order.
_DELETION = (
    r"/admin/\w+/\w+/\w+/delete/",
    "The admin lists what a deletion takes along in no order.",
    in_any_nesting,
)


@dataclass
class Tally:
    statuses: Counter = field(default_factory=Counter)
    #: Responses with a word that differs between two of plain Django's, and those that were asked for again.
    masked: int = 0
    repeated: int = 0
    #: Responses that differed only in the order that their SQL leaves open, by its cause.
    reordered: Counter = field(default_factory=Counter)
    sources: Counter = field(default_factory=Counter)
    reasons: Counter = field(default_factory=Counter)
    our_statements: Counter = field(default_factory=Counter)
    plain_statements: Counter = field(default_factory=Counter)
    #: What the page cache did, or why it did not store a page.
    pages: Counter = field(default_factory=Counter)


class Frontier:
    """Gives out the link whose view has been seen least, so that a short crawl is a wide one."""

    def __init__(self, start):
        self._start, self._known = list(start), set(start)
        self._waiting, self._visits = {}, Counter()

    def add(self, visitor, links):
        for url, view, parameters in links:
            if (visitor, url) not in self._known:
                self._known.add((visitor, url))
                self._waiting.setdefault((visitor, view, parameters), []).append(url)

    def __iter__(self):
        yield from self._start
        while self._waiting:
            kind = min(self._waiting, key=lambda kind: self._visits[kind[:2]] / 3 + self._visits[kind])
            self._visits.update([kind[:2], kind])
            url = self._waiting[kind].pop(0)
            if not self._waiting[kind]:
                del self._waiting[kind]
            yield kind[0], url


class Crawler:
    def __init__(self, site, ours, plain, tally):
        self._database, self._ours, self._plain, self._tally = site.database, ours, plain, tally
        self.start = [(visitor, url) for visitor, urls in site.application.START.items() for url in urls]
        listed = getattr(site.application, "OPEN_ORDERS", {})
        self._open_orders = [
            _DELETION,
            *((pattern, cause, in_any_order) for pattern, cause in listed.items()),
        ]
        self._plain_wrote = 0

    def crawl(self, pages, showing=""):
        """Returns a message for each response that differs, and one unless a start page is `showing` that."""
        frontier, faults, shown = Frontier(self.start), [], False
        self._ours.clear_caches()
        self._plain.clear_caches()
        for _, page in zip(range(max(pages, len(self.start))), frontier, strict=False):
            ours, plain, same = self._compare(page)
            frontier.add(page[0], plain["links"])
            if not same:
                faults.append(f"{page[1]} differs for {page[0]}:\n{difference(ours, plain)}")
            if page in self.start:
                shown |= showing in plain["text"]
                if plain["status"] != 200:
                    faults.append(f"The start page {page} gives {plain['status']}. {plain['traceback']}")
        return faults if shown else [*faults, f"No start page shows {showing!r}."]

    def _compare(self, page):
        before = self._ask_plain(page)
        # To the package, the plain process is another program. Its writes may take MAX_LAG to show.
        lagging = time.monotonic() < self._plain_wrote + LAG
        ours = self._ask(self._ours, page)
        self._count(ours, before)
        if ours["text"] == before["text"]:
            return ours, before, True
        after = self._ask_plain(page)
        same = self._agrees(page[1], ours, before, after)
        if not same and (lagging or not is_settled(before, after)):
            self._tally.repeated += 1
            before = self._ask_plain(page)
            time.sleep(LAG)
            ours, after = self._ask(self._ours, page), self._ask_plain(page)
            same = self._agrees(page[1], ours, before, after)
        self._tally.masked += before["text"] != after["text"]
        return ours, before, same

    def _agrees(self, url, *responses):
        if agrees(*responses):
            return True
        for pattern, cause, unordered in self._open_orders:
            if re.match(pattern, url) and agrees(*map(unordered, responses)):
                self._tally.reordered[cause] += 1
                return True
        return False

    def _ask_plain(self, page):
        response = self._ask(self._plain, page)
        if _WRITES & set(response["statements"]):
            self._plain_wrote = time.monotonic()
        return response

    def _ask(self, server, page):
        server.reset(page[0])
        with self._database.statements() as statements:
            response = server.get(*page)
        return response | {"statements": statements}

    def _count(self, ours, plain):
        self._tally.statuses[plain["status"]] += 1
        self._tally.pages.update(filter(None, [ours["page"]]))
        self._tally.sources += ours["sources"]
        self._tally.reasons += ours["reasons"]
        self._tally.our_statements.update(ours["statements"])
        self._tally.plain_statements.update(plain["statements"])


class PageCrawler(Crawler):
    """Asks for each anonymous page until the page cache could have served it."""

    def __init__(self, site, *others):
        super().__init__(site, *others)
        self._clock = re.compile("|".join([_CLOCK, *getattr(site.application, "CLOCKS", [])]))
        self.start = [page for page in self.start if page[0] == "anonymous"]

    def _compare(self, page):
        for _ in range(3):
            self._ours.clear_caches()  # what a page takes from Django's own cache is not followed
            ours, plain, same = super()._compare(page)
            if not same or not ours["page"] or ours["page"] == "hit" or ": " in ours["page"]:
                break
        return ours, plain, same

    def _ask(self, server, page):
        response = super()._ask(server, page)
        return response | {"text": self._clock.sub("", response["text"])}
