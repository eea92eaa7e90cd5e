"""`redis_top()` and `redis_rank()` give what GROUP BY gives, from Redis and from SQL."""

import asyncio
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from asgiref.sync import SyncToAsync, async_to_sync
from django.core.exceptions import FieldError
from django.db import connection, transaction
from django.db.models import Count, F
from django.test.utils import CaptureQueriesContext

from django_redis_index import NotServed
from tests.apps.boards.models import Post, Sample, SpreadPost
from tests.apps.store.models import Category, Product, Seller, Tag
from tests.support import VENDOR, build, make_products, mirror_of
from tests.support.judge import facts
from tests.support.ranking_cases import agrees, fallback, group_by, post, ranks_agree


@pytest.fixture(autouse=True)
def long_lease(configure):
    """So that a write must reach the leaderboard by itself."""
    configure(MAX_LAG=60)


@pytest.fixture
def posts():
    post(Post, {1: 2, 2: 5, 10: 2}, room=1)
    post(Post, {1: 1, 9: 2, -3: 2}, room=2)
    post(Post, {7: 1})
    build(Post)


def test_pages_and_ranks(posts):
    assert agrees(Post, "author") == [(2, 5), (1, 3), (-3, 2), (9, 2), (10, 2), (7, 1)]
    assert agrees(Post, "author", 2, offset=2) == [(-3, 2), (9, 2)]
    assert agrees(Post, "author", 10, offset=5) == [(7, 1)]
    assert agrees(Post, "author", 0) == agrees(Post, "author", offset=6) == []
    assert agrees(Post, "author", offset=2**60) == []
    assert ranks_agree(Post, "author", [2, 10, 7, 8, None]) == [1, 5, 6, None, None]
    assert Post.objects.redis_required().redis_rank("author", "10") == 5


def test_an_empty_table_has_no_leaders():
    build(Post)
    assert agrees(Post, "author") == []
    assert ranks_agree(Post, "author", [1]) == [None]


def test_a_scope_has_its_own_ranking(posts):
    assert agrees(Post, "author", room=1) == [(2, 5), (1, 2), (10, 2)]
    assert agrees(Post, "author", 1, offset=1, room=2) == [(9, 2)]
    assert agrees(Post, "author", room=None) == [(7, 1)]
    assert agrees(Post, "author", room=3) == []
    assert ranks_agree(Post, "author", [1, 2, 9], room=2) == [3, None, 2]


def test_scores_fall_on_delete_and_move_on_reassignment(posts):
    row = Post.objects.get(author=7)
    row.author, row.room = 10, 2
    row.save()
    assert agrees(Post, "author") == [(2, 5), (1, 3), (10, 3), (-3, 2), (9, 2)]
    assert agrees(Post, "author", room=None) == []
    Post.objects.filter(author=2).first().delete()
    Post.objects.filter(author=9).delete()
    Post.objects.filter(author=-3).update(author=1)
    assert agrees(Post, "author") == [(1, 5), (2, 4), (10, 3)]


def test_emptied_groups_leave_nothing_in_redis(posts, shared_redis):
    Post.objects.all().delete()
    assert agrees(Post, "author") == []
    (generation,) = mirror_of(Post).store.live
    for board, totals in generation.totals.items():
        assert (shared_redis.zcard(generation.index[board]), shared_redis.hlen(totals)) == (1, 1)


def test_only_rows_that_meet_the_condition_count():
    post(SpreadPost, {1: 1, 2: 2})
    post(SpreadPost, {1: 3, 3: 1}, visible=False)
    build(SpreadPost)
    assert agrees(SpreadPost, "author") == agrees(SpreadPost, "author", visible=True) == [(2, 2), (1, 1)]
    assert agrees(SpreadPost, "author", visible=False) == []
    SpreadPost.objects.filter(author=1).update(visible=True)
    SpreadPost.objects.filter(author=2).update(visible=False)
    assert agrees(SpreadPost, "author") == [(1, 4)]
    assert ranks_agree(SpreadPost, "author", [1, 2, 3]) == [1, None, None]


def test_integer_sums_are_exact_beyond_a_double():
    build(Post)
    amounts = [(1, 2**53), (1, 1), (2, 2**53), (3, 2**62), (3, 2**62 - 1), (4, -(2**62)), (4, -1), (5, 0)]
    for author, likes in [*amounts, (6, 999_999_999), (6, 1), (7, 5), (7, -5)]:
        Post.objects.create(author=author, likes=likes)
    assert agrees(Post, "author", sum="likes") == [
        *[(3, 2**63 - 1), (1, 2**53 + 1), (2, 2**53), (6, 10**9)],
        *[(5, 0), (7, 0), (4, -(2**62) - 1)],
    ]
    Post.objects.filter(author=2).update(likes=F("likes") + 2)
    assert ranks_agree(Post, "author", [1, 2, 4], sum="likes") == [3, 2, 7]


def test_decimal_sums_keep_their_places_and_count_null_as_zero():
    build(Post)
    for author, tip in [(2, "0.10"), (2, "0.20"), (1, "0.30"), (3, None), (4, "-0.01"), (5, "12"), (5, None)]:
        Post.objects.create(author=author, tip=tip)
    found = [(author, str(total)) for author, total in agrees(Post, "author", sum="tip")]
    assert found == [(5, "12.00"), (1, "0.30"), (2, "0.30"), (3, "0.00"), (4, "-0.01")]
    assert ranks_agree(Post, "author", [1, 2, 3], sum="tip") == [2, 3, 4]


@pytest.mark.only("postgresql", "mysql")
def test_sql_answers_while_an_amount_or_a_total_is_beyond_64_bits(reads):
    build(Post)
    Post.objects.create(author=1, tip="90071992547409.93", likes=2**63 - 1)
    huge = Post.objects.create(author=1, tip="1" + "0" * 27, likes=2**63 - 1)
    assert Post.objects.redis_top("author", sum="tip") == [(1, Decimal("1000000000000090071992547409.93"))]
    assert Post.objects.redis_top("author", sum="likes") == [(1, 2**64 - 2)]
    huge.delete()
    assert Post.objects.redis_top("author", sum="tip") == [(1, Decimal("90071992547409.93"))]
    assert Post.objects.redis_top("author", sum="likes") == [(1, 2**63 - 1)]
    assert reads == ["limit", "limit", "redis", "redis"]


def test_sql_answers_once_a_total_is_beyond_what_a_ranking_can_spell(shared_redis, reads):
    Post.objects.create(author=1)
    build(Post)
    (generation,) = mirror_of(Post).store.live
    (totals,) = (key for board, key in generation.totals.items() if 'sum="likes"' in board.name)
    (name,) = filter(None, shared_redis.hkeys(totals))
    shared_redis.hset(totals, name, f"1 {4 * 10**15 - 1} 0")  # in billions: 433,000 of the largest amounts
    Post.objects.create(author=1, likes=10**10)
    assert Post.objects.redis_rank("author", 1, sum="likes") == 1
    assert reads == ["limit"]


@pytest.mark.only("sqlite")
def test_sqlite_answers_for_decimal_totals_that_it_rounds(reads):
    post(Post, {1: 3}, tip="9000000000000.01")
    build(Post)
    assert Post.objects.redis_top("author", sum="tip") == group_by(Post, "author", "tip")
    assert reads == ["limit"]


def test_tied_text_goes_by_its_bytes_with_none_first():
    topics = [None, "", "10", "9", "B", "a", "a b", "ab", 'q"{:}', "é", "😀"]
    Post.objects.bulk_create(Post(topic=topic) for topic in reversed(topics))
    build(Post)
    assert agrees(Post, "topic") == [(topic, 1) for topic in topics]
    assert ranks_agree(Post, "topic", topics) == list(range(1, 12))


def test_ties_go_by_bytes_whatever_the_collation(reads):
    words = [None, "B", "Z", "a", "é"]
    Sample.objects.bulk_create(Sample(word=word) for word in reversed(words))
    build(Sample)
    assert Sample.objects.redis_top("word") == [(word, 1) for word in words]
    assert fallback(Sample.objects.all(), "word", None, None).top(0, 9) == [(word, 1) for word in words]
    assert [Sample.objects.redis_rank("word", word) for word in words] == [1, 2, 3, 4, 5]
    if VENDOR == "postgresql":
        assert set(reads) == {"redis"}
        ranks_agree(Sample, "word", words)
    else:  # a collation that ignores case decides which texts are one group
        Sample.objects.create(word="z")
        assert Sample.objects.redis_top("word", 1) in ([("Z", 2)], [("z", 2)])
        assert Sample.objects.redis_rank("word", "z") == Sample.objects.redis_rank("word", "Z") == 1
        assert set(reads) == {"unsupported"}


NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
SAMPLES = {
    "token": [UUID(f"{a}0000000-0000-1000-8000-00000000000{b}") for a, b in ("1f", "a2", "f1")],
    "day": [date(1999, 12, 31), date(2000, 1, 1), date(2024, 2, 29)],
    "moment": [NOON, NOON + timedelta(microseconds=1), NOON + timedelta(days=400)],
    "span": [timedelta(days=-1), timedelta(0), timedelta(microseconds=10)],
    "ratio": [-1.5, 0.0, 1e20],
    "price": [Decimal("-1.50"), Decimal("0.00"), Decimal("10.00")],
    "flag": [False, True],
    "number": [-(2**63), 2**53, 2**53 + 1],
}


@pytest.mark.parametrize("field", SAMPLES)
def test_every_type_of_value_can_be_ranked(field):
    values = [None, *SAMPLES[field]]
    Sample.objects.bulk_create(Sample(**{field: value}) for value in reversed(values))
    build(Sample)
    assert facts(agrees(Sample, field)) == facts([(value, 1) for value in values])
    assert ranks_agree(Sample, field, values) == list(range(1, len(values) + 1))


def test_a_rank_is_found_under_any_spelling_of_the_value():
    big = "1" + "0" * 30
    Sample.objects.create(price="1.50", moment=NOON, ratio=0.0, day="2024-01-01")
    Sample.objects.create(price=0, moment=NOON, ratio=0.0, day="2024-01-01")
    Sample.objects.create(price=big)
    build(Sample)
    rank = Sample.objects.redis_required().redis_rank
    assert [rank("price", each) for each in ("-0", "1.5", Decimal("1.5000"), "1.501", big)] == [
        1,
        2,
        2,
        None,
        3,
    ]
    assert rank("moment", NOON.astimezone(timezone(timedelta(hours=2)))) == 1
    assert rank("ratio", -0.0) == rank("ratio", 0) == rank("day", "2024-01-01") == 1


def test_foreign_keys_are_ranked_by_their_value():
    products = make_products(30)
    build(Product, Category, Seller)
    (leader, _), *_ = agrees(Product, "category")
    agrees(Product, "seller", sum="price")
    rank = Product.objects.redis_required().redis_rank
    assert rank("category", Category.objects.get(pk=leader)) == rank("category_id", leader) == 1
    with pytest.raises(ValueError, match='Must be "Category" instance'):
        rank("category", products[0])
    Seller.objects.first().delete()
    Category.objects.filter(pk=leader).delete()
    assert len(agrees(Product, "category")) == len(agrees(Product, "seller", sum="price")) == 3


def test_a_set_index_or_a_few_rows_stand_in_for_a_leaderboard(posts):
    Post.objects.filter(author=2).update(visible=False)
    assert agrees(Post, "visible") == [(True, 10), (False, 5)]
    assert ranks_agree(Post, "visible", [False, True]) == [2, 1]
    assert agrees(Post, "room", author__in=[1, 7]) == [(1, 2), (None, 1), (2, 1)]
    assert ranks_agree(Post, "room", [None, 2, 3], author__in=[1, 7]) == [2, 3, None]


def test_without_a_leaderboard_sql_answers_and_the_error_names_one(posts, reads):
    assert Post.objects.redis_top("likes") == [(0, 15)]
    assert Post.objects.redis_rank("likes", 0) == 1
    assert reads == ["no-index"] * 2
    required = Post.objects.redis_required()
    with pytest.raises(NotServed, match=r'Add Leaderboard\("room", sum="likes"\)'):
        required.redis_top("room", sum="likes")
    with pytest.raises(NotServed, match=r'Add Leaderboard\("likes", within="room"\)'):
        required.filter(room=1).redis_top("likes")
    with pytest.raises(NotServed, match="one value of another column"):
        required.filter(room__gt=1).redis_top("author")


def test_a_transaction_sees_its_own_writes_in_the_same_order(posts, reads):
    with transaction.atomic():
        Post.objects.create(author=7)
        assert Post.objects.redis_top("author", 3, offset=2) == [(-3, 2), (7, 2), (9, 2)]
        with CaptureQueriesContext(connection) as queries:
            assert Post.objects.redis_rank("author", 9) == 5
        transaction.set_rollback(True)
    assert len(queries) == 1  # or a write between two of them could lose the value
    assert Post.objects.redis_rank("author", 9) == 4
    assert reads == ["transaction", "transaction", "redis"]


@pytest.mark.parametrize("enabled", [True, False])
def test_the_querysets_order_and_annotations_do_not_matter(enabled, configure):
    make_products(30)
    build(Product)
    configure(ENABLED=enabled)
    rows, expected = Product.objects.all(), group_by(Product, "category")
    for each in (
        rows.order_by("sku"),
        rows.reverse(),
        rows.select_related("seller").prefetch_related("tags").only("sku", "seller"),
        rows.annotate(links=Count("tags")),
        rows.annotate(more=F("stock") + 1),
        rows.values("sku"),
        rows.distinct(),
    ):
        assert each.redis_top("category") == expected
        assert each.redis_rank("category", expected[0][0]) == 1
    tagged = rows.filter(tags__in=list(Tag.objects.all()))
    once = group_by(Product, "category", pk__in=list(tagged.values_list("pk", flat=True)))
    assert tagged.distinct().redis_top("category") == once != tagged.redis_top("category")
    assert rows.none().redis_top("category") == []
    assert rows.none().redis_rank("category", 1) is None
    assert rows.redis_rank("stock", 2**70) is None


def test_async_forms(posts, reads, monkeypatch):
    async def both():
        rows = Post.objects.redis_filter(room=1)
        return await rows.aredis_top("author", 2, offset=1), await Post.objects.aredis_rank("author", 9)

    with transaction.atomic():
        Post.objects.filter(author=7).update(likes=1)
        assert async_to_sync(both)() == ([(1, 2), (10, 2)], 4)
    agrees(Post, "author")
    monkeypatch.delattr(SyncToAsync, "__call__")
    assert asyncio.run(both()) == ([(1, 2), (10, 2)], 4)
    assert reads == ["transaction"] * 2 + ["redis"] * 3


def test_latest_per_owner_needs_only_the_listed_columns(shared_redis):
    Post.objects.bulk_create(Post(author=at % 2, likes=at, body="a long text") for at in range(9))
    build(Post)
    latest = Post.objects.redis_filter(author=1).order_by("-likes")[:3].redis_required()
    assert [(each.likes, each.get_deferred_fields()) for each in latest] == [(n, {"body"}) for n in (7, 5, 3)]
    assert b"long text" not in b"".join(shared_redis.hvals(mirror_of(Post).store.live[0].rows))


def test_bad_arguments_say_what_is_wrong():
    for call, error, words in [
        (lambda rows: rows.redis_top("nobody"), FieldError, "Choices are: id, author"),
        (lambda rows: rows.redis_top("author", sum="topic"), FieldError, "not an integer or a decimal"),
        (lambda rows: rows.redis_top(["author", "room"]), TypeError, "one field"),
        (lambda rows: rows.redis_top("author", -1), ValueError, "whole numbers"),
        (lambda rows: rows.redis_top("author", offset="2"), ValueError, "whole numbers"),
        (lambda rows: rows.redis_top("author", using=[]), ValueError, "at least one database"),
        (lambda rows: rows.redis_top("author", using=["default", "none"]), Exception, "'none' doesn't exist"),
        (lambda rows: rows.all()[:3].redis_top("author"), TypeError, "slice"),
        (lambda rows: rows.values("room").distinct().redis_top("author"), TypeError, "values"),
        (lambda rows: rows.values("room").annotate(Count("pk")).redis_top("room"), TypeError, "values"),
        (lambda rows: rows.redis_rank("author", "x"), ValueError, "expected a number"),
    ]:
        with pytest.raises(error, match=words):
            call(Post.objects)
