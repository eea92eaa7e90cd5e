"""A fault that hits every request is logged, and does not flood the log."""

import logging

import pytest

from django_redis_index import _logging
from tests.apps.store.models import Product, Seller
from tests.support import build, eventually


@pytest.fixture
def lines(caplog):
    """Returns our records that hold some words, as (level, message)."""
    caplog.set_level(logging.INFO, "django_redis_index")

    def holding(words):
        ours = [each for each in caplog.records if each.name == "django_redis_index"]
        return [(each.levelname, each.getMessage()) for each in ours if words in each.getMessage()]

    return holding


def test_a_missing_index_is_logged_once_a_minute_whatever_the_values(lines, monkeypatch):
    build(Product)
    for now, expected in ((1000, 1), (1059, 1), (1060, 2)):
        monkeypatch.setattr(_logging, "monotonic", lambda now=now: now)
        for stock in range(5):
            Product.objects.redis_filter(stock=stock).count()
        assert len(lines("SQL answered")) == expected
    ((level, message),) = set(lines("SQL answered"))
    assert (level, 'SortedIndex("stock")' in message) == ("INFO", True)


def test_one_cause_does_not_hide_another_and_values_stay_out_of_the_log(lines):
    build(Product, Seller)
    for _ in range(3):
        Product.objects.redis_filter(name="private").count()
        Product.objects.redis_filter(name__regex="private").count()
        Seller.objects.redis_filter(name__regex="private").count()
    assert len(lines("SQL answered")) == 3
    assert lines("private") == []


def test_a_mirror_that_was_never_built_warns_once_with_the_fix(lines):
    for _ in range(5):
        Product.objects.redis_filter(sku="A-1").count()
    ((level, message),) = lines("store.Product")
    assert (level, "manage.py redis_index_reindex" in message) == ("WARNING", True)


def test_an_outage_is_logged_when_it_starts_and_when_it_ends(own_redis, configure, lines):
    configure(COOL_DOWN=0.001)
    build(Product)
    own_redis.kill()
    for at in range(10):
        Product.objects.create(sku=at)
        assert Product.objects.redis_filter().count() == at + 1
    assert [level for level, _ in lines("Redis is away")] == ["WARNING"]
    own_redis.start()
    eventually(lambda: Product.objects.redis_filter().count() and lines("Redis answers again"))
    assert lines("Redis answers again") == [("INFO", "Redis answers again.")]


def test_a_level_that_is_off_does_not_use_up_the_minute(lines, caplog):
    _logging.report("topic", "Quiet", level=logging.DEBUG)
    caplog.set_level(logging.DEBUG, "django_redis_index")
    _logging.report("topic", "Quiet", level=logging.DEBUG)
    assert lines("Quiet") == [("DEBUG", "Quiet")]


def test_remembered_topics_are_bounded(lines):
    for topic in range(_logging._MAX_TOPICS + 10):
        _logging.report(topic, "Topic")
    assert len(lines("Topic")) > _logging._MAX_TOPICS >= len(_logging._next_report)
