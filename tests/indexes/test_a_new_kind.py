"""A kind of index needs no code outside its own classes."""

from django.db import models

from django_redis_index import SetIndex, check_drift
from django_redis_index.indexes.predicates import Leaf
from django_redis_index.indexes.structures import Facet, Match, Members
from tests.support.judge import same


class Initials(Facet):
    whole_values = False

    def values(self, row):
        return [row[self.column.position][:1]]

    def match(self, predicate):
        if isinstance(predicate, Leaf) and predicate.column is self.column and predicate.finite:
            keys = {self.column.key(word[:1]) for word in predicate.points.values()}
            return Match(Members(self, tuple(keys)), exact=False)
        return None


class InitialIndex(SetIndex):
    def __repr__(self):
        return f'InitialIndex("{self.field}")'

    def _bind(self, columns):
        return Initials(repr(self), columns.named(self.field))


def test_its_candidates_are_checked_again_and_its_entries_are_kept(scratch, long_lease):
    model = scratch.create(scratch.model("Word", text=models.CharField(max_length=9)))
    model.objects.bulk_create(model(text=text) for text in ("ant", "ape", "bee"))
    words = scratch.mirror(model, indexes=[InitialIndex("text")])
    words.filter(text="bee").update(text="ape")
    assert len(same(words.filter(text="ape"))) == words.redis_required().filter(text="ape").count() == 2
    assert 'from 1 value of InitialIndex("text"), then filter' in words.filter(text="ant").redis_explain()
    assert check_drift(model)[0].clean
