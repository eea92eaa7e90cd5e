from decimal import Decimal

from django.db.models import Q

from tests.apps.store.models import Category, Product, Seller
from tests.support import build, make_products, same


def test_smoke(reads):
    ps = make_products(1500)
    build(Product, Category, Seller)
    assert Product.objects.redis_get(sku="A-1").sku == "A-1"
    assert reads == ["redis"]
    f = Product.objects.redis_filter
    assert same(f(color__in=["red", "brown"], price__range=(4, 7)).order_by("-price")[20:40])
    assert same(f(category=ps[0].category).order_by("-created")[:20])
    assert same(
        f(Q(color="red") | Q(tags=ps[3].tags.model.objects.first())).distinct().order_by("price")[:20]
    )
    p = Product.objects.create(sku="new", price=Decimal(3))
    assert same(f(sku="new"))
    p.price = 5
    p.save()
    assert same(f(sku="new"))
    Product.objects.filter(color="red").update(color="blue")
    assert same(f(color="blue").order_by("price")[:30])
    p.delete()
    assert not same(f(sku="new"))
    print(Product.objects.redis_required().redis_top("category"), f(color="blue").redis_required().count())
    assert set(reads) == {"redis"}
