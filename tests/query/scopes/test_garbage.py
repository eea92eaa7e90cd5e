"""A scope that has ended is freed at once, without waiting for the collector of cycles."""

import gc
import weakref

import pytest

from django_redis_index import read_scope, sql_only


@pytest.mark.parametrize("make", [read_scope, sql_only])
def test_a_block_that_has_ended_is_in_no_cycle(make):
    block = make()
    alive = weakref.ref(block)
    gc.disable()
    try:
        with block:
            pass
        del block
        assert alive() is None
    finally:
        gc.enable()
