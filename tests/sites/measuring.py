"""How many statements a site's GETs save, on first and on repeated visits, with an edit every second."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from threading import Event

from tests.sites import causes
from tests.sites.crawling import Frontier
from tests.sites.steps import Trial, step

_VISITS = ["First visits", "Repeated visits"]


@dataclass
class _Round:
    statuses: list
    seconds: float
    statements: list

    def counts(self):
        """All statements, and those that are not on the session table."""
        return [len(self.statements), sum(not each.on_sessions for each in self.statements)]


@contextmanager
def _editing(editor):
    """Edit a row every second. Gives a list of the edits' numbers so far."""
    done, edits = Event(), []

    def edit():
        for number in count(1):
            start = time.monotonic()
            editor.edit_row(number)
            edits.append(number)
            if done.wait(start + 1 - time.monotonic()):
                return

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(edit)
        try:
            yield edits
        finally:
            done.set()
        work.result()


class Measurement(Trial):
    """The folder `kept` has the site as it was filled without the package, and plain Django's counts."""

    def __init__(self, site, pages, kept, examples):
        super().__init__(site, pages)
        self._kept, self._examples = kept, examples

    def run(self, package):
        site = self.site
        self.install(package)
        if not self._kept.exists():
            self.set_up("plain")
            site.save(self._kept)
        counted = self._kept / f"plain-{self.pages}.json"
        if not counted.exists():
            with step("crawl with plain Django"):
                site.restore(self._kept)
                counted.write_text(json.dumps(self._crawl_plain(counted.name)))
        plain = json.loads(counted.read_text())
        with step(f"restore on {site.database.name}, and migrate the package"):
            site.restore(self._kept)  # GETs write too, and some only the first time
            site.manage("ours", "migrate", "django_redis_index", "--noinput", "--skip-checks")
        with step("redis_index_reindex"):
            site.manage("ours", "redis_index_reindex")
        with step("crawl"):
            rounds, edits = self._crawl_ours(plain["pages"])
        self._print(plain, rounds, edits)

    @contextmanager
    def _processes(self, mode):
        """A server that has yet to use the database, and another process, which the log leaves out."""
        with self.site.serving(mode) as server, self.site.serving(mode) as other:
            other.leave_log(self.site.database.unlogged)
            other.log_in()
            server.arrive_as(other.credentials())
            server.clear_caches()
            yield server, other

    def _visit(self, server, pages, found=lambda visitor, links: None):
        start, statuses = time.monotonic(), []
        with self.site.database.logged() as logged:
            for visitor, url in pages:
                status, links = server.visit(visitor, url)
                statuses.append([visitor, url, status])
                found(visitor, links)
        return _Round(statuses, time.monotonic() - start, [causes.Statement(*each) for each in logged])

    def _crawl_plain(self, filename):
        """Nothing is edited, so that each run finds the same pages."""
        start = self.site.application.START
        frontier = Frontier([(visitor, url) for visitor in start for url in start[visitor]])
        # Another database orders some lists differently, and its crawl would find other pages.
        usual = self._kept.with_name(f"kept-{self.site.application.DATABASE}") / filename
        pages = json.loads(usual.read_text())["pages"] if usual.exists() else islice(frontier, self.pages)
        with self._processes("plain") as (server, _):
            first = self._visit(server, pages, frontier.add)
            pages = [each[:2] for each in first.statuses]
            rounds = [first, self._visit(server, pages)]
        causes.explain([statement for each in rounds for statement in each.statements])
        return {"pages": pages, "rounds": [[each.statuses, each.counts()] for each in rounds]}

    def _crawl_ours(self, pages):
        with self._processes("ours") as (server, editor):
            server.start_marking()
            editor.edit_row(0)  # a process's first is slow
            with _editing(editor) as edits:
                rounds = [self._visit(server, pages) for _ in _VISITS]
            causes.explain([statement for each in rounds for statement in each.statements], *server.marks())
        return rounds, len(edits)

    def _print(self, plain, rounds, edits):
        seconds = " and ".join(f"{each.seconds:.0f} s" for each in rounds)
        print(f"{len(plain['pages'])} GETs, twice, in {seconds}, with {edits} edits")
        compared = list(zip(_VISITS, rounds, plain["rounds"], strict=True))
        for name, ours, (statuses, counts) in compared:
            savings = [
                f"{1 - sent / usual:.1%} fewer ({sent:,} against {usual:,})"
                for sent, usual in zip(ours.counts(), counts, strict=True)
            ]
            print(f"{name}: {savings[0]}; without sessions {savings[1]}")
            self.faults += [
                f"{name}: {url} gives {status} for {visitor}, and {usual} with plain Django."
                for (visitor, url, status), (*_, usual) in zip(ours.statuses, statuses, strict=True)
                if status != usual
            ]
        for name, ours, (_, counts) in compared:
            print(f"\n{name}, without sessions: what remains, and its share of plain Django's statements")
            causes.rank([each for each in ours.statements if not each.on_sessions], counts[1], self._examples)
