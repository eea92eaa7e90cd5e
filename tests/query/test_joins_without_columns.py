"""A relation may join by a condition alone, as the one in Django's own tests that finds a slug's prefixes."""

import pytest
from django.db import models
from django.db.models import QuerySet
from django.db.models.lookups import StartsWith

from django_redis_index import NotServed
from tests.support.press import in_scope

pytestmark = pytest.mark.small_tables


class Unjoined(models.ForeignObject):
    def get_joining_fields(self, reverse_join=False):
        return ()


class Prefix(Unjoined):
    def get_extra_restriction(self, alias, related_alias):
        slug = self.related_model._meta.get_field("slug")
        return StartsWith(self.model._meta.get_field("path").get_col(related_alias), slug.get_col(alias))


@pytest.fixture
def pages(scratch):
    section = scratch.model(
        "Section", slug=models.CharField(max_length=9, unique=True), rank=models.IntegerField()
    )
    page = scratch.model(
        "Page",
        path=models.CharField(max_length=9),
        section=Prefix(section, models.DO_NOTHING, ["path"], ["slug"], related_name="+"),
        broken=Unjoined(section, models.DO_NOTHING, ["path"], ["slug"], related_name="+"),
    )
    scratch.create(section, page)
    section.objects.bulk_create([section(slug="a", rank=1), section(slug="b", rank=2)])
    page.objects.bulk_create(page(path=each) for each in ("a", "a/b", "b/a"))
    scratch.mirror(section)
    return scratch.mirror(page)


def test_sql_answers_a_join_by_a_condition_alone(pages):
    def paths(rows):
        return list(rows.filter(section__rank=1).order_by("path").values_list("path", flat=True))

    assert paths(pages.redis_filter()) == paths(QuerySet(pages.model)) == ["a", "a/b"]
    assert in_scope(lambda: paths(QuerySet(pages.model))) == {"unsupported"}
    with pytest.raises(NotServed, match="'section', which is not by one pair of columns"):
        paths(pages.redis_required())


def test_a_join_by_nothing_raises_djangos_own_error(pages):
    with pytest.raises(ValueError, match="Join generated an empty ON clause"):
        list(pages.redis_filter(broken__rank=1))
