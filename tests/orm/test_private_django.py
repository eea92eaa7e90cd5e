"""What `_orm` assumes of Django's insides. A failure here names what a new Django has changed."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import django
import pytest
from django.db import connection, transaction
from django.db.models import QuerySet
from django.db.models.signals import ModelSignal
from django.db.models.sql import Query

from django_redis_index._orm import compilers, connections, instances, querysets, reading
from django_redis_index._orm.sqlite_functions import stock_functions
from tests.apps.store.models import Product, Tag
from tests.support import build, make_products

# A lookup by keywords skips get()'s clones, and has looked at each of these.
QUERYSET_STATE = """
_cloning_enabled _db _defer_next_filter _deferred_filter _fetch_mode _fields _for_write _hints _iterable_class
_known_related_objects _prefetch_done _prefetch_related_lookups _query _result_cache _sticky_filter model
"""
AT_THEIR_DEFAULT = {"compiler", "empty_result_set_value", "max_depth"}


def test_a_query_has_no_state_that_we_do_not_know():
    declared = {
        name
        for name, value in vars(Query).items()
        if not (name.startswith("__") or callable(value) or hasattr(value, "__get__"))
    }
    assert declared | vars(Query(Product)).keys() <= reading.KNOWN_STATE | AT_THEIR_DEFAULT


def test_a_queryset_has_no_state_that_we_do_not_know():
    assert vars(QuerySet(Product)).keys() <= set(QUERYSET_STATE.split())
    assert [name for name in querysets._SKIPPED_METHODS if not hasattr(QuerySet, name)] == ["redis_filter"]


def test_an_instance_built_directly_is_what_django_builds():
    make_products(2)
    build(Product)
    assert instances._only_assigns(Product)
    ours, theirs = Product.objects.redis_required().first(), Product.objects.first()
    assert vars(ours).keys() == vars(theirs).keys()
    assert vars(ours._state) | {"fields_cache": {}} == vars(theirs._state) | {"fields_cache": {}}


@pytest.mark.skipif(django.VERSION < (6, 1), reason="fetch modes came with Django 6.1")
def test_instances_from_redis_fetch_for_their_peers(django_assert_num_queries):
    make_products(5)
    build(Product)
    found = Product.objects.fetch_mode(django.db.models.FETCH_PEERS).redis_required()
    with django_assert_num_queries(1):
        assert all(each.category for each in found)


def test_a_first_hook_runs_first_and_outlives_a_savepoint():
    ran = []
    with transaction.atomic():
        transaction.on_commit(lambda: ran.append("theirs"))
        with transaction.atomic():
            connections.hook_first(connection, lambda: ran.append("ours"))
            transaction.set_rollback(True)
    assert ran == ["ours", "theirs"]


def test_a_first_receiver_hears_first():
    signal, heard = ModelSignal(use_caching=True), []
    signal.connect(lambda **kwargs: heard.append("theirs"), Product, weak=False)
    connections.receive_first(signal, lambda **kwargs: heard.append("ours"), Product)
    signal.send(Product)
    assert heard == ["ours", "theirs"]


def test_django_registers_its_sqlite_functions_in_one_place():
    assert {("django_date_trunc",), ("sha512",)} <= stock_functions("SELECT name FROM pragma_function_list")


def test_a_test_case_marks_its_transaction():
    assert "_from_testcase = True" in inspect.getsource(django.test.TestCase._enter_atomics)


def test_the_first_wrapper_in_reverse_is_next_to_the_driver():
    seen = []

    def noting(name):
        return lambda execute, *rest: seen.append(name) or execute(*rest)

    with closing(django.db.connections.create_connection("default")) as other, other.cursor() as cursor:
        connections.wrap(other, noting("outermost"), noting("innermost"))
        with other.execute_wrapper(noting("theirs")):
            cursor.execute("SELECT 1")
    assert seen == ["outermost", "theirs", "innermost"]


def test_every_read_passes_the_compiler_of_a_connection_that_is_not_open_yet():
    def statements():
        found = []
        for read, query in (
            (lambda: list(rows), rows.query),
            (rows.count, None),
            (rows[:5].count, None),
            (rows.exists, None),
        ):
            with suppress(InterruptedError):
                compilers.offering(
                    Tag, query, lambda statement: found.append(statement.single) or stop(), read
                )
        return found, django.db.connection.connection

    def stop():
        raise InterruptedError

    rows = QuerySet(Tag)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(statements).result() == ([False, True, True, True], None)
