"""What a site goes through, from `migrate` to the uninstall, and the report on it."""

import time
from collections import Counter
from contextlib import contextmanager

from tests.sites.crawling import LAG, Crawler, PageCrawler, Tally
from tests.sites.installation import Failure

#: With less served, equal responses would prove little.
_LEAST_SHARE = 0.25
_LOG = "django_redis_index_change"


@contextmanager
def step(name):
    start = time.monotonic()
    yield
    print(f"{time.monotonic() - start:6.0f} s  {name}")


def _selects(statements):
    return statements["SELECT"] + statements["WITH"]


def _listed(counts):
    return ", ".join(f"{name}: {count:,}" for name, count in counts.most_common())


class Trial:
    def __init__(self, site, pages):
        self.site, self.pages = site, pages
        self.faults, self.tally, self.page_tally = [], Tally(), Tally()

    def run(self, package):
        self.install(package)
        self.set_up()
        self.use()
        with step("uninstall"):
            self._uninstall()

    def install(self, package):
        with step(f"install {', '.join(self.site.application.REQUIREMENTS)}"):
            self.site.install(package)

    def set_up(self, mode="ours"):
        with step(f"migrate on {self.site.database.name}"):
            self.site.manage(mode, "migrate", "--noinput")
        with step("fill"):
            self.site.manage(mode, "fill")
            self.site.database.analyze()

    def use(self):
        site = self.site
        with step("redis_index_reindex"):
            site.manage("ours", "redis_index_reindex")
        with site.serving("ours") as ours, site.serving("plain") as plain, site.serving("pages") as pages:
            with step("start and log in"):
                plain.log_in()
                time.sleep(LAG)
                ours.log_in()
                ours.open_and_unlist_status_page()
                pages.arrive()
            crawler, cached = (
                Crawler(site, ours, plain, self.tally),
                PageCrawler(site, pages, plain, self.page_tally),
            )
            with step("crawl"):
                self._note("At first", crawler.crawl(self.pages))
                self._note("At first, with the page cache", cached.crawl(self.pages // 6))
            for way, edit in {
                "the site": ours.edit,
                "the ORM": lambda text: site.manage("ours", "edit", text),
                "another program": self._edit_outside,
            }.items():
                with step(f"edit through {way}, and crawl"):
                    edit(text := f"Edited through {way}")
                    self._note(
                        f"After an edit through {way}, with the page cache", cached.crawl(self.pages // 6)
                    )
                    self._note(f"After an edit through {way}", crawler.crawl(self.pages // 3, text))
            with step("redis_index_check_drift"):
                site.manage("ours", "redis_index_check_drift")
            if site.shadow:
                with step("redis_index_advise"):
                    ours.hand_in_counts(), pages.hand_in_counts()
                    self._read_verdict()
            with step("sabotage"):
                self._sabotage(Crawler(site, ours, plain, Tally()))

    def _note(self, when, faults):
        self.faults += [f"{when}: {fault}" for fault in faults]

    def _edit_outside(self, text, *further):
        self.site.database.execute(self.site.application.OUTSIDE_EDIT.format(text=text), *further)
        time.sleep(LAG)

    def _sabotage(self, crawler):
        """Hide a write from the package. The comparison must notice."""
        self._note("Before the sabotage", crawler.crawl(0))
        [last] = self.site.database.execute(f"SELECT coalesce(max(id), 0) FROM {_LOG}")
        self._edit_outside("Hidden from the log", f"DELETE FROM {_LOG} WHERE id > {last}")
        if self.site.shadow:
            self._sabotage_in_shadow(crawler)
        elif not any(" differs " in fault for fault in crawler.crawl(0)):
            self.faults.append("The comparison missed a write that was hidden from the package.")

    def _sabotage_in_shadow(self, crawler):
        """No response may show it, and the package must find it by itself."""
        self._note_errors()
        warnings = self.site.logged("warnings")
        self._note("After the sabotage", crawler.crawl(0, "Hidden from the log"))
        try:
            self.site.manage("ours", "redis_index_advise")
            self.faults.append("The package missed a write that was hidden from it.")
        except Failure as failure:
            if "differed from SQL." not in str(failure) or "Hidden from" in str(failure):
                raise
        (self.site.folder / "errors.log").write_text("")
        (self.site.folder / "warnings.log").write_text(warnings)

    def _read_verdict(self):
        """The command fails if there is a difference."""
        print(verdict := self.site.manage("ours", "redis_index_advise", "--skip-checks").partition("\n\n")[0])
        if "Reads compared" not in verdict:
            self.faults.append("Nothing was compared.")

    def _note_errors(self):
        if errors := self.site.logged("errors"):
            self.faults.append(f"Errors were logged:\n{errors[:8000]}")

    def _uninstall(self):
        site = self.site
        with site.redis.client() as redis:
            if not (site.database.objects_of_ours() and redis.dbsize()):
                raise Failure("Nothing of the package's can be found, even before the uninstall.")
            site.manage("leaving", "redis_index_remove", "--all", "--noinput")
            site.manage("leaving", "migrate", "django_redis_index", "zero")
            if left := site.database.objects_of_ours() + redis.keys():
                self.faults.append(f"The uninstall left {len(left)} objects and keys, such as {left[:10]}.")
        with site.serving("plain") as plain:
            plain.log_in()
            plain.edit(text := "Edited after the uninstall")
            start = site.application.START
            responses = [plain.get(visitor, url) for visitor in start for url in start[visitor]]
        if any(each["status"] != 200 for each in responses) or all(
            text not in each["text"] for each in responses
        ):
            self.faults.append("After the uninstall, the start pages fail or do not show an edit.")

    def report(self):
        if self.tally.statuses:
            self._report_reads()
        for warning, count in Counter(self.site.logged("warnings").splitlines()).most_common(5):
            print(f"Logged {count} times: {warning[:300]}")
        self._note_errors()
        for fault in self.faults[:20]:
            print(f"\nFAULT. {fault}")
        if self.faults:
            print(f"\nFaults in all: {len(self.faults)}")

    def _report_reads(self):
        tally = self.tally
        served, ours, plain = tally.sources.total(), tally.our_statements, tally.plain_statements
        reads = served + tally.reasons.total()
        print(f"Responses compared: {tally.statuses.total():,} ({_listed(tally.statuses)})")
        print(
            f"  {tally.masked} had words that plain Django varies, and {tally.repeated} were asked for again"
        )
        for cause, count in tally.reordered.items():
            print(f"  {count} had the same words in another order: {cause}")
        print(f"Reads served: {served / max(reads, 1):.1%} of {reads:,} ({_listed(tally.sources)})")
        print(
            f"SELECTs, with the package's own: {_selects(ours):,} against plain Django's {_selects(plain):,}"
        )
        print(f"All statements: {ours.total():,} against {plain.total():,}")
        print("The commonest reasons for SQL:")
        for (code, reason), count in tally.reasons.most_common(8):
            print(f"{count:8,}  {code}: {reason[:200]}")
        print("Anonymous pages, with the page cache:")
        for outcome, count in self.page_tally.pages.most_common(10):
            print(f"{count:8,}  {outcome[:200]}")
        if served <= _LEAST_SHARE * max(reads, _selects(plain)):
            self.faults.append(f"At most {_LEAST_SHARE:.0%} of the reads were served.")
