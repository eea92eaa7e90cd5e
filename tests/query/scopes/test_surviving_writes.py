"""An answer of SQL's outlasts writes to rows that it is not about, and no other write."""

from contextlib import nullcontext
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest
from django.db import connection, models
from django.db.models import Avg, Count, Exists, F, Max, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext

from django_redis_index import CacheGroup, SortedIndex, read_scope
from django_redis_index.query import surviving
from django_redis_index.store import journal
from django_redis_index.sync import catchup
from tests.apps.press.models import Account, Author, Book, Publisher, Remark, Shop, Stock
from tests.support import build, expire_lease, mirror_of, outside, redis_client
from tests.support.judge import facts
from tests.support.press import elsewhere, in_scope
from tests.support.staging import drain, snapshot, stopped

pytestmark = pytest.mark.usefixtures("press")
KEPT, DROPPED = {"memory"}, {"unsupported"}


@pytest.fixture(autouse=True)
def polled(press):
    """On SQLite, the first poll after the triggers of other tables were made moves a version."""
    drain(Book), drain(Stock)


def totals(shop=1):
    return Stock.objects.filter(shop=shop).aggregate(Avg("copies"), Count("pk"))


def of_shop(shop):
    return Stock.objects.filter(shop=shop).order_by("pk").first()


def restock(shop, copies=77):
    Stock.objects.filter(pk=of_shop(shop).pk).update(copies=copies)


def restock_outside(shop):
    outside(f"UPDATE press_stock SET copies = 77 WHERE shop_id = {shop}")
    expire_lease(Stock)


def save(shop):
    row = of_shop(shop)
    row.copies = 77
    row.save()


WRITES = {
    "save": save,
    "create": lambda shop: Stock.objects.create(shop_id=shop, book_id=20, copies=77),
    "delete": lambda shop: of_shop(shop).delete(),
    "an update of unknown rows": lambda shop: Stock.objects.filter(shop=shop).update(copies=77),
    "another program's": restock_outside,
    "a move in": lambda shop: Stock.objects.filter(pk=of_shop(3).pk).update(shop=shop, book=20),
    "a move out": lambda shop: Stock.objects.filter(pk=of_shop(shop).pk).update(shop=3, book=20),
}


def settle(model=Stock):
    """As when a second has passed since the answer, with no write."""
    drain(model)


@pytest.mark.parametrize("write", WRITES)
def test_one_shops_totals_outlast_only_writes_to_other_shops(write):
    in_scope(totals), settle()
    WRITES[write](2)
    assert [in_scope(totals), elsewhere(totals)] == [KEPT, {"remembered"}]
    Stock.objects.filter(book=20).delete(), in_scope(totals), settle()
    WRITES[write](1)
    assert in_scope(totals) == DROPPED


def test_an_answer_that_is_still_new_takes_two_polls_once(statements):
    in_scope(totals)
    for copies in range(3):
        restock(2, copies), statements.clear()
        assert in_scope(totals) == KEPT
        assert sum("redis_index_feed" in each for each in statements) == (0 if copies else 2)


def raw(sql, *params):
    return lambda: [facts(each) for each in Stock.objects.raw(sql, params)]


def searched(rows):
    """The indexes do not serve it."""
    return rows.annotate(twice=F("pk") * 2).order_by("pk")


stock, books = searched(Stock.objects), searched(Book.objects)
in_shop = Stock.objects.filter(shop=OuterRef("pk"), copies__gt=70)
FROM = "SELECT s.id, s.copies FROM press_stock s"
#: None of these is about a row of shop 2.
KEYED = {
    "a list": lambda: list(stock.filter(shop__in=[1, 3])),
    "the pk": lambda: stock.get(pk=3),
    "a join": lambda: list(books.filter(stock__shop=1, stock__copies__gte=0)),
    "a left join": lambda: list(Shop.objects.filter(pk=1).annotate(most=Max(F("stock__copies") + 1))),
    "a subquery": lambda: list(searched(Shop.objects).filter(pk=1).annotate(has=Exists(in_shop))),
    "a count of a subquery": lambda: stock.filter(shop=1).values("copies").distinct()[:9].count(),
    "a union": lambda: sorted(
        Stock.objects.filter(shop=1)
        .values_list("copies")
        .union(Stock.objects.filter(shop=3).values_list("copies"))
    ),
    "either of two keys": lambda: list(stock.filter(book=1, shop=1)),
    "raw": raw("SELECT id, copies FROM press_stock WHERE copies >= %s AND shop_id = %s ORDER BY id", 0, 1),
}
#: A row of shop 2 can change each of these.
UNKEYED = {
    "no filter": lambda: list(stock.all()),
    "or": lambda: list(stock.filter(Q(shop=1) | Q(copies=77))),
    "not": lambda: list(stock.exclude(shop=1)),
    "a range": lambda: list(stock.filter(shop__gte=1)),
    "a column that is no key": lambda: list(stock.filter(copies=77)),
    "a second read of the table": lambda: list(
        stock.filter(shop=1).annotate(top=Exists(Stock.objects.filter(copies=77)))
    ),
    "a join back": lambda: list(stock.filter(shop=1, book__stock__copies=77)),
    "one side of a union": lambda: sorted(
        Stock.objects.filter(shop=1).values_list("copies").union(Stock.objects.values_list("copies"))
    ),
    "a left join's condition": raw(
        f"{FROM} LEFT JOIN press_shop p ON p.id = s.shop_id AND s.shop_id = %s ORDER BY 1", 1
    ),
    "a subquery's filter on the outer row": raw(
        f"{FROM} WHERE NOT EXISTS (SELECT 1 FROM press_shop WHERE s.shop_id = %s) ORDER BY 1", 1
    ),
    "an inner alias of the same name": raw(
        "SELECT id FROM press_shop s WHERE s.id = %s "
        "AND EXISTS (SELECT 1 FROM press_stock s WHERE s.shop_id = s.id + 0 OR s.copies = 77)",
        1,
    ),
    "a number among the values": raw(f"{FROM} WHERE shop_id IN (%s, 2) ORDER BY 1", 1),
    "a number among values in brackets": raw(f"{FROM} WHERE shop_id IN ((%s), (2)) ORDER BY 1", 1),
    "a sign before the column": raw(f"{FROM} WHERE ~ shop_id = %s ORDER BY 1", -3),
    "a sign before the value": raw(f"{FROM} WHERE shop_id = ~ %s ORDER BY 1", -3),
    "not in": raw(f"{FROM} WHERE shop_id NOT IN (%s) ORDER BY 1", 1),
    "a sum": raw(f"{FROM} WHERE shop_id = %s + 1 ORDER BY 1", 1),
    "a text for a number": raw(f"{FROM} WHERE shop_id = %s ORDER BY 1", "02"),
    "a parameter in another place": raw(
        f"{FROM} WHERE (copies, 1) NOT IN (SELECT 99, %s) AND 9 NOT IN (1, %s) AND shop_id = %s ORDER BY 1",
        1,
        1,
        2,
    ),
}
if connection.vendor == "postgresql":
    UNKEYED["a right join"] = raw(
        "SELECT s.id, s.copies FROM press_shop p RIGHT JOIN press_stock s ON s.shop_id = p.id "
        "AND p.id = %s ORDER BY 1",
        1,
    )
if connection.vendor == "mysql":
    UNKEYED["xor"] = raw(f"{FROM} WHERE copies = 77 XOR copies < 9 AND shop_id = %s ORDER BY 1", 1)
    UNKEYED["bars for or"] = raw(f"{FROM} WHERE copies = 77 || copies < 9 AND shop_id = %s ORDER BY 1", 1)


def test_which_queries_outlast_a_write_to_another_shop():
    for read in (KEYED | UNKEYED).values():
        in_scope(read)
    settle(), restock(2)
    assert {name for name, read in (KEYED | UNKEYED).items() if in_scope(read) == KEPT} == set(KEYED)


def shown():
    return [(each.book.title, each.book.pk) for each in stock.filter(shop=1).select_related("book")]


def authors():
    rows = searched(Account.objects).select_related("author__publisher")[1:3]
    return [(each.author.name, getattr(each.author.publisher, "name", None)) for each in rows]


def retitle(pk, title="new"):
    Book.objects.filter(pk=pk).update(title=title)


def test_a_table_that_is_only_shown_counts_by_the_rows_in_the_answer():
    by_title = [
        lambda: list(stock.values_list("book", "book__title").order_by(RawSQL("2", []), "book")[:1]),
        lambda: list(stock.select_related("book").order_by("book__title", "pk")[:2]),
        lambda: list(stock.select_related("book").filter(book__title__lt="book 2")),
        lambda: list(
            Stock.objects.values_list("book", "book__title")
            .order_by("book__title", "pk")
            .annotate(n=F("pk") + 1)[:2]
        ),
    ]
    for read in (shown, *by_title):
        in_scope(read)
    settle(Book), retitle(9, "a"), retitle(4, "aa")
    assert [in_scope(each) for each in by_title] == [DROPPED] * 4
    drain(Book)  # the replay of a write touches its keys once more
    assert in_scope(shown) == DROPPED
    settle(Book), retitle(20)
    assert [in_scope(shown), elsewhere(shown)] == [KEPT, {"remembered"}]


JOINED = "SELECT p.id, p.id AS again, s.copies FROM press_shop p LEFT JOIN press_stock s ON s.shop_id = p.id"
BEHIND = (
    "SELECT a.id, a.publisher_id, p.rank FROM press_author a "
    "LEFT JOIN press_publisher p ON p.id = a.publisher_id "
    "LEFT JOIN press_book b ON b.pages = p.rank"
)
REVERSE = "SELECT a.id FROM press_author a JOIN press_account c ON c.author_id = a.id"


@pytest.mark.parametrize(
    ("sql", "model", "write"),
    [
        (f"{JOINED} ORDER BY p.id LIMIT 1 OFFSET 6", Stock, lambda: WRITES["create"](1)),
        (f"{BEHIND} WHERE a.id > 8 ORDER BY a.id LIMIT 1 OFFSET 1", Publisher, lambda: rank(1, 300)),
        (
            f"{REVERSE} ORDER BY a.id DESC LIMIT 1",
            Account,
            lambda: Account.objects.filter(pk=1).update(author=7),
        ),
    ],
    ids=["many rows for one", "many rows behind it", "an inner join by a column that can change"],
)
def test_a_join_that_can_add_rows_counts_whatever_rows_the_answer_has(sql, model, write):
    Author.objects.bulk_create([Author(9, publisher_id=1), Author(10, publisher_id=2)])
    read = raw(sql)
    drain(Author), drain(model), in_scope(read), settle(model)
    before = read()
    write()
    assert (in_scope(read), read() != before) == (DROPPED, True)


def rank(publisher, value):
    Publisher.objects.filter(pk=publisher).update(rank=value)


@pytest.mark.only("sqlite", "mysql")
def test_a_key_does_not_pass_through_a_column_of_another_kind():
    read = raw(f"{FROM} JOIN press_shop p ON p.name = s.shop_id WHERE p.name = %s ORDER BY 1", 1)
    in_scope(read), settle(), restock(2)
    assert in_scope(read) == DROPPED


def test_named_parameters_are_no_keys():
    def read():
        return [
            each.copies
            for each in Stock.objects.raw(f"{FROM} WHERE shop_id = %(shop)s ORDER BY 1", {"shop": 1})
        ]

    in_scope(read), settle(), restock(1)
    assert in_scope(read) == DROPPED


def test_raw_has_that_rule_too():
    read = raw(
        "SELECT s.id, s.book_id, b.title FROM press_stock s JOIN press_book b ON b.id = s.book_id "
        "ORDER BY s.id"
    )
    for pk, expected in ((20, KEPT), (1, DROPPED)):
        in_scope(read), settle(Book), retitle(pk)
        assert in_scope(read) == expected


@pytest.mark.only("sqlite")
def test_a_row_that_completes_an_inner_join_counts():
    with connection.constraint_checks_disabled():
        Stock.objects.create(shop_id=1, book_id=30)
    in_scope(shown), settle(Book)
    Book.objects.create(pk=30, title="late", publisher_id=1)
    assert in_scope(shown) == DROPPED


def test_no_random_write_leaves_an_old_answer(monkeypatch):
    monkeypatch.setattr(surviving, "POLL_SECONDS", 0)
    random, kept = Random(5), 0
    reads = [
        totals,
        shown,
        authors,
        *KEYED.values(),
        lambda: list(searched(Remark.objects).filter(object_id=2, content_type__model="book")),
    ]
    reads.remove(KEYED["the pk"])
    writes = [
        lambda pk: Stock.objects.filter(pk=pk).update(copies=random.randrange(99)),
        lambda pk: Stock.objects.filter(pk=pk).delete(),
        lambda pk: Stock.objects.get_or_create(shop_id=pk % 3 + 1, book_id=pk),
        lambda pk: retitle(pk, str(random.random())),
        lambda pk: Book.objects.filter(pages=pk % 5 * 100).update(price=Decimal(pk)),
        lambda pk: Author.objects.filter(pk=pk % 8).update(publisher=random.choice([None, 1, 2, 3])),
        lambda pk: Publisher.objects.filter(pk=pk % 4).update(name=str(random.random())[:20]),
        lambda pk: Remark.objects.filter(pk=pk).update(object_id=pk % 3, stars=random.randrange(9)),
    ]
    for _ in range(40):
        random.choice(writes)(random.randrange(1, 21))
        kept += sum(in_scope(each) == KEPT for each in random.sample(reads, 6))
    assert kept > 100


@pytest.mark.only("postgresql", "sqlite")  # MySQL moves a table's version in its first seconds
def test_uuids_are_keys_too(scratch):
    model = scratch.create(
        scratch.model("Note", id=models.UUIDField(primary_key=True), text=models.TextField())
    )
    QuerySet(model).bulk_create(model(UUID(int=at), "old") for at in range(2))
    scratch.mirror(model)

    def read():
        return QuerySet(model).filter(pk=UUID(int=0), text__regex="old").count()

    for at, expected in ((1, KEPT), (0, DROPPED)):
        in_scope(read), settle(model)
        QuerySet(model).filter(pk=UUID(int=at)).update(text="new")
        assert in_scope(read) == expected


def test_a_mirror_that_lacks_some_rows_cannot_vouch_for_them(scratch):
    model = scratch.create(
        scratch.model("Note", owner=models.IntegerField(db_index=True), open=models.BooleanField())
    )
    scratch.mirror(model, condition=Q(open=True), indexes=[SortedIndex("owner")])

    def read():
        return QuerySet(model).filter(owner=1).aggregate(top=Max(F("pk") + 1))

    in_scope(read), settle(model)
    QuerySet(model).create(owner=1, open=False)
    assert in_scope(read) == DROPPED


@pytest.mark.redis_index(MODELS={"press.*": {"rows": False}})
def test_a_watched_table_goes_by_its_version():
    in_scope(totals), settle(), restock(2)
    assert in_scope(totals) == DROPPED


@pytest.mark.redis_index(MODELS={"press.*": {"defer": ["copies"]}})
def test_a_column_that_redis_lacks_counts_too():
    in_scope(totals), settle(), restock(1)
    assert in_scope(totals) == DROPPED


COMES = "UPDATE press_stock SET shop_id = 1, book_id = 20 WHERE id = 1"
GOES = "UPDATE press_stock SET shop_id = 2 WHERE id = 1"


@pytest.mark.parametrize(
    ("comes", "goes"),
    [
        (COMES, GOES),
        (
            "INSERT INTO press_stock (id, shop_id, book_id, copies) VALUES (50, 1, 20, 9)",
            "DELETE FROM press_stock WHERE id = 50",
        ),
    ],
    ids=["moved", "inserted"],
)
@pytest.mark.parametrize("sealed", [False, True])
def test_a_row_that_only_sql_has_seen_under_the_key_does_not_stay_in_the_answer(comes, goes, sealed):
    drain(Stock), outside(comes), read_scope()(totals)(), outside(goes)
    if sealed:
        catchup.sealed_end(mirror_of(Stock))
    drain(Stock)
    assert in_scope(totals) == DROPPED


def test_nor_does_one_that_leaves_between_a_poll_and_its_replay():
    drain(Stock), outside(COMES), read_scope()(totals)()
    with stopped(lambda: drain(Stock), after="ticket"):
        outside(GOES)
    assert in_scope(totals) == DROPPED


def test_an_answer_that_cannot_be_settled_is_dropped(monkeypatch):
    monkeypatch.setattr(surviving.upkeep, "poll_now", lambda mirrors: set())
    outside(COMES), read_scope()(totals)(), outside(GOES), restock(3)
    assert in_scope(totals) == DROPPED


def test_a_write_to_one_table_does_not_settle_the_answer_for_another():
    outside(COMES), read_scope()(shown)(), outside(GOES)
    settle(Book), retitle(19), read_scope()(shown)()
    drain(Stock)
    assert in_scope(shown) == DROPPED


def test_polls_for_new_answers_are_limited(statements):
    for copies in range(12):
        in_scope(totals), restock(2, copies), restock(2, copies + 1)
    assert sum("redis_index_feed" in each for each in statements) <= surviving.MAX_POLLS + 1


def evict_the_journal():
    with redis_client() as client:
        assert client.delete(mirror_of(Stock).store.live[0].journal)


def overflow():
    for copies in range(journal.MAX_ENTRIES):
        Stock.objects.filter(pk=1).update(copies=copies)


@pytest.mark.parametrize(
    "loss", [evict_the_journal, pytest.param(overflow, marks=pytest.mark.only("sqlite"))]
)
def test_a_write_that_the_journal_has_lost_counts(loss):
    in_scope(totals), settle(), restock(1), loss(), restock(2)
    assert in_scope(totals) == DROPPED
    with redis_client() as client:
        key = mirror_of(Stock).store.live[0].journal
        assert client.zcard(key) <= journal.MAX_ENTRIES and client.ttl(key) > 0


def test_an_answer_from_a_past_that_redis_has_lost_is_dropped():
    drain(Stock)
    rewind = snapshot(Stock)
    outside(COMES), drain(Stock), in_scope(totals), settle()
    outside(GOES), rewind(), drain(Stock)
    assert in_scope(totals) == DROPPED


def test_a_version_that_moves_for_no_row_drops_the_answer():
    """As after a change to a column that Redis lacks."""
    in_scope(totals), settle(), mirror_of(Stock).store.move_version(), restock(2)
    assert in_scope(totals) == DROPPED


def test_a_rebuild_drops_the_answer():
    in_scope(totals), settle(), outside(COMES), build(Stock), restock(2)
    assert in_scope(totals) == DROPPED


@pytest.mark.parametrize("scope", [nullcontext, read_scope])
@pytest.mark.parametrize(("read", "write", "other"), [(totals, restock, 2), (shown, retitle, 20)])
def test_a_check_of_a_value_asks_nothing_after_a_write_to_other_rows(scope, read, write, other):
    group = CacheGroup("totals", 600, follow_reads=True)

    def value():
        with scope(), CaptureQueriesContext(connection) as queries:
            found = group.get_or_set((), "key", read)
        return found, len(queries)

    value(), write(other)
    assert value() == (read(), 0)
    write(1 if read is totals else 2)
    assert value() == (read(), 2)
