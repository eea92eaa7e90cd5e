"""`manage.py redis_index_reindex`: its output, its errors, its lock and its estimate."""

import re

import pytest
from django.db import transaction

from django_redis_index import check_drift
from django_redis_index.management import mirror_command
from django_redis_index.store import locks, measuring
from django_redis_index.sync import estimate, rebuild
from tests.apps.kinds.models import Spread
from tests.apps.store.models import Category, Product, Seller
from tests.support import build, make_products, mirror_of
from tests.support.judge import same
from tests.support.operating import Terminal, await_line, command, contents, declared, live, run, triggers

# The run reports each page of 10 rows, then keeps its lock alive until it is told to go on.
STEPPING = """
    import select
    from django_redis_index.store import locks
    from django_redis_index.sync import rebuild
    rebuild.PAGE_ROWS, extend, fill, held = 10, locks.Lock.extend, rebuild.fill_page, []
    locks.Lock.extend = lambda self: (held.append(self), extend(self))
    def step(*args):
        position = fill(*args)
        print("page")
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            extend(held[0])
        sys.stdin.readline()
        return position
    rebuild.fill_page = step
"""


def test_it_says_what_it_built():
    make_products(12)
    code, output, _ = run("reindex", "store.product", "store")
    lines = [re.sub(r"^public\.| in [\d.]+ s$", "", line) for line in output.splitlines()]
    assert re.fullmatch(r"Expecting about [\d.]+ KB\.", lines.pop(0))
    assert (code, lines) == (0, ["store.Product: 12 rows", "store.Category: 4 rows", "store.Seller: 3 rows"])
    assert len(same(Product.objects.all())) == 12
    assert run("reindex", "store", verbosity=0) == (0, "", "")


def test_an_unknown_label_lists_the_mirrored_models_and_builds_nothing(shared_redis):
    code, _, error = run("reindex", "store.Product", "store.Tag")
    assert (code, contents(shared_redis)) == (1, {})
    assert re.search(r"'store\.Tag'.*store\.Category, store\.Product, store\.Seller", error)


def test_one_bad_model_does_not_keep_the_others_out():
    with declared(Category, indexes="name"):
        code, _, error = run("reindex", "store")
    assert (code, error.startswith("store.Category: RedisIndex.indexes is not valid")) == (1, True)
    assert Seller.objects.redis_required().count() == 0


def test_it_refuses_to_run_in_a_transaction():
    with transaction.atomic():
        assert "inside a transaction" in run("reindex", "store.Product").error


def test_progress_is_plain_lines_or_on_a_terminal_a_bar(monkeypatch, capsys):
    make_products(25)
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 10)
    monkeypatch.setattr(mirror_command, "_LINE_SECONDS", 0)
    plain = run("reindex", "store.Product").output
    assert re.findall(r": (\d+) rows so far, [\d,]+ a second\n", plain) == ["10", "20", "25"]
    assert not {"\r", "\x1b"} & set(plain + capsys.readouterr().err)
    assert "so far" not in run("reindex", "store.Product", stdout=Terminal()).output
    assert re.search(r"\r.*store\.Product.*/25 .* rows/s", capsys.readouterr().err)


@pytest.mark.slow
def test_a_second_run_is_refused_and_a_killed_one_blocks_nobody(monkeypatch):
    make_products(35)
    build(Product)
    with command("reindex", "store.Product", "-v0", before=STEPPING) as first:
        await_line(first, "page")
        code, _, error = run("reindex", "store.Product")
        assert (code, "another process" in error) == (1, True)
        assert len(same(Product.objects.all())) == 35
        first.stdin.write("\n")
        first.stdin.flush()
        await_line(first, "page")
    assert locks.rebuild_lock(mirror_of(Product).store.base).held()
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 10)
    monkeypatch.setattr(mirror_command, "_LINE_SECONDS", 0)
    assert re.findall(r": (\d+) rows so far", run("reindex", "store.Product").output) == ["30", "35"]
    assert check_drift(Product)[0].clean


def test_an_estimate_is_close_to_what_is_then_built(monkeypatch):
    monkeypatch.setattr(estimate, "STAGE_ROWS", 1000)
    Seller.objects.bulk_create(Seller(email=f"{at:05}@example.com", name=f"{at:05}") for at in range(4000))
    mirror = mirror_of(Seller)
    found = estimate.estimate(mirror.declaration, mirror.database, 1000)
    build(Seller)
    real = measuring.memory([live(Seller)])
    assert (found.rows, found.weighed, found.memory.keys()) == (4000, 2000, real.keys())
    assert sum(found.memory.values()) == pytest.approx(sum(real.values()), rel=0.25)


def test_an_estimate_leaves_no_trace(shared_redis):
    make_products(12)
    build(Product)
    run("redis_index_remove", "store.Seller", interactive=False)
    before = contents(shared_redis)
    code, output, _ = run("reindex", "store", Spread._meta.label, "--estimate")
    assert (code, contents(shared_redis), triggers(Seller)) == (0, before, set())
    assert re.search(r"store\.Product: about [\d.]+ KB for 12 rows\n +[\d.]+ KB  rows\n", output)
    assert re.search(r'\d (bytes|KB)  SetIndex\("tags"\)\n', output)
    assert "\nTogether: about " in output


def test_an_estimate_needs_the_memory_command(own_redis):
    with own_redis.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-memory")
        assert "forbids MEMORY" in run("reindex", "store.Product", "--estimate").error
        assert contents(client) == {}
