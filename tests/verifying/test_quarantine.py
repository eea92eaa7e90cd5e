"""A shape that has differed is left to SQL in every process, until it is released or the package changes."""

import pytest

from django_redis_index import _process, check_drift, testing
from django_redis_index.query.verifying import alarms as alarming
from django_redis_index.query.verifying import quarantine
from django_redis_index.store import differences
from django_redis_index.store.transport import Transport
from django_redis_index.sync import removal
from tests.apps.press.models import Book
from tests.apps.store.models import Product
from tests.support import build, make_products, redis_client
from tests.support.admin_site import spoil
from tests.support.operating import run, unseen
from tests.support.press import elsewhere, in_scope
from tests.support.staging import drain
from tests.support.verifying import advise

pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.redis_index(VERIFY=1)]


def book(pk=1):
    return Book.objects.get(pk=pk)


def a_moment_later():
    quarantine.known.asked -= 600


@pytest.fixture
def shape(alarms):
    spoil(book(), "book 1", "wrong")
    assert in_scope(book) == {"differed"}
    return alarms[0]["shape"]


def test_it_covers_the_shape_with_any_values_and_no_other(shape):
    assert in_scope(lambda: book(2)) == {"differed"}
    assert in_scope(lambda: Book.objects.get(pk=2, listed__in=[True, False])) == {"indexes"}


def test_it_covers_a_shape_that_only_its_sql_describes(alarms):
    def read(*pks):
        return lambda: list(
            Book.objects.raw(f"SELECT * FROM press_book WHERE id IN ({', '.join(pks)}) ORDER BY id")
        )

    drain(Book), in_scope(read("1"))
    unseen("UPDATE press_book SET title = 'other'")
    assert [in_scope(read("1")), in_scope(read("2", "3"))] == [{"differed"}] * 2
    assert "IN (?) ORDER BY id\n" in alarms[0]["report"]


def test_a_running_process_learns_of_it_within_the_lag(shape, configure):
    configure(VERIFY=0)
    listing = differences.Listing(b"an earlier stamp", {})
    in_scope(Book.objects.count)
    quarantine.known.listing = listing
    assert in_scope(lambda: book(2)) == {"indexes"}
    a_moment_later()
    assert in_scope(lambda: book(2)) == {"differed"}


def test_it_asks_redis_once_per_lag(monkeypatch):
    scripts, usual = [], Transport.run
    monkeypatch.setattr(
        Transport, "run", lambda own, calls: scripts.extend(e.script.name for e in calls) or usual(own, calls)
    )
    _process.reset()
    for pk in (1, 2, 3):
        in_scope(lambda pk=pk: book(pk))
    assert scripts.count("differences") == 1


def test_a_released_shape_is_served_and_compared_first(shape, configure, outcomes):
    configure(VERIFY=1e-12)
    assert in_scope(book) == {"differed"}
    assert check_drift(Book, repair=True)[0].repaired
    assert advise("--release", shape)[:2] == (0, "Released 1 shape. Every process follows within MAX_LAG.\n")
    a_moment_later(), outcomes.clear()
    assert (in_scope(book), outcomes, advise().code) == ({"indexes"}, [("indexes", "same")], 0)


def test_the_wrong_answer_is_not_in_the_caches_after_a_release(configure):
    def search():
        return Book.objects.filter(title__regex="other").count()

    drain(Book), in_scope(search)
    unseen("UPDATE press_book SET title = 'other'")
    assert elsewhere(search) == {"differed"}
    configure(VERIFY=0)
    advise("--release", "all")
    assert [in_scope(search), elsewhere(search)] == [{"unsupported"}, {"remembered"}]


def test_a_name_that_is_unknown_releases_nothing(shape):
    code, _, error = advise("--release", shape, "misspelt")
    assert (code, error) == (1, f"No shape named 'misspelt' has differed. These have: {shape}.")
    assert advise().code == 1


def test_an_upgrade_releases_it(shape, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(differences, "build", lambda: "newer")
        _process.reset()
        assert (in_scope(lambda: book(2)), advise().code) == ({"indexes"}, 0)
    _process.reset()  # the old code, which may still run beside the new
    assert in_scope(lambda: book(2)) == {"differed"}


@pytest.mark.only("sqlite")
def test_the_build_goes_by_the_code(tmp_path, monkeypatch):
    (script := tmp_path / "store/lua/one.lua").parent.mkdir(parents=True)
    monkeypatch.setattr(differences, "__file__", str(tmp_path / "store/differences.py"))
    assert len({script.write_text(text) and differences.build.__wrapped__() for text in "aba"}) == 2


def test_a_process_that_knows_it_restores_it_after_a_flush(shape):
    with redis_client() as client:
        client.flushall()
    a_moment_later()
    assert in_scope(book) == {"differed"}
    assert [each.shape for each in differences.current()] == [shape]


def test_an_outage_at_that_moment_only_delays_it(monkeypatch):
    usual = alarming.sound
    monkeypatch.setattr(alarming, "sound", testing.redis_away()(usual))
    spoil(book(), "book 1", "wrong")
    assert (in_scope(book), differences.current()) == ({"differed"}, [])
    assert (in_scope(book), len(differences.current())) == ({"differed"}, 1)


def test_after_too_many_nothing_is_served(shape, monkeypatch):
    monkeypatch.setattr(quarantine, "MAX_SHAPES", 1)
    assert in_scope(Book.objects.count) == {"differed"}


def test_the_explanation_names_it():
    product = make_products(3)[1]
    build(Product), spoil(product, "Product 1", "wrong")
    rows = Product.objects.redis_filter(sku="A-1")
    assert rows.redis_explain().startswith("Redis: ")
    assert [each.name for each in rows.all()] == ["Product 1"]
    assert rows.redis_explain().startswith("SQL: An answer of this shape")


def test_uninstalling_leaves_no_key(shape):
    assert run("redis_index_advise").code == 1
    for each in removal.shared():
        each.run()
    with redis_client() as client:
        assert list(client.scan_iter("*verify*")) == []
