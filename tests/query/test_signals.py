"""What the signals say, and that they cost nothing and break nothing."""

import asyncio
import os
import re
from time import perf_counter

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_redis_index import NotServed, signals
from django_redis_index.query.planning.plan import Plan
from tests.apps.store.models import Product
from tests.support import ROOT, build, make_products, mirror_of, outside
from tests.support.judge import same

#: The tests of pages and of cache groups have the others.
SIGNALS = {
    name: getattr(signals, name) for name in signals.__all__ if name.startswith(("read", "rebuild", "rows"))
}
MANUAL = (ROOT / "docs/monitoring.md").read_text("utf-8")


@pytest.fixture
def products():
    rows = make_products(12)
    build(Product)
    return rows


@pytest.fixture
def heard():
    """Each signal about products, as (name, arguments). Its arguments must be those of the manual."""
    found, names = [], {signal: name for name, signal in SIGNALS.items()}

    def note(signal, sender, **arguments):
        found.append((names[signal], arguments))

    for signal in names:
        signal.connect(note, sender=Product)
    yield found
    for signal in names:
        signal.disconnect(note, sender=Product)
    for name, arguments in found:
        (listed,) = re.findall(rf"^\| `{name}` \|.*\|(.*)\|$", MANUAL, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", listed)) == arguments.keys()


def only(heard, name):
    return [arguments for each, arguments in heard if each == name]


def test_a_served_read_gives_its_plan_and_time(products, heard):
    started = perf_counter()
    assert Product.objects.redis_required().get(sku="A-1") == products[1]
    (read,) = only(heard, "read_served")
    assert 0 < read["duration"] < perf_counter() - started
    assert (read["using"], read["queryset"].model) == ("default", Product)
    assert 'UniqueIndex("sku")' in read["plan"]
    assert only(heard, "read_fell_back") == []


def test_a_fallback_gives_its_reason_its_fix_and_its_time(products, heard):
    started = perf_counter()
    Product.objects.redis_filter(stock=3).count()
    ((name, read),) = heard
    assert (name, read["code"], read["using"]) == ("read_fell_back", "no-index", "default")
    assert "no Redis index finds rows by 'stock'" in read["reason"]
    assert 'SortedIndex("stock")' in read["hint"]
    assert 0 < read["duration"] < perf_counter() - started


def test_each_cause_has_its_code(own_redis, configure, reads):
    def ask():
        Product.objects.redis_filter(sku="A-1").count()

    ask()
    build(Product)
    Product.objects.redis_filter(name__regex="A").count()
    with transaction.atomic():
        Product.objects.create()
        ask()
    own_redis.kill()
    ask()
    configure(ENABLED=False)
    ask()
    assert reads == ["not-built", "unsupported", "transaction", "redis-away", "disabled"]
    assert all(f"| `{code}` |" in MANUAL for code in reads)


@pytest.mark.parametrize(("lookup", "who"), [({"color": "red"}, "redis"), ({"stock__gte": 0}, "no-index")])
def test_one_signal_per_read_with_or_without_an_event_loop(products, configure, reads, lookup, who):
    configure(MAX_LAG=600)
    build(Product)
    rows = Product.objects.redis_filter(**lookup).order_by("price")
    for method in ("count", "exists", "first"):
        getattr(rows, method)()
        async_to_sync(getattr(rows, f"a{method}"))()
    list(rows.iterator())
    list(rows)
    list(rows)  # from the queryset's own cache
    assert reads == [who] * 8


def test_other_querysets_explain_and_a_refusal_send_nothing(products, reads):
    list(Product.objects.filter(sku="A-1"))
    Product.objects.redis_filter(sku="A-1").redis_explain()
    with pytest.raises(NotServed):
        Product.objects.redis_filter(stock=3).redis_required().count()
    assert reads == []


def test_a_commit_and_a_catch_up_say_how_many_rows_they_synced(products, heard):
    with transaction.atomic():
        for each in products[:3]:
            each.save()
        assert heard == []
    sync = only(heard, "rows_synced")[0]
    assert (sync["rows"], sync["using"], sync["duration"] > 0) == (3, "default", True)
    mirror_of(Product).store.void()
    same(Product.objects.order_by("pk"))  # so that the log is empty
    heard.clear()
    outside("UPDATE store_product SET stock = 99 WHERE sku IN ('A-1', 'A-2')")
    mirror_of(Product).store.void()
    same(Product.objects.order_by("pk"))
    assert [each["rows"] for each in only(heard, "rows_synced")] == [2]


def test_a_rebuild_says_when_it_starts_and_ends(heard):
    make_products(12, "other")
    build(Product, using="other")
    assert [each for each in heard if each[0] != "rows_synced"] == [
        ("rebuild_started", {"using": "other"}),
        ("rebuild_finished", {"using": "other", "rows": 12}),
    ]


def test_with_no_receiver_nothing_is_prepared_or_sent(products, monkeypatch):
    calls = []
    monkeypatch.setattr(Plan, "explain", lambda *args: calls.append("explain"))
    for name in ("read_served", "read_fell_back", "rows_synced"):
        monkeypatch.setattr(SIGNALS[name], "send_robust", lambda *args, **kwargs: calls.append("send"))
    products[0].save()
    same(Product.objects.filter(sku="A-1"))
    Product.objects.redis_filter(stock=3).count()
    assert calls == []


def test_a_receiver_that_raises_is_logged_and_harms_nothing(caplog):
    def broken(**arguments):
        raise RuntimeError("broken receiver")

    for signal in SIGNALS.values():
        signal.connect(broken)
    try:
        build(Product)
        Product.objects.create(sku="A-1")
        assert len(same(Product.objects.filter(sku="A-1"))) == 1
        assert Product.objects.redis_filter(stock=0).count() == 1
    finally:
        for signal in SIGNALS.values():
            signal.disconnect(broken)
    assert sum("broken receiver" in each.getMessage() for each in caplog.records) >= len(SIGNALS)


def test_an_async_receiver_is_refused():
    async def receiver(**arguments):
        await asyncio.sleep(0)

    with pytest.raises(TypeError, match="Use a plain function"):
        signals.read_served.connect(receiver)
    assert not signals.read_served.has_listeners()


def test_the_manuals_lines_feed_prometheus(monkeypatch):
    prometheus = (__import__ if os.environ.get("CI") else pytest.importorskip)("prometheus_client")
    for signal in SIGNALS.values():
        monkeypatch.setattr(signal, "receivers", [])
    make_products(12)
    module = {}
    exec(re.search(r"```python\n(# metrics\.py.*?)```", MANUAL, re.DOTALL)[1], module)
    build(Product)
    Product.objects.create(sku="B-1")
    same(Product.objects.filter(sku="B-1"))
    Product.objects.redis_filter(stock=3).count()

    def value(name, **labels):
        return prometheus.REGISTRY.get_sample_value(
            f"redis_index_{name}", {"model": "store.Product", **labels}
        )

    assert (
        value("read_seconds_count", outcome="redis") == value("read_seconds_count", outcome="no-index") == 1
    )
    assert value("read_seconds_sum", outcome="redis") > 0
    assert value("synced_rows_total") >= 1
    assert value("rebuilds_total") == 1
