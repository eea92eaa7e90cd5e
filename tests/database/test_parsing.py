"""What a SELECT's text reads and calls. To name too little would give an old answer, or copy a secret."""

import logging

import pytest

from django_redis_index.capture.effects import evident_effect
from django_redis_index.database import parsing

VENDORS = ("postgresql", "sqlite", "mysql")


def parsed(sql, vendors=VENDORS):
    """As each database would get it."""
    return [parsing.parse(each, sql.replace('"', "`") if each == "mysql" else sql) for each in vendors]


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ('SELECT EXTRACT(YEAR FROM "a"."t") FROM "a" INNER JOIN "b" T3 ON ("a"."x" = T3."x")', "ab"),
        ('SELECT COUNT(*) FROM (SELECT U0."x" AS "col1" FROM "a" U0) subquery', "a"),
        ('SELECT "a"."x" FROM "a" WHERE "a"."y" LIKE %s', "a"),
        ('SELECT 1 FROM "a" WHERE 1 IN (SELECT 1 FROM "b", "c")', "abc"),
        ('SELECT 1 FROM (("a" JOIN "b" ON TRUE) JOIN "c" ON TRUE)', "abc"),
        ('SELECT 1 FROM ((SELECT 1 FROM "a") U0 JOIN "b" ON TRUE)', "ab"),
        ('SELECT 1 FROM ((SELECT 1 FROM "a") UNION ALL (SELECT 1 FROM "b") ORDER BY 1) subquery', "ab"),
        ('SELECT LOWER("a"."x", 1, (SELECT 1 FROM "b")) FROM "a" ORDER BY (SELECT 1 FROM "c")', "abc"),
        ('SELECT SUM(1) FILTER (WHERE EXISTS(SELECT 1 FROM "b")) OVER () FROM "a"', "ab"),
        ("SELECT (SELECT 1 FROM 'b') FROM \"a\"", "ab"),
        ('SELECT "a"."now" AS "today", \'FROM "b"\' FROM "a"', "a"),
        ("SELECT x FROM a WHERE x IN (SELECT 1 FROM b)", "ab"),
        ('WITH "a" AS (SELECT 1 FROM "b") SELECT 1 FROM "a"', "b"),
        ("WITH a AS (SELECT 1 FROM a) SELECT 1 FROM a", "a"),
        ("WITH RECURSIVE t(n) AS (SELECT 1 FROM a UNION SELECT n FROM t) SELECT 1 FROM t", "a"),
        ("WITH t AS (SELECT 1 FROM b), b AS (SELECT 1 FROM t, a) SELECT 1 FROM b", "ab"),
        ("SELECT 1 FROM (WITH b AS (SELECT 1 FROM a) SELECT 1 FROM b) t, b", "ab"),
        ("WITH t AS (SELECT 1 FROM a) SELECT 1 FROM t UNION SELECT 1 FROM t, b", "ab"),
    ],
)
def test_every_table_is_found(sql, tables):
    assert {(each.tables, each.uncacheable_reason) for each in parsed(sql)} == {(frozenset(tables), "")}


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT date("now") FROM "a"',
        'SELECT date() FROM "a"',
        'SELECT "unixepoch"( ) FROM "a"',
        'SELECT CURRENT_DATE FROM "a"',
        'SELECT LOCALTIMESTAMP FROM "a"',
        'SELECT user FROM "a"',
        'SELECT "a"."x" FROM "a" FOR UPDATE',
        'SELECT 1 FROM "other"."a"',
        'SELECT 1 FROM "a" TABLESAMPLE SYSTEM (1)',
        'SELECT 1 FROM "a", "f"(1)',
        'SELECT "y" FROM "a" AS "b" ("x", "y")',
        'WITH "b" AS (DELETE FROM "a" RETURNING 1) SELECT 1 FROM "b"',
        "SELECT 1 FROM current_user",
        "SELECT 'a'.'x' FROM \"a\"",
        'SELECT "a".\'x\' FROM "a"',
        'SELECT 1 FROM "a" WHERE 1 IN "b"',
        "SELECT 1 FROM \"a\" WHERE 1 IN 'b'",
        'SELECT 1 FROM "a" /* a note */',
        'SELECT 1 FROM "a"; SELECT 2',
        'EXPLAIN SELECT 1 FROM "a"',
        'SELECT \'1 FROM "a"',
        'SELECT FROM FROM "a")',
        "SELECT " + "(" * 2000 + "1" + ")" * 2000 + ' FROM "a"',
        "SELECT " + "DATE(" * 30 + "1" + ")" * 30 + ' FROM "a"',
        "SELECT " + "1 + " * parsing.MAX_LENGTH + '1 FROM "a"',
    ],
    ids=lambda sql: sql[:70],
)
def test_what_is_not_understood_has_a_reason(sql):
    assert all(each.uncacheable_reason for each in parsed(sql))


@pytest.mark.parametrize("name", ["@x", "$1", "rowid", "a.ctid"])
def test_a_name_without_quotes_must_be_a_models_column(name):
    for each in parsed(f"SELECT {name}, 1 AS own FROM a ORDER BY own"):
        assert each.uncacheable_reason or each.unquoted == {name.lstrip("@").rpartition(".")[2]}


def test_postgresql_folds_names_without_quotes():
    sql = 'WITH "A" AS (SELECT 1 FROM B) SELECT 1 FROM A'
    assert parsing.parse("postgresql", sql).tables == {"a", "b"}


def test_a_select_that_leaves_a_count_behind_on_mysql():
    assert parsing.parse("mysql", "SELECT SQL_CALC_FOUND_ROWS 1 FROM a LIMIT 1").uncacheable_reason


def test_a_table_that_stands_for_a_select():
    for each in parsed('SELECT 1 FROM "a" WHERE 1 IN (TABLE "b")'):
        assert each.uncacheable_reason or ("b" in each.tables and "*" in each.columns)


def test_a_text_that_is_the_current_time_except_on_mysql():
    found = parsed("""SELECT "a"."x" FROM "a" WHERE "a"."t" > 'now'""")
    assert [each.uncacheable_reason for each in found] == ["the current time", "the current time", ""]


def test_a_text_that_mysql_may_take_for_a_name():
    assert parsing.parse("mysql", 'SELECT "x" FROM `a`').uncacheable_reason


@pytest.mark.parametrize(
    ("sql", "column"),
    [
        ('SELECT ALL * FROM "a"', "*"),
        ('SELECT DISTINCT ON ("a"."x") *, 1 FROM "a"', "*"),
        ('SELECT "U0" FROM "a" "U0"', "*"),
        ('SELECT "b" FROM "a" AS "b"', "*"),
        ('SELECT COUNT("a".*) FROM "a"', "*"),
        ('SELECT 1 FROM "a" NATURAL JOIN "b"', "*"),
        ('SELECT 1 FROM "a" JOIN "b" USING ("X")', "x"),
        ('SELECT 1 FROM "a" JOIN "b" USING (\'x\')', "x"),
        ('SELECT COUNT(*), "a"."x" * 2 FROM "a"', "x"),
        ('SELECT "a"."t" + INTERVAL "a"."x" DAY FROM "a"', "x"),
        ('SELECT "a"."t" AT TIME ZONE "x" FROM "a"', "x"),
        ('SELECT U0."a" FROM "a" U0 INNER JOIN "b" "T2" ON ("T2"."a" = 1)', "a"),
    ],
)
def test_every_way_to_name_a_column_counts(sql, column):
    for each in parsed(sql):
        assert column in each.columns and ("*" in each.columns) is (column == "*")


@pytest.mark.parametrize(
    ("sql", "calls"),
    [
        ('SELECT To_Char(1), "F"(1), other.g (1), h/**/(1)', "to_char F g h"),
        ("SELECT 'f(', $$ g( $$, E'\\' h(' /* i( */", ""),
        ("SELECT /* it's */ f(1) /* it's */", "f"),
        ("SELECT 1 <<= 2, 1 %%> 2, 1 <-> 2, 1=-2, @ 1", "<<= %> <-> = - @"),
        (
            'SELECT 1::int, CAST(1 AS double precision), 1::"T", 1::varchar(5) AS x',
            "::int4 cast ::float8 ::T ::varchar",
        ),
        (
            "SELECT 1::own.t, CAST(1 AS own.u), 1::char varying, 1::int + own.f(1)",
            "::t cast ::u ::varchar ::int4 + f",
        ),
        ("WITH t(a) AS (SELECT 1) SELECT 1 FROM t, u(1) AS (b int)", "as u"),
        ("SELECT ) ( f(1) <<= 2::real", "f <<= ::float4"),
    ],
)
def test_every_call_is_found_also_where_the_parser_gives_up(sql, calls):
    assert parsing.parse("postgresql", sql).calls == set(calls.split())


@pytest.mark.parametrize(
    ("sql", "effect"),
    [
        ('SELECT 1 FROM "a" FOR NO KEY UPDATE', "writes"),
        ('SELECT 1 FROM "a" FOR KEY SHARE', "writes"),
        ('SELECT 1 FROM "a" FOR SHARE', "writes"),
        ('WITH "b" AS (INSERT INTO "a" VALUES (1) RETURNING 1) SELECT 1', "unknown"),
        ("SELECT INSERT('a', 1, 1, 'b') AS share", ""),
        ('SELECT 1 FROM "a" LOCK IN SHARE MODE', "writes"),
        ('WITH "b" AS (DELETE FROM "a" RETURNING 1) SELECT 1', "writes"),
        ('SELECT 1 INTO "a"', "unknown"),
        ('SELECT NEXT VALUE FOR "a"', "unknown"),
        ("SELECT 1 /*! , f() */", "unknown"),
        ("SELECT 1; SELECT 2", "unknown"),
        ('/* a note */ DROP TABLE "a"', "unknown"),
        ("/* update */ SELECT 'for update;', \"share\";", ""),
    ],
)
def test_what_its_clauses_do(sql, effect):
    assert evident_effect(sql) is None
    assert {each.effect for each in parsed(sql)} == {effect}


@pytest.mark.parametrize("rest", ['"f"(1)', '"f" (1)', "T1(1)", "INDIRECT(1)", "1 <=> 2", "1 <>= 2", "%s::x"])
def test_no_call_passes_for_plain(rest):
    assert parsing.is_plain('SELECT COUNT(*) FROM "a" T1 WHERE (T1."x" >= %s AND "y" IN (%s, %s)) LIMIT 21')
    assert not parsing.is_plain(f"SELECT {rest}")


def test_pages_and_lists_of_any_length_share_one_parse():
    sql = 'SELECT LOWER("x") FROM "a" WHERE "x" IN (%s{}) LIMIT {} OFFSET {}'.format
    first, *others = (parsing.parse("sqlite", sql(", %s" * n, n, n)) for n in (0, 1, 50_000))
    assert first.tables == {"a"} and all(each is first for each in others)


@pytest.mark.parametrize(
    ("sql", "value"),
    [("IN (7{})", ", {}"), ("= ANY(ARRAY[%s{}])", ", %s"), ("IN (VALUES (%s, 1){})", ",(%s, {})")],
)
def test_so_do_other_lists_of_values(sql, value):
    lists = (sql.format("".join(map(value.format, range(n)))) for n in (0, 1, 50_000))
    first, *others = (parsing.parse("postgresql", f'SELECT ABS(1) FROM "a" WHERE 1 {each}') for each in lists)
    assert not first.effect and all(each is first for each in others)


def test_a_number_in_a_name_stays():
    for each in parsed('SELECT ABS("pin (2)"), "T2"."x 3, 4" FROM "a 2" "T2" LIMIT 2'):
        assert (each.tables, each.columns) == ({"a 2"}, {"pin (2)", "x 3, 4"})


def test_the_parser_logs_nothing(caplog):
    caplog.set_level(logging.DEBUG, "sqlglot")
    for sql in ('SELECT JSON_EXTRACT("x", \'$[[\'), "x" -> \'$[[\' FROM "a"', "SHOW odd things"):
        parsed(sql)
    assert caplog.records == []
