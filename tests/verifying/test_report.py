"""The one report on the comparisons: as text, as JSON, in the admin, and by its exit code."""

import re
from collections import Counter

import pytest
from django.http import HttpResponse

from django_redis_index import read_scope
from django_redis_index.adviser import evidence as weighing
from django_redis_index.store import tallies
from django_redis_index.store.tallies import Listed, ListedRoute
from django_redis_index.sync import tally
from tests.apps.press.models import Book
from tests.support.admin_site import STATUS, open_site, spoil, staff, text
from tests.support.press import in_scope
from tests.support.verifying import advise, evidence

pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.redis_index(SHADOW=True)]
ADVICE = f"{STATUS}advice/"


def browse(times):
    for _ in range(times):
        with read_scope():
            (
                Book.objects.get(pk=2),
                Book.objects.count(),
                Book.objects.first(),
                Book.objects.order_by("?").first(),
            )


def differ():
    spoil(Book.objects.get(pk=1), "book 1", "hush")
    in_scope(lambda: Book.objects.get(pk=1, title__in=["hush", "book 1"]))


def test_the_verdict_goes_from_nothing_to_switching_on(configure, monkeypatch):
    monkeypatch.setattr(weighing, "ENOUGH", 300)
    tally.counters.clear()  # of the statements that built the mirrors
    assert evidence()["verdict"] == "not-compared"
    assert advise().output.startswith("Verdict: No read was compared")
    browse(2)
    assert evidence()["verdict"] == "too-early"
    browse(98)
    found, (code, printed, _) = evidence(), advise()
    assert (found["verdict"], found["shadow"], found["compared_reads"], code) == ("agrees", True, 300, 0)
    assert (found["served_share"], found["differences"]) == (0.75, [])
    assert 200 < found["saved_statements"] <= 300
    assert found["bytes"] > 1000
    assert printed.startswith("Verdict: No difference from SQL was found in 300 reads.")
    assert re.search(r"Reads that would be served: +75.0%", printed)
    assert "400 reads in the last day, as they would be without SHADOW" in printed

    configure(VERIFY=0)
    assert "no more are compared" in evidence()["summary"]
    configure(VERIFY=1)
    tallies.add({"own_microseconds": 10**9, "requests": 1}, [])
    assert "pages would be no faster" in evidence()["summary"]
    assert "ms for each of" not in advise().output  # no request has made these reads
    tallies.add({"own": 300}, [])
    assert evidence()["verdict"] == "no-gain"


def test_a_site_that_does_not_compare_is_told_how_to(configure):
    configure(SHADOW=False)
    browse(1)
    assert 'Set REDIS_INDEX["SHADOW"] to True' in advise().output
    configure(SHADOW=True, VERIFY=0)
    assert "No request takes part" in advise().output


def test_each_shape_saves_what_its_own_comparisons_took():
    slow = {"indexes": 10, "timed": 1, "timed_microseconds": 1_000_000}
    quick = {"memory": 1000, "timed": 9, "timed_microseconds": 9000}
    totals = Counter(slow) + Counter(quick) + Counter(compared=10, remembered=10, own_microseconds=500_000)
    totals += Counter(requests=100, rehearsed=2, rehearsed_microseconds=200_000)
    tallies.add(totals, [(Listed("press.Book", "slow"), slow), (Listed("press.Book", "quick"), quick)])
    tallies.add({"hit": 30}, [(ListedRoute("", "hit"), {"requests": 30})], of_pages=True)
    found = evidence()
    sql = 10 + 1 + 10 * 0.1009  # the rest go by the mean
    assert found["saved_sql_seconds"] == pytest.approx(sql)
    assert found["saved_page_seconds"] == pytest.approx(sql - 0.5)
    assert found["saved_rendering_seconds"] == pytest.approx(3)
    assert "11.51 s by the reads, and 3.00 s by the page cache; 145.1 ms for each of 100" in advise().output


def test_a_page_is_timed_on_both_sides(site):
    site.serve(lambda request: HttpResponse(Book.objects.count()))
    for _ in range(4):
        site.get()
    found = evidence()
    assert (found["requests"], found["compared_pages"], found["saved_sql_seconds"] > 0) == (4, 2, True)


def test_a_difference_can_be_pasted_into_a_bug_report(alarms, caplog):
    differ()
    as_json, as_text = advise("--json"), advise()
    assert (as_json.code, as_text.code, as_text.error) == (1, 1, "1 shape differed from SQL.")
    found = as_json.json()["evidence"]
    (difference,) = found["differences"]
    assert (found["verdict"], difference["model"], difference["source"]) == (
        "differs",
        "press.Book",
        "indexes",
    )
    assert re.fullmatch(
        r"SELECT .* FROM .press_book. WHERE .* = \? AND .* IN \(\?\)\) LIMIT \?", difference["sql"]
    )
    assert re.search(r"build \w{8}\), Django \d.*, Python 3.*(SQLite|SQL|MariaDB) \d", difference["software"])
    (alarm,) = alarms
    assert (alarm["sender"], alarm["using"], alarm["shape"]) == (Book, "default", difference["shape"])
    assert alarm["report"] in caplog.text
    for told in (as_json.output, as_text.output, caplog.text, repr(alarm)):
        assert not re.search("hush|book 1", told)


def test_a_release_does_not_wipe_out_what_was_found(monkeypatch):
    monkeypatch.setattr(weighing, "ENOUGH", 3)
    hour = tallies._this_hour()
    browse(2), differ(), advise("--release", "all")
    found = evidence()
    assert (found["verdict"], advise().code) == ("too-early", 0)
    assert (
        "has been released. No difference from SQL was found in 0 reads from that time on" in found["summary"]
    )
    monkeypatch.setattr(tallies, "_this_hour", lambda: hour + 2)
    browse(2)
    assert evidence()["verdict"] != "too-early"


def test_it_is_reported_without_a_tally_too(configure):
    configure(TALLY=False)
    assert advise()[0] == 0
    differ()
    code, printed, _ = advise()
    assert (code, "press.Book.title" in printed) == (1, True)


def test_the_admin_shows_it_and_releases_the_shape(settings, alarms):
    client = open_site(settings)
    browse(1), differ(), tally.flush()
    shape = alarms[0]["shape"]
    shown = text(client.get(ADVICE))
    for part in (
        "have differed from SQL",
        "Reads compared 4 during 1 hour",
        "Reads that would be served",
        shape,
    ):
        assert part in shown
    assert "hush" not in shown
    assert "SHADOW is on" in text(client.get(STATUS, {"q": "press.Shop"}))

    viewer = staff("view_mirrors")
    assert "Serve this query again" not in text(viewer.get(ADVICE))
    assert viewer.post(f"{STATUS}release/", {"shape": shape}).status_code == 403
    assert client.get(f"{STATUS}release/", {"shape": shape}).status_code == 405
    for message in ("will be served again", "not left to SQL any more"):
        shown = text(client.post(f"{STATUS}release/", {"shape": shape}, follow=True))
        assert (message in shown, "No difference from SQL" in shown) == (True, True)
