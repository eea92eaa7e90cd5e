"""A query's conditions and order, in terms of one mirror's columns. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from django_redis_index._orm.shapes import (
    Comparison,
    Condition,
    Hop,
    Junction,
    Sort,
    Subquery,
    tests,
)
from django_redis_index.columns.codecs import ModelField
from django_redis_index.columns.column import Column
from django_redis_index.exceptions import NotServed, unsupported
from django_redis_index.indexes.predicates import FALSE, Leaf, Predicate, Term, combine, conjuncts, negate
from django_redis_index.indexes.ranges import boxes
from django_redis_index.query.planning.advice import ADD_DISTINCT, incomparable, no_links, outside_condition
from django_redis_index.query.planning.lookups import Lookups
from django_redis_index.schema.declaration import has_plain_links, through_keys
from django_redis_index.schema.layout import Layout


def factors(node: Condition) -> Iterator[Condition]:
    """The parts of a condition that must all hold."""
    if isinstance(node, Junction) and not node.negated and (not node.any or len(node.children) == 1):
        for child in node.children:
            yield from factors(child)
    else:
        yield node


def split_joins(where: Junction) -> tuple[list[Condition], dict[Hop, Junction]]:
    """The model's own conditions, and per foreign key those that are about the other model alone."""
    own: list[Condition] = []
    joined: dict[Hop, list[Condition]] = defaultdict(list)
    for factor in factors(where):
        hops = {
            t.path[0] if type(t) is Comparison and t.path and t.path[0].forward else None
            for t in tests(factor)
        }
        hop = hops.pop() if len(hops) == 1 else None
        if hop and hop.inner:
            joined[hop].append(_across(factor))
        elif hop or any(hops):
            raise unsupported(
                "a condition on a related model under OR or NOT, or one that a missing row meets"
            )
        else:
            own.append(factor)
    return own, {hop: Junction(tuple(parts)) for hop, parts in joined.items()}


def _across(node: Any) -> Any:
    if isinstance(node, Junction):
        return node._replace(children=tuple(map(_across, node.children)))
    return node._replace(path=node.path[1:])


class Translator:
    def __init__(self, layout: Layout, alias: str) -> None:
        self.layout, self.lookups = layout, Lookups(layout, alias)

    def predicate(
        self, own: Sequence[Condition], distinct: bool, assume_condition: bool = False
    ) -> Predicate:
        """Among mirrored rows, exactly those that meet `own`. Refuses if others could meet it too."""
        if self.layout.many:
            self._refuse_repeats(own, distinct)
        if not self.layout.declaration.condition:
            return combine([self._node(each, False, True) for each in own])
        required = list(factors(self.layout.declaration.condition_tree))
        if not (assume_condition or self.layout.takes_condition_as_met or self.implies_condition(own)):
            raise outside_condition(self.layout.declaration)
        predicate = combine([self._node(each, False, True) for each in own if each not in required])
        condition = self._as_far_as_known(required, False)
        return combine(each for each in conjuncts(predicate) if not _implies(condition, each))

    def implies_condition(self, own: Collection[Condition]) -> bool:
        """Whether each row that meets `own` is sure to be mirrored, also if a part of `own` is not served."""
        required = list(factors(self.layout.declaration.condition_tree))
        if not (unrepeated := [each for each in required if each not in list(own)]):
            return True
        premise = self._as_far_as_known([each for each in own if each not in required], True)
        try:
            return all(_implies(premise, self._node(each, False, False)) for each in unrepeated)
        except NotServed:
            return False

    def _as_far_as_known(self, parts: Iterable[Condition], decisive: bool) -> Predicate:
        known = []
        for each in parts:
            with suppress(NotServed):
                known.append(self._node(each, False, decisive))
        return combine(known)

    def column(self, field: ModelField, path: tuple[Hop, ...]) -> Column:
        if not path:
            return self.layout.column(field)
        column = self.layout.many.get((path[0].far, field)) if len(path) == 1 else None
        if column is not None and field.model._meta.db_table in self.layout.declaration.followed_tables:
            return column
        model = self.layout.declaration.model
        for many in model._meta.many_to_many:
            if has_plain_links(many) and through_keys(many)[1] is field:
                raise no_links(self.layout, many.name)
        raise unsupported(f"a condition on {field.model._meta.label} through a relation to many rows")

    def require_own(self, own: Iterable[Condition]) -> None:
        """Raises NotServed unless the conditions are about this mirror's columns and links."""
        for test in tests(Junction(tuple(own))):
            test = _as_link(test) if isinstance(test, Subquery) else test
            self.column(test.field, test.path)

    def _node(self, node: Condition, negated: bool, decisive: bool) -> Predicate:
        if isinstance(node, Comparison):
            if negated and node.path:
                raise unsupported("this negation of a many-to-many condition")
            return self.lookups.translate(self.column(node.field, node.path), node, negated, decisive)
        if isinstance(node, Subquery):
            test = _as_link(node)
            return self.lookups.translate(self.column(test.field, test.path), test, negated, False)
        negated ^= node.negated
        return combine([self._node(child, negated, False) for child in node.children], node.any != negated)

    def _refuse_repeats(self, own: Sequence[Condition], distinct: bool) -> None:
        """A join to many rows is a set of values only if it cannot repeat a row, or repeats do not count."""
        _joins(Junction(tuple(own)))
        for factor in () if distinct else own:
            for test in _joined_tests(factor):
                self.column(test.field, test.path)  # without an index, distinct() would not help
                single = test.lookup == "exact" or (test.lookup == "isnull" and test.value)
                single = single or (test.lookup == "in" and len(set(test.value)) < 2)
                if not (
                    single and test is factor and self.layout.dialect.is_unique(test.path[0].far, test.field)
                ):
                    raise unsupported("a many-to-many condition that can repeat rows", ADD_DISTINCT)

    def terms(self, order: Iterable[Sort], backwards: bool, predicate: Predicate) -> tuple[Term, ...]:
        """The order, made total by the pk, less the columns that cannot vary."""
        known = {each.column: each for each in conjuncts(predicate) if type(each) is Leaf}
        settled = {column for column, test in known.items() if test.finite and len(test.points) == 1}
        if any(column.unique and known[column].holds(column.null) is False for column in settled):
            return ()
        terms, descending = [], backwards
        for field, descending, nulls_first, _ in order:
            column = self.layout.column(field)
            if column in settled or settled.issuperset(self.layout.pk):
                continue
            if not column.codec.ordered:
                raise incomparable(self.layout, column, "ordering by")
            usual = self.layout.dialect.nulls_last == descending
            nullable = column.nullable and (column not in known or known[column].holds(column.null))
            terms.append(Term(column, descending, nullable and nulls_first not in (None, usual)))
            settled.add(column)
        return (*terms, *(Term(column, descending) for column in self.layout.pk if column not in settled))


def _as_link(node: Subquery) -> Comparison:
    """Django excludes by a many-to-many field with a subquery of its table."""
    hop = Hop(node.outer.field, node.inner.field, True)
    parts = list(factors(node.where))
    joined = node.outer.path or node.inner.path or getattr(hop.far, "target_field", None) != hop.near
    for test in parts if len(parts) == 1 and not joined else ():
        if isinstance(test, Comparison) and test.lookup in ("exact", "in") and not test.path:
            return test._replace(path=(hop,))
    raise unsupported("a subquery")


def _implies(premise: Predicate, conclusion: Predicate) -> bool:
    if any(type(each) is Leaf and each.unsure for each in conjuncts(conclusion)):
        return False
    sure = [each for each in conjuncts(premise) if not (type(each) is Leaf and each.unsure)]
    counterexample = combine([*sure, negate(conclusion)])
    return counterexample == FALSE or boxes(counterexample, None)[0] == []


def _joined_tests(node: Condition) -> Iterator[Comparison]:
    if isinstance(node, Junction):
        for child in node.children:
            yield from _joined_tests(child)
    elif isinstance(node, Comparison) and node.path:
        yield node


def _joins(node: Condition) -> set[str]:
    """The aliases that a condition reads. Two tests on one alias under AND are about the same link."""
    if not isinstance(node, Junction):
        return {test.path[0].alias for test in _joined_tests(node)}
    parts = [_joins(child) for child in node.children]
    aliases = set().union(*parts)
    if not node.any and sum(map(len, parts)) > len(aliases):
        raise unsupported("two conditions on one many-to-many link", "Put each in a filter() of its own.")
    return aliases
