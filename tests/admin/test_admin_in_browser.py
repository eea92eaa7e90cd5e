"""The admin as a person uses it, in headless Chromium."""

from contextlib import contextmanager
from threading import Thread

import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from playwright.sync_api import expect, sync_playwright

from django_redis_index import SetIndex, check_drift
from django_redis_index.dashboard import tasks
from django_redis_index.sync import tally
from tests.apps.store.models import Product
from tests.support import build, make_products, need
from tests.support.admin_site import STATUS, jobs_held, list_only_products, open_site, spoil
from tests.support.judge import same
from tests.support.operating import declared

pytestmark = pytest.mark.slow

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_LOOK = "each => [getComputedStyle(each).color, getComputedStyle(each).backgroundColor]"


@pytest.fixture
def url(settings):
    open_site(settings)
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        server.set_app(StaticFilesHandler(WSGIHandler()))
        Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def logged_in(url):
    """A page at the admin index. Playwright runs an event loop, so the ORM cannot be used in the block."""
    chromium, errors = need("chromium"), []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = browser.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{url}/admin/")
        page.get_by_label("Username").fill("admin")
        page.locator("#id_password").fill("password")
        page.get_by_role("button", name="Log in").click()
        yield page
        browser.close()
    assert errors == []


def choose(page, action):
    page.locator("select[name=action]").select_option(label=action)
    page.locator("button[name=index]").click()


def test_finding_and_mending_drift_with_the_actions_and_the_status_page(url, monkeypatch):
    products = make_products(25)
    build(Product)
    spoil(products[-1], "Product", "Wrong")
    spoil(products[0], "Product", "Wrong")  # not on the changelist's first page
    list_only_products(monkeypatch)
    monkeypatch.setattr(tasks, "INLINE_ROWS", 10)

    with logged_in(url) as page:
        page.get_by_role("link", name="Products", exact=True).click()
        page.get_by_role("link", name="A-24", exact=True).click()
        page.get_by_role("link", name="Compare with Redis").click()
        expect(page.locator("tr.differs")).to_have_text(['name differs "Product 24" "Wrong 24"'])

        page.locator(".breadcrumbs").get_by_role("link", name="Products").click()
        for action, message in (
            (
                "Check selected products against Redis",
                f"Checked 1 row. 1 row differs from SQL (pk {products[-1].pk}).",
            ),
            ("Resync selected products to Redis", "Copied 1 row to Redis."),
        ):
            page.locator(f".action-select[value='{products[-1].pk}']").check()
            choose(page, action)
            expect(page.locator(".messagelist")).to_contain_text(message)

        mirror = page.locator("[id='store.Product']")
        with jobs_held(monkeypatch):
            page.wait_for_load_state()
            page.locator("#action-toggle").check()
            page.get_by_text("Select all 25 products").click()
            choose(page, "Check selected products against Redis")
            page.get_by_role("link", name="See its progress.").click()
            expect(mirror.locator("output")).to_have_text("25 of 25 rows")
            expect(mirror.locator("progress")).to_have_attribute("value", "25")
            expect(mirror.get_by_role("button")).to_have_text(["Stop"])
        # The page reloads by itself.
        expect(mirror).to_contain_text(f"Checked 25 rows. 1 row differs from SQL (pk {products[0].pk}).")

        for button, outcome in (
            ("Repair", "Repaired."),
            ("Rebuild", "Copied 25 rows"),
            ("Check", "No difference"),
        ):
            mirror.get_by_role("button", name=button).click()
            expect(mirror.locator("output.good")).to_contain_text(outcome)
        mirror.locator("summary").click()
        expect(mirror.get_by_text('SortedIndex("price")')).to_be_visible()

        looks = []
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            looks.append(page.locator("body").evaluate(_LOOK))
            assert mirror.locator("output").evaluate(_LOOK)[0] == looks[-1][0]
        assert looks[0] != looks[1]

    assert check_drift(Product)[0].clean
    same(Product.objects.order_by("pk"))


def test_the_pages_fit_a_phone_with_every_mirror_listed(url):
    make_products(25)
    build(Product)
    list(Product.objects.redis_filter(stock=3, name="x").order_by("created")[:5])
    tally.flush()
    overflowing = """() => [...document.querySelectorAll("#content-main :is(button,td,th,p,code,li,dd)")]
        .filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.innerText)"""
    with logged_in(url) as page:
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(url + STATUS)
        expect(page.locator(".mirrors tbody").last).to_contain_text(
            "Ready"
        )  # those that need attention come first
        expect(page.locator("tbody code").first).to_contain_text("manage.py redis_index_reindex")
        assert page.locator("tbody").count() > 20 and page.evaluate(overflowing) == []
        page.get_by_role("searchbox", name="Model").fill("store.prod")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".mirrors tbody")).to_have_count(1)
        page.locator(".mirrors summary").click()
        expect(page.locator(".mirrors dd").last).to_be_visible()
        assert page.evaluate(overflowing) == []
        page.get_by_role("link", name="Traffic and advice").click()
        expect(page.get_by_text("Add an index to store.Product")).to_be_visible()
        assert page.evaluate(overflowing) == []


def test_the_pages_outside_the_admin_follow_a_job_ask_before_removing_and_have_both_themes(url, monkeypatch):
    make_products(25)
    with declared(Product, indexes=[SetIndex("tags")]):
        build(Product)
    list_only_products(monkeypatch)
    with logged_in(url) as page:
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(f"{url}/redis/")
        page.get_by_role("button", name="Rebuild").click()
        expect(page.locator("output.good")).to_have_text("Copied 25 rows to Redis.")
        page.get_by_role("button", name="Remove…").click()
        page.get_by_role("link", name="No, take me back").click()
        page.get_by_role("button", name="Remove…").click()
        page.get_by_role("button", name="Yes, remove").click()
        expect(page.locator(".messagelist .success")).to_contain_text("Removed the old copy")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        light = page.locator("body").evaluate(_LOOK)
        page.emulate_media(color_scheme="dark")
        assert all(map(str.__ne__, page.locator("body").evaluate(_LOOK), light))
