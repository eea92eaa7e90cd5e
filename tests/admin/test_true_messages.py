"""The status page and its command say only what holds: of states, of memory, and of what was checked."""

import re
from datetime import UTC, datetime

import pytest
from django.template.defaultfilters import filesizeformat

from django_redis_index import SetIndex, check_drift
from django_redis_index.dashboard import jobs
from django_redis_index.query.verifying import quarantine
from django_redis_index.store import differences, measuring
from django_redis_index.sync import rebuild
from example_project.servers import Redis
from tests.apps.store.models import Product
from tests.support import build, make_products, mirror_of, operating, outages
from tests.support.admin_site import (
    PRODUCTS,
    STATUS,
    act,
    list_only_products,
    open_site,
    run,
    text,
    wait_for_jobs,
)
from tests.support.judge import same
from tests.support.operating import declared, live

OTHER_INDEXES = [SetIndex("tags"), SetIndex("color")]


@pytest.fixture(autouse=True)
def boss(settings, monkeypatch):
    list_only_products(monkeypatch)
    monkeypatch.setattr(jobs, "_REPORT_SECONDS", 0.02)
    return open_site(settings)


def built():
    rows = make_products(12)
    build(Product)
    return rows


def status():
    outcome = operating.run("redis_index_status", "store.Product", "--json")
    return outcome.json()[0] | {"code": outcome.code}


def state():
    found = status()
    return found["state"], found["code"]


def read():
    Product.objects.redis_filter(color="red").count()


def test_a_full_redis_is_ready_only_until_reads_fall_back(boss, own_redis, reads):
    built()
    with outages.full(own_redis):
        read()
        assert (state(), reads[-1]) == (("ready", 0), "redis")
        assert "Redis is full, so it serves this table only until its next write." in text(boss.get(STATUS))
        Product.objects.update(stock=1)
        assert state() == ("redis-full", 1)
        read()
        assert (state(), reads[-1]) == (("redis-full", 1), "redis-error")
        assert "store.Product Redis is full" in text(boss.get(STATUS))
        assert "Redis is full, so SQL answers" in text(boss.get(f"{STATUS}advice/"))
        assert "Redis is full, so nothing was done." in text(run(boss, "check"))
    same(Product.objects.order_by("pk"))
    assert state() == ("ready", 0)


def test_a_redis_that_refuses_every_write_is_not_ready(own_redis):
    built()
    with own_redis.client() as client:
        client.config_set("min-replicas-to-write", 1)
    assert (state(), "NOREPLICAS" in status()["detail"]) == (("redis-error", 1), True)


def test_a_wrong_password_is_named_on_every_view_and_the_memory_is_unknown(boss, configure):
    with Redis("--requirepass", "right") as server:
        configure(URL=server.url.replace("//", "//:mistaken@"), CLUSTER=False)
        for page in [text(boss.get(STATUS)) for _ in range(2)]:
            assert "SQL answers every read until Redis is back." in page
            assert page.count("AuthenticationError") == 1 and "Check the user name and the password" in page
            assert "Memory of the listed mirrorsunknown" in page
            assert "0 bytes" not in page and "mistaken" not in page


def test_memory_that_redis_does_not_tell_is_unknown(boss, own_redis):
    built()
    with own_redis.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-memory")
    assert "Ready 12 0.0 s 0 unknown" in text(boss.get(STATUS))
    assert "Its memory is unknown" in operating.run("redis_index_status", "store.Product").output


def test_in_shadow_a_mirror_is_healthy_and_not_ready(boss, configure):
    built()
    configure(SHADOW=True)
    assert state() == ("shadow", 0)
    page = text(boss.get(STATUS))
    assert "store.Product In shadow 12" in page and "attention" not in page


def test_queries_that_have_differed_are_mentioned(monkeypatch):
    built()
    label = "store.Product"
    quarantine.add(differences.Difference("a", label, (label,), "indexes", "", "", datetime.now(UTC), ""))
    assert (state(), "whose answer has differed" in status()["detail"]) == (("ready", 0), True)
    monkeypatch.setattr(differences, "MAX_SHAPES", 1)
    assert state() == ("differed", 1)


def test_old_copies_are_weighed_and_removed_only_after_a_warning(boss, own_redis):
    built()
    with own_redis.client() as client:
        ours = set(client.scan_iter(f"*{live(Product).id.decode()}*"))
        before = sum(status()["memory"].values())
        with declared(Product, indexes=OTHER_INDEXES):
            build(Product)
            size, old_id = sum(measuring.memory([live(Product)]).values()), live(Product).id.decode()
        assert status()["memory"]["old copies"] == size
        page = text(boss.get(STATUS))
        assert f"mirrors{filesizeformat(before + size)}".replace("\xa0", " ") in page
        assert "Redis also holds 1 old copy, which was built" in page

        question = run(boss, "remove-old")
        assert "One that still runs another will read from SQL" in text(question)
        assert "no copy of its own" not in text(question)
        run(boss, "remove-old", confirmed="yes", copy=mirror_of(Product).store.fingerprint.decode())
        assert status()["other_fingerprints"] == 1

        copy = re.search(r'name="copy" value="(\w+)"', question.text)[1]
        with outages.full(own_redis):
            assert "Removed the old copy of" in text(run(boss, "remove-old", confirmed="yes", copy=copy))
        assert list(client.scan_iter(f"*{old_id}*")) == [] and client.exists(*ours) == len(ours)
    assert "old cop" not in text(boss.get(STATUS))
    same(Product.objects.order_by("pk"))


def test_the_question_says_when_the_old_copy_is_the_one_that_serves(boss):
    built()
    with declared(Product, indexes=[*Product.RedisIndex.indexes, SetIndex("stock")]):
        assert "an old one is answering its reads" in text(run(boss, "remove-old"))


def test_a_full_redis_can_be_rid_of_an_unfinished_rebuild(boss, own_redis):
    built()
    mirror = mirror_of(Product)
    rebuild.begin(mirror, mirror.store.look(), [0])
    with outages.full(own_redis):
        assert "Discarded the unfinished rebuild" in text(run(boss, "discard", confirmed="yes"))
    assert status()["building"] is None


def test_whatever_passes_a_wrong_total_says_that_it_checked_no_totals(boss, shared_redis):
    rows = built()
    board = next(iter(live(Product).layout.boards))
    shared_redis.zincrby(
        live(Product).index[board], 5, shared_redis.zrange(live(Product).index[board], 1, 1)[0]
    )
    assert check_drift(Product)[0].score_faults
    for said in (
        act(boss, "redis_check", rows)[0][1],
        act(boss, "redis_resync", rows[:1])[0][1],
        text(boss.get(f"{PRODUCTS}{rows[0].pk}/redis/")),
        operating.run("redis_index_check_drift", "store.Product", sample=4).output,
    ):
        assert "not checked" in said and "leaderboard totals" in said
    assert "not checked" not in operating.run("redis_index_check_drift", "store.Product", sample=50).output


def test_a_watched_table_is_not_called_clean(boss):
    rows = make_products(3)
    with declared(Product, rows=False):
        build(Product)
        ((level, message),) = act(boss, "redis_check", rows)
        assert (level, message.startswith("Nothing was compared")) == ("info", True)
        assert "nothing to compare" in text(boss.get(f"{PRODUCTS}{rows[0].pk}/redis/"))
        assert "nothing was compared" in operating.run("redis_index_check_drift", "store.Product").output
        assert status()["last_check"] is None
        run(boss, "rebuild")
        wait_for_jobs()
        assert "only watched, so no row was copied" in text(boss.get(STATUS))


def test_a_command_in_a_message_is_code_and_has_no_backticks(boss):
    (row,) = make_products(1)
    run(boss, "check")
    wait_for_jobs()
    page = boss.get(STATUS).text
    assert page.count("<code>manage.py redis_index_reindex store.Product</code>") == 2
    assert "`" not in page + boss.get(f"{PRODUCTS}{row.pk}/redis/").text
