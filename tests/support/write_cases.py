"""Every way of writing through Django, and a picture of the rows by which to judge each."""

import json
import tempfile
from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.state import ProjectState
from django.db.models import F, Q, Value
from django.db.models.functions import Upper

from django_redis_index import bulk_writes
from tests.apps.kinds.models import Grouped, Listed, Pair, Spread
from tests.apps.store.models import Category, Product, Seller, Tag
from tests.apps.writing.models import Cafe, Guest, Landmark, Place, Visit, guests
from tests.support import VENDOR
from tests.support.judge import facts

Link = Product.tags.through
PLACES = (Place, Cafe)


class Case(NamedTuple):
    write: Callable[[], object]
    models: tuple = (Product,)
    synced: bool = True  # the rows are known, so the lease stays
    logged: bool = True  # without triggers too; otherwise the mirror is rebuilt


def fill(models):
    """The first few rows of each model."""
    if Product in models:
        Category.objects.bulk_create(Category(pk=key(n), name=str(n)) for n in (1, 2))
        Seller.objects.create(pk=key(1), email="a@example.com")
        Tag.objects.bulk_create(Tag(pk=key(n)) for n in (1, 2, 3))
        owned = {"category_id": key(1), "seller_id": key(1), "color": "red"}
        Product.objects.bulk_create(Product(pk=key(n), sku=str(n), price=n, **owned) for n in (1, 2, 3))
        Link.objects.bulk_create(Link(product_id=key(a), tag_id=key(b)) for a, b in ((1, 1), (1, 2), (2, 1)))
    if {Place, Guest} & set(models):
        Guest.objects.bulk_create(Guest(pk=key(n), name=str(n)) for n in (1, 2, 3))
        Place.objects.bulk_create(
            [Place(pk=key(1), name="cafe", host_id=key(2)), Place(pk=key(2), name="park")]
        )
        Cafe(pk=key(1)).save_base(raw=True)
        Visit.objects.create(place_id=key(1), guest_id=key(1))
    for model, pks in (
        (Listed, [key(1), key(2)]),
        (Grouped, ["1", "2"]),
        (Spread, [UUID(int=1), UUID(int=2)]),
        (Pair, [(1, "a"), (1, "b")]),
    ):
        if model in models:
            model.objects.bulk_create(model(pk=pk, rest=rest) for rest, pk in enumerate(pks, 1))


def key(number):
    # Negative, so that they never meet a generated pk and move no counter.
    return number - 10


def picture(models, by_redis):
    """The rows, and what their indexes say of them."""
    found = []
    for model in models:
        rows = (guests if model is Guest else model.objects).all()
        rows = rows.redis_required() if by_redis else rows
        rows = rows.filter(rest__gte=2) if model is Listed else rows
        found.append(list(rows.order_by("rest" if model is Spread else "pk")))
        if model is Product:
            found += [list(rows.filter(tags=key(n)).order_by("pk")) for n in (1, 2, 3)]
            found += [list(rows.order_by("price", "pk")), rows.filter(color="red").count()]
        if model is Place:
            found += [list(rows.filter(guests=key(n)).distinct().order_by("pk")) for n in (1, 2)]
    return repr(facts(found))


def row(model, number=1):
    return model.objects.get(pk=key(number))


def change(instance, *, only=False, **values):
    for name, value in values.items():
        setattr(instance, name, value)
    instance.save(update_fields=values if only else None)
    return instance


def sql(text, params=None, many=False):
    with connection.cursor() as cursor:
        text = text.replace('"', "`") if VENDOR == "mysql" else text
        (cursor.executemany if many else cursor.execute)(text, params)
        return cursor.fetchall() if "RETURNING" in text else None


def atomically(*writes):
    with transaction.atomic():
        for write in writes:
            write()


def from_an_old_instance():
    old = row(Product)
    change(row(Product), color="blue")
    change(old, only=True, price=9)


def trade_unique_values():
    first, second = row(Product), row(Product, 2)
    with transaction.atomic():
        change(first, sku="spare")
        change(second, sku="1")
        change(first, sku="2")


def upsert():
    target = {} if VENDOR == "mysql" else {"unique_fields": ["sku"]}
    rows = [Product(sku="1", price=7), Product(sku="new")]
    Product.objects.bulk_create(rows, update_conflicts=True, update_fields=["price"], **target)


def upsert_under_another_pk():
    target = {} if VENDOR == "mysql" else {"unique_fields": ["sku"]}
    rows = [Product(pk=key(9), sku="1", price=7)]
    Product.objects.bulk_create(rows, update_conflicts=True, update_fields=["price"], **target)


def load_fixture():
    fields = {"sku": "new", "category": key(5), "tags": [key(1), key(2)]}
    rows = [
        {"model": "store.product", "pk": key(5), "fields": fields},
        {"model": "store.category", "pk": key(5), "fields": {"name": "loaded later"}},
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(rows, file)
        file.flush()
        # PostgreSQL would reset its sequences to the highest pk, which must not be negative.
        Product.objects.create(pk=1000, sku="highest", category=Category.objects.create(pk=1000))
        call_command("loaddata", file.name, verbosity=0)


def through_a_historical_model():
    historical = ProjectState(real_apps={"store"}).apps.get_model("store", "Seller")
    assert historical is not Seller
    change(historical.objects.get(), name="old")


def by_hand():
    transaction.set_autocommit(False)
    try:
        change(row(Product), price=9)
        transaction.commit()
    finally:
        transaction.set_autocommit(True)


def in_a_raw_transaction():
    sql("BEGIN")
    Product.objects.filter(pk=key(1)).update(price=9)
    sql("COMMIT")


def under_a_wrapper():
    with connection.execute_wrapper(lambda execute, text, *rest: execute(f"/* mine */ {text}", *rest)):
        change(row(Product), price=8)
    change(row(Product, 2), price=9)


def in_bulk():
    with bulk_writes():
        Product.objects.create(sku="new")
        change(row(Product), price=9)


def one(number=1):
    return Product.objects.filter(pk=key(number))


_BULK_PKS = connection.vendor != "mysql"  # MariaDB returns them, but MySQL does not
_UPSERT_PKS = VENDOR == "postgresql"
_COLUMNS = '"sku", "name", "price", "stock", "created"'

CASES = {
    "create": Case(lambda: Product.objects.create(sku="new", color="red")),
    "create with a pk": Case(lambda: Product.objects.create(pk=key(5), sku="new")),
    "create with an expression": Case(lambda: Product.objects.create(sku=Upper(Value("new")))),
    "create in a transaction": Case(lambda: atomically(lambda: Product.objects.create(sku="new"))),
    "save": Case(lambda: change(row(Product), price="1.239", color="blue")),
    "save an F()": Case(lambda: change(row(Product), price=F("price") + 5)),
    "save a deferred instance": Case(lambda: change(one().only("color").get(), color="blue")),
    "save asynchronously": Case(lambda: async_to_sync(Product(sku="new").asave)()),
    "update_fields from an old instance": Case(from_an_old_instance),
    "trade unique values": Case(trade_unique_values),
    "get_or_create": Case(lambda: Product.objects.get_or_create(sku="new")),
    "update_or_create": Case(lambda: Product.objects.update_or_create({"price": 9}, sku="1")),
    "delete": Case(lambda: row(Product).delete()),
    "delete a deferred instance": Case(lambda: one().only("color").get().delete()),
    "delete a queryset": Case(lambda: Product.objects.filter(price__lt=3).delete()),
    "update by pk": Case(lambda: one().update(price=F("price") + 5)),
    "update by pk and more": Case(lambda: one().filter(stock__lt=5, color="red").update(stock=5)),
    "update by pk or more": Case(
        lambda: Product.objects.filter(Q(pk=key(1)) | Q(sku="2")).update(stock=5), synced=False
    ),
    "update all but one": Case(lambda: Product.objects.exclude(pk=key(1)).update(stock=5), synced=False),
    "update everything": Case(lambda: Product.objects.update(color="blue"), synced=False),
    "update over a join": Case(lambda: Product.objects.filter(tags=key(1)).update(stock=5), synced=False),
    "update a pk": Case(lambda: one(3).update(id=key(7)), synced=False),
    "compute a pk": Case(lambda: one(3).update(id=F("id") + 4), synced=False, logged=False),
    "bulk_update": Case(
        lambda: Product.objects.bulk_update([Product(pk=key(n), stock=n) for n in (1, 2)], ["stock"])
    ),
    "bulk_create": Case(lambda: Product.objects.bulk_create(map(new, "abc"), batch_size=2), synced=_BULK_PKS),
    "bulk_create with pks": Case(lambda: Product.objects.bulk_create(new(n, pk=key(n)) for n in (5, 6))),
    "bulk_create by the base manager": Case(
        lambda: Product._base_manager.bulk_create(map(new, "ab")), synced=False
    ),
    "ignore conflicts": Case(
        lambda: Product.objects.bulk_create(map(new, "1a"), ignore_conflicts=True), synced=False
    ),
    "upsert": Case(upsert, synced=False, logged=_UPSERT_PKS),
    "upsert under another pk": Case(upsert_under_another_pk, synced=False, logged=_UPSERT_PKS),
    "CASCADE": Case(lambda: row(Category).delete()),
    "SET_NULL": Case(lambda: row(Seller).delete(), synced=False),
    "SET_DEFAULT": Case(lambda: row(Guest, 2).delete(), PLACES, synced=False),
    "reverse add": Case(lambda: row(Category, 2).products.add(row(Product))),
    "reverse remove": Case(lambda: row(Category).products.remove(row(Product))),
    "reverse clear": Case(lambda: row(Category).products.clear(), synced=False),
    "link one": Case(lambda: row(Product, 3).tags.add(key(1))),
    "link several": Case(lambda: row(Product, 3).tags.add(key(1), key(2))),
    "link from the other side": Case(lambda: row(Tag, 3).products.add(key(1), key(2))),
    "unlink": Case(lambda: row(Product).tags.remove(key(1))),
    "set links": Case(lambda: row(Product).tags.set([key(2), key(3)])),
    "clear links": Case(lambda: row(Product).tags.clear()),
    "clear links from the other side": Case(lambda: row(Tag).products.clear(), synced=False),
    "create a through row": Case(
        lambda: Link.objects.create(product_id=key(3), tag_id=key(3)), synced=VENDOR != "sqlite"
    ),
    "delete a through row": Case(lambda: Link.objects.first().delete(), synced=False),
    "delete a tag": Case(lambda: row(Tag).delete(), synced=False),
    "link by a through model": Case(lambda: row(Place, 2).guests.add(key(2)), PLACES),
    "move a through row": Case(lambda: change(Visit.objects.get(), place_id=key(2)), PLACES, synced=False),
    "create by a proxy": Case(lambda: Landmark.objects.create(name="tower"), PLACES),
    "save by a proxy": Case(lambda: change(row(Landmark), name="tower"), PLACES),
    "create a child": Case(lambda: Cafe.objects.create(name="new", seats=4), PLACES),
    "save a child": Case(lambda: change(row(Cafe), name="new", seats=4), PLACES),
    "save a parent": Case(lambda: change(row(Place), name="new"), PLACES),
    "update a parent by its child": Case(lambda: Cafe.objects.update(name="new"), PLACES),
    "delete a parent": Case(lambda: row(Place).delete(), PLACES),
    "delete only the child": Case(lambda: row(Cafe).delete(keep_parents=True), PLACES),
    "create a registered model": Case(lambda: Guest.objects.create(name="new"), (Guest,), synced=False),
    "save a registered model": Case(lambda: change(row(Guest), name="new"), (Guest,)),
    "start meeting the condition": Case(lambda: change(row(Listed), rest=5), (Listed,)),
    "stop meeting the condition": Case(lambda: change(row(Listed, 2), rest=0), (Listed,)),
    "a text pk": Case(lambda: Grouped.objects.filter(pk="1").delete(), (Grouped,)),
    "a UUID pk": Case(lambda: change(Spread.objects.first(), rest=9), (Spread,)),
    "bulk_create with UUIDs": Case(
        lambda: Spread._base_manager.bulk_create(Spread(pk=UUID(int=n), rest=n) for n in (5, 6)), (Spread,)
    ),
    "a composite pk": Case(lambda: change(Pair.objects.first(), rest=9), (Pair,)),
    "create with a composite pk": Case(lambda: Pair.objects.create(pk=(2, "c"), rest=9), (Pair,)),
    "update half a composite pk's rows": Case(
        lambda: Pair.objects.filter(left=1).update(rest=9), (Pair,), synced=False
    ),
    "loaddata": Case(load_fixture),
    "a historical model": Case(through_a_historical_model, (Product, Seller)),
    "autocommit off": Case(by_hand, synced=False),
    "a raw transaction": Case(in_a_raw_transaction),
    "under an execute wrapper": Case(under_a_wrapper),
    "bulk_writes": Case(in_bulk, synced=False),
    "raw SQL": Case(lambda: sql("update store_product set stock = 5"), synced=False, logged=False),
    "raw SQL after a comment": Case(
        lambda: sql("-- don't\nUPDATE store_product SET color = 'blue';"), synced=False, logged=False
    ),
    "raw SQL with a percent sign": Case(
        lambda: sql('UPDATE "store_product" SET "stock" = %s WHERE "stock" %% 2 = 0', [5]), synced=False
    ),
    "raw SQL with named parameters": Case(
        lambda: sql('UPDATE "store_product" SET "stock" = 5 WHERE "id" = %(id)s', {"id": key(1)}),
        synced=False,
        logged=False,
    ),
    "executemany": Case(
        lambda: sql('UPDATE "store_product" SET "stock" = 5 WHERE "id" = %s', [[key(1)], [key(2)]], True),
        synced=False,
        logged=False,
    ),
}
if VENDOR != "mysql":
    CASES["raw SQL that returns rows"] = Case(
        lambda: sql('UPDATE "store_product" SET "stock" = 5 RETURNING "id"'), synced=False
    )
    CASES["unquoted SQL that returns rows"] = Case(
        lambda: sql("update store_product set stock = 5 RETURNING id"), synced=False, logged=False
    )
    CASES["raw SQL with FROM"] = Case(
        lambda: sql('UPDATE "store_product" SET "stock" = 5 FROM "store_tag" t WHERE t.id = %s', [key(1)]),
        synced=False,
        logged=False,
    )
if VENDOR != "postgresql":
    CASES["raw SQL with a NULL pk"] = Case(
        lambda: sql(
            f'INSERT INTO "store_product" ("id", {_COLUMNS}) VALUES (%s, %s, %s, %s, %s, %s)',
            [None, "new", "", 1, 0, "2024-01-01 00:00:00"],
        ),
        synced=False,
        logged=False,
    )
    CASES["REPLACE"] = Case(
        lambda: sql(f"REPLACE INTO store_product ({_COLUMNS}) VALUES ('3', '', 1, 0, '2024-01-01 00:00:00')"),
        synced=False,
        logged=False,
    )
if VENDOR == "sqlite":
    CASES["a table's name in capitals"] = Case(
        lambda: sql('UPDATE "STORE_PRODUCT" SET stock = 5'), synced=False
    )
else:
    CASES["TRUNCATE"] = Case(lambda: sql("TRUNCATE kinds_listed"), (Listed,), synced=False, logged=False)
if VENDOR == "postgresql":
    CASES["a writing CTE"] = Case(
        lambda: sql("WITH done AS (UPDATE store_product SET stock = 5) SELECT 1"), synced=False, logged=False
    )
    CASES["a script that begins a transaction"] = Case(
        lambda: (sql("BEGIN; UPDATE store_product SET stock = 5"), sql("COMMIT")), synced=False, logged=False
    )
    CASES["a DO block"] = Case(
        lambda: sql("DO $$ BEGIN EXECUTE 'UPDATE store_' || 'product SET stock = 5'; COMMIT; END $$"),
        synced=False,
        logged=False,
    )


def new(sku, **values):
    return Product(sku=str(sku), **values)
