"""A project may change a connection's TIME_ZONE while it runs, as it may change its server."""

from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from django.db import connection
from django.db.models import QuerySet

from tests.apps.store.models import Product
from tests.support import build, make_products
from tests.support.judge import facts


@contextmanager
def connection_in(zone):
    def change(to):
        connection.settings_dict["TIME_ZONE"] = to
        for name in ("timezone", "timezone_name"):
            with suppress(AttributeError):
                delattr(connection, name)
        connection.ensure_timezone()

    change(zone)
    try:
        yield
    finally:
        change(None)


def test_each_zone_reads_datetimes_as_sql_gives_them(long_lease):
    def check():
        served, plain = Product.objects.redis_required(), QuerySet(Product)
        found, expected = (list(each.order_by("pk").values_list("created")) for each in (served, plain))
        assert facts(found) == facts(expected) != facts([])

    product, _ = make_products(2)
    build(Product)
    check()
    with connection_in("Africa/Nairobi"):
        product.created = datetime(2024, 1, 1, 12, tzinfo=UTC)
        product.save()
        check()
    check()
