"""What most tests need: mirrors built, and other processes and programs."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random
from textwrap import dedent

import pytest
import redis
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections

from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import locate
from example_project.servers import find
from tests.apps.store.models import Category, Product, Seller, Tag

VENDOR = connection.vendor
ROOT = Path(__file__).parents[2]
COLORS = ("red", "brown", "green", "blue")


def build(*models, using=None):
    call_command(
        "reindex", *(each._meta.label for each in models), database=using, verbosity=0, skip_checks=True
    )


def mirror_of(model, using="default"):
    return locate(registry.find(model), database_of(connections[using]))


def make_products(count, using="default"):
    """The same products every time, with 4 categories, 3 sellers and 4 tags. Some have no color or seller."""
    random = Random(count)

    def several(model, rows):
        model.objects.using(using).bulk_create(rows)
        return list(model.objects.using(using).order_by("pk"))

    categories = several(Category, [Category(name=f"category {at}") for at in range(4)])
    sellers = several(
        Seller, [Seller(email=f"seller{at}@example.com", name=f"Seller {at}") for at in range(3)]
    )
    tags = several(Tag, [Tag(name=f"tag {at}") for at in range(4)])
    start = datetime(2024, 1, 1, tzinfo=UTC)
    products = [
        Product(
            sku=f"A-{at}",
            name=f"Product {at}",
            color=random.choice((*COLORS, None)),
            price=Decimal(random.randrange(100, 1000, 25)) / 100,
            stock=random.randrange(20),
            created=start + timedelta(hours=random.randrange(20_000)),
            category=random.choice(categories),
            seller=random.choice((*sellers, None)),
        )
        for at in range(count)
    ]
    products = several(Product, products)
    link = Product.tags.through
    links = [
        link(product=each, tag=tag) for each in products for tag in random.sample(tags, random.randrange(3))
    ]
    link.objects.using(using).bulk_create(links)
    return products


def outside(sql, params=(), using="default"):
    """Run SQL as another program would: on a connection that Django's wrappers do not see."""
    with closing(connections.create_connection(using)) as other, closing(other.cursor().cursor) as cursor:
        cursor.execute(sql, params or None)
        return list(cursor.fetchall()) if cursor.description else []


def child_environment(**changes):
    handed = {name: getattr(settings, name) for name in ("DATABASES", "REDIS_INDEX", "CACHES")} | changes
    module = os.environ["DJANGO_SETTINGS_MODULE"]
    return os.environ | {"TEST_SERVERS": json.dumps(handed), "DJANGO_SETTINGS_MODULE": module}


def spawn(code, **options):
    """Start Python with Django set up on the same servers. Its stdin and stdout are text pipes."""
    script = f"import sys; sys.path.append({str(ROOT)!r}); import django; django.setup()\n{dedent(code)}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options = pipes | {"env": child_environment()} | options
    return subprocess.Popen([sys.executable, "-P", "-u", "-c", script], **options)


def child(code, **options):
    with spawn(code, stderr=subprocess.PIPE, **options) as process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def redis_client():
    kind = redis.RedisCluster if settings.REDIS_INDEX.get("CLUSTER") else redis.Redis
    return kind.from_url(settings.REDIS_INDEX["URL"], protocol=2)


def eventually(condition, seconds=20):
    """Poll until the condition is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s"
        time.sleep(0.02)
    return value


def need(program):
    """The program's path. Without it the test is skipped, or in CI fails."""
    if not (path := find(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def expire_lease(model, using="default"):
    """As if MAX_LAG had passed."""
    mirror_of(model, using).store.void()
