"""The example site, started by its own command and visited over HTTP."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from copy import copy
from html import unescape
from pathlib import Path
from threading import Barrier
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener
from uuid import uuid4

import pytest
import redis
from django.utils.html import strip_tags
from playwright.sync_api import sync_playwright

from tests.support import ROOT, eventually, need

# The site has servers of its own, so once per suite is enough.
pytestmark = [pytest.mark.slow, pytest.mark.only("sqlite"), pytest.mark.single_redis]
COMMAND = [sys.executable, "-m", "example_project.site"]
PAGES = {
    "": "120 products",
    "shop/": "Page 1 of 10",
    "shop/?page=2&order=-price": "Page 2 of 10",
    "shop/?color__in=red&color__in=blue&price__gte=20&price__lte=200": "Page 1 of",
    "shop/A-1/": "A-1,",
    "shop/?q=WOOL": " wool ",
    "branches/?region=3": "Midlands",
    "branches/near/?latitude=52&longitude=-1&km=200": " km",
    "users/?email=USER3@example.com": "user3, user3@example.com",
    "users/?email=nobody@example.com": "Nobody has this address.",
    "forum/": "Most likes",
    "forum/?category=1&page=2": "Most likes in Cooking",
    "forum/users/user1/": "1st on the forum",
    "diary/": "9:00 booked",
    "flights/": "late flights, worst first",
    "flights/?dest=ord&origin=LGA": "by time",
}


class Site:
    def __init__(self, process):
        self.process, self.said = process, ""
        while "Ctrl-C" not in self.said:
            line = process.stdout.readline()
            assert line, self.said
            self.said += line
        self.url, self.database, self.redis = map(self.value, ("Site:", "Database:", "Redis:"))
        self.opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def another_visitor(self):
        other = copy(self)
        other.opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        return other

    def value(self, label):
        return re.search(rf"{label} +([^\s)]+)", self.said)[1]

    def html(self, path, **form):
        if form:
            form["csrfmiddlewaretoken"] = re.search(r'csrfmiddlewaretoken" value="(\w+)', self.html(path))[1]
        with self.opener.open(self.url + path, urlencode(form).encode() or None, timeout=60) as response:
            return response.read().decode()

    def visit(self, path, **form):
        """The page's text, and who answered each of its reads."""
        html = self.html(path, **form)
        who = re.findall(r'class="who \w+">(\w+)</span></td><td class="number">[\d.]+&nbsp;ms', html)
        return " ".join(unescape(strip_tags(html.split("<footer>")[0])).split()), who

    def from_redis(self, path):
        """Catch-up and the diary's cache may leave a first visit to SQL."""
        return eventually(
            lambda: (seen := self.visit(path)) and set(seen[1]) and "SQL" not in seen[1] and seen[0]
        )

    def sql(self, statement):
        with closing(sqlite3.connect(self.database, timeout=30, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()


@contextmanager
def serving(*options):
    command = [*COMMAND, "--port", "0", "--rows", "120", *options]
    pipes = {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        try:
            yield Site(process)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def site():
    with serving() as running:
        yield running


def test_each_page_is_answered_by_redis_and_says_so(site):
    for path, words in PAGES.items():
        assert words in site.from_redis(path), path


def test_the_cached_page_outlasts_other_rows_changes_and_not_its_own(site):
    def visit(**form):
        text = site.visit("cached/", **form)[0]
        return *re.search(r"£([\d.]+)\. This was rendered at ([\d:.]+)", text).groups(), text

    price, rendered, _ = eventually(lambda: "came from the page cache" in (seen := visit())[2] and seen)
    *after, text = visit(row="other")
    assert after == [price, rendered] and "not this page's row" in text
    assert float(visit(row="own")[0]) == pytest.approx(float(price) + 1)
    site.sql(
        "UPDATE shop_product SET price = 7 WHERE id = (SELECT min(id) FROM shop_product WHERE published)"
    )
    eventually(lambda: visit()[0] == "7.00")


def test_the_shop_counts_as_sql_does_and_keeps_a_ticked_value_that_has_no_rows(site):
    page = site.from_redis("shop/?color__in=red&price__lte=150")
    cheap = "FROM shop_product WHERE price <= 150"
    ((red,),) = site.sql(f"SELECT COUNT(*) {cheap} AND color = 'red'")
    assert f" {red} products " in page
    for color, count in site.sql(f"SELECT color, COUNT(*) {cheap} GROUP BY color"):
        assert f"{color.title()} {count} " in page
    assert 'value="red" checked' in site.html("shop/?color__in=red&price__lte=0")


def test_a_write_by_another_program_shows_up_as_text(site):
    site.from_redis("shop/A-2/")
    site.sql("UPDATE shop_product SET name = '<i>Renamed</i>' WHERE sku = 'A-2'")
    eventually(lambda: "<i>Renamed</i>" in site.from_redis("shop/A-2/"))


def test_a_booking_expires_the_day_for_every_postcode(site):
    here, there = (f"diary/?therapist=2&date=2031-01-01&postcode={each}" for each in (1000, 1100))
    assert "12:00 free 13:00 free" in site.from_redis(there)
    fields = {"therapist": 2, "date": "2031-01-01", "postcode": 1000, "page_token": uuid4()}
    for shown in (there, here):  # a click on a page that was shown for other fields, and its double
        assert "at 12:00, postcode 1000." in site.visit(shown, hour=12, **fields)[0]
    assert "12:00 booked" in site.visit(here)[0]
    page, who = site.visit(there)
    assert ("12:00 booked 13:00 travelling" in page, "SQL" in who) == (True, True)
    for hour, words in ((13, "That hour is not free."), ("noon", "Nothing was booked.")):
        assert words in site.visit(there, hour=hour, **fields | {"postcode": 1100})[0]
    page, _ = site.visit(there, hour=12, **fields | {"date": "2020-01-01"})
    assert "That hour has passed." in page and "12:00 past" in page


@pytest.mark.parametrize(("date", "pages"), [("2031-02-01", 6), ("2031-02-02", 1)])
def test_clicks_at_the_same_moment_make_one_booking_and_only_its_visitor_is_told_so(site, date, pages):
    """Six visitors with one postcode, or six clicks on one page."""
    fields, start = {"therapist": 3, "date": date, "postcode": 1000}, Barrier(6)
    path = f"diary/?{urlencode(fields)}"
    tokens = [re.search(r'page_token" value="([\w-]+)', site.html(path))[1] for _ in range(pages)]

    def click(token):
        visitor = site.another_visitor()
        start.wait(60)
        return visitor.visit(path, **fields, hour=12, page_token=token)[0]

    with ThreadPoolExecutor(6) as pool:
        told = list(pool.map(click, tokens * (6 // pages)))
    assert sum("Booked:" in each for each in told) == 6 // pages
    assert sum("That hour is not free." in each for each in told) == pages - 1
    assert site.sql(f"SELECT hour FROM booking_booking WHERE date = '{date}'") == [(12,)]


def test_a_search_finds_its_words_in_any_order_and_a_color(site):
    ((name, color),) = site.sql("SELECT name, color FROM shop_product WHERE sku = 'A-9'")
    maker, _, category = name.split()
    both = f"FROM shop_product WHERE name LIKE '%{maker}%' AND name LIKE '%{category}%'"
    for search, rows in {
        f"{category}  {maker.lower()}": both,
        f"{color.title()} {maker} {category}": f"{both} AND (color = '{color}' OR name LIKE '%{color}%')",
    }.items():
        path, ((count,),) = f"shop/?{urlencode({'q': search})}", site.sql(f"SELECT COUNT(*) {rows}")
        page = site.from_redis(path)
        assert f" {count} product" in page and name in page and f"{category.title()} {count} " in page
        assert site.html(path).count("TextIndex(") >= 4  # the count, the page and both facets
    assert "Nothing matches." in site.from_redis(f"shop/?q={maker}+zzz")


def test_a_sku_with_a_slash(site):
    site.sql("UPDATE shop_product SET sku = 'A/3', price = 0 WHERE sku = 'A-3'")
    eventually(lambda: "/shop/A/3/" in site.html("shop/"))
    assert "A/3," in site.from_redis("shop/A/3/")


def test_the_forum_has_a_next_page_while_any_list_goes_on(site):
    ((rare,),) = site.sql("SELECT category_id FROM forum_post GROUP BY 1 ORDER BY COUNT(*) LIMIT 1")
    assert "Next" in site.visit(f"forum/?category={rare}")[0]  # for the categories
    assert "Next" not in site.visit(f"forum/?category={rare}&page=2")[0]


def test_the_nearest_branches_are_those_of_sql(site):
    ((name, north, east),) = site.sql("SELECT name, latitude, longitude FROM branches_branch WHERE id = 7")
    assert re.search(
        rf"flies: {name} ?[A-Za-z ]+0.0 km",
        site.from_redis(f"branches/near/?{urlencode({'latitude': north, 'longitude': east})}"),
    )


def test_the_radius_leaves_out_the_branches_beyond_it(site):
    def distances(km):
        page = site.from_redis(f"branches/near/?latitude=53&longitude=-1.5&km={km}")
        return [float(each) for each in re.findall(r"([\d.]+) km", page.partition("flies:")[2])]

    nearest = distances("")
    assert len(nearest) == 10
    assert distances((nearest[2] + nearest[3]) / 2) == nearest[:3]
    assert "No branch is this near." in site.from_redis("branches/near/?latitude=0&longitude=0&km=500")


def test_on_a_phone_no_word_is_broken_and_a_double_click_books_once(site):
    broken_words = """() => [...document.querySelectorAll("td, td *, th")]
        .flatMap(cell => [...cell.childNodes])
        .filter(node => node.nodeType == Node.TEXT_NODE)
        .flatMap(node => [...node.data.matchAll(/\\w+/g)].filter(word => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map(word => word[0]))"""
    too_wide = (
        "[...document.querySelectorAll('html, .scrolls')].some(each => each.scrollWidth > each.clientWidth)"
    )
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        for path in PAGES:
            page.goto(site.url + path)
            assert (page.evaluate(broken_words), page.evaluate(too_wide)) == ([], False), path
        diary = f"{site.url}diary/?therapist=1&date=2031-03-01&postcode=1000"
        page.goto(diary)
        # The first click's answer arrives and leaves its message, but the browser shows only the second's.
        form = page.evaluate("Object.fromEntries(new FormData(document.forms[0]))")
        page.request.post(diary, form=form | {"hour": "12"}, max_redirects=0)
        page.get_by_role("button", name="12:00").click()
        page.get_by_role("button", name="12:00 booked").wait_for()
        (told,) = page.get_by_role("status").all_inner_texts()
        browser.close()
    assert told.startswith("Booked:")


def test_bad_input_gets_a_message_or_a_404(site):
    for path, words in {
        "shop/?price__gte=cheap&page=x": "Enter a number.",
        "shop/?color__in=plaid": "Select a valid choice.",
        "branches/near/?latitude=1&longitude=1&km=-1": "greater than or equal to 0.",
        "forum/?page=500": "The lists end before this page.",
        "users/?email=x": "Enter a valid email address.",
        "diary/?therapist=99&date=soon&postcode=1": "Enter a valid date.",
        "forum/?category=x&page=-1": "Latest posts",
        "flights/?dest=toolong": "at most 3 characters",
    }.items():
        assert words in site.visit(path)[0], path
    for path in ("shop/none/", "forum/users/none/"):
        with pytest.raises(HTTPError, match="404"):
            site.html(path)


def test_the_printed_login_opens_the_admin(site):
    status = "admin/django_redis_index/feed/"
    page, _ = site.visit(f"admin/login/?next=/{status}", username="admin", password=site.value("password"))
    assert page.count("Ready") == 9
    for model in ("shop/product", "forum/post", "flights/flight"):
        assert "as SQL has it" in site.visit(f"admin/{model}/1/redis/")[0]


def test_with_the_toolbar_without_redis_and_once_stopped():
    with serving("--toolbar") as site:
        assert "RedisIndexPanel" in site.html("shop/")
        with redis.Redis.from_url(site.redis, protocol=2) as client:
            os.kill(client.info()["process_id"], signal.SIGKILL)
        for path, words in PAGES.items():
            page, who = site.visit(path)
            assert (words in page, set(who)) == (True, {"SQL"}), path
        site.process.send_signal(signal.SIGTERM)
        assert site.process.wait(60) == 0
    assert not Path(site.database).parent.exists()


def test_it_stops_without_a_warning(capfd):
    with serving() as site:
        for _ in range(2):  # the second visit's counts are not yet in Redis when the process ends
            site.from_redis("shop/")
    assert site.process.returncode == 0
    assert "Redis is away" not in capfd.readouterr().err


def test_a_port_in_use_names_the_fix():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*COMMAND, "--port", str(taken.getsockname()[1])]
        ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, "Choose another with --port." in ended.stderr) == (1, True)
