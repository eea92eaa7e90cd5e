"""Single requests to a site: how long each kind takes, and whether its page is right."""

from collections import Counter, defaultdict
from statistics import fmean, median
from time import sleep

from benchmarks.pages import changes
from benchmarks.pages.contenders import CONTENDERS, DJANGO, PAGES, PLAIN, SCOPES
from benchmarks.pages.serving import HIT, RECHECKED, RENDERED, STORED
from benchmarks.report import duration, factor, figure
from benchmarks.sections.shop import MAX_LAG
from benchmarks.sides import Failed
from benchmarks.timing import Times, ratio

_ROUNDS, _ADDRESSES, _HITS = 20, 6, 50
_FIRST, _SECOND, _HIT = "the first miss", "rendered and stored", "a hit"
_IDLE, _WRITTEN = "a hit after `MAX_LAG` without requests", "after a write to another row"
_REFUSED, _SESSION = "a page that cannot be stored", "a visitor with a session"
_RENDERS = (_FIRST, _SECOND, _REFUSED, _SESSION)
_CHANGES = (
    ("right after `save()`", changes.save, 0),
    ("right after `update()`", changes.update, 0),
    ("`MAX_LAG` after an outside write", changes.write_outside, MAX_LAG),
    ("`MAX_LAG` after a killed writer", changes.save_and_die, MAX_LAG),
)
_WHILE_TIMED = "among the timed requests"


def _with_query(address, query):
    return address + "?&"["?" in address] + query


class Rounds:
    """Each round takes a new address through the life of a page. The sides take turns at each step."""

    def __init__(self, site):
        self.site, self.count = site, max(2, round(_ROUNDS * site.stage.seconds))
        #: By step and contender, then by round: the times of the requests that had the expected outcome.
        self._times = defaultdict(dict)
        #: By step, the page cache's other outcomes.
        self._others = defaultdict(Counter)
        self._trips = defaultdict(list)

    def play(self):
        site = self.site
        addresses = site.addresses[: min(self.count, _ADDRESSES)]
        for address in (*addresses, site.unstorable):
            for contender in CONTENDERS:
                site.ask(contender, address, 2)
        for number in range(self.count):
            self._round(number, _with_query(addresses[number % len(addresses)], f"round={number}"))
        return self

    def _round(self, number, address):
        site, names = self.site, list(CONTENDERS)
        order = names[number % len(names) :] + names[: number % len(names)]

        def step(name, expected, address=address, times=1, cookies="", before=lambda contender: None):
            answers = {}
            for contender in filter(expected.get, order):
                before(contender)
                answers[contender] = site.ask(
                    contender, address, times if contender in caches else 1, cookies, name
                )
                self._note(name, contender, number, answers[contender], expected[contender])
            site.compare(_WHILE_TIMED, answers, answers[PLAIN][0].text if PLAIN in answers else text)
            return answers

        def write(contender):
            if contender == PAGES:  # the other sides' turns must not count as a pause
                site.ask(PAGES, address)
            site.write_elsewhere(site.sides[contender], text)

        caches, rendered = {DJANGO: HIT, PAGES: HIT}, {PLAIN: RENDERED, SCOPES: RENDERED}
        text = step(_FIRST, rendered | {DJANGO: RENDERED, PAGES: "first-miss"})[PLAIN][0].text
        if step(_SECOND, rendered | {PAGES: STORED})[PAGES][0].outcome != STORED:
            print(f"{address} was not stored. {site.reason_for(address)}", flush=True)
        step(_HIT, rendered | caches, times=_HITS)
        if number % 2 == 0:
            step(_IDLE, caches, before=lambda contender: sleep(MAX_LAG))
        step(_WRITTEN, rendered | caches | {PAGES: RECHECKED}, before=write)
        step(_REFUSED, rendered | {PAGES: site.refusal}, site.unstorable)
        step(_SESSION, rendered | {PAGES: "session"}, cookies=site.session)

    def _note(self, step, contender, number, answers, expected):
        others = [each.outcome for each in answers if each.outcome != expected]
        if others and contender != PAGES:
            raise Failed(
                f"{self.site.name}, {step}: {contender} has the outcome {others[0]}, not {expected}."
            )
        self._others[step].update(others)
        if counted := [each for each in answers if each.outcome == expected]:
            self._times[step, contender][number] = Times([each.seconds for each in counted])
            self._trips[step, contender] += [each.trips for each in counted]

    def _ratio(self, step, above, below):
        first, second = self._times[step, above], self._times[step, below]
        if not (both := first.keys() & second.keys()):
            raise Failed(f"{self.site.name}, {step}: {self._fault(step)}.")
        return ratio([first[at] for at in both], [second[at] for at in both])

    def _fault(self, step):
        """A page that was stored without a lease is rechecked once, which says nothing against its hits."""
        excused = RECHECKED if step == _HIT else None
        others = [(each, count) for each, count in self._others[step].items() if each != excused]
        return ", ".join(f"{count} had the outcome `{each}`" for each, count in others)

    def left_out(self):
        return [
            f'Left out of "{self.site.name}: {step}": {count} with the outcome `{outcome}`.'
            for step, others in self._others.items()
            for outcome, count in others.items()
        ]

    def rows(self):
        for step in (_HIT, _IDLE, _WRITTEN, *_RENDERS):
            times = [self._times[step, each].values() for each in CONTENDERS]
            trips = self._trips[step, PAGES]
            yield (
                f"{self.site.name}: {step}",
                *(duration(median(turn.median for turn in each)) if each else "" for each in times),
                f"{median(trips):g} / {figure(fmean(trips))}" if trips else "",
                factor(self._ratio(step, PLAIN, PAGES)) if times[0] else "",
            )

    def judge(self, report):
        name, fault = self.site.name, self._fault(_HIT)
        report.at_most(f"{name}: a hit's round trips", median(self._trips[_HIT, PAGES]), 1, "", fault)
        for step, goal in zip((_HIT, _WRITTEN), self.site.goals, strict=True):
            lead = self._ratio(step, PLAIN, PAGES)
            report.faster(f"{name}: {step}, against {PLAIN}", lead, goal, self._fault(step))
        report.at_most(
            f"{name}: a hit's time, against {DJANGO}", self._ratio(_HIT, PAGES, DJANGO), 1.5, fault=fault
        )
        for step in _RENDERS:
            cost = self._ratio(step, PAGES, SCOPES)
            report.at_most(f"{name}: {step}, time against {SCOPES}", cost, 1.1, fault=self._fault(step))


def wrong_pages(site, report):
    """Changes what a page shows while both caches hold it. Returns the rows of a table."""
    addresses = site.addresses[: 2 if site.stage.seconds >= 1 else 1]
    cases = [(address, *each) for address in addresses for each in _CHANGES]
    for number, (address, moment, write, wait) in enumerate(cases):
        address = _with_query(address, f"change={number}")
        before = site.ask(PLAIN, address)[0].text
        site.ask(SCOPES, address)
        for contender in (DJANGO, PAGES):
            # The previous change moves its table's version once more, when a catch-up replays it.
            if (outcome := site.ask(contender, address, 3)[-1].outcome) not in (HIT, RECHECKED):
                raise Failed(f"Before a change, {contender} answers {address} with the outcome {outcome}.")
        change, answers = site.change(address, before, number), {}
        for contender, side in site.sides.items():
            side(write, change)
            sleep(wait)
            answers[contender] = site.ask(contender, address)
        if answers[PLAIN][0].text == before:
            raise Failed(f"{address} has not changed {moment}.")
        site.compare(moment, answers, answers[PLAIN][0].text)
    wrong = sum(count for (_, contender), count in site.wrong.items() if contender == PAGES)
    report.at_most(f"{site.name}: pages that differ from plain Django's", wrong, 0, "")
    return [
        (
            f"{site.name}: {moment}",
            *(
                f"{site.wrong[moment, each]} of {site.compared[moment, each]:,}"
                for each in list(CONTENDERS)[1:]
            ),
        )
        for moment in dict.fromkeys(moment for moment, _ in site.compared)
    ]
