"""What a wildcard cannot copy it watches or skips. The commands say so, and do not fail."""

import re

import pytest
from django.db import ProgrammingError, transaction

from django_redis_index import check_drift
from django_redis_index.database import feeds
from django_redis_index.database.log import Log
from django_redis_index.database.table import Table
from django_redis_index.sync.fitting import Size, fit
from example_project.servers.base import free_port
from tests.apps.press.models import Author, Book, Shop
from tests.support import mirror_of, outages, outside
from tests.support.aliases import alias
from tests.support.failures import (
    SPOILS,
    add_books,
    as_another_process,
    leave_room,
    rows_in_redis,
    spoil_a_book,
    visit,
)
from tests.support.operating import live, run, triggers
from tests.support.press import fill, mirrored

REINDEX = ("redis_index_reindex", "press")


@pytest.fixture
def unbuilt(configure):
    configure(MODELS={"press.*": {}}, MAX_LAG=600)
    fill()
    with mirrored("press.Author"):
        yield


def line_of(output, label):
    (line,) = re.findall(rf"^(?:public\.)?{label}: (.*(?:\n  .*)*)", output, re.MULTILINE)
    return line


def others_agree():
    """No command takes the table for a failure, and the other models are served."""
    for command in (["redis_index_status"], ["redis_index_check_drift"], ["redis_index_worker", "--once"]):
        assert run(*command, "press")[::2] == (0, "")
    assert all(each.clean for each in check_drift("press"))
    assert visit(Shop) == "indexes"


def only_for_books(monkeypatch, owner, name, error):
    usual = getattr(owner, name)

    def changed(self, *args):
        if getattr(self, "layout", self).declaration.model is Book:
            raise error
        return usual(self, *args)

    monkeypatch.setattr(owner, name, changed)


@SPOILS
def test_a_value_that_does_not_fit(unbuilt):
    with spoil_a_book():
        for arguments in (["--estimate"], []):
            code, output, _ = run(*REINDEX, *arguments)
            assert code == 0
            assert line_of(output, "press.Book").startswith("only watched, as its rows cannot be copied. ")
        others_agree()
        assert (rows_in_redis(Book), [visit(Book), visit(Book)]) == (0, ["unsupported", "memory"])


@SPOILS
def test_a_named_model_still_fails_and_the_rest_are_built(unbuilt, configure):
    configure(MODELS={"press.*": {}, "press.Book": {}})
    with spoil_a_book():
        code, _, error = run(*REINDEX)
    assert (code, "press.Book" in error, visit(Shop)) == (1, True, "indexes")


@pytest.mark.only("postgresql")
def test_a_repeated_primary_key(unbuilt):
    outside("ALTER TABLE press_remark DROP CONSTRAINT press_remark_pkey")
    outside("INSERT INTO press_remark SELECT * FROM press_remark WHERE id = 3")
    try:
        code, output, _ = run(*REINDEX)
        assert code == 0
        assert re.match("only watched, .* have the primary key", line_of(output, "press.Remark"))
        others_agree()
    finally:
        outside("DELETE FROM press_remark; ALTER TABLE press_remark ADD PRIMARY KEY (id)")


@pytest.mark.only("postgresql")
def test_a_role_that_may_not_create_triggers(unbuilt):
    outside("CREATE ROLE visitor LOGIN")
    try:
        for kind in ("TABLES", "SEQUENCES"):
            outside(f"GRANT ALL ON ALL {kind} IN SCHEMA public TO visitor")
        with alias("restricted", USER="visitor"):
            code, output, _ = run(*REINDEX, database="restricted")
            assert code == 0
            assert re.match("left alone: (permission denied|must be owner)", line_of(output, "press.Book"))
            assert "press.Author on 'restricted': 8 rows" in output  # it has its triggers already
            assert run("redis_index_status", "press", database="restricted").code == 0
    finally:
        outside("DROP OWNED BY visitor; DROP ROLE visitor")


class Surprise(Exception):
    pass


def test_an_error_of_any_class(unbuilt, boundary, monkeypatch):
    only_for_books(monkeypatch, Table, "page", Surprise("from a field"))
    code, output, _ = run(*REINDEX)
    assert (code, line_of(output, "press.Book")) == (
        0,
        "only watched, as its rows cannot be copied. Surprise: from a field",
    )
    others_agree()


@pytest.mark.parametrize("error", [ProgrammingError("must be owner of table"), Surprise("must be owner")])
def test_a_table_that_takes_no_triggers_is_skipped(unbuilt, boundary, monkeypatch, statements, error):
    only_for_books(monkeypatch, Log, "install", error)
    code, output, _ = run(*REINDEX)
    assert code == 0
    assert re.match("left alone: .*must be owner", line_of(output, "press.Book"))
    others_agree()
    assert re.match(
        "left-alone\n.*must be owner", line_of(run("redis_index_status", "press").output, "press.Book")
    )
    visit(Book)
    as_another_process(Book)
    statements.clear()
    assert (visit(Book), statements) == ("not-built", [])
    monkeypatch.undo()
    assert (run(*REINDEX).code, visit(Book)) == (0, "indexes")


def test_a_table_that_is_missing_is_skipped(unbuilt):
    outside("ALTER TABLE press_remark RENAME TO press_elsewhere")
    try:
        code, output, _ = run(*REINDEX)
        assert (code, line_of(output, "press.Remark").startswith("left alone: The tables")) == (0, True)
        others_agree()
    finally:
        outside("ALTER TABLE press_elsewhere RENAME TO press_remark")


def test_what_concerns_every_model_is_still_a_failure(unbuilt, configure):
    with transaction.atomic():
        assert run(*REINDEX).code == 1
    outside("ALTER TABLE django_redis_index_change RENAME TO elsewhere")
    try:
        assert [run(*REINDEX).code, run("redis_index_status", "press").code] == [1, 1]
    finally:
        outside("ALTER TABLE elsewhere RENAME TO django_redis_index_change")
    configure(URL=f"redis://127.0.0.1:{free_port()}/0", CLUSTER=False)
    assert run(*REINDEX).code == 1


def test_one_models_error_stops_no_other_command(press, boundary, monkeypatch):
    for name in ("head", "poll"):
        only_for_books(monkeypatch, Log, name, Surprise("boom"))
    for command, code in (("redis_index_status", 1), ("redis_index_check_drift", 2)):
        found = run(command, "press")
        assert (found.code, "Surprise: boom" in found.output + found.error) == (code, True)
        assert "press.Stock: " in found.output
    assert "press.Stock: up to date" in run("redis_index_worker", "press", "--once").output


def test_remove_goes_on_past_a_table_that_it_may_not_change(press, monkeypatch):
    pause = feeds.pause

    def refusing(database, feed):
        if feed.endswith("press.Author"):
            raise ProgrammingError("must be owner")
        pause(database, feed)

    with monkeypatch.context() as patch:
        patch.setattr(feeds, "pause", refusing)
        code, _, error = run("redis_index_remove", "press", interactive=False)
    assert (code, "press.Author" in error, triggers(Shop)) == (1, True, set())


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_the_largest_tables_are_watched_where_not_all_fit(own_redis, unbuilt, policy):
    add_books(9000)
    leave_room(own_redis, 5_000_000, policy)
    code, output, _ = run(*REINDEX)
    assert (code, re.findall(r"(press\.\w+): only watched, as Redis has no room", output)) == (
        0,
        ["press.Book"],
    )
    assert (rows_in_redis(Book), own_redis.client().info("stats")["evicted_keys"]) == (0, 0)
    others_agree()


@pytest.mark.slow
def test_a_table_that_fits_once_is_rebuilt_in_its_own_place(own_redis, unbuilt):
    add_books(9000)
    run(*REINDEX)
    leave_room(own_redis, 4_500_000)
    assert (run(*REINDEX).code, live(Book).watches, rows_in_redis(Book)) == (0, False, 9020)


@pytest.mark.slow
def test_a_redis_with_no_room_at_all(own_redis, unbuilt):
    with outages.full(own_redis):
        code, output, _ = run(*REINDEX)
    assert (code, "maxmemory" in line_of(output, "press.Book")) == (0, True)
    assert mirror_of(Author).store.look()[0].live
    status = run("redis_index_status", "press.Book")
    assert (status.code, "left-alone" in status.output) == (1, False)


@pytest.mark.parametrize(
    ("spare", "watched"),
    [(100, set()), (99, {"large"}), (49, {"large", "medium"}), (5, {"large", "medium", "small"})],
)
def test_only_as_many_are_given_up_as_must_be(spare, watched):
    sizes = [Size("large", 50, 0, True), Size("small", 10, 0, True), Size("medium", 30, 0, True)]
    found = fit([*sizes, Size("named", 10, 0, False), Size("empty", 0, 0, True)], spare)
    assert (found.watched, found.least, set(found.order[: len(watched)])) == (watched, 10, watched)


def test_both_forms_name_the_models_that_are_left_alone(unbuilt):
    for arguments in (["--estimate"], []):
        output = run(*REINDEX, *arguments).output
        assert line_of(output, "press.Pass") == "left alone: its primary key is a secret"


@pytest.mark.parametrize("forbidden", [False, True])
def test_an_estimate_lists_what_is_copied_and_what_withheld(own_redis, unbuilt, forbidden):
    if forbidden:
        own_redis.client().execute_command("ACL", "SETUSER", "default", "-memory")
    code, output, error = run(*REINDEX, "--estimate")
    assert (code, error.count("forbids MEMORY")) == (forbidden, forbidden)
    assert re.search(
        r"copied: id, author, credits\n  withheld, .*: api_key", line_of(output, "press.Account")
    )
