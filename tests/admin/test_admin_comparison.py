"""The page that shows a row in SQL and in Redis."""

import pytest
from django.contrib.admin.utils import quote
from django.urls import reverse

from tests.apps.kinds.models import Grouped, Listed, Note
from tests.apps.store.models import Category, Product
from tests.support import admin_site, build
from tests.support.admin_site import PRODUCTS, open_site, spoil, staff, text


@pytest.fixture(autouse=True)
def boss(settings):
    return open_site(settings)


@pytest.fixture
def product():
    row = Product.objects.create(sku="A-1", name="Hat", stock=4711, category=Category.objects.create())
    build(Product)
    return row


def url(row):
    return reverse(f"staff:{row._meta.app_label}_{row._meta.model_name}_redis", args=[quote(row.pk)])


def test_shows_each_field_and_marks_those_that_differ(boss, product):
    assert "Redis has this row as SQL has it." in text(boss.get(url(product)))
    spoil(product, "Hat", "Cap")
    page = text(boss.get(url(product))).replace("&quot;", '"')
    assert "Redis and SQL differ." in page
    assert 'sku "A-1" "A-1" name differs "Hat" "Cap" color null null' in page
    assert page.count(" differs ") == 1


@pytest.mark.parametrize("damage", [None, "not JSON"])
def test_a_missing_or_damaged_copy(boss, product, damage):
    spoil(product, "[", damage)
    assert "Redis lacks this row, or its copy is damaged." in text(boss.get(url(product)))


def test_a_row_outside_the_condition(boss):
    row = Listed.objects.create(rest=0)
    build(Listed)
    assert "Redis rightly lacks it" in text(boss.get(url(row)))


def test_a_mirror_that_was_never_built(boss):
    assert "manage.py redis_index_reindex" in text(boss.get(url(Product.objects.create())))


def test_a_text_key_with_characters_that_urls_use(boss):
    row = Grouped.objects.create(id="a/redis/?_#", rest=0)
    build(Grouped)
    assert f'href="{url(row)}"' in boss.get(url(row).removesuffix("redis/") + "change/").text
    assert "as SQL has it" in text(boss.get(url(row)))


def test_stored_text_is_escaped(boss):
    row = Product.objects.create(sku="<i>sku</i>", name="<i>sql</i>")
    build(Product)
    spoil(row, "sql", "redis")
    page = boss.get(url(row)).text
    assert "<i>" not in page
    assert all(f"&lt;i&gt;{word}&lt;/i&gt;" in page for word in ("sku", "sql", "redis"))


def test_fields_kept_out_of_redis_are_not_shown(boss):
    row = Note.objects.create(title="Open", body="Deferred", password="Secret")
    build(Note)
    page = text(boss.get(url(row)))
    assert [word in page for word in ("Open", "Deferred", "Secret")] == [True, False, False]


def test_only_a_superuser_sees_values_that_the_change_form_hides(boss, product):
    spoil(product, ",4711,", ",4712,")
    response = staff("view_product", "view_mirrors").get(url(product))
    assert "stock differs Hidden, as on the change form" in text(response)
    assert [each["field"] for each in response.context["fields"] if "sql" not in each] == ["stock"]
    assert "stock differs 4711 4712" in text(boss.get(url(product)))


@pytest.mark.parametrize(
    ("permissions", "status"),
    [
        (["change_product"], 403),
        (["manage_mirrors"], 403),
        (["view_product", "view_mirrors"], 200),
        (["change_product", "manage_mirrors"], 200),
    ],
)
def test_needs_permission_for_both_the_model_and_the_mirrors(product, permissions, status):
    client = staff(*permissions)
    assert client.get(url(product)).status_code == status
    assert (url(product) in client.get(f"{PRODUCTS}{product.pk}/change/").text) == (status == 200)


def test_rows_that_the_admin_does_not_list_are_not_found(boss, product, monkeypatch):
    assert boss.get(f"{PRODUCTS}nonsense/redis/").status_code == 404
    monkeypatch.setattr(admin_site.ProductAdmin, "get_queryset", lambda *args: Product.objects.none())
    assert boss.get(url(product)).status_code == 404


def test_the_change_form_keeps_its_own_template_and_tools(boss, product, monkeypatch, settings):
    own = '{% extends "admin/change_form.html" %}{% block form_top %}Our own words{% endblock %}'
    loaders = [
        ("django.template.loaders.locmem.Loader", {"own.html": own}),
        "django.template.loaders.app_directories.Loader",
    ]
    (engine,) = settings.TEMPLATES
    settings.TEMPLATES = [engine | {"APP_DIRS": False, "OPTIONS": engine["OPTIONS"] | {"loaders": loaders}}]
    monkeypatch.setattr(admin_site.ProductAdmin, "change_form_template", "own.html")
    page = text(boss.get(f"{PRODUCTS}{product.pk}/change/"))
    assert all(words in page for words in ("Our own words", "Compare with Redis", "History"))
    assert "Compare with Redis" not in text(boss.get(f"{PRODUCTS}add/"))
