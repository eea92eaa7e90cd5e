"""TextIndex."""

from random import Random

import pytest
from django.contrib import admin
from django.db import models
from django.db.models import Q

from django_redis_index import NotServed, SetIndex, SortedIndex, TextIndex, check_drift, read_scope
from django_redis_index.indexes.text import MAX_LENGTH
from tests.support import VENDOR, build, expire_lease, mirror_of, outside, redis_client
from tests.support.aliases import LOG, alias, create_tables
from tests.support.judge import same
from tests.support.press import listening

LOOKUPS = [case + place for case in ("", "i") for place in ("contains", "startswith", "endswith")]
NAMES = [
    *(
        "Straße 12",
        "STRASSE 12",
        "Éclair café",
        "éclair CAFÉ",
        "Москва-река",
        "МОСКВА",
        "ΟΔΟΣ οδός",
        "東京タワー駅",
    ),
    *("100% wool", "100x wool", "a_b_c", "axbxc", "back\\slash", "İzmir ılık", 'it\'s "so"', "", "ab", None),
    *("line\nbreak", "😀😀😀😀", "x" * MAX_LENGTH + " wool"),
]
INDEXES = [TextIndex("name"), TextIndex("note"), SetIndex("kind"), SortedIndex("size")]


def define(scratch, **options):
    text = {"max_length": 300, "null": True}
    return scratch.model(
        "Item",
        name=models.CharField(**text, **options),
        note=models.CharField(**text),
        kind=models.IntegerField(default=0),
        size=models.IntegerField(default=0),
    )


def fill(model, using="default"):
    rows = (model(name=name, note=NAMES[at - 1], kind=at % 2, size=at % 5) for at, name in enumerate(NAMES))
    model.objects.using(using).bulk_create(rows)


@pytest.fixture
def items(scratch, long_lease):
    model = scratch.create(define(scratch))
    fill(model)
    return scratch.mirror(model, indexes=INDEXES)


def every_term_agrees(rows):
    random, found = Random(1), 0
    for name in filter(lambda each: each and len(each) > 3, NAMES):
        for term in (name[:3], name[-4:], name[1:4], name[:40]):
            for lookup in LOOKUPS:
                spelled = random.choice([term, term.upper(), term.lower()]).replace("\u0307", "")
                found += len(same(rows.filter(**{f"name__{lookup}": spelled}).order_by("pk")))
    assert found > 150


def test_every_lookup_is_the_databases(items):
    every_term_agrees(items)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    ("locale", "collation"),
    [("LOCALE 'C.utf8'", None), ("LOCALE 'C.utf8'", "C"), ("LOCALE 'C'", "und-x-icu")],
)
def test_the_rules_for_case_are_those_of_the_database_and_of_the_column(scratch, locale, collation):
    model = define(scratch, db_collation=collation)
    items = scratch.register(model, indexes=INDEXES)
    scratch.sql(f"CREATE DATABASE cased TEMPLATE template0 {locale}", "DROP DATABASE cased")
    with alias("cased", NAME="cased") as connection:
        create_tables(connection, *LOG, model)
        fill(model, "cased")
        build(model, using="cased")
        every_term_agrees(items.using("cased"))


def test_it_combines_with_other_conditions_orders_pages_and_counts(items):
    wool = Q(name__icontains="wool") | Q(note__icontains="wool")
    for rows in (
        items.filter(wool).order_by("-size")[1:4],
        items.filter(wool, kind=0, size__gte=1),
        items.filter(wool, Q(name__contains="100") | Q(note__contains="100")).exclude(name__contains="%"),
    ):
        assert len(same(rows)) == rows.redis_required().count() > 0
    assert 'from the candidates of TextIndex("name")' in items.filter(name__contains="wool").redis_explain()


def test_the_admins_search_is_served(items, rf):
    searching = type("Searching", (admin.ModelAdmin,), {"search_fields": ["name", "note"]})(
        items.model, admin.site
    )
    rows, _ = searching.get_search_results(rf.get("/"), items.model.objects.order_by("pk"), "wool 100")
    with listening() as sources, read_scope():
        found = list(rows.all())
    assert (found, sources) == (list(rows), ["indexes"])
    assert len(found) == 3


def test_a_term_that_is_too_short_or_too_common_says_so(items):
    assert same(items.filter(name__istartswith="ab"))
    assert "needs a term of 3 characters" in items.filter(name__icontains="ab").redis_explain()
    items.bulk_create(items.model(name=f"wool {at}") for at in range(600))
    with pytest.raises(NotServed, match="More than 500 rows may contain"):
        items.redis_required().filter(name__icontains="wool").count()
    assert len(same(items.filter(name__icontains="wool 59"))) == 11


def test_a_range_that_is_too_wide_for_a_bitmap_is_tested_afterwards(items):
    items.bulk_create(items.model(name="plain", size=9) for _ in range(2500))
    assert len(same(items.filter(name__contains="wool", size__gte=0))) == 3


def test_writes_move_its_entries_and_drift_is_found_and_repaired(items):
    items.filter(name="ab").update(name="woollen")
    outside("UPDATE scratch_item SET name = NULL WHERE name = '100x wool'")
    expire_lease(items.model)
    assert len(same(items.filter(name__contains="wool"))) == 3
    assert check_drift(items.model)[0].clean
    mirror = mirror_of(items.model)
    facet, row = mirror.layout.facets[0], mirror.table.fetch(mirror.database, [(items.first().pk,)])[0]
    redis_client().sadd(mirror.store.live[0].facet_value(facet, facet.column.key(facet.values(row)[0])), 9999)
    (report,) = check_drift(items.model, repair=True)
    assert (list(report.indexes), report.repaired) == (['TextIndex("name")'], True)


def test_without_it_the_hint_names_it(scratch):
    items = scratch.mirror(scratch.create(define(scratch)))
    lookup = "contains" if VENDOR == "mysql" else "icontains"
    assert 'Add TextIndex("name")' in items.filter(**{f"name__{lookup}": "wool"}).redis_explain()
