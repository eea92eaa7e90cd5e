"""The status page, and the jobs that it starts."""

import re

import msgspec
import pytest
from django.db import connection

from django_redis_index import check_drift
from django_redis_index.dashboard import jobs, tasks
from django_redis_index.store.job_records import JobSlot
from django_redis_index.store.keys import head_prefix
from django_redis_index.sync import rebuild
from django_redis_index.sync.status import status
from tests.apps.store.models import Product
from tests.support import build, eventually, make_products, mirror_of, operating, outside
from tests.support.admin_site import (
    PRODUCTS,
    STATUS,
    act,
    jobs_held,
    list_only_products,
    open_site,
    run,
    spoil,
    staff,
    text,
    wait_for_jobs,
)
from tests.support.judge import same

PROGRESS = f"{STATUS}job/?mirror=store.Product"


@pytest.fixture(autouse=True)
def boss(settings, monkeypatch):
    list_only_products(monkeypatch)
    monkeypatch.setattr(jobs, "_REPORT_SECONDS", 0.02)
    yield open_site(settings)
    wait_for_jobs()


@pytest.fixture
def products():
    rows = make_products(12)
    build(Product)
    return rows


def after(client, job, query=""):
    run(client, job, query=query)
    wait_for_jobs()
    return text(client.get(STATUS + query))


def test_every_mirror_is_listed_and_the_admin_index_links_to_the_page(boss, monkeypatch):
    monkeypatch.undo()
    for site in ("admin", "default"):
        link = f"/{site}/django_redis_index/feed/"
        assert f'href="{link}"' in boss.get(f"/{site}/").text
    shown = text(boss.get(link))
    assert all(f"store.{name} Not built" in shown for name in ("Category", "Product", "Seller"))


def test_shows_rows_lag_backlog_and_memory_per_index(boss, products):
    shown = text(boss.get(STATUS)).replace("&quot;", '"')
    assert "store.Product Ready 12 0.0 s 0 " in shown
    for name in ("Rows", "Primary key", *map(repr, Product.RedisIndex.indexes)):
        assert re.search(rf"{re.escape(name)} ?[1-9][\d.]* (bytes|KB)", shown), name
    outside("UPDATE store_product SET stock = 99 WHERE sku IN ('A-1', 'A-2')")
    status = boss.get(STATUS).context["entries"][0]["status"]
    assert status.backlog >= 2
    assert status.lag > 0
    assert re.search(rf"Ready 12 [\d.]+ s {status.backlog} ", text(boss.get(STATUS)))


def test_check_then_repair(boss, products):
    spoil(products[3], "Product", "Wrong")
    shown = after(boss, "check")
    assert f"Checked 12 rows. 1 row differs from SQL (pk {products[3].pk})." in shown
    assert "The differences are in name. Press Repair to mend that. Check by admin" in shown
    assert "Drift 0 minutes ago" in shown
    assert "Repaired 0 minutes ago" in after(boss, "repair")
    same(Product.objects.order_by("pk"))
    assert "Clean 0 minutes ago" in after(boss, "check")


def test_rebuild_builds_a_mirror_for_the_first_time(boss):
    make_products(12)
    assert "Not built" in text(boss.get(STATUS))
    shown = after(boss, "rebuild")
    assert "Ready 12" in shown
    assert "Copied 12 rows to Redis. Rebuild by admin" in shown
    assert len(same(Product.objects.order_by("price"))) == 12


def test_a_running_job_shows_progress_keeps_out_a_second_and_can_be_stopped(boss, products, monkeypatch):
    with jobs_held(monkeypatch):
        run(boss, "rebuild")
        eventually(lambda: boss.get(PROGRESS).json()["done"])
        progress = {"running": True, "done": 12, "total": 12, "outcome": "12 of 12 rows"}
        assert boss.get(PROGRESS).json() == progress
        assert f"A job is running on {mirror_of(Product)}." in text(run(boss, "check"))
        same(Product.objects.order_by("pk"))
        assert "Stopped before its end. Rebuild by admin" in after(boss, "stop")
    assert "Copied 12 rows to Redis." in after(boss, "rebuild")
    assert check_drift(Product)[0].clean


def test_a_job_runs_until_its_slot_is_free_and_is_lost_with_its_process(boss, products, shared_redis):
    base = mirror_of(Product).store.base
    slot = JobSlot(base)
    assert slot.take()
    slot.report(msgspec.json.encode(jobs.Job("check", "admin", state="done")))
    assert boss.get(PROGRESS).json()["running"]
    slot.report(msgspec.json.encode(jobs.Job("check", "admin")))
    lock = head_prefix(base, 0) + b"job-lock"
    assert shared_redis.ttl(lock) > 0
    shared_redis.delete(lock)
    assert "Its web process ended" in text(boss.get(STATUS))
    assert "No difference from SQL was found." in after(boss, "check")


def test_a_job_that_crashes_is_logged_and_frees_its_slot(boss, products, monkeypatch, caplog):
    monkeypatch.setitem(tasks.OF_A_MIRROR, "repair", lambda mirror, progress: 1 / 0)
    assert "Failed: An unexpected ZeroDivisionError was raised." in after(boss, "repair")
    assert "ZeroDivisionError: division by zero" in caplog.text
    assert "No difference from SQL was found." in after(boss, "check")


def test_another_database_has_its_own_mirror_and_jobs(boss, products):
    make_products(3, "other")
    assert "Copied 3 rows to Redis." in after(boss, "rebuild", "?database=other")
    assert len(same(Product.objects.using("other").order_by("pk"))) == 3
    assert "Copied" not in text(boss.get(STATUS))


def test_jobs_work_under_atomic_requests(boss, products, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert "Copied 12 rows to Redis." in after(boss, "rebuild")


@pytest.mark.only("postgresql")
def test_a_job_does_not_stray_to_the_tenant_that_a_new_connection_has(boss, products, monkeypatch):
    # Or this process would go on asking for the search path in later tests.
    tables = (
        "store_product",
        "store_product_tags",
        *(f"django_redis_index_{t}" for t in ("feed", "change", "batch")),
    )
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA admin_tenant")
        try:
            for table in tables:
                cursor.execute(f"CREATE TABLE admin_tenant.{table} (LIKE {table} INCLUDING ALL)")
            cursor.execute("SET search_path = admin_tenant, public")
            assert "Failed: A new connection leads to another tenant." in after(boss, "rebuild")
        finally:
            cursor.execute("RESET search_path")
            cursor.execute("DROP SCHEMA admin_tenant CASCADE")


def test_text_from_users_is_escaped(products, monkeypatch):
    found = tasks.Report("", checked=1, stale=1, pks={"stale": ["<i>pk</i>"]})
    monkeypatch.setitem(tasks.OF_A_MIRROR, "check", lambda mirror, progress: found)
    client = staff("manage_mirrors", username="<i>user</i>")
    after(client, "check")
    shown = client.get(STATUS).text
    assert "<i>" not in shown
    assert "(pk &lt;i&gt;pk&lt;/i&gt;)" in shown
    assert "Check by &lt;i&gt;user&lt;/i&gt;" in shown


def test_the_pages_are_closed_without_a_permission(client, products):
    editor = staff("change_product")
    assert STATUS not in editor.get("/admin/").text
    for url in (STATUS, PROGRESS):
        assert editor.get(url).status_code == 403
        assert client.get(url).url.startswith("/admin/login/")
    viewer = staff("view_mirrors", username="viewer")
    assert STATUS in viewer.get("/admin/").text
    assert "Ready" in text(viewer.get(STATUS))
    assert 'name="job"' not in viewer.get(STATUS).text
    for job in ("check", "repair", "rebuild", "stop"):
        assert run(viewer, job).status_code == 403
    assert jobs.latest(mirror_of(Product)) is None


def test_a_job_needs_a_post_with_a_csrf_token(products):
    client, data = (
        staff("manage_mirrors", enforce_csrf_checks=True),
        {"job": "check", "mirror": "store.Product"},
    )
    assert client.get(f"{STATUS}run/", data).status_code == 405
    assert client.post(f"{STATUS}run/", data).status_code == 403
    assert jobs.latest(mirror_of(Product)) is None
    token = client.get(STATUS).context["csrf_token"]
    assert client.post(f"{STATUS}run/", data | {"csrfmiddlewaretoken": str(token)}).url == STATUS
    assert jobs.latest(mirror_of(Product)).kind == "check"


def test_bad_requests_are_turned_down(boss):
    assert run(boss, "flush").status_code == 400
    assert run(boss, "check", "store.Tag").status_code == 404
    for path in ("?database=nowhere", "job/", "add/", "store.Product/change/", "store.Product/delete/"):
        assert boss.get(STATUS + path).status_code == 404


def test_a_disabled_index_says_so_and_offers_no_jobs(boss, configure):
    configure(ENABLED=False)
    response = boss.get(STATUS)
    assert "store.Product Disabled" in text(response)
    assert 'name="job"' not in response.text


def test_every_page_renders_while_redis_is_down(boss, own_redis, products):
    own_redis.kill()
    assert "store.Product Redis is unavailable" in text(boss.get(STATUS))
    assert boss.get(PROGRESS).json()["running"] is None
    assert "Redis failed a moment ago" in text(boss.get(f"{PRODUCTS}{products[0].pk}/redis/"))
    assert "A-0" in text(boss.get(f"{PRODUCTS}{products[0].pk}/change/"))
    for job in ("check", "stop"):
        assert [each.level_tag for each in run(boss, job).context["messages"]] == ["error"]
    for action in ("redis_check", "redis_resync"):
        ((level, message),) = act(boss, action, products[:1])
        assert (level, "Redis failed a moment ago" in message) == ("error", True)


def test_a_partial_copy_is_weighed_and_can_be_resumed_or_discarded(boss, products, shared_redis):
    def interrupt():
        mirror = mirror_of(Product)
        rebuild.begin(mirror, mirror.store.look(), [0])
        rebuild.fill_page(mirror, [mirror.store.look()[0].next], b"", lambda rows: None)

    before, keys = status(mirror_of(Product)).memory, set(shared_redis.scan_iter("*:rows"))
    interrupt()
    assert sum(status(mirror_of(Product)).memory.values()) > 1.8 * sum(before.values())
    page = text(boss.get(STATUS))
    assert "Unfinished rebuild" in page and "Rebuild resumes it" in page and "`" not in page
    assert "Discard the unfinished rebuild of" in text(run(boss, "discard"))
    assert set(shared_redis.scan_iter("*:rows")) > keys
    page = text(run(boss, "discard", confirmed="yes"))
    assert "Discarded the unfinished rebuild" in page and "Discard…" not in page
    assert set(shared_redis.scan_iter("*:rows")) == keys
    interrupt()
    assert (
        "partial copy"
        in operating.run("redis_index_remove", "store.Product", old=True, interactive=False).output
    )
    assert set(shared_redis.scan_iter("*:rows")) == keys
    assert len(same(Product.objects.order_by("pk"))) == 12


def test_a_rebuild_takes_the_verdict_on_the_old_copy_away(boss, products):
    spoil(products[0], "Product", "Wrong")
    assert "Drift 0 minutes" in after(boss, "check")
    assert "Drift 0 minutes" not in after(boss, "rebuild")
