"""What a function, an operator or a cast does to a scope, and whether its answer is remembered."""

from contextlib import suppress

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models import Case, CharField, F, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import SHA512, Lower, Ord
from django.test.utils import CaptureQueriesContext

from django_redis_index import read_scope, sql_only
from django_redis_index.database import parsing
from django_redis_index.database.connection import Database
from tests.apps.press.models import Book, Pass
from tests.support import VENDOR, child, outside
from tests.support.aliases import run
from tests.support.press import elsewhere, in_scope, listening

pytestmark = pytest.mark.usefixtures("press")
postgresql = pytest.mark.only("postgresql")
BY_SQL, SERVED = {"unsupported"}, {"indexes", "memory"}


@pytest.fixture(autouse=True)
def new_session():
    yield
    connection.close()


def reading(expression):
    if isinstance(expression, str):
        sql = expression.replace('"', "`") if VENDOR == "mysql" else expression
        expression = RawSQL(sql, [], output_field=CharField())
    return lambda: list(Book.objects.filter(pk=1).values_list(expression))


def is_served():
    with listening() as sources:
        Book.objects.get(pk=1)
    return set(sources) <= SERVED


def ends_a_scope(act):
    with read_scope():
        assert is_served()
        run(connection, act) if isinstance(act, str) else act()
        return not is_served()


def is_remembered(read):
    with listening() as sources:
        for _ in range(2):
            read_scope()(read)()
    return sources[-1] == "memory"


def let_a_minute_pass():
    known = Database.function_risks
    known.update({key: (0, risks) for key, (_, risks) in known.items()})


REPEATABLE = {
    "postgresql": [
        "MASKLEN('10.0.0.0/8'::inet)",
        "to_char(\"published\", 'YYYY Month')",
        '(SELECT CORR("pages", "price") FROM "press_book")',
        '"price"::float4',
        'CAST("pages" AS double precision)',
        '"title"::char varying(3)',
        '"pages" BETWEEN SYMMETRIC (1) AND 2',
        "'10.0.0.1'::inet <<= '10.0.0.0/8'::inet",
    ],
    "mysql": [SHA512("title"), 'DATE_SUB("published", INTERVAL "pages" DAY)'],
    "sqlite": [SHA512("title"), 'julianday("published")'],
}
VARYING = {
    "postgresql": [
        *("now()", "random()", "CURRENT_TIMESTAMP(3)", 'age("published")', "gen_random_uuid()"),
        *(
            "current_setting('work_mem')",
            "'press_book'::regclass",
            "regclass 'press_book'",
            "'press_book'::pg_catalog.regclass",
            "pg_relation_size('press_book')",
        ),
        "table_to_xml('press_shop', true, true, '')",
    ],
    "mysql": ["NOW()", "RAND()", "UUID()", "DATABASE()", "@@sql_mode", '@"x"', "UNIX_TIMESTAMP()"],
    "sqlite": ["random()", "RAND()", "changes()", "strftime('%%s')", "datetime()", "CURRENT_TIMESTAMP"],
}


def test_a_repeatable_function_is_remembered_and_ends_no_scope():
    for expression in (Ord("title"), 'pow("pages", 2)', F("pages") % 7, *REPEATABLE[VENDOR]):
        read = reading(expression)
        assert (in_scope(read), elsewhere(read)) == (BY_SQL, {"remembered"}), expression
        assert not ends_a_scope(sql_only()(read))


def test_a_function_that_varies_is_not_remembered_and_ends_no_scope():
    for expression in VARYING[VENDOR]:
        assert not is_remembered(reading(expression)), expression
        assert not ends_a_scope(reading(expression)), expression


def test_sql_that_only_reads_ends_no_scope():
    tree = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 3) SELECT max(n) FROM t"
    ranked = Pass.objects.order_by(Case(*(When(pk=str(at), then=at) for at in range(900))))
    explained = Book.objects.order_by(Lower("title"))
    for act in (tree, "/* a note */ SELECT abs(1)", ranked.first, explained.explain):
        assert not ends_a_scope(act), act


def test_a_function_that_writes_or_locks_ends_a_scope(scratch):
    if VENDOR == "postgresql":
        acts = ["pg_advisory_lock(7)", "nextval('press_book_id_seq')", "lo_unlink(lo_create(0))"]
        acts.append("/* it's */ pg_catalog.\"pg_try_advisory_xact_lock\" (7) /* it's */")
    elif VENDOR == "mysql":
        scratch.sql("CREATE FUNCTION own() RETURNS int DETERMINISTIC NO SQL RETURN 1", "DROP FUNCTION own")
        acts = ["GET_LOCK('a', 0)", "OWN()", "tests_default.`own` ()"]
    else:
        connection.connection.create_function("own", 0, int)
        acts = ["own()", '"own" ()']
    for act in acts:
        assert ends_a_scope(f"SELECT {act}"), act


@pytest.mark.only("sqlite")
def test_a_projects_deterministic_function_on_sqlite():
    connection.connection.create_function("own", 1, int, deterministic=True)
    assert not ends_a_scope(reading("own(1)")) and not is_remembered(reading("own(1)"))


def define(name, volatility, body="1", arguments=""):
    code = f"LANGUAGE plpgsql {volatility} AS $$ BEGIN RETURN {body}; END $$"
    return f"CREATE OR REPLACE FUNCTION {name}({arguments}) RETURNS int {code}"


@pytest.fixture
def own(scratch):
    """A schema for the test's functions."""
    scratch.sql("CREATE SCHEMA own", "DROP SCHEMA own CASCADE")


@postgresql
@pytest.mark.parametrize("volatility", ["IMMUTABLE", "STABLE", "VOLATILE PARALLEL SAFE"])
def test_a_projects_code_is_never_remembered_and_ends_a_scope_if_it_is_volatile(own, volatility):
    outside(define("own.f", volatility, arguments="point"))
    outside(define("own.step", volatility, arguments="int, int"))
    outside("CREATE OPERATOR own.<#> (RIGHTARG = point, FUNCTION = own.f)")
    outside("CREATE CAST (point AS int) WITH FUNCTION own.f(point)")
    outside("CREATE AGGREGATE own.total(int) (SFUNC = own.step, STYPE = int)")
    run(connection, "SET search_path = public, own")
    uses = ["f(point(1, 1))", "<#> point(1, 1)", "point(1, 1)::integer", "CAST(point(1, 1) AS int)"]
    for read in map(reading, [*uses, "(SELECT total(1))"]):
        assert not is_remembered(read)
        assert ends_a_scope(read) is volatility.startswith("VOLATILE")


@postgresql
def test_an_overload_in_any_tenants_schema_counts(own):
    outside(define("own.lower", "VOLATILE", arguments="int"))
    assert ends_a_scope(reading(Lower("title")))


@postgresql
def test_a_function_that_is_replaced(own):
    outside(define("own.f", "STABLE"))
    assert not ends_a_scope("SELECT own.f()")
    run(connection, define("own.f", "VOLATILE"))
    assert ends_a_scope("SELECT own.f()")
    outside(define("own.f", "STABLE"))
    let_a_minute_pass()
    assert not ends_a_scope("SELECT own.f()")


@postgresql
def test_a_function_that_is_created_after_a_call_has_failed(own):
    with read_scope(), suppress(DatabaseError):
        run(connection, "SELECT own.f()")
    outside(define("own.f", "VOLATILE"))
    assert ends_a_scope("SELECT own.f()")


@postgresql
def test_a_function_that_is_called_stable_may_still_change_a_setting(own):
    outside(define("own.f", "STABLE", "length(set_config('TimeZone', 'Asia/Tokyo', false))"))
    run(connection, "SELECT own.f()")
    assert in_scope(Book.objects.count) == {"database"}


@postgresql
def test_a_trigram_search_is_remembered_only_if_it_has_no_threshold(own):
    """The database's default for that can be altered, which no session hears of."""
    outside("CREATE EXTENSION IF NOT EXISTS pg_trgm SCHEMA own")
    run(connection, "SET search_path = public, own")
    assert is_remembered(reading("similarity(\"title\", 'books')"))
    for read in map(reading, ("\"title\" %% 'books'", "\"title\" %%> 'book'")):
        assert not is_remembered(read) and not ends_a_scope(read)


@postgresql
def test_a_function_that_is_written_like_a_column():
    assert is_remembered(reading('lower("press_book"."title")'))
    for each in ('"press_book"."concat"', '(SELECT b."concat" AS "concat" FROM "press_book" b LIMIT 1)'):
        assert not is_remembered(reading(each))


@postgresql
def test_a_function_that_is_first_seen_in_a_pipeline():
    with read_scope(), connection.connection.pipeline(), connection.cursor() as cursor:
        cursor.execute("SELECT initcap('a')")
    assert not ends_a_scope("SELECT initcap('a')")


@postgresql
def test_a_write_parses_few_of_the_queries_before_it_and_misses_no_setting(own):
    outside(define("own.f", "STABLE", "length(set_config('TimeZone', 'Asia/Tokyo', false))"))
    for number in range(50):
        run(connection, f"SELECT abs(1), '{number:01000}'")
    Book.objects.filter(pk=1).update(pages=1)
    assert parsing._parse.cache_info().misses < 10
    run(connection, f"SELECT own.f(), '{0:010000}'")
    assert in_scope(Book.objects.count) == {"database"}


def test_a_list_that_names_the_clock():
    assert not is_remembered(reading(Value(" Now"))) and is_remembered(reading(Value("nowhere")))
    if VENDOR == "sqlite":
        assert not is_remembered(reading(RawSQL("datetime(%s)", [b"now"])))
    if VENDOR == "postgresql":
        for times in (["now"], "{now}", "{2020-01-01,now}", ["10:00 today"]):
            assert not is_remembered(reading(RawSQL("%s::text[]::timestamp[]", [times])))


@pytest.mark.only("postgresql", "mysql")
def test_a_scope_that_opens_late_knows_what_its_transaction_has_called():
    lock = {"postgresql": "SELECT pg_advisory_xact_lock(7)", "mysql": "SELECT GET_LOCK('a', 0)"}[VENDOR]
    with transaction.atomic():
        run(connection, lock)
        transaction.set_rollback(True)
    with transaction.atomic():
        run(connection, "SELECT pow(2, 2)")
        assert read_scope()(is_served)()
        run(connection, lock)
        assert not read_scope()(is_served)()
    with transaction.atomic():
        for number in range(200):
            run(connection, f"SELECT abs(1), '{number:0100}'")
        run(connection, lock)
        assert not read_scope()(is_served)()


def test_the_catalogue_is_asked_once_and_unseen(statements):
    def asked():
        return sum(
            any(map(each.__contains__, ("pg_operator", ".routines", "function_list"))) for each in statements
        )

    statements.clear()
    with read_scope(), CaptureQueriesContext(connection) as captured:
        Pass.objects.filter(token__in=["a", "b"]).count()
        assert asked() == 0
        for number in range(3):
            run(connection, f"SELECT abs({number})")
    assert (asked(), len(captured)) == (1, 4)


@postgresql
def test_a_closed_catalogue_leaves_the_transaction_usable(scratch):
    scratch.sql("CREATE ROLE guest", "DROP ROLE guest")
    scratch.sql("REVOKE SELECT ON pg_operator FROM PUBLIC", "GRANT SELECT ON pg_operator TO PUBLIC")
    with read_scope(), transaction.atomic():
        run(connection, "SET LOCAL ROLE guest")
        assert run(connection, "SELECT abs(-1)") == [(1,)]
        run(connection, "RESET ROLE")
        assert not is_served()


def test_an_open_cursor_is_not_disturbed():
    with read_scope(), transaction.atomic():
        rows = Book.objects.order_by("pk").values_list("pk", flat=True).iterator(2)
        first = next(rows)
        run(connection, "SELECT abs(1)")
        assert [first, *rows] == list(range(1, 21))


@pytest.mark.only("mysql")
def test_found_rows_is_that_of_the_applications_statement():
    with read_scope():
        run(connection, "SELECT SQL_CALC_FOUND_ROWS id FROM press_book LIMIT 1")
        assert run(connection, "SELECT abs(FOUND_ROWS())")[0] == (20,)


def test_nothing_is_parsed_until_somebody_needs_it():
    code = """
        import sys
        from django.db import transaction
        from django.db.models import Max
        from django_redis_index import read_scope
        from tests.apps.press.models import Pass

        Pass.objects.aggregate(Max("pk"))
        transaction.atomic(Pass.objects.aggregate)(Max("pk"))
        read_scope()(Pass.objects.count)()
        print("sqlglot" in sys.modules)
        read_scope()(Pass.objects.aggregate)(Max("pk"))
        print("sqlglot" in sys.modules)
    """
    assert child(code).split() == ["False", "True"]
