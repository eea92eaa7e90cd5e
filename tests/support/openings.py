"""A shop of the app "press" opens with its stock: one commit that writes two linked tables."""

from django.db import transaction

from django_redis_index.sync import catchup
from django_redis_index.sync.peers import Peers
from tests.apps.press.models import Shop, Stock
from tests.support import mirror_of, outside


def opens_outside(pk=9, books=2):
    outside(f"INSERT INTO press_shop (id, name) VALUES ({pk}, 'new')")
    for book in range(1, books + 1):
        outside(f"INSERT INTO press_stock (shop_id, book_id, copies) VALUES ({pk}, {book}, 1)")


@transaction.atomic
def opens():
    shop = Shop.objects.create(pk=9)
    for book in (1, 2):
        Stock.objects.create(shop=shop, book_id=book)


def catch_up(*models):
    first, *others = map(mirror_of, models)
    for each in others:
        each.lease.lags = True
    catchup.catch_up(first, 100, peers=Peers(others, []))
