"""django-cachalot answers in SQL's place, and does not see another program's writes."""

import pytest
from cachalot.settings import cachalot_settings
from django.core.cache import cache

from django_redis_index import CacheGroup, read_scope
from tests.apps.press.models import Book
from tests.support import outside
from tests.support.staging import drain
from tests.support.verifying import outcomes  # noqa: F401


def searched():
    return Book.objects.filter(title__regex="new").count()


def first_title():
    return Book.objects.get(pk=1).title


@pytest.fixture
def stale(press):
    """Both reads are in its cache, and outdated."""
    cachalot_settings.load()
    try:
        searched(), first_title()
        outside("UPDATE press_book SET title = 'new' WHERE id = 1"), drain(Book)
        assert (searched(), first_title()) == (0, "book 1")
        yield
    finally:
        cachalot_settings.unload()
        cache.clear()


def test_its_answer_is_not_kept(stale):
    def value():
        return CacheGroup("searches", follow_reads=True).get_or_set((), "key", searched)

    assert (read_scope()(searched)(), value()) == (0, 0)
    cache.clear()
    assert (read_scope()(searched)(), value()) == (1, 1)


def test_its_answer_is_not_what_shadow_compares_with(stale, configure, outcomes):  # noqa: F811
    configure(SHADOW=True)
    assert (read_scope()(first_title)(), outcomes) == ("book 1", [])
