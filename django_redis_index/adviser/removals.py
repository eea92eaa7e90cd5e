"""Advice to give up a mirror or an index. It goes by the last weeks, since a day may not show a use."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.apps import apps

from django_redis_index import conf
from django_redis_index._wording import plural, size
from django_redis_index.adviser import changes
from django_redis_index.adviser.boundary import advice_on
from django_redis_index.adviser.declaring import MANY_WRITES, Planning
from django_redis_index.adviser.mirrors import Mirrors
from django_redis_index.adviser.todo import REMOVE_OLD, RESTART, Step, Todo, command
from django_redis_index.adviser.traffic import Traffic
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.layout import Layout
from django_redis_index.store import tallies
from django_redis_index.sync import uses
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.uses import Observation

#: Nothing is called unused before it was declared on so many days with reads, and the site had so many.
LEAST_DAYS, LEAST_READS = 8, 10_000
#: A model is written too often once it has so many writes for each use.
_WRITES_PER_USE = 10
#: Freeing less is not worth a deploy.
LEAST_BYTES = 250_000
_MONTH = 32


@dataclass
class Removal:
    model: str
    indexes: dict[str, int]  # with their bytes; empty for the whole mirror
    seen: Observation
    todo: Todo

    @property
    def is_worth_it(self) -> bool:
        saves_writes = not self.indexes and self.seen.writes >= MANY_WRITES * self.seen.days
        return saves_writes or -(self.todo.bytes or 0) >= LEAST_BYTES


def removals(traffic: Traffic, mirrors: Mirrors, planning: Planning) -> Iterator[Removal]:
    """None takes away what other advice relies on."""
    days = [] if conf.in_shadow() else tallies.last_weeks()
    for label, mirror in mirrors.located.items() if days else ():
        declaration = mirror.declaration
        if label in planning.changes or declaration.model._meta.auto_created or changes.heirs(declaration):
            continue
        plans = [each.plan for each in planning.outcomes.values() if label in each.models]
        # An index may be of use to a query that SQL has answered for some other reason.
        wanted = _words(" ".join(each.listed.query for each in traffic.refused if each.listed.model == label))
        kept = " ".join(
            [*plans, *(repr(each) for each in declaration.indexes if wanted.issuperset(each._names))]
        )
        spare = {name: size for name, size in mirrors.memory[label].items() if name not in kept}
        with advice_on(label):
            whole = None if plans else _of_mirror(mirror, mirrors, days)
            yield from filter(None, [whole or _of_indexes(mirror, spare, days)])


def _words(text: str) -> set[str]:
    return set(re.split(r"\W+|__", text))


def _is_enough(seen: Observation) -> bool:
    return seen.days >= LEAST_DAYS and seen.site_reads >= LEAST_READS


def _period(seen: Observation) -> str:
    return f"on {seen.days} days, on which the site made {seen.site_reads:,} reads"


def _caution(seen: Observation) -> list[str]:
    text = (
        "A job that runs less often, such as a monthly report, may still want it. SQL would then answer "
        "that job."
    )
    return [text] * (seen.days < _MONTH)


def _of_mirror(mirror: Mirror, mirrors: Mirrors, days: Sequence[Counter[str]]) -> Removal | None:
    declaration = mirror.declaration
    label, seen = declaration.label, uses.observation(days, declaration.label)
    # Its many-to-many tables would go with it.
    links = [
        each for each, own in mirrors.declared.items() if own.model._meta.auto_created is declaration.model
    ]
    seen = seen._replace(uses=seen.uses + sum(uses.observation(days, each).uses for each in links))
    is_busy = seen.writes >= MANY_WRITES * seen.days and seen.writes > _WRITES_PER_USE * seen.uses
    stays_declared = _must_stay_declared(declaration)
    freed = mirrors.size(label) * mirrors.has_rows(label)
    if not (_is_enough(seen) and (is_busy or (freed and not seen.uses))) or (stays_declared and not freed):
        return None
    gain = (
        f"Its uses were counted {_period(seen)}. It had {plural(seen.writes, 'write')} and "
        f"{plural(seen.uses, 'use')}."
    )
    gain += f" Removing it frees {size(freed)} in Redis." * bool(freed)
    gain += " Its writes will no longer fire a trigger." * (bool(seen.writes) and not stays_declared)
    title = f"Take the rows of {label} out of Redis" if stays_declared else f"Stop mirroring {label}"
    steps = _only_watch(declaration) if stays_declared else [changes.set_entry(label, "None")]
    steps += _deploy([label] * stays_declared)
    obstacles = _caution(seen)
    if seen.uses:
        obstacles.append(
            "SQL will answer the reads that use it, and a page that makes one may not be cached."
        )
    return Removal(label, {}, seen, Todo("remove", title, gain, steps, obstacles, bytes=-freed))


def _must_stay_declared(declaration: Declaration) -> bool:
    """Code may rely on its manager or its admin, and other models on its `secret`."""
    if declaration.origin in ("class", "register") or "secret" in declaration.options:
        return True
    if not apps.is_installed("django.contrib.admin"):
        return False
    from django.contrib.admin.sites import all_sites

    admins = (each for site in all_sites for each in site._registry.values())
    return any(hasattr(each, "redis_resync") and registry.find(each.model) is declaration for each in admins)


def _only_watch(declaration: Declaration) -> list[Step]:
    kept = {name: declaration.options[name] for name in ("secret",) if name in declaration.options}
    if declaration.origin not in ("class", "register"):
        return [changes.set_entry(declaration.label, changes.as_code({"rows": False, **kept}))]
    steps = changes.set_option(declaration, "rows", "False")
    if others := sorted(declaration.options.keys() - {"rows", "include", "secret"}):
        names = ", ".join(f"`{each}`" for each in others)
        steps.append(
            Step(f"Remove what it says about {names}, since a model without rows takes no such option.")
        )
    return steps


def _deploy(rebuilt: list[str]) -> list[Step]:
    build = Step(
        "Run this with the new code, before that takes traffic.", command("redis_index_reindex", *rebuilt)
    )
    return [*[build] * bool(rebuilt), RESTART, REMOVE_OLD]


def _of_indexes(mirror: Mirror, memory: dict[str, int], days: Sequence[Counter[str]]) -> Removal | None:
    """Those that follow from the table's own indexes cannot be left out."""
    declaration = mirror.declaration
    listed = list(declaration.options.get("indexes", ()))
    seen = {
        repr(each): uses.observation(days, uses.of_index(declaration.label, repr(each))) for each in listed
    }
    idle: dict[str, int] = {}
    for name, own in seen.items():
        rest = [each for each in listed if repr(each) not in (name, *idle)]
        if name in memory and _is_enough(own) and not own.uses and _can_do_with(mirror, rest, name, days):
            idle[name] = memory[name]
    if not idle:
        return None
    shortest, freed = min(map(seen.__getitem__, idle)), sum(idle.values())
    title = f"Remove {'an unused index' if len(idle) == 1 else 'unused indexes'} from {declaration.label}"
    gain = (
        f"No read used {', '.join(f'`{each}`' for each in idle)} {_period(shortest)}. That frees "
        f"{size(freed)} in Redis."
    )
    steps = changes.set_indexes(declaration, (name for name in seen if name not in idle))
    steps += _deploy([declaration.label])
    todo = Todo("remove", title, gain, steps, _caution(shortest), bytes=-freed)
    return Removal(declaration.label, idle, shortest, todo)


def _can_do_with(mirror: Mirror, rest: list[object], name: str, days: Sequence[Counter[str]]) -> bool:
    """An index also brings columns, such as a text in upper case, which a read may use without the index."""
    now = mirror.declaration
    without = Declaration(now.model, now.options | {"indexes": rest}, origin=now.origin)
    if without.faults or without.stored_fields != now.stored_fields or name in map(repr, without.indexes):
        return False
    kept = {each.name for each in Layout(without, mirror.site.dialect).columns}
    lost = (each.field for each in mirror.layout.columns if each.name not in kept and not each.folded)
    return not any(uses.observation(days, uses.of_field(each)).uses for each in lost)
