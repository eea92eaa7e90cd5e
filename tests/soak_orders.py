"""An order and its lines are committed together ten times a second, while two processes show pages of them.

    python -m tests.soak_orders [--pages 20000]

A shop stands for the order, and its stock for the lines. The writer is Django, and then another program. No
page may raise, and none that Redis answers may show an order without its lines.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count, cycle, islice

import django
from django.conf import settings

LINES = 30


def _pages():
    from tests.apps.press.models import Shop, Stock

    shops, lines = Shop.objects.order_by("-pk"), Stock.objects.order_by("-pk")
    return {
        "a line, then its order": lambda: lines.first().shop.stock_set.count(),
        "a line with its order": lambda: lines.select_related("shop").first().shop.stock_set.count(),
        "lines, then their orders": lambda: lines.prefetch_related("shop")[:5][0].shop.stock_set.count(),
        "an order, then its lines": lambda: len(shops.first().stock_set.all()),
        "an order, then its last line": lambda: shops.first().stock_set.latest("pk").book_id,
        "orders, then their lines": lambda: len(shops.prefetch_related("stock_set")[:2][0].stock_set.all()),
    }


def read(pages):
    from django.core.signals import request_finished

    from django_redis_index import read_scope
    from tests.support.press import listening

    found = Counter()
    for name, page in islice(cycle(_pages().items()), pages):
        with listening() as sources, read_scope():
            try:
                whole = page() == LINES
            except Exception as error:
                found[f"FAULT: {name}: {error!r}"] += 1
                continue
        request_finished.send(None)
        served = [each in ("memory", "indexes") for each in sources]
        found.update(pages=1, reads=len(served), served=sum(served))
        if not whole:
            found[f"FAULT: {name}: torn" if all(served) else "torn beside SQL"] += 1
    print(json.dumps(found))


def by_django(pk):
    from django.db import transaction

    from tests.apps.press.models import Shop, Stock

    with transaction.atomic():
        Shop.objects.create(pk=pk)
        Stock.objects.bulk_create(
            Stock(pk=100 * pk + at, shop_id=pk, book_id=at) for at in range(1, LINES + 1)
        )


def by_another_program(cursor, pk):
    lines = ", ".join(f"({100 * pk + at}, {pk}, {at}, 0)" for at in range(1, LINES + 1))
    cursor.execute("BEGIN")
    cursor.execute(f"INSERT INTO press_shop (id, name) VALUES ({pk}, '')")
    cursor.execute(f"INSERT INTO press_stock (id, shop_id, book_id, copies) VALUES {lines}")
    cursor.execute("COMMIT")


def main(pages):
    from django.core.management import call_command
    from django.db import connections

    from tests.apps.press.models import Book, Publisher
    from tests.support import spawn

    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    publisher = Publisher.objects.create()
    Book.objects.bulk_create(Book(pk=at, publisher=publisher) for at in range(1, LINES + 1))
    by_django(1)
    call_command("redis_index_reindex", "press", verbosity=0, skip_checks=True)
    orders, failed = count(2), False
    with closing(connections.create_connection("default")) as other:
        cursor = other.cursor().cursor
        writers = {"Django": by_django, "another program": lambda pk: by_another_program(cursor, pk)}
        for name, write in writers.items():
            with ExitStack() as stack:
                code = f"from tests.soak_orders import read; read({pages // 2})"
                readers, commits = [stack.enter_context(spawn(code)) for _ in range(2)], 0
                while any(each.poll() is None for each in readers):
                    write(next(orders))
                    commits += 1
                    time.sleep(0.1 - time.monotonic() % 0.1)
                found = sum((Counter(json.loads(each.stdout.read())) for each in readers), Counter())
            print(f"{name}, {commits:,} commits: {dict(found)}")
            failed |= any(each.startswith("FAULT") for each in found) or found["served"] < found["reads"] / 2
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=20_000, help="for each writer")
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    settings.REDIS_INDEX["MODELS"] = {"press.*": {}, "press.Stock": {}}  # it may outgrow a wildcard
    django.setup()
    sys.exit(main(parser.parse_args().pages))
