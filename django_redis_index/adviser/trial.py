"""Plans a query as if the advice on it had been followed, until nothing more stands in its way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from django.apps import apps
from django.db.models import Model

from django_redis_index._orm import stand_ins
from django_redis_index._orm.callers import package_at
from django_redis_index._orm.shapes import Request, Shape
from django_redis_index.adviser import obstacles, rewrites
from django_redis_index.adviser.changes import Change
from django_redis_index.adviser.traffic import Refused
from django_redis_index.database import inspecting
from django_redis_index.exceptions import AboutTheQuery, NotServed, Unsupported
from django_redis_index.indexes.predicates import leaves
from django_redis_index.query import cacheable
from django_redis_index.query.execution import finding, limits
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.access import Access
from django_redis_index.query.planning.plan import Binding, Find, Plan
from django_redis_index.query.planning.planner import new_plan
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Addition, Declaration
from django_redis_index.store.searching import FEW_ROWS, MAX_ROWS
from django_redis_index.store.tallies import Example, Listed
from django_redis_index.sync import rebuild, watching
from django_redis_index.sync.mirror import Mirror, database_for

Changes = dict[str, Change]  # by label
_MAX_ROUNDS = 20


@dataclass
class Outcome:
    #: Those that were planned before, and this query's own.
    changes: Changes
    #: Who would answer. Nobody but SQL if this is empty, and then `obstacles` says why.
    source: Literal["indexes", "cache", ""] = ""
    #: Those that it reads.
    models: set[str] = field(default_factory=set)
    #: In words, which name its indexes.
    plan: str = ""
    #: What must change in the query itself.
    rewrites: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)


class Trials:
    """Each builds on earlier changes, so that no index is advised where one of those will do."""

    def __init__(self) -> None:
        self.mirror, self.rows = cache(_unbuilt), cache(_count)

    def of(self, entry: Refused, changes: Changes) -> Outcome:
        """The indexes come first, since they also answer values that no cache has seen."""
        example = entry.listed.example or Example()
        refusals: list[NotServed] = []
        for attempt in [_Trial.by_indexes] * bool(example.shape) + [_Trial.by_cache]:
            trial = _Trial(self, Outcome(dict(changes)))
            try:
                attempt(trial, entry)
            except NotServed as refusal:
                refusals.append(refusal)
                continue
            if trial.outcome.source == "cache" and entry.listed.example:
                trial.outcome.obstacles += _why_cached(refusals)
            return trial.outcome
        texts = (f"{each.reason} {each.hint}".strip() for each in refusals)
        return Outcome(changes, obstacles=list(dict.fromkeys(texts)))

    def of_a_table(self, label: str, changes: Changes) -> Changes:
        """Those that make it watched. Raises NotServed if none can."""
        trial = _Trial(self, Outcome(dict(changes)))
        trial.watch(apps.get_model(label))
        return trial.outcome.changes


def _why_cached(refusals: list[NotServed]) -> Iterator[str]:
    """`refusals`: that of the indexes, if they could read the query at all."""
    why = refusals[0].reason if refusals else "The Redis indexes do not serve this kind of query."
    yield obstacles.of_the_cache(why)
    if refusals and refusals[0].hint.startswith(advice.LEAVE_OUT):
        yield obstacles.OF_A_SECRET


def _unbuilt(declaration: Declaration) -> Mirror:
    """One that the process does not keep, and that no read can find."""
    for fault in declaration.faults:
        raise Unsupported(f"{declaration.label}: {fault.message}", fault.hint)
    database = database_for(declaration.model)
    if (site := inspecting.site_of(database, declaration, afresh=False)) is None:
        raise Unsupported(f"The table of {declaration.label} is missing.")
    rebuild.refuse_unfit(mirror := Mirror(declaration, database, site))
    mirror.layout.takes_condition_as_met = True
    return mirror


def _count(mirror: Mirror) -> int:
    return mirror.table.count(mirror.database, FEW_ROWS + 1)


class _Trial:
    def __init__(self, trials: Trials, outcome: Outcome) -> None:
        self._trials, self.outcome = trials, outcome

    def by_indexes(self, entry: Refused) -> None:
        """Raises NotServed for an obstacle that no advice removes."""
        listed, outcome = entry.listed, self.outcome
        assert listed.example
        request = stand_ins.with_stand_ins(listed.example.shape)
        shape, known = request.shape, dict(outcome.changes)
        if not listed.example.meets_condition or listed.hint == advice.REPEAT_CONDITION:
            outcome.rewrites.append(rewrites.REPEAT_CONDITION)
        is_large = 2 * entry.counts["large"] > entry.reads
        if is_large and shape.grouping:
            raise Unsupported(f"It has more than {MAX_ROWS:,} groups.")
        if is_large or listed.hint.startswith(limits.SLICE):
            shape = self._rewrite(shape, limits.SLICE)._replace(sql_ties=listed.example.plain)
        if listed.hint in rewrites.BY_HINT and listed.hint != limits.SLICE:
            shape = self._rewrite(shape, listed.hint)
        if listed.indexes:  # these were chosen for the query's real values
            self._follow(Addition.of("", listed.adds_to, *listed.indexes))
        for _ in range(_MAX_ROUNDS):
            try:
                plan, binding = self._plan(request._replace(shape=shape), listed)
            except AboutTheQuery as refusal:
                if refusal.hint in rewrites.BY_HINT:
                    shape = self._rewrite(shape, refusal.hint)
                elif not self._follow(refusal.hint):
                    raise
                continue
            is_changed = outcome.changes != known or outcome.rewrites
            if not (is_changed and any(map(self._follow, self._stronger_indexes(binding)))):
                return self._note(plan, binding, shape)
        raise Unsupported("The query needs too many changes.")

    def by_cache(self, entry: Refused) -> None:
        example = entry.listed.example
        if example is None:
            self.watch(apps.get_model(entry.listed.adds_to), rows=True)
            self.outcome.source = "cache"
            return
        if example.uncacheable:
            raise cacheable.not_remembered(example.uncacheable)
        model = apps.get_model(entry.listed.model)
        cacheable.require_repeatable_calls(database_for(model), example.calls)
        for table in example.tables:
            if table in registry.watchers():
                self.outcome.models.add(registry.watchers()[table].label)
            elif isinstance(hint := registry.how_to_watch(table), Addition):
                self.watch(apps.get_model(hint.label))
            elif not registry.may_be_a_view(table):
                raise cacheable.not_remembered(f"{table} is not watched", hint)
        self.outcome.source = "cache"

    def watch(self, model: type[Model], rows: bool = False) -> None:
        label = model._meta.label
        planned = self.outcome.changes.get(label)
        if registry.find(model) is None and (planned is None or rows > planned.rows):
            if not isinstance(hint := registry.how_to_mirror(model), Addition):
                raise Unsupported(f"{label} is not mirrored.", hint)
            self.outcome.changes[label] = change = Change(label, rows=rows)
            self._trials.mirror(change.declaration)
        self.outcome.models.add(label)

    def _declaration(self, model: type[Model]) -> Declaration:
        change = self.outcome.changes.get((model._meta.concrete_model or model)._meta.label)
        return change.declaration if change else registry.declaration_of(model)

    def _mirror(self, model: type[Model]) -> Mirror:
        """Raises NotServed unless Redis would have its rows."""
        declaration = self._declaration(model)
        mirror = self._trials.mirror(declaration)
        if declaration.watched and declaration.label in self.outcome.changes:
            raise Unsupported(f"{declaration.label} is only watched.", Addition.of_model(declaration.label))
        if watching.is_ours_to_choose(mirror):
            why = watching.why_watched(mirror.store.look()[0])
            if watching.is_for_its_size(why):
                raise advice.only_watched(declaration)
            if why not in ("", watching.STEPPED_BACK):
                raise Unsupported(f"{declaration.label} is only watched, as {why}")
        return mirror

    def _follow(self, hint: str) -> bool:
        """Returns whether that has changed anything."""
        if not isinstance(hint, Addition):
            return False
        changes = self.outcome.changes
        model: Any = apps.get_model(hint.label)
        before, present = changes.get(hint.label), registry.find(model)
        if present is None and not isinstance(registry.how_to_mirror(model), Addition):
            return False
        is_named = present is not None and present.origin != "wildcard"
        if is_named and present and present.watched:  # that is its user's choice
            return False
        declared = set(map(repr, present.indexes)) if present else set()
        lacking = [name for name in hint.indexes if name not in declared]
        if not lacking and (hint.indexes or is_named):
            return False
        changes[hint.label] = change = (before or Change(hint.label)).with_indexes(lacking)
        return change != before

    def _rewrite(self, shape: Shape, hint: str) -> Shape:
        rewritten, text = rewrites.BY_HINT[hint](shape)
        if text in self.outcome.rewrites:
            raise Unsupported("The query needs too many changes.", hint)
        self.outcome.rewrites.append(text)
        return rewritten

    def _leave_out(self, plan: Plan, where: str) -> None:
        """A plain queryset loads every column. Only the project's own can be told to do without a secret."""
        for mirror, column in plan.defers:
            refusal = advice.not_stored(mirror.layout, column)
            if package_at(where) or not refusal.hint.startswith(advice.LEAVE_OUT):
                raise refusal
            if (text := rewrites.leave_out(mirror.declaration)) not in self.outcome.rewrites:
                self.outcome.rewrites.append(text)

    def _plan(self, request: Request, listed: Listed) -> tuple[Plan, Binding]:
        plan = new_plan(self._mirror(request.shape.model), request.shape, self._mirror)
        if listed.example and listed.example.plain:
            self._leave_out(plan, listed.where)
        for term in request.shape.order or ():
            if term.field:
                layout = self._mirror(term.path[-1].far.model if term.path else request.shape.model).layout
                if not layout.column(term.field).codec.ordered:
                    raise advice.incomparable(layout, layout.column(term.field), "ordering by")
        try:
            plan.explain(binding := Binding(request.values))
        except AboutTheQuery:
            plan.explain(binding := Binding(request.values, small=True))
            lacking = (find for find, access in binding.chosen.items() if access.lacking)
            if any(self._trials.rows(each.mirror) > finding.SMALL_ROWS for each in lacking):
                raise
        return plan, binding

    def _uncertain(self, binding: Binding) -> Iterator[tuple[Find, Access]]:
        """The parts of a plan that work only while few rows meet some of their conditions."""
        for find, access in binding.chosen.items():
            is_direct = access.names is not None or access.unique or access.probes or access.lacking
            is_one_range = access.scan and not (
                (access.filter and find.paged) or obstacles.has_ranges(access)
            )
            if not (is_direct or is_one_range) and self._trials.rows(find.mirror) > FEW_ROWS:
                yield find, access

    def _stronger_indexes(self, binding: Binding) -> Iterator[str]:
        for find, access in self._uncertain(binding):
            predicate = find.predicate(binding)
            if not (access.scan or any(each.opaque for each in leaves(predicate))):
                yield advice.suggestion(find.mirror.layout, predicate, access.terms)

    def _note(self, plan: Plan, binding: Binding, shape: Shape) -> None:
        outcome = self.outcome
        outcome.source, outcome.models = "indexes", {each.declaration.label for each in plan.mirrors}
        outcome.plan = plan.explain(binding)
        is_large = self._trials.rows(plan.mirrors[0]) > FEW_ROWS
        outcome.obstacles += obstacles.of_accesses(access for _, access in self._uncertain(binding))
        outcome.obstacles += obstacles.of_plan(plan, binding, shape, is_large)
