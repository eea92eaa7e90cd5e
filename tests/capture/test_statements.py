"""Which rows a statement's text names. Naming too few would hide a write, so any doubt means "unknown"."""

import pytest

from django_redis_index.capture.statements import parse

UPDATE = 'UPDATE "t" SET "a" = %s WHERE '


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        (UPDATE + '"t"."id" = %s', [2]),
        (UPDATE + '"id" IN (%s, %s)', [2, 3]),
        (UPDATE + '("t"."a" < %s AND "t"."id" = %s AND "t"."b" = %s)', [3]),
        (UPDATE + '(("t"."a" = %s OR "t"."b" = %s) AND "t"."id" = %s) RETURNING "t"."a"', [4]),
        (UPDATE + """("t"."a" LIKE '%%s) AND (' AND "t"."id" = %s)""", [2]),
        ("UPDATE `t` SET `a` = (SELECT 1 FROM `u` WHERE `u`.`id` = %s) WHERE `t`.`id` = %s", [2]),
        ('INSERT INTO "t" ("a", "id") VALUES (%s, %s), (%s, %s)', [2, 4]),
        ('INSERT INTO "t" ("a", "id") VALUES (f(%s, %s), %s), (DEFAULT, %s) RETURNING "t"."id"', [3, 4]),
        ('INSERT INTO "t" ("a", "id") VALUES (ARRAY[%s, %s], %s)', [3]),
        (UPDATE + '("t"."a" BETWEEN %s AND %s AND "t"."id" = %s)', [4]),
        (UPDATE + '"t"."id" = %s OR "t"."a" = %s', None),
        (UPDATE + '"t"."id" = %s AND "t"."a" = %s or true', None),
        (UPDATE + '("t"."id" = %s AND "t"."a" = %s) OR ("t"."b" = %s)', None),
        (UPDATE + '("t"."id" = %s) = ("t"."a" = %s)', None),
        (UPDATE + 'NOT ("t"."id" = %s AND "t"."a" = %s)', None),
        (UPDATE + 'CASE WHEN true AND "t"."id" = %s AND true THEN false ELSE true END', None),
        (UPDATE + '"t"."a" BETWEEN %s AND "t"."id" = %s', None),
        (UPDATE + '"t"."id" = %s + 1', None),
        (UPDATE + '"t"."id" IN (SELECT "id" FROM "u" WHERE "id" = %s)', None),
        (UPDATE + '"t"."id" = %s; DELETE FROM "t"', None),
        ('UPDATE "t" SET "a" = 1 FROM "u" WHERE "id" = %s', None),
        ('UPDATE "t" SET "a" = 1, id = 9 WHERE "t"."id" = %s', None),
        ('UPDATE "t" SET ("a", "id") = (1, 9) WHERE "t"."id" = %s', None),
        ('INSERT INTO "t" ("id") VALUES (%s), (%s + 1)', None),
        ('INSERT INTO "t" ("id") VALUES (%s), (7)', None),
        ('INSERT INTO "t" (a, "id") VALUES (%s, %s)', None),
        ('INSERT INTO "t" ("id") VALUES (%s) UNION VALUES (%s)', None),
        ('INSERT INTO "t" ("id", "a") VALUES (%s, %s) ON CONFLICT("a") DO UPDATE SET "b" = 1', None),
    ],
)
def test_the_rows_that_it_names(sql, keys):
    assert parse(sql).keys(("id",), [1, 2, 3, 4]) == (keys and [(key,) for key in keys])


@pytest.mark.parametrize(
    "sql",
    [
        "delete from t",
        "/* it's */ DELETE FROM t WHERE a = 'b'",
        "SELECT 1; UPDATE t SET a = 1",
        "SELECT 'a\\''; DELETE FROM t; SELECT 'b'",
        "SELECT $$'$$; DELETE FROM t; SELECT $$'$$",
        "/*!50000 DELETE FROM t */",
        "SET STATEMENT max_statement_time = 1 FOR UPDATE t SET a = 1",
        "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE",
        "EXPLAIN ANALYZE DELETE FROM t",
        "/* mine */ CALL p()",
    ],
)
def test_a_write_in_disguise(sql):
    assert parse(sql) is not None


@pytest.mark.parametrize(
    "sql",
    [
        '(SELECT "t"."load" FROM "t") UNION (SELECT "u"."copy" FROM "u")',
        "select replace(a, 'x', 'update'), truncate(b, 1) from t for update",
        'CREATE INDEX "i" ON "t" ("a")',
        "GRANT INSERT ON t TO clerk",
    ],
)
def test_no_write(sql):
    assert parse(sql) is None
