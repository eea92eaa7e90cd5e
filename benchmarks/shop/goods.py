"""Fills the shop, and changes it. Runs in a side's process."""

from decimal import Decimal
from random import Random

from django.apps import apps
from django.core.management import call_command
from django.db import connection, transaction

from benchmarks.dying import commit_and_die

WORDS = "amber brisk cedar dusk ember fjord grove heath iris jade kelp loam moss north oak pine".split()  # noqa: SIM905
THINGS = "lamp chair kettle blanket basket mirror clock vase stool rug".split()  # noqa: SIM905
PASSWORD = "a long enough password"


def model(label):
    return apps.get_model(label)


def fill(products, customers):
    """Returns the addresses of the categories, and the products' pks and addresses."""
    from oscar.apps.catalogue.categories import create_from_breadcrumbs

    call_command("migrate", verbosity=0)
    random = Random(1)
    kind = model("catalogue.ProductClass").objects.create(name="Furnishing")
    attributes = [
        kind.attributes.create(name=name, code=name, type="text") for name in ("material", "origin")
    ]
    partner = model("partner.Partner").objects.create(name="Warehouse")
    categories = [
        create_from_breadcrumbs(f"{thing} > {word} {thing}") for thing in THINGS for word in WORDS[:5]
    ]
    users = [
        model("auth.User").objects.create_user(f"customer{at}", f"customer{at}@example.com", PASSWORD)
        for at in range(customers)
    ]
    made = []
    for at in range(products):
        title = f"{random.choice(WORDS)} {random.choice(WORDS)} {random.choice(THINGS)} {at}"
        text = " ".join(random.choices(WORDS, k=80))
        product = kind.products.create(title=title, upc=f"{at:08}", description=text)
        product.categories.add(categories[at % len(categories)])
        price = Decimal(random.randrange(500, 20_000)) / 100
        product.stockrecords.create(partner=partner, partner_sku=product.upc, price=price, num_in_stock=500)
        for each in attributes:
            product.attribute_values.create(attribute=each, value_text=random.choice(WORDS))
        for user in random.sample(users, min(len(users), at % 3)):
            product.reviews.create(user=user, score=random.randrange(1, 6), title="Good", body=text, status=1)
        for rank, other in enumerate(random.sample(made, min(len(made), 2))):
            product.primary_recommendations.create(recommendation=other, ranking=rank)
        made.append(product)
    _offer(random.sample(made, len(made) // 10))
    call_command("rebuild_index", interactive=False, verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    addresses = [each.get_absolute_url() for each in categories]
    connection.close()
    return addresses, [(each.pk, each.get_absolute_url()) for each in made]


def _offer(products):
    reduced = model("offer.Range").objects.create(name="Reduced")
    for each in products:
        reduced.add_product(each)
    model("offer.ConditionalOffer").objects.create(
        name="Ten percent off",
        condition=model("offer.Condition").objects.create(range=reduced, type="Count", value=1),
        benefit=model("offer.Benefit").objects.create(range=reduced, type="Percentage", value=10),
    )


def sell(pk):
    with transaction.atomic():
        record = model("partner.StockRecord").objects.get(product=pk)
        record.allocate(1)
        record.consume_allocation(1)


def reprice_by_update(pk):
    model("partner.StockRecord").objects.filter(product=pk).update(price=1)


def reprice_and_die(pk):
    def reprice():
        record = model("partner.StockRecord").objects.get(product=pk)
        record.price = 3
        record.save()

    commit_and_die(reprice)
