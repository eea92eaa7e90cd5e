import pytest

from tests.apps.store.models import Product
from tests.support import build, make_products


@pytest.fixture
def long_lease(configure):
    """No lease runs out during the test, so only the rule under test can make a read right."""
    configure(MAX_LAG=600)


@pytest.fixture
def products():
    """The pks of a few mirrored products. List it after any fixture that changes the settings."""
    made = make_products(6)
    build(Product)
    return [each.pk for each in made]


@pytest.fixture
def pk(products):
    return products[0]


@pytest.fixture
def short_waits(configure):
    configure(MAX_LAG=0.25, COOL_DOWN=0.1)
