"""The option `secret`: nothing that Redis is sent holds the column."""

import logging

import pytest
from django.contrib.sessions.models import Session
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, models
from django.db.models import Count, Exists, F, Max, OuterRef, Q, Subquery, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Upper

from django_redis_index import CacheGroup, Leaderboard, SetIndex, SortedIndex, TextIndex, UniqueIndex
from django_redis_index.adviser.weighing import weigh
from django_redis_index.database.vendors import database_of
from django_redis_index.management.column_listing import column_lines, left_alone_lines
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Addition, Declaration
from django_redis_index.store import cached_answers
from django_redis_index.sync import tally
from django_redis_index.sync.mirror import locate
from tests.apps.press.models import Account, Author, Book, Pass, Publisher, Shop
from tests.apps.store.models import Product
from tests.support import build
from tests.support.advising import advise, visit
from tests.support.operating import run
from tests.support.press import elsewhere, fill, in_scope, mirrored
from tests.support.wire import among, sent_to_redis

pytestmark = pytest.mark.single_redis
BY_SQL = {"no-index", "unsupported"}
authors, books = Author.objects.order_by("pk"), Book.objects.order_by("pk")


def text(**options):
    return models.CharField(max_length=40, **options)


def raw(sql):
    return RawSQL(sql.replace('"', connection.ops.quote_name("a")[0]), [], models.TextField())


def layout_of(declaration):
    return locate(declaration, database_of(connection)).layout


def errors():
    return [each for each in checks.run_checks() if each.is_serious()]


def reads_of_the_name():
    own = authors.filter(publisher=OuterRef("pk"))
    found = [
        authors,
        authors.filter(name="hush-1").values("age"),
        authors.order_by("name", "pk").values("age"),
        authors.values(other=Upper("name")),
        authors.values("name").annotate(Count("pk")).order_by("name"),
        books.filter(authors__name__contains="hush").values("title"),
        Account.objects.order_by("pk").values("author__name"),
        Publisher.objects.values(first=Subquery(own.values("name")[:1])),
        Publisher.objects.filter(Exists(own.filter(name="hush-2"))),
        authors.order_by().values_list("name").union(books.order_by().values_list("title")).order_by("name"),
        authors.values(other=raw('"press_author"."name"')),
        authors.extra(select={"other": raw('"name"').sql}).values("other"),
    ]
    if connection.vendor == "postgresql":
        whole = ['to_jsonb("press_author")', '(SELECT max("U7"::text) FROM "press_author" "U7")']
        whole.append('(SELECT max(to_jsonb("a".*)::text) FROM "press_author" AS "a")')
        found += [authors.values(other=raw(each)) for each in whole]
    else:
        found.append(authors.values(other=raw('"press_author"."NAME"')))
    return [*(lambda rows=rows: list(rows.all()) for rows in found), lambda: authors.aggregate(Max("name"))]


@pytest.mark.parametrize(
    "given",
    [
        {"press.*": {}, "press.Author": {"secret": ["name"]}},
        {"press.*": {}, "press.Author": {"secret": ["name"], "rows": False}},
        {"press.*": {}, "press.Au*": {"secret": ["name"], "rows": False}},
        {"press.*": {}, "press.A*": {"secret": ["name"]}, "press.Author": {"indexes": [SortedIndex("age")]}},
    ],
    ids=["by label", "watched", "watched by a wildcard", "by a pattern that is not the best"],
)
def test_a_secret_is_in_no_row_no_answer_no_tally_and_no_log(configure, caplog, given):
    configure(MODELS=given, MAX_LAG=600)
    caplog.set_level(logging.DEBUG, "django_redis_index")
    fill()
    for at in range(1, 9):
        Author.objects.filter(pk=at).update(name=f"hush-{at}")
    assert errors() == []
    with sent_to_redis() as sent, mirrored():
        Author.objects.create(pk=9, name="hush-9")
        for read in reads_of_the_name():
            assert in_scope(read) <= BY_SQL
            assert in_scope(read) == {"memory"}
            assert elsewhere(read) <= BY_SQL
        assert cached_answers.usage()[0] == 0
        in_scope(lambda: list(authors.values(older=F("age") + 9000)))
        assert elsewhere(lambda: list(authors.values(older=F("age") + 9000))) == {"remembered"}
        tally.flush()
        assert run("redis_index_advise").code == run("redis_index_check_drift", "press").code == 0
    assert among(sent, "hush", "HUSH", "book 1", "name=?") == {"book 1", "name=?"}
    assert "hush" not in caplog.text and "SQL answered" in caplog.text


@pytest.mark.parametrize("namer", ["parent", "child"])
def test_a_parent_and_its_child_share_a_secret(scratch, long_lease, namer):
    parent = scratch.model("Person", iban=text(), town=text())
    child = scratch.model("Client", bases=(parent,), grade=text())
    scratch.create(parent, child)
    child.objects.create(iban="hush", town="Ghent", grade="gold")
    first, second = (child, parent) if namer == "parent" else (parent, child)
    scratch.register(first)
    assert not registry.find(first).faults  # examined before the secret is known
    scratch.register(second, secret=["iban"])
    with sent_to_redis() as sent:
        build(parent, child)
        for model in (parent, child):
            assert in_scope(lambda model=model: list(model.objects.all())) <= BY_SQL
            assert in_scope(lambda model=model: list(model.objects.values("town"))) == {"indexes"}
    assert among(sent, "hush", "Ghent", "gold") == {"Ghent", "gold"}


def test_what_gets_its_value_from_a_secret_is_one_too(scratch, long_lease):
    def generated(expression):
        return models.GeneratedField(expression=expression, output_field=text(), db_persist=True)

    card = scratch.model(
        "Card",
        iban=text(unique=True),
        town=text(),
        loud=generated(Upper("iban")),
        chosen=generated(models.Case(models.When(Q(iban="hush"), then=Value("blabbed")), default=Value(""))),
        by_text=generated(raw('lower("iban")')),
        place=generated(Upper("town")),
    )
    payment = scratch.model(
        "Payment", card=models.ForeignKey(card, models.CASCADE, to_field="iban"), note=text()
    )
    scratch.create(card, payment)
    payment.objects.create(card=card.objects.create(iban="hush", town="Ghent"), note="rent")
    scratch.register(payment)
    scratch.register(card, secret=["iban"])
    with sent_to_redis() as sent:
        build(card, payment)
        for model, name in [(card, "loud"), (card, "chosen"), (card, "by_text"), (payment, "card")]:
            assert in_scope(lambda: list(model.objects.values(name))) <= BY_SQL  # noqa: B023
    assert among(sent, "hush", "HUSH", "blabbed", "GHENT", "rent") == {"GHENT", "rent"}


def test_a_second_model_on_the_table_does_not_release_it(scratch, long_lease):
    whole = scratch.create(scratch.model("Whole", iban=text(), town=text()))
    meta = {"db_table": whole._meta.db_table, "managed": False}
    twin = scratch.model("Twin", meta, number=text(db_column="iban"), town=text())
    whole.objects.create(iban="hush", town="Ghent")
    scratch.register(whole, secret=["iban"])
    scratch.register(twin)
    with sent_to_redis() as sent:
        build(whole, twin)
        assert in_scope(lambda: list(twin.objects.all())) <= BY_SQL
    assert among(sent, "hush", "Ghent") == {"Ghent"}


def test_the_settings_reach_a_model_that_is_declared_in_code(configure):
    configure(MODELS={"store.Product": {"secret": ["name"]}})
    assert "name" in {each.name for each in registry.find(Product).withheld_fields}
    configure(MODELS={})
    assert "name" in {each.name for each in registry.find(Product).copied_fields}


@pytest.mark.parametrize(
    ("options", "needer"),
    [
        ({"include": ["title"]}, "`include`"),
        ({"include": ["title"], "rows": False}, "`include`"),
        ({"indexes": [UniqueIndex("title")]}, 'UniqueIndex("title")'),
        ({"indexes": [SortedIndex("pages", Upper("title"))]}, "SortedIndex("),
        ({"indexes": [TextIndex("title")]}, 'TextIndex("title")'),
        ({"indexes": [Leaderboard("pages", within="title")]}, "Leaderboard("),
        ({"partitions": 2, "partition_by": "title"}, "`partition_by`"),
        ({"condition": Q(title="a")}, "`condition`"),
        ({"secret": ["pk"]}, "the primary key"),
    ],
)
def test_what_would_put_a_secret_in_redis_fails_a_check(configure, options, needer):
    configure(MODELS={"press.Book": {"secret": ["title"]} | options})
    (error,) = errors()
    assert (error.id, error.obj) == ("django_redis_index.E010", Book)
    assert f"But {needer}" in error.msg and "out of `secret`" in error.hint


@pytest.mark.parametrize(
    "given", [{"press.Book_authors": {"secret": ["author"]}}, {"press.Au*": {"secret": ["id"]}}]
)
def test_links_with_a_secret_take_no_index(configure, given):
    configure(MODELS=given | {"press.Book": {"indexes": [SetIndex("authors")]}})
    (error,) = errors()
    assert 'But SetIndex("authors") would' in error.msg


def test_a_cache_group_cannot_expire_on_a_secret(configure, request):
    group = CacheGroup("titles", expire_on={Book: "title"})
    request.addfinalizer(lambda: registry.remove(registry.find(Book, "titles")))
    assert errors() == []
    configure(MODELS={"press.B*": {"secret": ["title"]}})
    (error,) = errors()
    assert "But `expire_on` would" in error.msg
    with pytest.raises(ImproperlyConfigured, match="is named in `secret`"):
        group.get("a", "key")


def test_a_wildcard_leaves_alone_a_table_whose_key_is_secret(configure):
    configure(MODELS={"press.*": {}, "press.Au*": {"secret": ["id"]}, "press.Shop": None})
    assert errors() == []
    assert left_alone_lines(["press.Author", "press.Pass", "press.Shop"]) == [
        "press.Author: left alone: its primary key is a secret",
        "press.Pass: left alone: its primary key is a secret",
        'press.Shop: left alone: REDIS_INDEX["MODELS"]["press.Shop"] is None',
    ]
    assert "author" in {each.name for each in registry.find(Account).withheld_fields}
    assert "left alone: its primary key" in run("redis_index_reindex", "press.Pass").error


def test_the_adviser_neither_suggests_nor_tries_a_copy_of_what_is_kept_out(configure):
    configure(MODELS={"press.*": {}, "press.Shop": None, "press.Author": {"rows": False}})
    fill()
    Pass.objects.create(token="hush")
    Session.objects.create(session_key="hush", expire_date="2030-01-01T00:00Z")
    weigh.cache_clear()
    with mirrored():
        for model in (Pass, Session, Shop, Author):
            visit(model.objects.count)
        visit(Book.objects.filter(pages=1).count)
        with sent_to_redis() as sent:
            titles = [each["title"] for each in advise()["todo"] if each["kind"] != "sessions"]
    weigh.cache_clear()
    assert titles == ["Add an index to press.Book"]
    assert among(sent, "hush", "press.Shop~trial", "press.Author~trial", "press.Book~trial") == {
        "press.Book~trial"
    }
    assert Addition.of_model("sessions.Session").startswith("Keep it so")


def test_no_hint_releases_a_secret(scratch):
    fill()
    rows = scratch.mirror(Book, secret=["title"])
    for query in (rows.redis_filter(title="a"), rows.redis_filter().order_by("title")[:3]):
        assert (
            "as it is a secret" in query.redis_explain()
            and "leave it out with defer()" in query.redis_explain()
        )


def test_the_listing_has_every_column_with_its_reason():
    options = {"secret": ["title"], "defer": ["pages"]}
    assert column_lines(layout_of(Declaration(Book, options, origin="settings"))) == [
        "copied: id, price, listed, details, published, publisher",
        "withheld, because `secret` covers it: title",
        "only in the shared cache, because it is deferred: pages",
        "not looked into, so name it in `secret` if it holds one: details",
    ]
    assert column_lines(layout_of(Declaration(Account, {}, origin="wildcard")), watched=True) == [
        "withheld, because its name suggests a secret: api_key",
        "only in the shared cache, because the table is only watched: id, author, credits",
    ]
    assert column_lines(layout_of(Declaration(Account, {}))) == [
        "copied: id, author, api_key, credits",
        "copied, although its name suggests a secret: api_key",
    ]


def test_an_estimate_sends_no_real_text_to_redis(configure):
    """The user reads it to learn which secrets to name."""
    configure(MODELS={"press.*": {}})
    fill()
    Publisher.objects.filter(pk=1).update(name="hush-indexed")
    Book.objects.update(title="hush-plain", details={"password": "hush-json"}, pages=411111111)
    with sent_to_redis() as sent:
        assert "press.Book: about" in run("redis_index_reindex", "press", "--estimate").output
    assert among(sent, "press.Book~trial") and not among(sent, "hush", "411111111")
