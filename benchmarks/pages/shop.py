"""The shop's lists of products."""

from itertools import chain, zip_longest

from benchmarks.pages.changes import Change
from benchmarks.pages.contenders import PLAIN
from benchmarks.pages.site import Site
from benchmarks.sections.shop import PRODUCTS
from benchmarks.shop import goods
from benchmarks.shop.settings import settings_for
from benchmarks.shop.visitors import listed
from benchmarks.sides import ORM

_ON_A_PAGE, _CUSTOMERS = 20, 20


class Shop(Site):
    name, package, goals, refusal = "shop", "django-oscar", (100, 15), "write"
    database_options = {"ATOMIC_REQUESTS": True}

    def plain_settings(self, redis_url):
        return settings_for(ORM, self.folder, redis_url)

    def fill(self, side):
        count = max(100, round(PRODUCTS * min(1, self.stage.seconds)))
        categories, products = side(goods.fill, count, _CUSTOMERS)
        catalogue = [f"/catalogue/?page={at + 1}" for at in range(count // _ON_A_PAGE)]
        self.addresses = list(filter(None, chain(*zip_longest(catalogue, categories))))
        self.pks, self.unstorable = [pk for pk, _ in products], products[0][1]
        self.size = f"{count:,} products in {len(self.addresses)} lists"

    def change(self, address, text, number):
        record = self.sides[PLAIN](_stock_record, listed(text)[0])
        return Change("partner.StockRecord", record, "price", number + 1)

    def write_elsewhere(self, side, text):
        side(goods.sell, max(set(self.pks) - set(listed(text))))


def _stock_record(product):
    return goods.model("partner.StockRecord").objects.get(product=product).pk
