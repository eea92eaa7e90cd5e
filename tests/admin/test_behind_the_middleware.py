"""The admin and the pages on a site that is served from Redis, under WSGI and ASGI, with two databases."""

import pytest
from asgiref.sync import async_to_sync
from django.db import connections
from django.test import AsyncClient

from django_redis_index import check_drift
from django_redis_index.dashboard import jobs
from tests.apps.store.models import Product
from tests.support import admin_site, build, make_products
from tests.support.admin_site import (
    PRODUCTS,
    STATUS,
    act,
    list_only_products,
    open_site,
    spoil,
    text,
    wait_for_jobs,
)
from tests.support.pages import FIRST, LAST


class ThroughASGI:
    def __init__(self, cookies):
        client = AsyncClient()
        client.cookies = cookies
        self.get, self.post = async_to_sync(client.get), async_to_sync(client.post)


@pytest.fixture(params=["wsgi", "asgi"])
def boss(request, settings, configure, monkeypatch):
    settings.MIDDLEWARE = [FIRST, *settings.MIDDLEWARE, LAST]
    configure(PATHS={"*": {"cache": 60}}, RELEASE="one")
    for alias in ("default", "other"):
        monkeypatch.setitem(connections[alias].settings_dict, "ATOMIC_REQUESTS", True)
    list_only_products(monkeypatch)
    monkeypatch.setattr(jobs, "_REPORT_SECONDS", 0.02)
    client = open_site(settings)
    return ThroughASGI(client.cookies) if request.param == "asgi" else client


@pytest.mark.parametrize("root", [STATUS, "/redis/"])
def test_the_buttons_work_on_the_chosen_database_and_lead_back_to_it(boss, root):
    for alias in ("default", "other"):
        rows = make_products(5, alias)
        build(Product, using=alias)
    spoil(rows[0], "Product", "Wrong", "other")
    query = "?database=other&q=prod"
    for job, outcome in (("check", "1 row differs"), ("repair", "Repaired."), ("rebuild", "Copied 5 rows")):
        assert boss.post(f"{root}run/{query}", {"job": job, "mirror": "store.Product"}).url == root + query
        wait_for_jobs()
        assert outcome in text(boss.get(root + query))
    assert "by admin" not in text(boss.get(root))
    assert boss.get(f"{root}advice/").status_code == 200
    assert check_drift(Product, using="other")[0].clean


@pytest.mark.parametrize("alias", ["default", "other"])
def test_a_row_that_redis_lacks_can_be_compared_checked_and_resynced(boss, monkeypatch, alias):
    rows = make_products(5, alias)
    build(Product, using=alias)
    monkeypatch.setattr(admin_site.ProductAdmin, "get_queryset", lambda *args: Product.objects.using(alias))
    spoil(rows[0], "[", None, alias)
    assert "Redis lacks this row" in text(boss.get(f"{PRODUCTS}{rows[0].pk}/redis/"))
    assert "1 row is missing from Redis" in act(boss, "redis_check", rows[:1])[0][1]
    assert act(boss, "redis_resync", rows[:1])[0][0] == "success"
    assert "as SQL has it" in text(boss.get(f"{PRODUCTS}{rows[0].pk}/redis/"))


def test_the_comparison_takes_its_row_from_sql(boss):
    (row,) = make_products(1)
    build(Product)
    spoil(row, "A-0", "Wrong")
    assert "<h1>SQL and Redis: A-0</h1>" in boss.get(f"{PRODUCTS}{row.pk}/redis/").text
