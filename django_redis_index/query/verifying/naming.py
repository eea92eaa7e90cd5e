"""The name of a read's shape. It is the same in every process, and holds no value."""

from functools import lru_cache
from hashlib import blake2b

from django.db import connections

from django_redis_index._orm import describing
from django_redis_index._orm.shapes import Shape
from django_redis_index._process import owned
from django_redis_index.database import masking, parsing
from django_redis_index.query.planning.planner import MAX_PLANS
from django_redis_index.query.reads import Read


def shape_name(read: Read) -> str:
    """Raises NotServed if no source could have its answer."""
    if read.stats:  # which is quicker to get at than a shape is to hash
        read.stats.name = read.stats.name or _of_shape(read.shape)
        return read.stats.name
    if read.request:
        return (_of_shape if read.shape else _of_shape.__wrapped__)(read.request.shape)
    sql = parsing.alike(read.cacheable.sql)
    return (_of_sql if len(sql) < parsing.SHORT else _of_sql.__wrapped__)(connections[read.using].vendor, sql)


@owned
@lru_cache(maxsize=1024)
def _of_sql(vendor: str, sql: str) -> str:
    return _digest(masking.without_values(vendor, sql))


@owned
@lru_cache(maxsize=MAX_PLANS)
def _of_shape(shape: Shape) -> str:
    return _digest(f"{shape.model._meta.label} {describing.describe(shape)} {describing.results(shape)}")


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()
