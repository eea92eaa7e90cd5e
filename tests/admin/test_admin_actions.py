"""The actions that resync and check selected rows."""

import re

import pytest
from django.contrib import admin
from django.db import connection
from django.db.models import Sum
from django.test.utils import CaptureQueriesContext

from django_redis_index import check_drift, signals
from django_redis_index.dashboard import jobs, tasks
from django_redis_index.dashboard.tasks import SelectedRows
from tests.apps.kinds.models import Grouped, Listed, LoudNote, Note
from tests.apps.store.models import Product, Tag
from tests.support import admin_site, build, make_products, mirror_of, redis_client
from tests.support.admin_site import (
    PRODUCTS,
    STATUS,
    act,
    jobs_held,
    open_site,
    spoil,
    staff,
    text,
    wait_for_jobs,
)
from tests.support.judge import same
from tests.support.operating import live

REPAIRED = (
    "Copied 1 row to Redis. Copying alone would have left something wrong, so the whole mirror was repaired."
)
SAME = "No difference from SQL was found."


def only(message, query="database=default&amp;q=store.Product"):
    """A message about some rows says what it has not checked, and where that can be done."""
    rest = "Other rows, leaderboard totals and stray index entries were not checked."
    return f'{message} {rest} <a href="{STATUS}?{query}">Check the whole mirror.</a>'


@pytest.fixture(autouse=True)
def boss(settings):
    return open_site(settings)


@pytest.fixture
def products():
    rows = make_products(30)
    build(Product)
    yield rows
    wait_for_jobs()


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(tasks, "INLINE_ROWS", 5)
    monkeypatch.setattr(tasks, "PAGE_ROWS", 4)
    monkeypatch.setattr(tasks, "BATCH_ROWS", 4)


def test_check_finds_drift_and_resync_mends_only_the_selected_rows(boss, products):
    first, second = products[:2]
    assert act(boss, "redis_check", products[:3]) == [("success", only(f"Checked 3 rows. {SAME}"))]
    spoil(first, "Product 0", "Wrong")
    spoil(second, "Product 1", "Wrong")
    found = f"Checked 2 rows. 1 row differs from SQL (pk {first.pk}). The differences are in name."
    assert act(boss, "redis_check", [first, products[2]]) == [
        ("warning", only(f"{found} Resync the selection to mend that."))
    ]
    assert act(boss, "redis_resync", [first]) == [("success", only("Copied 1 row to Redis."))]
    assert same(Product.objects.filter(pk=first.pk))[0].name == "Product 0"
    assert check_drift(Product)[0].pks == {"stale": [second.pk]}


def test_a_damaged_row_is_found_and_resync_repairs_it(boss, products):
    spoil(products[0], "[", "not JSON")
    ((level, message),) = act(boss, "redis_check", products[:1])
    assert (level, f"1 row differs from SQL (pk {products[0].pk})" in message) == ("warning", True)
    assert act(boss, "redis_resync", products[:1]) == [("success", REPAIRED)]
    assert check_drift(Product)[0].clean


@pytest.mark.parametrize("kind", ["set", "sorted"])
def test_check_finds_a_stray_entry_of_a_selected_row_and_resync_removes_it(boss, products, kind):
    row, other = [each for each in products if each.color == "red"][:2]
    generation, layout = live(Product), mirror_of(Product).layout
    with redis_client() as client:
        if kind == "set":
            facet = next(each for each in layout.facets if each.name == 'SetIndex("color")')
            key = generation.facet_value(facet, facet.column.key("blue"))
            client.sadd(key, row.pk) if client.type(key) == b"set" else client.setbit(key, row.pk, 1)
        else:
            key = next(key for each, key in generation.index.items() if each.name == 'SortedIndex("price")')
            entry = next(e for e in client.zrange(key, 1, -1) if int.from_bytes(e[-4:]) == row.pk)
            client.zadd(key, {b"\x01" + entry: 0})
    assert act(boss, "redis_check", [other]) == [("success", only(f"Checked 1 row. {SAME}"))]
    ((level, message),) = act(boss, "redis_check", [row, other])
    assert (level, f"1 index entry is wrong (pk {row.pk})." in message) == ("warning", True)
    assert act(boss, "redis_resync", [row]) == [("success", REPAIRED)]
    assert check_drift(Product)[0].clean


@pytest.mark.parametrize("large", [False, True])
def test_resync_never_makes_a_total_wrong(boss, products, monkeypatch, large):
    row = next(each for each in products if each.seller_id and each.price % 1)
    totals = dict(Product.objects.values_list("seller").annotate(Sum("price")))
    spoil(row, f"{row.price.normalize()}", f"10{row.price.normalize()}")
    monkeypatch.setattr(tasks, "_INLINE_REPAIR", 10 if large else 100)
    seen = []

    def look(**details):
        seen.append(dict(Product.objects.redis_top("seller", 10, sum="price")))

    signals.rows_synced.connect(look)
    ((level, _),) = act(boss, "redis_resync", [row])
    wait_for_jobs()
    signals.rows_synced.disconnect(look)
    seen.append(dict(Product.objects.redis_required().redis_top("seller", 10, sum="price")))
    assert level == ("info" if large else "success")
    assert len(seen) > 1 and all(each[row.seller_id] == pytest.approx(totals[row.seller_id]) for each in seen)
    assert check_drift(Product)[0].clean


def test_resync_counts_only_what_it_copied(boss):
    rows = [Listed.objects.create(rest=rest) for rest in (0, 1)]
    build(Listed)
    ((level, message),) = act(boss, "redis_resync", rows, "/admin/kinds/listed/")
    assert level == "warning"
    assert message.startswith("Copied 0 rows to Redis. 2 rows do not meet the mirror’s condition, and stay")


def test_select_all_of_a_large_table_returns_before_the_work_is_done(boss, monkeypatch):
    Product.objects.bulk_create(Product(sku=f"A-{at}", name="Right") for at in range(tasks.INLINE_ROWS + 1))
    build(Product)
    last = Product.objects.latest("pk")
    spoil(last, "Right", "Wrong")
    with jobs_held(monkeypatch) as working:
        ((level, message),) = act(boss, "redis_resync", [last], select_across=1)
        assert (level, f'<a href="{STATUS}?database=default&amp;q=store.Product">' in message) == (
            "info",
            True,
        )
        assert working.wait(30)
        assert Product.objects.redis_required().get(pk=last.pk).name == "Wrong"
    assert Product.objects.redis_required().get(pk=last.pk).name == "Right"
    assert re.search(r"Copied 1,001 rows to Redis\..* not checked\. Resync of", text(boss.get(STATUS)))


def test_select_all_keeps_to_the_filter_and_adds_up_its_pages(boss, products, small_pages):
    tag = Tag.objects.earliest("pk")
    tagged = list(tag.products.order_by("pk"))
    for each in (tagged[0], tagged[-1], Product.objects.exclude(tags=tag).first()):
        spoil(each, "Product", "Wrong")
    act(boss, "redis_check", tagged[:1], f"{PRODUCTS}?tags__id__exact={tag.pk}", select_across=1)
    wait_for_jobs()
    job = jobs.latest(mirror_of(Product))
    assert (job.state, job.done, job.total) == ("done", len(tagged), len(tagged))
    assert (job.report.pks, job.report.fields) == ({"stale": [tagged[0].pk, tagged[-1].pk]}, {"name": 2})


def test_a_selection_is_paged_by_key_and_comes_from_sql(products, reads):
    selection = SelectedRows(mirror_of(Product), Product.objects.redis_filter().order_by("-price"))
    with CaptureQueriesContext(connection) as queries:
        pages = list(selection.pages(8))
    assert [pk for page in pages for pk in page] == [each.pk for each in products]
    assert [("LIMIT 8" in each["sql"], "OFFSET" in each["sql"]) for each in queries] == [(True, False)] * 5
    assert reads == []


def test_a_site_without_the_status_page_still_runs_the_job(boss, products, small_pages):
    found = act(boss, "redis_check", products[:1], "/bare/store/product/", select_across=1)
    assert found == [("info", "That is many rows, so it runs in the background.")]
    wait_for_jobs()
    assert jobs.latest(mirror_of(Product)).report.checked == 30


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (Grouped, [{"id": name, "size": size, "rest": 0} for size, name in enumerate(("a/b", "10", "é_?"))]),
        (Listed, [{"rest": rest} for rest in (2, 3, 4)]),
        (LoudNote, [{"title": title} for title in "abc"]),
    ],
    ids=["text keys in partitions", "a condition", "a proxy"],
)
def test_other_kinds_of_model(boss, model, rows):
    rows = [model.objects.create(**each) for each in rows]
    build(mirrored := Note if model is LoudNote else model)
    query = f"database=default&amp;q={mirrored._meta.label}"
    url = f"/admin/kinds/{model._meta.model_name}/"
    assert act(boss, "redis_resync", rows, url) == [("success", only("Copied 3 rows to Redis.", query))]
    assert act(boss, "redis_check", rows, url) == [("success", only(f"Checked 3 rows. {SAME}", query))]


def test_actions_work_under_atomic_requests(boss, products, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    spoil(products[0], "Product", "Wrong")
    assert act(boss, "redis_resync", products[:2]) == [("success", only("Copied 2 rows to Redis."))]
    assert act(boss, "redis_check", products[:2]) == [("success", only(f"Checked 2 rows. {SAME}"))]
    assert "as SQL has it" in text(boss.get(f"{PRODUCTS}{products[0].pk}/redis/"))


@pytest.mark.parametrize("action", ["redis_resync", "redis_check"])
def test_a_mirror_that_was_never_built_says_how_to_build_it(boss, action):
    ((level, message),) = act(boss, action, make_products(1))
    assert (level, "<code>manage.py redis_index_reindex store.Product</code>" in message) == ("error", True)


def test_actions_need_the_permission_and_a_post(products):
    spoil(products[0], "Product", "Wrong")
    editor = staff("change_product", "view_mirrors")
    assert "redis_resync" not in editor.get(PRODUCTS).text
    assert act(editor, "redis_resync", products[:1]) == [("warning", "No action selected.")]
    manager = staff("view_product", "manage_mirrors", username="manager")
    manager.get(PRODUCTS, {"action": "redis_resync", "_selected_action": products[0].pk})
    assert check_drift(Product)[0].stale == 1
    assert act(manager, "redis_resync", products[:1]) == [("success", only("Copied 1 row to Redis."))]


def test_the_models_own_actions_stay(boss, products):
    choices = boss.get(PRODUCTS).context["action_form"].fields["action"].choices
    assert [name for name, _ in choices] == ["", "delete_selected", "restock", "redis_resync", "redis_check"]
    assert type("Off", (admin_site.PlainAdmin,), {"actions": None})(Product, admin.site).actions is None


def test_the_mixin_on_a_model_that_is_not_mirrored_fails_the_system_check():
    assert admin_site.ProductAdmin(Product, admin_site.site).check() == []
    (error,) = admin_site.PlainAdmin(Tag, admin_site.site).check()
    assert (error.id, "store.Tag is not mirrored" in error.msg) == ("django_redis_index.E100", True)
