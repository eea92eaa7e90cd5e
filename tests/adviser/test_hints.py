"""Each kind of hint is followed to the letter, and Redis must then answer."""

import re

import pytest
from django.db.models import Count, Q, Sum
from django.db.models.functions import Upper

import django_redis_index
from django_redis_index import NotServed, SetIndex, SortedIndex, read_scope, signals
from tests.apps.kinds.models import Listed, Note, Value
from tests.apps.press.models import Account, Author, Book, Publisher
from tests.apps.store.models import Category, Product, Tag
from tests.support import build, make_products
from tests.support.judge import same
from tests.support.operating import declared
from tests.support.press import elsewhere, mirrored

NAMES = {name: getattr(django_redis_index, name) for name in django_redis_index.__all__}
NAMES |= {"Upper": Upper}


def refusal_of(read):
    with pytest.raises(NotServed) as caught:
        read()
    return caught.value


def hint_in_scope(read):
    hints = []

    def note(hint, **details):
        hints.append(hint)

    signals.read_fell_back.connect(note)
    with read_scope():
        read()
    signals.read_fell_back.disconnect(note)
    return hints[0]


def pasted(models, hint):
    """The setting, with the hint's text where the hint says."""
    hint = re.sub(r"^If the caller does not need it, .* Only if it holds no secret, add", "Add", hint)
    if entry := re.fullmatch(r'Add (".*}) to REDIS_INDEX\["MODELS"\](, and run .*)?\.', hint):
        return models | eval(f"{{{entry[1]}}}", NAMES)
    if hint.endswith("remove its option `rows`."):
        return {label: options and {} for label, options in models.items()}
    verb, items, label, option = re.fullmatch(
        r'(Add|Remove) (.*) (?:to|from) REDIS_INDEX\["MODELS"\]\["(.*)"\]\["(.*)"\]\.', hint
    ).groups()
    now = (
        [*models[label].get(option, ()), *eval(f"[{items.replace(' and ', ', ')}]", NAMES)]
        if verb == "Add"
        else []
    )
    return models | {label: models[label] | {option: now}}


books, WILD, NAMED = Book.objects, {"press.*": {}}, {"press.*": {}, "press.Book": {}}
CASES = {
    "equality": (WILD, lambda: list(books.filter(pages=300).order_by("pk"))),
    "a page": (NAMED, lambda: list(books.filter(pages=300).order_by("-price", "-pk")[:3])),
    "two directions": (NAMED, lambda: list(books.order_by("pages", "-price", "-pk")[:3])),
    "either of two": (WILD, lambda: books.filter(Q(pages=300) | Q(price__lt=2)).count()),
    "any case": (WILD, lambda: list(books.filter(title__iexact="BOOK 3"))),
    "a search": (WILD, lambda: list(books.filter(title__contains="ok 1").order_by("pk"))),
    "a ranking": (WILD, lambda: sorted(books.values_list("pages").annotate(Count("pk")).order_by())),
    "sums": (NAMED, lambda: sorted(books.values_list("publisher").annotate(Sum("pages")).order_by())),
    "a model that is not mirrored": (
        {"press.Book": {}},
        lambda: list(books.select_related("publisher").filter(pk=1)),
    ),
    "a secret": (WILD, lambda: list(Account.objects.filter(pk=1))),
    "deferred by name": (
        WILD | {"press.Author": {"defer": ["age"]}},
        lambda: list(Author.objects.filter(pk=1)),
    ),
    "deferred by a wildcard": ({"press.*": {"defer": ["age"]}}, lambda: list(Author.objects.filter(pk=1))),
    "watched by name": (WILD | {"press.Publisher": {"rows": False}}, lambda: Publisher.objects.get(pk=1)),
    "watched by a wildcard": ({"press.*": {"rows": False}}, lambda: Publisher.objects.get(pk=1)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hint_for_the_settings(press, configure, case):
    models, read = CASES[case]
    configure(MODELS=models)
    with mirrored():
        hint = hint_in_scope(read)
    if "db_collation" in hint or not hint:
        pytest.skip("This database's collation leaves it to SQL.")
    configure(MODELS=pasted(models, hint))
    with mirrored():
        assert elsewhere(read) == {"indexes"}, hint


@pytest.mark.parametrize(
    "read",
    [
        lambda rows: rows.filter(stock__gt=3, color="red").order_by("created", "pk")[:5],
        lambda rows: rows.filter(sku="A-1"),
        lambda rows: rows.filter(tags=Tag.objects.earliest("pk").pk).order_by("pk"),
    ],
)
def test_a_hint_for_a_class(read):
    make_products(30)
    with declared(Product, indexes=[]):
        build(Product)
        hint = refusal_of(lambda: list(read(Product.objects.redis_required()))).hint
    items = re.fullmatch(r"Add (.*) to Product.RedisIndex.indexes.", hint)[1]
    with declared(Product, indexes=eval(f"[{items.replace(' and ', ', ')}]", NAMES)):
        build(Product)
        assert same(read(Product.objects.all()))


def test_hints_that_change_the_query():
    make_products(1100)
    Listed.objects.create(rest=3)
    build(Product, Listed, Category)
    one, two = Tag.objects.order_by("pk")[:2]
    products, listed = Product.objects.order_by("pk"), Listed.objects.order_by("pk")
    for hint, before, after in [
        ("Slice it.", products, products[:1000]),
        ("Page by a key", products[2**31 :], products.filter(pk__gt=0)[:5]),
        ("Repeat RedisIndex.condition", listed, listed.filter(rest__gte=2)),
        (
            "Add .distinct().",
            products.filter(tags__in=[one, two]),
            products.filter(tags__in=[one, two]).distinct(),
        ),
        ("Order by columns", products.order_by("?")[:5], products.order_by("price", "pk")[:5]),
    ]:
        assert hint in refusal_of(lambda: list(before.redis_required())).hint  # noqa: B023
        assert same(after)


def test_a_deep_page_is_not_promised_an_index_that_would_not_reach_it():
    make_products(9000)
    wanted = {"category__in": list(Category.objects.all()), "color__in": ["red", "green", "blue", "black"]}
    rows = Product.objects.filter(**wanted).order_by("price", "pk")
    usual = [SetIndex("category"), SetIndex("color"), SortedIndex("price")]
    for indexes in (usual, [*usual, SortedIndex("category", "color", "price")]):
        with declared(Product, indexes=indexes):
            build(Product)
            refusal = refusal_of(lambda: list(rows.redis_required()[5000:5012]))
            assert "row 2,000 / n" in refusal.hint and refusal.hint.startswith("Page by a key")
            assert same(rows.filter(price__gte=rows[5000].price)[:12])


def test_where_no_index_helps_the_hint_says_so_and_the_reason_has_the_limit():
    make_products(9000)
    build(Product)
    rows = Product.objects.redis_required().filter(price__lte=9).values_list("color").annotate(Count("pk"))
    refusal = refusal_of(lambda: list(rows))
    assert "2,000 rows" in refusal.reason and refusal.hint.startswith("No index lifts this limit.")


def test_no_index_is_suggested_for_a_field_that_takes_none():
    build(Value)
    hint = refusal_of(Value.objects.redis_required().filter(json__isnull=True).count).hint
    assert hint.startswith("No index takes 'json'.")


def test_nobody_is_told_to_put_a_password_in_redis():
    build(Note)
    refusal = refusal_of(Note.objects.redis_required().filter(password="x").count)
    assert "looks like a secret" in refusal.reason and refusal.hint.endswith("with defer() or only().")
