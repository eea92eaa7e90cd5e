"""Advice to mirror a model, to add an index or to change a query. Each piece has passed a trial."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from django.core.exceptions import FieldDoesNotExist
from django.db import Error

from django_redis_index._wording import listing, plural, size
from django_redis_index.adviser.boundary import advice_on
from django_redis_index.adviser.changes import Change, heirs
from django_redis_index.adviser.mirrors import Mirrors
from django_redis_index.adviser.todo import (
    REMOVE_OLD,
    RESTART,
    Step,
    Todo,
    command,
    for_reads,
    unless_own_code,
)
from django_redis_index.adviser.traffic import Refused, Traffic
from django_redis_index.adviser.trial import Changes, Outcome, Trials
from django_redis_index.adviser.weighing import Weight, weigh
from django_redis_index.exceptions import NotServed
from django_redis_index.store import measuring
from django_redis_index.store.tallies import Listed

#: Only so many queries get a trial, the dearest first.
MAX_TRIALS = 100
#: Fewer writes than this in a day say nothing about a model.
MANY_WRITES = 100
_OF_TEXT = (
    "A `TextIndex` can take several times the memory that a few rows suggest. "
    "`redis_index_reindex --estimate` weighs more of them."
)


class Planning:
    """One set of changes for all queries, so that each model has the same code wherever it is named."""

    def __init__(self, traffic: Traffic, mirrors: Mirrors) -> None:
        self._traffic, self._mirrors, self._trials = traffic, mirrors, Trials()
        self.changes: Changes = {}
        self.outcomes: dict[Refused, Outcome] = {}
        #: They read a model that is to be changed, but gain nothing by that.
        self._independent: set[Refused] = set()

    def try_out(self, entries: Sequence[Refused]) -> None:
        fit = [each for each in entries if each.listed.example or each.listed.adds_to][:MAX_TRIALS]
        for entry in sorted(fit, key=lambda each: each.listed.example is None):
            # The query may be one of other code, whose models are not this code's.
            with advice_on(entry.listed.model), suppress(LookupError, FieldDoesNotExist, Error):
                outcome = self._trials.of(entry, self.changes)
                if busy := self._too_busy(entry, outcome):
                    outcome = Outcome(self.changes, obstacles=[busy])
                relies_on_others = outcome.changes == self.changes and outcome.models & self.changes.keys()
                if relies_on_others and (alone := self._trials.of(entry, {})).source and not alone.changes:
                    self._independent.add(entry)
                self.changes, self.outcomes[entry] = outcome.changes, outcome

    def watch(self, label: str) -> Change | None:
        """The change that has its table watched. None if it is already, or cannot be."""
        with advice_on(label), suppress(NotServed, LookupError, Error):
            self.changes = self._trials.of_a_table(label, self.changes)
        return self.changes.get(label)

    def _too_busy(self, entry: Refused, outcome: Outcome) -> str:
        """A model that is named no longer steps back, and a write costs about what a served read saves."""
        totals = self._traffic.totals
        for label in outcome.changes.keys() - self.changes.keys():
            writes = totals[f"writes {label}"]
            wanted = sum(each.reads for each in self._traffic.refused if each.listed.model == label)
            reads = totals[f"reads {label}"] + max(entry.reads, wanted)
            if outcome.changes[label].is_new_entry and writes >= MANY_WRITES and writes > reads:
                return f"{label} had {writes:,} writes for {plural(reads, 'read')}, so a copy would not pay."
        return ""

    def needs(self, entry: Refused) -> list[str]:
        """The models whose changes it takes."""
        outcome = self.outcomes[entry]
        return [] if entry in self._independent else sorted(outcome.models & outcome.changes.keys())

    def is_solved(self, entry: Refused) -> bool:
        """Whether this code declares all that it takes."""
        outcome = self.outcomes.get(entry)
        return bool(outcome and outcome.source and not (outcome.rewrites or self.needs(entry)))

    def is_done(self, entry: Refused) -> bool:
        """Whether its hint has been followed since."""
        return bool(entry.listed.adds_to) and self.is_solved(entry)

    def why_no_advice(self, entry: Refused) -> str:
        listed, outcome = entry.listed, self.outcomes.get(entry)
        if self.is_done(entry):
            return "Done: the code now declares what it takes."
        if outcome and not outcome.source:
            # A hint that would not be enough is not repeated.
            further = [
                each
                for each in outcome.obstacles
                if each.removesuffix(listed.hint).strip() not in listed.reason
            ]
            return " ".join(further if listed.adds_to else filter(None, [self._hint(listed), *further]))
        return "It is too rare for a change to pay." if listed.adds_to else self._hint(listed)

    def _hint(self, listed: Listed) -> str:
        """Without its last sentence, if that asks for an index which has been declared since."""
        before, _, addition = listed.hint.partition("Add ")
        declaration = self._mirrors.declared.get(listed.model)
        is_declared = declaration and any(repr(each) in addition for each in declaration.indexes)
        return before.strip() if is_declared else listed.hint

    def todos(self) -> Iterator[tuple[Todo, list[Refused]]]:
        groups: dict[tuple[object, ...], list[Refused]] = defaultdict(list)
        rewritten = {(e.listed.model, e.listed.query) for e, own in self.outcomes.items() if own.rewrites}
        for entry, outcome in self.outcomes.items():
            if outcome.source and (entry.listed.model, entry.listed.query) in rewritten:
                groups[entry.listed.model, entry.listed.query].append(entry)
            elif labels := self.needs(entry):
                groups[tuple(labels),].append(entry)
        for entries in groups.values():
            yield self._todo(entries), entries

    def _todo(self, entries: list[Refused]) -> Todo:
        outcomes = [self.outcomes[each] for each in entries]
        listed = next((each for each in entries if self.outcomes[each].rewrites), entries[0]).listed
        changes = [self.changes[label] for label in sorted({e for each in entries for e in self.needs(each)})]
        place = f" that is run in {listed.where}" * bool(listed.where)
        rewrites = dict.fromkeys(text for each in outcomes for text in each.rewrites)
        steps = [
            Step(f"Change the query{place}, and any other that is the same. {text}") for text in rewrites
        ]
        title = f"Change a query of {listed.model}" + f" in {listed.where.partition(',')[0]}" * bool(place)
        title = title if rewrites else _title(changes, self._mirrors)
        todo = for_reads("rewrite" if rewrites else "declare", title, steps, entries, self._traffic)
        todo.obstacles = list(dict.fromkeys(text for each in outcomes for text in each.obstacles))
        todo.obstacles += unless_own_code(listed.where) * bool(rewrites)
        self.complete(todo, changes)
        return todo

    def complete(self, todo: Todo, changes: Sequence[Change]) -> None:
        """Add the steps that make these changes and deploy them, and what they cost."""
        if changes:
            todo.steps += _joined([step for each in changes for step in each.steps()])
            todo.steps += self._building(todo, changes)
        todo.steps.append(RESTART)
        if rebuilt := [each.label for each in changes if each.added and self._mirrors.has_rows(each.label)]:
            held = size(sum(map(self._mirrors.size, rebuilt)))
            text = f"{REMOVE_OLD.text} Until then, the old copy takes {held} beside the new one."
            todo.steps.append(Step(text, REMOVE_OLD.code))

    def _building(self, todo: Todo, changes: Sequence[Change]) -> Iterator[Step]:
        labels = list(dict.fromkeys(label for e in changes for label in [e.label, *heirs(e.present)]))
        if fresh := [each.label for each in changes if each.rows and not self._mirrors.has_rows(each.label)]:
            text = (
                "See which columns would be copied to Redis. Name any secret among them in the option "
                "`secret`."
            )
            yield Step(text, command("redis_index_reindex --estimate", *fresh))
        weights = [weigh(each) for each in changes]
        rows = sum(each.rows for each in weights if each)
        copying = f" It copies {plural(rows, 'row')}, while reads and writes go on." * bool(
            rows and all(weights)
        )
        text = f"Run this with the new code, before that takes traffic.{copying}"
        yield Step(text, command("redis_index_reindex", *labels))
        if any(name.startswith("TextIndex(") for each in changes for name in each.added):
            todo.obstacles.append(_OF_TEXT)
        if all(weights):
            todo.bytes = sum(map(self._growth, changes, filter(None, weights)))
            self._note_room(todo, todo.bytes, sum(self._mirrors.size(each.label) for each in changes))

    def _growth(self, change: Change, weight: Weight) -> int:
        """The weight is an estimate, so as a whole it may come out below what the present copy takes."""
        present = self._mirrors.memory.get(change.label, {})
        new_parts = sum(size for name, size in weight.memory.items() if name not in present)
        return max(new_parts, sum(weight.memory.values()) - sum(present.values()))

    def _note_room(self, todo: Todo, growth: int, held: int) -> None:
        whole = held + growth
        if (limit := measuring.limit()) and whole > limit.free:
            todo.obstacles.append(
                f"The new copy takes about {size(whole)}{' beside the present one' * bool(held)}, and Redis "
                f"has only {size(limit.free)} free. Raise `maxmemory` first."
            )


def _joined(steps: list[Step]) -> list[Step]:
    """Lines that go to the same place make one step."""
    lines: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        lines[step.text].append(step.code)
    return [Step(text, "\n\n".join(codes)) for text, codes in lines.items()]


def _title(changes: Sequence[Change], mirrors: Mirrors) -> str:
    verbs: dict[str, list[str]] = defaultdict(list)
    for each in changes:
        indexes = "add an index to" if len(each.added) == 1 else "add indexes to"
        verb = (
            "watch" if not each.rows else indexes if each.added and mirrors.has_rows(each.label) else "mirror"
        )
        verbs[verb].append(each.label)
    text = listing(f"{verb} {listing(labels)}" for verb, labels in verbs.items())
    return text[0].upper() + text[1:]
