"""Reads of other things than a mirrored model's table: views, `raw()`, and models that are left alone."""

import re
import time
import unittest

import pytest
from django.contrib.auth.models import Group
from django.contrib.sessions.models import Session
from django.core.exceptions import FieldDoesNotExist
from django.core.management import CommandError
from django.db import DatabaseError, connection, models, transaction
from django.db.models import QuerySet
from django.test import TestCase

from django_redis_index import CacheGroup, read_scope, signals
from django_redis_index._orm import cursors
from django_redis_index.adviser.findings import findings
from django_redis_index.database import views
from django_redis_index.store import cached_answers
from django_redis_index.sync import tally
from tests.apps.press.models import Book, Pass, Publisher, Stock
from tests.support import eventually, outside, redis_client
from tests.support.aliases import run
from tests.support.operating import contents
from tests.support.press import elsewhere, in_scope, listening
from tests.support.staging import drain

pytestmark = pytest.mark.usefixtures("press")
LIFE = [{"unsupported"}, {"memory"}, {"remembered"}]
TOTALS = """
    SELECT b.id, b.title AS name, sum(s.copies) AS number FROM press_book b
    JOIN press_stock s ON s.book_id = b.id WHERE b.title LIKE 'book%' GROUP BY b.id, b.title
"""


def life(read):
    return [in_scope(read), in_scope(read), elsewhere(read)]


@pytest.fixture
def reasons():
    found = []

    def note(reason, hint, **details):
        found.append(f"{reason} {hint}")

    signals.read_fell_back.connect(note)
    yield found
    signals.read_fell_back.disconnect(note)


@pytest.fixture
def view(scratch):
    """Makes a view with the columns id, name and number, and returns a read of it."""

    def make(select, name="report"):
        scratch.sql(f"CREATE VIEW {name} AS {select}", f"DROP VIEW IF EXISTS {name}")
        meta = {"db_table": name, "managed": False}
        model = scratch.model(name.title(), meta, name=models.TextField(), number=models.IntegerField())
        return lambda: list(QuerySet(model).filter(pk__in=[1, 2]).order_by("pk").values_list())

    return make


def redefine(send, select):
    send("DROP VIEW report"), send(f"CREATE VIEW report AS {select}")


def test_a_view_is_remembered_until_one_of_its_tables_is_written(view):
    read = view(TOTALS)
    assert life(read) == LIFE
    Publisher.objects.update(rank=9)
    assert in_scope(read) == {"memory"}
    for write in (
        lambda: Stock.objects.update(copies=5),
        lambda: Book.objects.filter(pk=1).update(title="x"),
    ):
        write()
        assert life(read) == LIFE


def test_a_view_keeps_to_sql_where_a_table_would(view):
    read = view(TOTALS)
    in_scope(read)

    def save():
        return read()

    assert in_scope(save) == {"scope"}


def test_a_view_keeps_to_sql_in_a_test_case_and_while_the_package_is_off(view, configure):
    class Case(TestCase):
        def runTest(self):
            found.append(in_scope(read))

    read, found = view(TOTALS), []
    unittest.TestSuite([Case()]).run(unittest.TestResult())
    configure(ENABLED=False)
    assert not any(each & {"memory", "remembered", "unsupported"} for each in [*found, in_scope(read)])
    assert len(found) == 1


def test_a_view_is_not_served_in_a_transaction_that_has_failed(view):
    read = view(TOTALS)
    in_scope(read)
    with read_scope(), transaction.atomic(), pytest.raises(transaction.TransactionManagementError):
        transaction.set_rollback(True)
        read()


def test_a_view_of_a_view(view):
    view(TOTALS, "beneath")
    read = view("SELECT id, name, number + 1 AS number FROM beneath")
    assert life(read) == LIFE
    Stock.objects.update(copies=5)
    assert in_scope(read) == {"unsupported"}


def test_a_key_on_the_table_does_not_cover_what_a_view_reads_of_it(view):
    view("SELECT max(id) AS id, max(title) AS name, max(pages) AS number FROM press_book")

    def read():
        sql = "SELECT b.id, r.number FROM press_book b, report r WHERE b.id = %s"
        return [each.number for each in Book.objects.raw(sql, [1])]

    drain(Book)
    assert life(read) == LIFE
    Book.objects.filter(pk=2).update(pages=9999)
    assert in_scope(read) == {"unsupported"}


@pytest.mark.parametrize(
    ("select", "why"),
    [
        ("SELECT 1 AS id, token AS name, 1 AS number FROM press_pass", "press_pass, which a view reads,"),
        (
            "SELECT id, title AS name, 1 AS number FROM press_book WHERE published < CURRENT_TIMESTAMP",
            r"current_timestamp|now\(\)",  # MySQL rewrites it
        ),
        ("SELECT 1 AS id, 'a' AS name, 1 AS number", "no table"),
    ],
)
def test_a_view_that_can_change_unseen_is_not_remembered(view, reasons, select, why):
    assert life(view(select)) == [{"unsupported"}] * 3
    assert re.search(why, reasons[0].lower())


@pytest.mark.only("postgresql")
def test_a_materialized_view_is_not_remembered(scratch):
    scratch.sql(f"CREATE MATERIALIZED VIEW report AS {TOTALS}", "DROP MATERIALIZED VIEW report")
    model = scratch.model("Report", {"db_table": "report", "managed": False})
    assert life(QuerySet(model).count) == [{"unsupported"}] * 3


def test_a_secret_under_another_name_stays_out_of_redis(view):
    read = view("SELECT id, api_key AS name, credits AS number FROM press_account")
    assert life(read) == [{"unsupported"}, {"memory"}, {"unsupported"}]
    assert not any(b"hush" in value for value in contents(redis_client()).values())


@pytest.mark.parametrize("by_django", [True, False])
def test_a_new_definition_shows_at_once_or_within_the_lag(view, monkeypatch, by_django):
    read, group = view(TOTALS), CacheGroup("reports", 600, follow_reads=True)
    in_scope(read), group.get_or_set((), "key", read)
    assert group.get((), "key") == read()
    redefine((lambda sql: run(connection, sql)) if by_django else outside, TOTALS.replace("sum(", "9 + sum("))
    if not by_django:
        monkeypatch.setattr(views, "monotonic", lambda: time.monotonic() + 600)
    assert group.get((), "key") is None
    assert life(read) == LIFE


@pytest.mark.redis_index(MAX_LAG=0.05)
def test_a_definition_is_trusted_for_no_longer_than_the_lag(view):
    read = view(TOTALS)
    eventually(lambda: in_scope(read) == {"memory"})
    redefine(outside, TOTALS.replace("sum(", "9 + sum("))
    time.sleep(0.05)
    assert in_scope(read) <= {"unsupported", "lease"}


@pytest.mark.only("postgresql", "sqlite")
def test_a_temporary_table_hides_a_view(view):
    read = view(TOTALS)
    in_scope(read)
    run(connection, "CREATE TEMPORARY TABLE report (id int, name text, number int)")
    try:
        assert life(read) == [{"unsupported"}] * 3
        run(connection, "INSERT INTO report VALUES (1, 'a', 1)")
        assert in_scope(read) == {"unsupported"}
    finally:
        connection.close()


def test_an_unmanaged_table_is_served_once_it_is_named(scratch, configure, reasons):
    scratch.table("legacy", "(id integer NOT NULL PRIMARY KEY, number integer NOT NULL)")
    model = scratch.model(
        "Legacy",
        {"db_table": "legacy", "managed": False},
        id=models.IntegerField(primary_key=True),
        number=models.IntegerField(),
    )
    assert life(QuerySet(model).count) == [{"unsupported"}] * 3
    scratch.mirror(model)
    QuerySet(model).create(pk=1, number=1)
    assert in_scope(lambda: QuerySet(model).get(pk=1)) == {"indexes"}


def raw(sql, params=(), **options):
    return lambda: [vars(each) | {"_state": None} for each in Book.objects.raw(sql, params, **options)]


RAW = {
    "every column": raw("SELECT * FROM press_book WHERE pages > %s ORDER BY id", [200]),
    "some columns and a further one": raw("select title, id, pages * 2 as twice from press_book order by id"),
    "named parameters": raw("SELECT id FROM press_book WHERE pages > %(least)s ORDER BY id", {"least": 200}),
    "translations": raw("SELECT id AS number FROM press_book ORDER BY id", translations={"number": "id"}),
    "no row": raw("SELECT id, pages FROM press_book WHERE pages < 0"),
    "a percent sign": raw("SELECT id FROM press_book WHERE title LIKE '%%1' AND id > %s ORDER BY id", [0]),
    "a recursive CTE": raw(
        "WITH RECURSIVE chain(id) AS (SELECT id FROM press_book WHERE id = 1 UNION ALL "
        "SELECT b.id FROM chain JOIN press_book b ON b.id = chain.id * 2) SELECT id FROM chain ORDER BY id"
    ),
}


def test_raw_is_remembered_and_followed():
    group = CacheGroup("raw", 600, follow_reads=True)
    for name, read in RAW.items():
        assert life(read) == LIFE, name
        group.get_or_set((), name, read)
    Book.objects.create(pk=99, pages=0, title="none", publisher_id=1)
    assert [group.get((), name) is None for name in RAW] == [False, True, True, True, False, False, False]
    Book.objects.filter(pk=2).delete()
    assert list(map(in_scope, RAW.values())) == [{"unsupported"}] * len(RAW)


def test_named_parameters_count_by_their_values():
    for least in (100, 300):
        assert life(raw("SELECT id FROM press_book WHERE pages > %(n)s ORDER BY id", {"n": least})) == LIFE


def test_a_remembered_raw_sends_nothing(django_assert_num_queries):
    in_scope(RAW["every column"])
    with read_scope(), django_assert_num_queries(0):
        RAW["every column"]()


def test_a_long_raw_is_not_remembered(monkeypatch):
    monkeypatch.setattr(cursors, "_CHUNK", 3)
    assert life(RAW["every column"]) == [{"unsupported"}] * 3


@pytest.mark.only("postgresql", "sqlite")
def test_a_raw_that_writes_runs_each_time():
    sql = "WITH one AS (SELECT 1) UPDATE press_book SET pages = pages + 1 WHERE id = 1 RETURNING id, pages"
    pages = Book.objects.get(pk=1).pages
    with read_scope():
        assert [Book.objects.raw(sql)[0].pages for _ in range(2)] == [pages + 1, pages + 2]
    assert cached_answers.usage()[0] == 0


@pytest.mark.only("postgresql", "mysql")
def test_a_raw_that_locks_runs_each_time():
    with transaction.atomic():
        assert in_scope(raw("SELECT id FROM press_book WHERE id = 1 FOR UPDATE")) == {"unsupported"}
    assert in_scope(raw("SELECT id FROM press_book WHERE id = 1 FOR UPDATE")) == {"unsupported"}


def test_a_raw_that_fails_raises_as_without_us():
    with read_scope(), pytest.raises(DatabaseError, match="missing"):
        raw("SELECT id, missing FROM press_book")()


@pytest.mark.only("postgresql")
def test_a_raw_without_columns_raises_as_without_us():
    for _ in range(2):
        with read_scope(), pytest.raises(FieldDoesNotExist):
            raw("SELECT FROM press_book")()


def test_a_view_that_is_named_is_told_to_need_no_entry(scratch):
    scratch.sql(f"CREATE VIEW report AS {TOTALS}", "DROP VIEW report")
    with pytest.raises(CommandError, match="A view needs no entry"):
        scratch.mirror(scratch.model("Report", {"db_table": "report", "managed": False}))


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Stock": None, "sessions.*": {}})
@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (Pass, "primary key is a secret"),
        (Stock, "its None"),
        (Session, "cached_db"),
        (Group, '"auth.Group"'),
    ],
)
def test_a_model_that_is_left_alone_tells_why_sql_answers(model, advice, reasons):
    assert in_scope(model.objects.count) == {"unsupported"}
    assert f"{model._meta.label} is not mirrored" in reasons[0] and advice in reasons[0]
    with listening() as sources, read_scope():
        assert list(model.objects.filter(pk__in=[])) == []
    assert sources == []
    tally.flush()
    assert [advice in each.advice for each in findings().costly] == [True]
