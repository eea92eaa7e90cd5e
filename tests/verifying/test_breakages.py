"""The package is broken on purpose. Comparing must find each fault, and keep it from everybody."""

from dataclasses import replace
from typing import NamedTuple

import pytest
from django.db import connection
from django.db.models import Count, QuerySet

from django_redis_index import _process, read_scope
from django_redis_index._orm import orders, reading
from django_redis_index.query import cache_keys, surviving, visibility
from django_redis_index.query.execution import ties
from django_redis_index.query.planning import planner
from django_redis_index.sync import mirror as mirrors
from tests.apps.press.models import Author, Book, Publisher
from tests.apps.store.models import Product
from tests.support import build, make_products, mirror_of, redis_client
from tests.support.admin_site import spoil
from tests.support.aliases import add_schema_aside
from tests.support.judge import facts
from tests.support.operating import live, unseen
from tests.support.press import in_scope, listening
from tests.support.staging import drain
from tests.support.verifying import MODES, advise

BREAKAGES = {}


class Broken(NamedTuple):
    read: object
    source: str
    told: str  # in what differed
    #: What plain Django gives, if `read` asks Redis by itself.
    plain: object = None


def breakage(function):
    BREAKAGES[function.__name__] = function
    return function


def served(read):
    with read_scope():
        return read()


@breakage
def the_local_key_lacks_the_values(monkeypatch, scratch):
    monkeypatch.setattr(cache_keys, "of_request", lambda stats, request: (stats,))
    served(lambda: Book.objects.get(pk=1))
    return Broken(lambda: Book.objects.get(pk=2), "memory", "press.Book.title")


@breakage
def the_shared_key_lacks_the_parameters(monkeypatch, scratch):
    usual = cache_keys.of_sql
    monkeypatch.setattr(cache_keys, "of_sql", lambda *given: usual(*given[:3], ""))
    served(Book.objects.filter(title__regex="k 1").count)
    _process.reset()
    return Broken(lambda: Book.objects.filter(title__regex="k 2").count(), "remembered", "Count()")


@breakage
def the_shape_loses_a_negation(monkeypatch, scratch):
    usual = reading._Reader.junction
    monkeypatch.setattr(reading._Reader, "junction", lambda *given: usual(*given)._replace(negated=False))
    return Broken(lambda: list(Book.objects.exclude(pk__in=[1, 2]).order_by("pk")), "indexes", "fewer rows")


@breakage
def the_shape_loses_its_direction(monkeypatch, scratch):
    def ascending(query):
        return tuple(each._replace(descending=False) for each in orders.order_of(query))

    monkeypatch.setattr(reading, "order_of", ascending)
    return Broken(
        lambda: list(Book.objects.filter(publisher=1).order_by("-pages")), "indexes", "another order"
    )


@breakage
def a_slice_is_off_by_one(monkeypatch, scratch):
    monkeypatch.setattr(ties, "narrowed", lambda rows, start, stop, key: rows[: stop - start])
    few = Book.objects.filter(pk__in=range(1, 9)).order_by("published")
    return Broken(lambda: list(few.values_list("title")[2:4]), "indexes", "press.Book.title")


@breakage
def a_codec_drops_trailing_zeros(monkeypatch, scratch):
    _change_loader(monkeypatch, "price", lambda price: price.normalize())
    return Broken(lambda: list(Book.objects.filter(pk=3).values("price")), "indexes", "press.Book.price")


@breakage
def a_codec_gives_another_type(monkeypatch, scratch):
    _change_loader(monkeypatch, "listed", int)
    return Broken(lambda: Book.objects.get(pk=3), "indexes", "press.Book.listed (int where SQL has bool)")


def _change_loader(monkeypatch, name, change):
    def column(each):
        if not (each and each.field.name == name):
            return each
        load = each.codec.load or (lambda stored: stored)
        return replace(each, codec=replace(each.codec, load=lambda stored: change(load(stored))))

    usual = planner.Loader
    monkeypatch.setattr(planner, "Loader", lambda given, *rest: usual(list(map(column, given)), *rest))


@breakage
def an_index_lacks_an_entry(monkeypatch, scratch):
    (key,) = [key for index, key in live(Book).index.items() if "publisher" in index.name]
    with redis_client() as client:
        client.zrem(key, client.zrange(key, 1, 1)[0])
    return Broken(lambda: Book.objects.filter(publisher__gte=0).count(), "indexes", "Count()")


@breakage
def a_related_row_is_stored_wrongly(monkeypatch, scratch):
    book = Book.objects.select_related("publisher").get(pk=1)
    spoil(book.publisher, book.publisher.name, "hush")
    return Broken(
        lambda: Book.objects.select_related("publisher").get(pk=1), "indexes", "press.Publisher.name"
    )


@breakage
def a_write_fires_no_trigger(monkeypatch, scratch):
    def read():
        return list(Author.objects.annotate(Count("books")).order_by("pk"))

    served(read)
    unseen("UPDATE press_author SET name = 'hush é' WHERE id = 8")
    return Broken(read, "memory", "press.Author.name")


@breakage
def the_row_at_the_edge_of_a_slice_is_stale(monkeypatch, scratch):
    def read():
        return Book.objects.filter(title__regex="k").latest("published")

    served(read)
    unseen("UPDATE press_book SET pages = 4711")
    return Broken(read, "memory", "press.Book.pages")


@breakage
def an_answer_outlasts_a_write_to_its_row(monkeypatch, scratch):
    def read():
        return Book.objects.filter(pk=1, title__regex="k").values_list("title").first()

    served(read)
    monkeypatch.setattr(
        surviving, "renewed", lambda query, basis, versions: basis._replace(versions=versions)
    )
    Book.objects.filter(pk=1).update(title="hush book")
    return Broken(read, "memory", "press.Book.title")


@breakage
def a_leaderboard_has_a_wrong_total(monkeypatch, scratch):
    make_products(12), build(Product)
    key = live(Product).index[mirror_of(Product).layout.boards[0]]
    with redis_client() as client:
        client.zrem(key, *client.zrange(key, 0, 0))

    def plain():
        counted = QuerySet(Product).values_list("category").annotate(total=Count("*"))
        return list(counted.order_by("-total", "category"))

    return Broken(lambda: Product.objects.redis_top("category"), "indexes", "fewer rows", plain)


@breakage
def a_tenant_gets_the_mirror_of_another_database(monkeypatch, scratch):
    Publisher.objects.using("other").create(pk=1, name="hush")
    first = mirror_of(Publisher).database
    monkeypatch.setattr(
        visibility, "locate", lambda declaration, database: mirrors.locate(declaration, first)
    )
    monkeypatch.setattr(visibility, "_require_same_view", lambda *given: None)
    return Broken(lambda: Publisher.objects.using("other").get(pk=1), "indexes", "press.Publisher.name")


@breakage
def a_tenant_is_chosen_unseen(monkeypatch, scratch):
    if connection.vendor != "postgresql":
        pytest.skip("only on postgresql")
    add_schema_aside(scratch)
    scratch.callback(connection.close)
    served(Product.objects.get)
    connection.connection.execute("SET search_path = aside, public")
    return Broken(lambda: Product.objects.get(), "memory", "store.Product.sku")


def answers(broken):
    """Asserts that the read gives what plain Django does. Returns those who answered."""
    with listening() as sources, read_scope():
        found = broken.read()
    assert facts(found) == facts((broken.plain or broken.read)())
    return set(sources)


@pytest.fixture(params=BREAKAGES)
def broken(press, request, monkeypatch, scratch):
    def make():
        for model in (Book, Author, Publisher, Book.authors.through):  # a first poll may move a version
            drain(model)
        return BREAKAGES[request.param](monkeypatch, scratch)

    return make


@pytest.mark.parametrize("name", MODES)
def test_it_is_found_and_contained(broken, name, configure, alarms):
    configure(**MODES[name])
    case = broken()
    assert not alarms
    assert answers(case) == {"shadow" if name == "shadow" else "differed"}
    (alarm,) = alarms
    assert (alarm["source"], case.told in alarm["reason"]) == (case.source, True), alarm["reason"]

    configure(SHADOW=False, VERIFY=0)  # as another process, which compares nothing
    assert answers(case) == {"differed"}
    assert in_scope(lambda: Publisher.objects.filter(pk=2).exists()) == {"indexes"}
    code, report, _ = advise()
    assert (code, len(alarms)) == (1, 1)
    assert " ".join(alarm["report"].split()) in " ".join(report.split())
    assert "hush" not in report
