"""The place that keeps many reads to SQL is blamed once, and the reads themselves are not."""

import pytest
from django.db import connection, transaction
from django.template import Context, Engine

from tests.apps.press.models import Author, Book, Publisher, Shop
from tests.support import VENDOR
from tests.support.advising import advise, visit
from tests.support.press import elsewhere

pytestmark = pytest.mark.usefixtures("press")
HERE = __name__


def many_reads():
    for model in (Author, Book, Publisher):
        model.objects.get(pk=1), model.objects.count(), model.objects.filter(pk=2).exists()


def count_the_visit():
    Shop.objects.filter(pk=1).update(name="visited")


def run_unknown_sql():
    with connection.cursor() as cursor:
        cursor.execute(
            {"sqlite": "PRAGMA user_version", "postgresql": "DO $$ BEGIN END $$", "mysql": "DO 1"}[VENDOR]
        )


@pytest.mark.only("postgresql", "mysql")
def test_the_first_write_of_a_transaction():
    visit(transaction.atomic(lambda: (count_the_visit(), Shop.objects.create(pk=9), many_reads())))
    found = advise()
    (todo,) = found["todo"]
    assert (todo["title"], todo["reads"]) == (f"Put off the write in {HERE}.count_the_visit()", 9)
    assert f"line {count_the_visit.__code__.co_firstlineno + 1}," in todo["steps"][0]["text"]
    assert (len(found["costly"]), found["rest"]["reads"]) == (1, 0)
    assert "transaction.on_commit()" in todo["steps"][1]["text"]
    assert elsewhere(transaction.atomic(lambda: (transaction.on_commit(count_the_visit), many_reads()))) == {
        "indexes"
    }


@pytest.mark.only("sqlite")
def test_it_is_not_to_be_put_off_where_the_transaction_itself_is_in_the_way():
    visit(transaction.atomic(lambda: (count_the_visit(), many_reads())))
    found = advise()
    assert found["todo"] == [] and found["rest"]["queries"][0]["where"].startswith(
        f"{HERE}.count_the_visit()"
    )


def test_unknown_sql_and_not_the_writes_around_it():
    def other_caller():
        run_unknown_sql(), many_reads()

    visit(lambda: (count_the_visit(), run_unknown_sql(), count_the_visit(), many_reads()))
    visit(other_caller)
    assert [(e["title"], e["reads"]) for e in advise()["todo"]] == [
        (f"Move the statement in {HERE}.run_unknown_sql()", 18)
    ]


def test_an_inner_scope_and_the_outer_one_blame_the_same_place():
    visit(lambda: (run_unknown_sql(), visit(many_reads)))
    visit(lambda: (visit(run_unknown_sql), many_reads()))
    assert [(e["title"], e["reads"]) for e in advise()["todo"]] == [
        (f"Move the statement in {HERE}.run_unknown_sql()", 18)
    ]


def update():
    return Book.objects.count()


class Basket:
    def add(self):
        return Book.objects.count()

    def save(self):
        return Book.objects.count()

    def bulk_create(self):
        return Book.objects.count()


def test_an_override_is_taken_at_its_word():
    visit(lambda: (update(), Basket().add(), Basket().save(), Basket().bulk_create()))
    visit(lambda: Book.objects.get_or_create(pk=1))
    found = advise()
    assert {each["title"] for each in found["todo"]} == {
        f"Let Redis answer the reads in {HERE}.update()",
        f"Let Redis answer the reads in {HERE}.Basket.add()",
        f"Read before get_or_create() in {HERE}.test_an_override_is_taken_at_its_word()",
    }
    assert {each["reason"].partition(" ")[0] for each in found["rest"]["queries"]} == {
        "save()",
        "bulk_create()",
    }


def test_djangos_own_writers_get_no_advice_but_are_named():
    author = Author.objects.get(pk=1)
    author.publisher_id = 1
    visit(lambda: (author.clean_fields(["age"]), author.refresh_from_db()))
    found = advise()
    assert found["todo"] == [] and found["rest"]["reads"] == 2
    assert all(each["where"].startswith(f"{HERE}.test_djangos") for each in found["rest"]["queries"])


def test_a_query_in_a_template_is_found_there():
    engine = Engine(loaders=[("django.template.loaders.locmem.Loader", {"list.html": "\n{{ books.count }}"})])
    visit(lambda: engine.get_template("list.html").render(Context({"books": Book.objects.filter(pages=1)})))
    assert advise()["todo"][0]["queries"][0]["where"] == "the template list.html, line 2"
