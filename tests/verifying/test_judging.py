"""Which two answers differ, given what SQL leaves open."""

from decimal import Decimal
from itertools import permutations
from random import Random

import pytest
from django.db import connection
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

from django_redis_index.database import masking, parsing
from django_redis_index.query import judging
from django_redis_index.query.judging import Leeway, Undecided

pytestmark = pytest.mark.only("sqlite")
BY_FIRST = Leeway(keys=[0])
NAMES = ["rank", "name"]


def verdict(ours, theirs, leeway):
    if judging.are_same(ours, theirs):
        return ""
    try:
        return judging.difference(ours, theirs, leeway, NAMES)
    except Undecided:
        return "undecided"


BY_KEY = Leeway(identity=[0], fixed=[0, 1])


@pytest.mark.parametrize(
    ("ours", "theirs", "leeway"),
    [
        ([(1, "a"), (2, "b")], [(2, "b"), (1, "a")], Leeway()),
        ([("é",), ("a",), ("b",)], [("a",), ("b",), ("é",)], Leeway(merges=True)),
        ([(1, "a"), (1, "b")], [(1, "b"), (1, "a")], BY_FIRST),
        ([(0.1 + 0.2, "a")], [(0.3, "a")], Leeway(rounded=[0], is_boundless=True)),
        ([(1e-12, "a")], [(0.0, "a")], Leeway(rounded=[0])),
        ([(float("nan"), object())], [(float("nan"), object())], Leeway(is_total=True)),
    ],
)
def test_what_sql_leaves_open_is_no_difference(ours, theirs, leeway):
    assert verdict(ours, theirs, leeway) == ""


@pytest.mark.parametrize(
    ("ours", "theirs", "leeway"),
    [
        ([("a", 1), ("A ", 2), ("b", 3)], [("A ", 2), ("a", 1), ("b", 3)], BY_FIRST),
        ([("ß", 1), ("ss", 2)], [("ss", 2), ("ß", 1)], BY_FIRST),
        ([(Decimal("1.0"), 1), (Decimal(1), 2)], [(Decimal(1), 2), (Decimal("1.0"), 1)], BY_FIRST),
        (
            [(0.3, "b"), (0.1 + 0.2, "a")],
            [(0.3, "a"), (0.1 + 0.2, "b")],
            BY_FIRST._replace(merges=True, rounded=[0]),
        ),
        ([(2, "Red")], [(2, "red")], Leeway(merges=True)),
        ([('{"a": 1}',)], [('{"a": 1.0}',)], Leeway(merges=True)),
        ([(13.38,)], [(13.379997,)], Leeway(merges=True, rounded=[0])),
        ([("a1",)], [("a01",)], Leeway(merges=True)),
        ([(Range(Decimal("1.0"), 2),)], [(Range(Decimal("1.00"), 2),)], Leeway(merges=True)),
        ([(1, "a"), (2, "b")], [(2, "b"), (1, "a")], Leeway(hides_keys=True)),
        ([(1, "a")], [(2, "b")], Leeway(limit=1)),
        ([(1, "a")], [(1, "b")], BY_FIRST._replace(limit=1)),
        ([("Анна", 1)], [("Глеб", 2)], BY_FIRST._replace(limit=1)),
        ([(1, "a")], [], Leeway(is_boundless=True)),
    ],
)
def test_what_may_be_open_does_not_count_as_agreement(ours, theirs, leeway):
    assert verdict(ours, theirs, leeway) == "undecided"


@pytest.mark.parametrize(
    ("ours", "theirs", "leeway", "told"),
    [
        ([(1, "a")], [], Leeway(limit=1), "more rows"),
        ([(1,)], [(1, "a")], Leeway(), "other columns"),
        ([(1, "a")], [(1, "A")], Leeway(), "one in name."),
        ([(1, "a")], [(1, "b")], Leeway(merges=True), "one in name."),
        ([(1, "a")], [(True, "a")], Leeway(), "rank (int where SQL has bool)"),
        ([(None, "a")], [(1, "a")], Leeway(), "one in rank."),
        ([(Decimal("1.5"), "a")], [(Decimal("1.50"), "a")], Leeway(), "one in rank."),
        ([(0.1 + 0.2, "a")], [(0.3, "a")], Leeway(), "one in rank."),
        ([(0.3001, "a")], [(0.3, "a")], Leeway(rounded=[0]), "one in rank."),
        ([(1, "a"), (1, "a"), (2, "b")], [(1, "a"), (2, "b"), (2, "b")], Leeway(), "not among"),
        ([(2, "b"), (1, "a")], [(1, "a"), (2, "b")], BY_FIRST, "another order"),
        ([(1, "b"), (1, "a")], [(1, "a"), (1, "b")], Leeway(is_total=True), "another order"),
        ([(1, "x")], [(1, "a")], Leeway([0], is_total=True, limit=1), "one in name."),
        ([(1, "x"), (2, "b")], [(1, "a"), (2, "b")], Leeway([0], limit=2), "one in name."),
        ([(1, "a"), (2, "x")], [(1, "a"), (2, "b")], Leeway([0], limit=3), "one in name."),
        ([(1, "a")], [(1, "b")], BY_KEY._replace(limit=1), "other values than SQL's in name."),
        ([(1, "Анна")], [(1, "Яков"), (2, "")], BY_KEY._replace(is_boundless=True), "in name."),
        ([("Анна", 1)], [("Глеб", 2)], BY_FIRST._replace(limit=1, exact=[0]), "one in rank, name."),
        ([(2e-7, 0.5)], [(9e-7, 0.5)], Leeway(merges=True, rounded=[1]), "one in rank."),
        ([(1, Multirange([Range(1, 3)]))], [(1, Multirange([Range(5, 9)]))], Leeway(), "one in name."),
        ([(1, "1.50")], [(1, "-150")], Leeway(merges=True, exact=[1]), "one in name."),
    ],
)
def test_anything_else_is_one(ours, theirs, leeway, told):
    assert told in verdict(ours, theirs, leeway)


@pytest.mark.parametrize("seed", range(12))
def test_every_way_to_break_the_ties_of_a_slice_is_right_and_no_other_key_is(seed):
    random = Random(seed)
    rows = [(random.randrange(3), name) for name in "abcde"]
    start, limit = random.randrange(3), random.randrange(1, 5)
    slices = {
        tuple(sorted(each, key=lambda row: row[0])[start : start + limit]) for each in permutations(rows)
    }
    leeway, theirs = Leeway([0], skips=bool(start), limit=limit), min(slices)
    assert {verdict(ours, theirs, leeway) for ours in slices} <= {"", "undecided"}
    assert "rank" in verdict([(9, theirs[0][1]), *theirs[1:]], theirs, leeway)
    assert len(slices) == 1 or not judging.is_the_only_answer(theirs, leeway)


def test_the_only_answer():
    rows = [(1, "a"), (2, "b")]
    assert judging.is_the_only_answer(rows, BY_FIRST)
    assert judging.is_the_only_answer(rows[:1], Leeway())
    assert judging.is_the_only_answer(rows, Leeway(is_total=True, limit=2))
    for leeway in (Leeway(), BY_FIRST._replace(merges=True), BY_FIRST._replace(is_boundless=True)):
        assert not judging.is_the_only_answer(rows, leeway)
    assert not judging.is_the_only_answer([(0.5,)], Leeway(rounded=[0]))


@pytest.mark.parametrize(
    ("sql", "left_open"),
    [
        ("SELECT a FROM t WHERE EXISTS(SELECT 1 FROM u LIMIT 1) ORDER BY a", ""),
        ("SELECT count(*) FROM t", ""),
        ("SELECT a FROM t LIMIT 3 OFFSET 2", "slice"),
        ("SELECT sum(a) FROM t", "adding"),
        ("SELECT DISTINCT a FROM t", "merging"),
        ("SELECT a FROM t UNION SELECT a FROM u LIMIT 2", "merging slice"),
        ("SELECT a FROM t GROUP BY a", "merging"),
        ("SELECT (SELECT b FROM u LIMIT 1) FROM t", "choice"),
        ("SELECT row_number() OVER (ORDER BY a) FROM t", "choice"),
        ("SELECT DISTINCT ON (a) b FROM t", "choice"),
        ("SELECT string_agg(a, ',') FROM t", "choice"),
        ("SELECT json_group_array(a) FROM t", "choice"),
        ("SELECT ARRAY(SELECT b FROM u) FROM t", "choice"),
    ],
)
def test_the_parser_finds_what_is_open(sql, left_open):
    parsed = parsing.parse("postgresql", sql)
    assert (parsed.uncacheable_reason, sorted(parsed.leaves_open)) == ("", left_open.split())


@pytest.mark.parametrize(
    ("vendor", "value"),
    [
        *(
            (connection.vendor, each)
            for each in ("'hush'", "'it''s hush'", "4711", "47.11e3", "x'4711'", "%s")
        ),
        *(("postgresql", each) for each in ("$$hush$$", "$a$hush$a$", r"E'\'hush'", "%(hush)s")),
        *(("mysql", each) for each in (r"'\'hush'", '"hush"', "0x4711", "N'hush'", "1 /* hush */")),
    ],
)
def test_no_value_is_left_in_the_sql(vendor, value):
    sql = "SELECT U0.pages, 4 FROM press_book U0 WHERE title = {} AND id IN ({}) ORDER BY 2 DESC, 1 LIMIT {}"
    assert masking.without_values(vendor, sql.format(value, "%s, %s", 47)) == sql.format(*"???").replace(
        "4", "?"
    )


def test_no_value_is_left_of_a_string_with_unicode_escapes():
    """Older releases of sqlglot take the prefix for a name and an operator."""
    masked = masking.without_values("postgresql", "SELECT title FROM press_book WHERE title = U&'hush'")
    assert masked.endswith("?") and "hush" not in masked


def test_nor_in_a_name():
    sql = 'SELECT max("id") AS {0} FROM press_book {1} WHERE "title" = {2} ORDER BY {0}, {3} * id'
    masked = masking.without_values("sqlite", sql.format('"total_hush"', "hush", '"hush"', 47))
    assert masked == sql.format("name1", "name2", "name2", "?")
    masked = masking.without_values("postgresql", 'SELECT id AS "u47" FROM press_book ORDER BY array[4,7,11]')
    assert masked == "SELECT id AS name1 FROM press_book ORDER BY array[?]"


def test_only_sqlite_chooses_among_the_rows_of_a_scalar_subquery():
    sql = "SELECT (SELECT b FROM u) FROM t"
    assert [parsing.parse(each, sql).leaves_open for each in ("sqlite", "mysql")] == [{"choice"}, set()]
    assert not parsing.parse(
        "sqlite", "SELECT a FROM (SELECT a FROM t) s WHERE a IN (SELECT b FROM u)"
    ).leaves_open
