"""Which answers that lack a row are SQL's to confirm: those in which code takes the row for granted."""

import pytest
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.db.models import Prefetch, Q, QuerySet

from tests.apps.press.models import Account, Author, Book, Publisher, Remark, Stock
from tests.support import outside
from tests.support.press import in_scope

pytestmark = pytest.mark.small_tables


def sources_of(*querysets):
    return [in_scope(lambda rows=rows: list(rows.all())) for rows in querysets]


def test_a_row_that_is_asked_for_by_its_key_alone(press):
    outside("INSERT INTO press_publisher VALUES (9, 'unseen', 0)")
    named = Publisher.objects.order_by("pk").filter
    lacking = [named(pk=9), named(pk__in=[9]), named(pk__in=[1, 9]), named(pk__in=(1, 1, 9)), named(pk=9)[:5]]
    assert sources_of(*lacking) == [{"scope"}] * len(lacking)


def test_other_answers_are_served(press):
    named = Publisher.objects.order_by("pk").filter
    others = [
        named(pk=1),
        named(pk__in=[1, 2]),
        named(pk__in=[1, 2, 2, None]),
        named(pk__in=[1, 2, 9])[:2],
        named(pk__in=[1, 2, 9])[1:],
        named(pk__in=Book.objects.filter(pages=1).values("publisher")),
        named(pk=9, rank=0),
        named(pk__gt=9),
        named(name="none"),
        named(Q(pk=9) | Q(pk=10)),
        Book.objects.filter(published__year=1999),
        Stock.objects.filter(pk=99),
        Stock.objects.filter(shop=99),
    ]
    assert sources_of(*others) == [{"indexes"}] * len(others)


def test_a_prefetch_with_further_conditions(press):
    outside("INSERT INTO press_publisher VALUES (9, 'unseen', 0)")
    Book.objects.filter(pk=1).update(publisher=9)
    for targets in (Publisher.objects.filter(rank=0), Publisher.objects.filter(rank__gte=0, name="unseen")):
        rows = Book.objects.prefetch_related(Prefetch("publisher", targets, "found"))
        assert "scope" in in_scope(lambda rows=rows: rows.get(pk=1).found)
    Book.objects.filter(pk=2).update(publisher=3)
    both = Book.objects.filter(pk__lt=3).prefetch_related(
        Prefetch("publisher", Publisher.objects.filter(rank=0))
    )
    assert "scope" in in_scope(lambda: [each.publisher for each in both.order_by("pk")])
    lacking_accounts = Author.objects.prefetch_related(Prefetch("account", Account.objects.only("author")))
    assert in_scope(lambda: list(lacking_accounts.order_by("pk"))) == {"indexes"}


def test_a_generic_foreign_key_to_a_table_that_no_other_key_names(press):
    Remark.objects.filter(pk=1).update(content_type=ContentType.objects.get_for_model(Stock), object_id=77)
    outside("INSERT INTO press_stock (id, shop_id, book_id, copies) VALUES (77, 1, 20, 1)")
    assert in_scope(lambda: Remark.objects.get(pk=1).about.copies) == {"indexes", "scope"}


def test_other_targets_than_a_primary_key(scratch, long_lease):
    parent = scratch.model("Parent", code=models.IntegerField(unique=True), size=models.IntegerField())
    child = scratch.model("Child", bases=(parent,))
    key = models.ForeignKey(parent, models.CASCADE, to_field="code", related_name="+")
    user = scratch.model("User", parent=key)
    scratch.create(parent, child, user)
    for model in (parent, child, user):
        scratch.mirror(model)
    outside("INSERT INTO scratch_parent VALUES (1, 5, 0)")
    outside("INSERT INTO scratch_child VALUES (1)")
    assert sources_of(QuerySet(parent).filter(code=5), QuerySet(child).filter(pk=1)) == [{"scope"}] * 2
    user.objects.create(parent_id=5)
    prefetch = Prefetch("parent", QuerySet(parent).filter(size=0))
    assert "scope" in in_scope(lambda: QuerySet(user).prefetch_related(prefetch).get().parent)
