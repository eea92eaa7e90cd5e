"""Adds up the modules' outcomes, and decides whether the job has passed."""

from collections import Counter

from tests.django_suite import modules

#: SQL would pass any comparison. So each source must answer this share of all reads, when it has its turn.
_LEAST_SHARES = {
    ("redis_filter", "indexes"): 0.55,
    ("again", "memory"): 0.75,
    ("elsewhere", "indexes"): 0.5,
    ("elsewhere", "remembered"): 0.15,
}
_LEAST_IN_SHADOW = {("again", "shadow"): 0.75, ("compared", "same"): 2.5}
#: A test that fails without the package too may have stopped before its reads.
_MOST_FAILING_ANYWAY = 0.03


class Report:
    def __init__(self, verbose, shadow):
        self.least_shares = _LEAST_IN_SHADOW if shadow else _LEAST_SHARES
        self.verbose, self.modules = verbose, set()
        self.answers, self.totals = Counter(), Counter()

    def add(self, run, outcome, control):
        """`control` has the failures of the same tests without the package."""
        broken = {
            label: texts[0]
            for label, errors in outcome.failures.items()
            for how, texts in errors.items()
            if len(texts) > len(control.get(label, {}).get(how, ()))  # subtests may fail alike
        }
        anyway = outcome.failures.keys() - broken
        self.modules.add(run.module)
        self.answers += outcome.answers
        self.totals.update(outcome.kinds, tests=outcome.tests, skipped=outcome.skipped)
        self.totals.update(broken=len(broken), anyway=len(anyway), differences=len(outcome.differences))
        print(
            f"{run}: {outcome.tests} tests, {outcome.kinds['reads']} reads, {outcome.seconds:.0f} s"
            + f"; {len(anyway)} fail without the package too" * bool(anyway)
        )
        for label in sorted(anyway) if self.verbose else ():
            for (kind, *_), (text, *_) in control[label].items():
                print(f"  {label}: {text[text.rfind(f'{kind}:') :].splitlines()[0]:.150}")
        for label, text in broken.items():
            print(f"BROKEN {label}\n{text}")
        for difference in outcome.differences:
            print(f"DIFFERS {difference}")

    def name_left_out(self, tests):
        by_reason = {}
        for module in filter(modules.why_left_out, modules.with_models(tests)):
            by_reason.setdefault(modules.why_left_out(module), []).append(module)
        for reason, names in by_reason.items():
            print(f"Left out: {', '.join(names)}. {reason}")

    def finish(self, *, representative):
        """Returns the reasons why the job has failed. The shares hold only for a `representative` run."""
        totals, reads = self.totals, self.totals["reads"]
        print(
            f"\n{len(self.modules)} modules, {totals['tests']:,} tests: {totals['skipped']} skipped, "
            f"{totals['anyway']} fail without the package too, {totals['broken']} only with it.\n"
            f"{reads:,} reads: {totals['iterated']:,} by iterator(), {totals['volatile']} volatile, "
            f"{totals['differences']} differences."
        )
        for way in dict.fromkeys(way for way, _ in self.answers):
            counts = (f"{source} {n:,}" for (own, source), n in self.answers.most_common() if own == way)
            print(f"  {way}: {', '.join(counts)}")
        faults = ["Some answers differ from SQL's."] * bool(totals["differences"])
        faults += ["Some tests fail only with the package."] * bool(totals["broken"])
        faults += ["No test has run."] * (not totals["tests"])
        if representative:
            faults += [
                f"The source {source!r} has answered less than {share:.0%} of the reads under {way!r}."
                for (way, source), share in self.least_shares.items()
                if self.answers[way, source] < max(1, share * reads)
            ]
            if totals["anyway"] > _MOST_FAILING_ANYWAY * totals["tests"]:
                faults.append("Too many tests fail without the package. Run with --verbose to list them.")
        return faults
