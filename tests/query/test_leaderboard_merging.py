"""One exact ranking over partitions and over shards, without reading every score."""

import asyncio
from random import Random

import pytest

from django_redis_index import NotServed
from django_redis_index.query.execution import merging
from django_redis_index.store.ranking import with_values
from tests.apps.boards.models import OwnedPost, Post, SpreadPost
from tests.support import build
from tests.support.ranking_cases import agrees, group_by, post, ranks_agree

SHARDS = ["default", "other"]


@pytest.fixture
def scores_read(monkeypatch):
    """Per reply from Redis, the number of scores in it."""
    counts, read_board = [], merging.read_board

    def counting(reply, scope):
        reply = read_board(reply, scope)
        counts.append(len(reply.page) + len(reply.totals))
        return reply

    monkeypatch.setattr(merging, "read_board", counting)
    return counts


def liked(model, likes, using="default"):
    model.objects.using(using).bulk_create(model(author=author, likes=each) for author, each in likes)


def build_shards(model):
    for alias in SHARDS:
        build(model, using=alias)


@pytest.mark.parametrize(("model", "most"), [(OwnedPost, 30), (SpreadPost, 300)])
def test_a_top_ten_reads_few_of_the_scores(model, most, scores_read):
    liked(model, [(author, 10**6 // author) for author in range(1, 601) for _ in range(2)])
    build(model)
    assert agrees(model, "author", 10, sum="likes")[0] == (1, 2 * 10**6)
    assert 10 <= sum(scores_read) <= most


def test_a_page_of_one_partition_reads_just_that_page(scores_read):
    post(Post, dict.fromkeys(range(50), 1))
    build(Post)
    assert agrees(Post, "author", 2, offset=40) == [(40, 1), (41, 1)]
    assert scores_read == [2]


@pytest.mark.parametrize("model", [Post, OwnedPost])
def test_any_rank_is_counted_in_redis_where_a_group_has_one_partition(model, scores_read, monkeypatch):
    monkeypatch.setattr(merging, "MAX_ROWS", 20)
    liked(model, [(author, author % 7) for author in range(200)])
    build(model)
    assert ranks_agree(model, "author", [6, 100, 196, 200], sum="likes") == [1, 128, 200, None]
    assert max(scores_read) == 1
    agrees(model, "author", 10, offset=10, sum="likes")


def test_a_leader_that_leads_on_no_shard_is_found():
    liked(Post, [*((author, 100) for author in range(1, 60)), (0, 60)])
    liked(Post, [*((author, 100) for author in range(100, 160)), (0, 60)], "other")
    build_shards(Post)
    assert agrees(Post, "author", 2, sum="likes", using=SHARDS) == [(0, 120), (1, 100)]
    assert ranks_agree(Post, "author", [0, 159, 99], sum="likes", using=SHARDS) == [1, 120, None]


def test_a_loss_far_down_on_another_shard_counts():
    liked(Post, [(author, 1000 // author) for author in range(1, 60)])
    liked(Post, [*((author, 0) for author in range(2, 60)), (1, -999)], "other")
    build_shards(Post)
    assert agrees(Post, "author", 2, sum="likes", using=SHARDS) == [(2, 500), (3, 333)]


def test_totals_that_are_all_zero_need_no_deep_read(scores_read):
    post(SpreadPost, dict.fromkeys(range(600), 1))
    build(SpreadPost)
    assert agrees(SpreadPost, "author", 2, sum="likes") == [(0, 0), (1, 0)]
    assert sum(scores_read) < 200


@pytest.mark.parametrize("amounts", [(0, 1), (-1, 0), (-3, -1), (-2, 3), (1, 1), (1, 9)], ids=str)
@pytest.mark.parametrize(("model", "using"), [(SpreadPost, None), (OwnedPost, None), (OwnedPost, SHARDS)])
def test_what_shallow_pages_prove_is_the_start_of_the_ranking(model, using, amounts, monkeypatch):
    """Each depth in turn, on totals that mostly tie."""
    random = Random(str(amounts))
    for alias in using or ["default"]:
        liked(model, [(random.randrange(20), random.randint(*amounts)) for _ in range(40)], alias)
        build(model, using=alias)
    expected, proofs = group_by(model, "author", "likes", using or ["default"]), []

    def at_each_depth(shares, insist, start, stop):
        for depth in (*range(1, 12), 20):
            leaders, _ = yield from merging._certain(shares, insist, depth)
            proofs.append(with_values(shares[0].board, leaders))
        return []

    monkeypatch.setattr(merging, "top", at_each_depth)
    model.objects.redis_required().redis_top("author", sum="likes", using=using)
    assert proofs[-1] == expected
    assert proofs == [expected[: len(each)] for each in proofs]


def test_sql_answers_what_is_too_deep_to_prove(monkeypatch, reads):
    monkeypatch.setattr(merging, "MAX_ROWS", 8)
    post(SpreadPost, dict.fromkeys(range(60), 1))
    build(SpreadPost)
    assert SpreadPost.objects.redis_top("author", 2, offset=50) == [(50, 1), (51, 1)]
    assert SpreadPost.objects.redis_rank("author", 50) == 51
    assert reads == ["limit"] * 2


def test_a_scope_that_is_the_partition_field_reads_one_partition(scores_read):
    post(OwnedPost, {1: 2, 2: 1}, room=5, tip="1.25")
    build(OwnedPost)
    assert str(agrees(OwnedPost, "room", sum="tip", author=1)) == "[(5, Decimal('2.50'))]"
    assert scores_read == [1]


def test_shards_with_scopes_decimals_and_async():
    post(SpreadPost, {1: 2, 2: 3}, room=1, tip="0.10")
    post(SpreadPost, {1: 2, 3: 3}, "other", room=1, tip="0.25")
    post(SpreadPost, {4: 3}, "other")
    build_shards(SpreadPost)
    assert agrees(SpreadPost, "author", using=SHARDS, room=1) == [(1, 4), (2, 3), (3, 3)]
    assert agrees(SpreadPost, "author", using=["other"]) == [(3, 3), (4, 3), (1, 2)]
    assert [author for author, _ in agrees(SpreadPost, "author", sum="tip", using=SHARDS)] == [3, 1, 2, 4]
    assert ranks_agree(SpreadPost, "room", [None, 1, 2], using=SHARDS) == [2, 1, None]
    required = SpreadPost.objects.redis_required()
    assert asyncio.run(required.aredis_top("author", 1, using=SHARDS)) == [(1, 4)]
    assert asyncio.run(required.aredis_rank("author", 4, using=SHARDS)) == 4


def test_a_shard_or_its_replica_is_counted_once(configure):
    post(Post, {1: 2})
    build(Post)
    assert Post.objects.redis_required().redis_top("author", using=["default", "default"]) == [(1, 2)]
    configure(REPLICAS={"other": "default"})
    assert Post.objects.redis_required().redis_top("author", using=SHARDS) == [(1, 2)]


def test_one_shard_without_a_mirror_leaves_them_all_to_sql(reads):
    post(Post, {1: 1, 2: 2})
    post(Post, {1: 2}, "other")
    build(Post)
    assert Post.objects.redis_top("author", using=SHARDS) == [(1, 3), (2, 2)]
    assert Post.objects.redis_rank("author", 2, using=SHARDS) == 2
    assert reads == ["not-built"] * 2
    with pytest.raises(NotServed, match="'other'"):
        Post.objects.redis_required().redis_top("author", using=SHARDS)


@pytest.mark.only("postgresql", "mysql")
def test_sql_merges_decimals_of_any_length_exactly():
    for alias in SHARDS:
        post(Post, {1: 1}, alias, tip="4" * 28 + ".01")
    ((_, total),) = Post.objects.redis_top("author", sum="tip", using=SHARDS)
    assert str(total) == "8" * 28 + ".02"
