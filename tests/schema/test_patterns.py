"""REDIS_INDEX["MODELS"]."""

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core import checks

from django_redis_index import SortedIndex, check_drift
from django_redis_index.schema import registry
from tests.apps.press.models import Account, Author, Book, Pass, Publisher, Remark, Shop, Stock
from tests.apps.store.models import Product
from tests.support import child
from tests.support.operating import run
from tests.support.press import fill, in_scope, mirrored


def indexes(model):
    return list(map(repr, registry.find(model).indexes))


def test_the_most_specific_pattern_wins_and_code_wins_over_all(configure, scratch):
    own = registry.find(Product)
    configure(
        MODELS={
            "press.Shop": None,
            "press.b*": {},
            "press.*": {"rows": False},
            "*": {},
            "store.Product": None,
        }
    )
    assert registry.find(Product) is own
    assert [registry.find(each).watched for each in (User, Book, Author)] == [False, False, True]
    assert registry.find(Shop) is None
    scratch.register(Author)
    assert not registry.find(Author).watched


def test_links_go_with_their_model(configure):
    links = Book.authors.through
    for given, watched in (({"press.Book": {}}, False), ({"*": {}, "press.Book": {"rows": False}}, True)):
        configure(MODELS=given)
        assert registry.find(links).watched is watched
    assert {each.model for each in registry.select(["press.Book"])} == {Book, links}
    configure(MODELS={"*": {}, "press.Book": None})
    assert registry.find(links) is None


def test_a_wildcard_leaves_alone_our_tables_and_those_whose_key_is_a_secret(configure):
    configure(MODELS={"*": {}})
    assert not any(
        map(registry.find, [Session, Pass, *apps.get_app_config("django_redis_index").get_models()])
    )
    assert {"password", "api_key"}.isdisjoint(
        f.name for m in (User, Account) for f in registry.find(m).stored_fields
    )
    assert [each for each in checks.run_checks() if each.is_serious()] == []


def test_indexes_follow_the_tables_own(configure):
    configure(MODELS={"press.*": {}, "press.Author": {"indexes": [SortedIndex("age")]}})
    assert indexes(Publisher) == ['UniqueIndex("name")', 'SortedIndex("-rank")']
    assert indexes(Book) == ['SetIndex("listed")', 'SortedIndex("publisher")']
    assert indexes(Stock) == ['SortedIndex("book")', 'SortedIndex("shop", "book")']
    assert indexes(Remark) == ['SortedIndex("content_type", "object_id")']
    assert indexes(Account) == ['UniqueIndex("author")']
    assert indexes(Author) == ['SortedIndex("publisher")', 'SortedIndex("age")']


@pytest.mark.parametrize(
    ("given", "id", "words"),
    [
        ([], "E008", "must be of type dict"),
        ({"press": {}}, "E008", 'Write it as "*", "app.*" or "app.Model"'),
        ({"press.*": True}, "E008", "a dict of options"),
        ({"press.Bok": {}}, "E009", 'Did you mean "press.Book"?'),
        ({"pres.*": None}, "E009", 'Did you mean "press.*"?'),
        ({"press.*": {"indexes": []}}, "E009", "Give other options to one model"),
        ({"press.*": {"defer": ["nothing"]}}, "E009", "those models' field names"),
        ({"press.*": {"secret": ["nothing"]}}, "E009", "those models' field names"),
        ({"press.*": {"secret": "title"}}, "E009", "Make it a list"),
        ({"press.Book": {"secret": "title"}}, "E001", "list of field names"),
        ({"press.Book": {"secret": ["authors"]}}, "E002", "Its columns are: id, title"),
        ({"press.*": {"rows": 0}}, "E009", "Make it False"),
        ({"django_redis_index.Feed": {}}, "E009", "Remove it"),
        ({"press.Book": {"index": []}}, "E001", "The options are: indexes"),
        ({"press.Book": {"rows": False, "defer": ["title"]}}, "E001", "Redis holds no row"),
        ({"press.Book": {"indexes": [SortedIndex("titel")]}}, "E002", "Its columns are: id, title"),
    ],
)
def test_a_mistake_is_a_system_check_that_names_the_fix(configure, given, id, words):
    configure(MODELS=given)
    (error,) = (each for each in checks.run_checks() if each.is_serious())
    assert error.id == f"django_redis_index.{id}"
    assert words in f"{error.msg} {error.hint}"


def test_settings_can_import_the_kinds_of_index():
    code = (
        "import django_redis_index as d, django.conf as c; d.SortedIndex('a'); print(c.settings.configured)"
    )
    assert child(f"import subprocess; subprocess.run([sys.executable, '-c', {code!r}])") == "False"


@pytest.mark.small_tables
def test_a_small_table_needs_no_index(press):
    def read():
        return list(Book.objects.filter(pages__gte=300).order_by("-price", "pk")[:5])

    assert in_scope(read) == {"indexes"}
    Book.objects.bulk_create(Book(pk=at, publisher_id=1) for at in range(100, 400))
    assert in_scope(read) == {"no-index"}
    assert all(each.clean for each in check_drift("press"))


@pytest.mark.single_redis
def test_reindex_refuses_what_will_not_fit(configure, own_redis):
    configure(MODELS={"press.*": {}, "press.Book": {}})
    fill()
    Book.objects.bulk_create(Book(pk=at, publisher_id=1, details=["x" * 500]) for at in range(100, 12_000))
    client = own_redis.client()
    client.config_set("maxmemory", client.info()["used_memory"] + 5_000_000)
    with mirrored("press.Shop"):
        code, output, error = run("reindex", "press")
        assert (code, output[:16]) == (1, "Expecting about ")
        assert "Nothing was copied" in error
        assert "The largest is press.Book" in error
        assert not client.keys("*press.Book*rows")
        assert run("reindex", "press.Author").code == 0
