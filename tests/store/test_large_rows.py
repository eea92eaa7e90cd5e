"""No row, however wide and however many its links, makes a script long or an answer wrong."""

import asyncio

import pytest
from django.db import models
from django.db.models import Count

from django_redis_index import NotServed, SortedIndex, check_drift
from django_redis_index.schema.stored_rows import MAX_INDEXED_BYTES, MAX_LINKS, MAX_ROW_BYTES
from django_redis_index.store import pool
from django_redis_index.store.transport import Transport
from django_redis_index.sync.status import status
from tests.apps.store.models import Product, Tag
from tests.support import build, eventually, make_products, mirror_of
from tests.support.judge import same


@pytest.fixture
def documents(scratch):
    fields = {
        "title": models.TextField(default=""),
        "body": models.TextField(),
        "n": models.IntegerField(default=0),
    }
    model = scratch.create(scratch.model("Document", **fields))
    model.objects.bulk_create(model(pk=pk, body="short") for pk in (1, 2))
    return scratch.mirror(model, indexes=[SortedIndex("title"), SortedIndex("n")])


@pytest.fixture
def traffic(monkeypatch):
    """The bytes that each script was given and gave."""
    sizes, run = [], Transport.run

    def measured(transport, calls):
        replies = run(transport, calls)
        sizes.extend(len(repr((call.args, reply))) for call, reply in zip(calls, replies, strict=True))
        return replies

    monkeypatch.setattr(Transport, "run", measured)
    return sizes


def refusal(read):
    with pytest.raises(NotServed) as raised:
        read()
    return raised.value


def test_wide_rows_go_in_short_scripts(documents, traffic):
    documents.bulk_create(documents.model(pk=pk, body="x" * 400_000) for pk in range(3, 23))
    documents.update(n=1)
    assert documents.redis_required().filter(n=1).count() == 22
    assert refusal(lambda: list(documents.redis_required().values_list("id")[:50])).code == "limit"
    assert 400_000 < max(traffic) < 700_000
    assert check_drift(documents.model)[0].clean


def test_only_the_reads_that_need_a_row_past_the_limit_use_sql(documents, reads):
    documents.filter(pk=2).update(body="x" * (MAX_ROW_BYTES + 1))
    assert len(documents.redis_get(pk=2).body) == MAX_ROW_BYTES + 1
    assert (documents.redis_get(pk=1).body, documents.redis_filter(n=0).count()) == ("short", 2)
    assert reads == ["limit", "redis", "redis"]
    detail = status(mirror_of(documents.model)).detail
    assert "The row 2 has too much in 'body'" in detail and "the mirror's `defer`" in detail
    assert check_drift(documents.model)[0].clean

    documents.filter(pk=2).update(body="short again")
    assert (len(same(documents.all())), status(mirror_of(documents.model)).detail) == (2, "")


def test_a_value_too_long_for_its_index_does_not_look_absent(long_lease, documents):
    title = "t" * (MAX_INDEXED_BYTES + 1)
    documents.filter(pk=2).update(title=title)
    assert documents.redis_filter(title__gt="s").count() == 1
    assert refusal(documents.redis_required().filter(title=title).count).code == "limit"
    assert documents.redis_required().filter(n=0).count() == 2


def test_a_row_with_too_many_links_does_not_look_absent(reads):
    product = make_products(3)[0]
    Tag.objects.bulk_create(Tag(name="more") for _ in range(MAX_LINKS + 1))
    build(Product)
    product.tags.set(Tag.objects.all())
    last = Tag.objects.last()
    assert [each.pk for each in Product.objects.redis_filter(tags=last)] == [product.pk]
    tally = Product.objects.redis_filter().values_list("tags").annotate(n=Count("pk"))
    assert dict(tally)[last.pk] == 1
    assert (Product.objects.redis_filter().count(), reads) == (3, ["limit", "limit", "redis"])
    assert "more than 500 links in 'tags'" in status(mirror_of(Product)).detail


def test_idle_connections_are_closed(own_redis, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.2)
    make_products(3)
    build(Product)

    async def burst(client):
        await asyncio.gather(*(Product.objects.redis_filter().acount() for _ in range(50)))
        most = client.info("clients")["connected_clients"]
        await asyncio.to_thread(eventually, lambda: client.info("clients")["connected_clients"] < 10)
        return most

    with own_redis.client() as client:
        assert asyncio.run(burst(client)) > 40
