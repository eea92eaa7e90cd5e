"""What happens to the site. The first argument names one of the functions below."""

import json
import sqlite3
import sys
from time import time

import django

django.setup()

from django.core.management import execute_from_command_line  # noqa: E402
from django.db import connection  # noqa: E402
from django.test import Client  # noqa: E402
from shop.models import Post, Review, Tag  # noqa: E402
from shop.views import READS  # noqa: E402

from django_redis_index import read_scope, signals, sql_only  # noqa: E402
from django_redis_index.store import tallies  # noqa: E402
from django_redis_index.sync import tally  # noqa: E402

ROWS = {
    "shop_product": (100_500, "n % 50, n % 997"),
    "shop_article": (3000, "'s-' || n || '-', 1"),
    "shop_review": (12_000, "n % 5, n"),
    "shop_tag": (10, ""),
    "shop_post": (4000, ""),
    "shop_post_tags": (8000, "(n - 1) / 2 + 1, n % 10 + 1"),
    "shop_coupon": (5000, ""),
    "shop_archive": (5000, ""),
    "shop_draft": (5000, "0"),
    "outside_town": (3000, "n"),
    "outside_reading": (3000, "n"),
    "outside_banner": (1, "'sale'"),
}


def manage(*commands):
    for each in commands:
        execute_from_command_line(["manage.py", *each.split()])


def fill():
    for table, (rows, values) in ROWS.items():
        numbers = f"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {rows})"
        connection.cursor().execute(f"INSERT INTO {table} {numbers} SELECT n{values and ', '}{values} FROM c")


def visit(*names):
    """Prints who has answered each view's last request. No cache has seen its values."""
    client, sources, found = Client(), [], {}

    def note(source="sql", **details):
        sources.append(source)

    signals.read_served.connect(note)
    signals.read_fell_back.connect(note)
    client.get("/login/0")
    for name in names or [each.__name__ for each in READS]:
        for number in (1, 2, 3):
            sources.clear()
            text = client.get(f"/{name}/{number}").text
        found[name] = sorted(set(sources))
        with sql_only():
            assert client.get(f"/{name}/3").text == text
    for name in () if names else ("banner", "with_cookie"):
        found[name] = [Client().get(f"/page/{name}/1")["Cache-Status"] for _ in range(3)][-1].split("; ")[1]
    print(json.dumps(found))


def live(*days_ago):
    for days in days_ago:
        tallies.time = lambda days=days: time() - int(days) * 24 * 3600
        with read_scope():
            for _ in range(450):
                (
                    Review.objects.filter(stars=1).count(),
                    Tag.objects.get(pk=1),
                    Post.objects.filter(tags=1).count(),
                )
        tally.flush()


def flood():
    with sqlite3.connect("site.db") as other_program:
        other_program.execute("UPDATE shop_product SET price = price + 1 WHERE id < 60000")


globals()[sys.argv[1]](*sys.argv[2:])
