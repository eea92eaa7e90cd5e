"""What `_orm` assumes of Django's insides. A failure here names what a new Django has changed."""

import inspect

import django
import pytest
from django.db import connection, transaction
from django.db.models import QuerySet
from django.db.models.signals import ModelSignal
from django.db.models.sql import Query

from django_redis_index._orm import connections, models, querysets
from tests.apps.store.models import Product
from tests.support import build, make_products

# `queries.read()` reads these, refuses them, or has no need of them. A new one may change a query's rows.
QUERY_STATE = """
_annotation_select_cache _extra_select_cache _filtered_relations alias_cols alias_map alias_prefix
alias_refcount annotation_select_mask annotations combinator combinator_all combined_queries compiler
contains_subquery
default_cols default_ordering deferred_loading distinct distinct_fields empty_result_set_value explain_info
external_aliases extra extra_order_by extra_select_mask extra_tables filter_is_sticky group_by high_mark
low_mark max_depth model order_by select select_for_no_key_update select_for_update select_for_update_nowait
select_for_update_of select_for_update_skip_locked select_related selected standard_ordering subq_aliases
subquery table_map used_aliases values_select where
"""
# A shorthand's clone shares these with its parent, so none may be changed in place.
QUERYSET_STATE = """
_cloning_enabled _db _defer_next_filter _deferred_filter _fetch_mode _fields _for_write _hints _iterable_class
_known_related_objects _prefetch_done _prefetch_related_lookups _query _result_cache _sticky_filter model
"""


def test_a_query_has_no_state_that_we_do_not_know():
    declared = {
        name
        for name, value in vars(Query).items()
        if not (name.startswith("__") or callable(value) or hasattr(value, "__get__"))
    }
    assert declared | vars(Query(Product)).keys() <= set(QUERY_STATE.split())


def test_a_queryset_has_no_state_that_we_do_not_know():
    assert vars(QuerySet(Product)).keys() <= set(QUERYSET_STATE.split())
    assert [name for name in querysets._BYPASSED if not hasattr(QuerySet, name)] == ["redis_filter"]


def test_an_instance_built_directly_is_what_django_builds():
    make_products(2)
    build(Product)
    assert models._only_assigns(Product)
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


def test_a_test_case_marks_its_transaction():
    assert "_from_testcase = True" in inspect.getsource(django.test.TestCase._enter_atomics)
