import factory
from factory import fuzzy

from example_project.shop.models import Category, Color, Product


class ProductFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Product

    class Params:
        maker = factory.Faker("last_name")
        material = fuzzy.FuzzyChoice(["canvas", "cotton", "felt", "leather", "linen", "tweed", "wool"])

    sku = factory.Sequence(lambda n: f"A-{n + 1}")
    name = factory.LazyAttribute(lambda product: f"{product.maker} {product.material} {product.category}")
    category = fuzzy.FuzzyChoice(Category.values)
    color = fuzzy.FuzzyChoice(Color.values)
    price = fuzzy.FuzzyDecimal(2, 250)
