"""Equality on text under the collations of MySQL and MariaDB that ignore case, accents or trailing spaces."""

from itertools import product
from random import Random

import pytest
from django.db import connection, models, transaction
from django.db.models import Count, Q, QuerySet

from django_redis_index import NotServed, SetIndex, SortedIndex, UniqueIndex, check_drift
from django_redis_index.columns.folding import WEIGHED_SQL
from django_redis_index.database.mysql_collations import folding_of
from django_redis_index.database.vendors import database_of
from tests.support import build, expire_lease, mirror_of, outside
from tests.support.aliases import alias
from tests.support.judge import same
from tests.support.press import elsewhere

pytestmark = [pytest.mark.only("mysql"), pytest.mark.usefixtures("long_lease")]

#: Pieces of the values that are asked for. Rows also hold the odd ones.
KNOWN = (*"aAáeÉsßiIıİLłйИσς -?", "ss", "ch")
ODD = tuple("\uff41\0\1\t\xa0\xad\u200b\u0301\u0306·ªſﬆ日😀")
INDEXES = [SetIndex("state"), SortedIndex("word", "rank"), SortedIndex("rank")]


def real(collation):
    """The server's name for it."""
    names = {
        "default": ("utf8mb4_0900_ai_ci", "utf8mb4_uca1400_ai_ci"),
        "czech": ("utf8mb4_cs_0900_ai_ci", "utf8mb4_czech_ci"),
        "two levels": ("utf8mb4_0900_as_ci", "utf8mb4_uca1400_as_ci"),
    }
    return names[collation][connection.mysql_is_mariadb] if collation in names else collation


def text(collation="utf8mb4_general_ci", **options):
    return models.CharField(max_length=20, db_collation=real(collation), **options)


def words(scratch, collation="utf8mb4_general_ci"):
    """`note` has no index."""
    fields = {name: text(collation, null=True) for name in ("state", "word", "note")}
    return scratch.create(scratch.model("Word", rank=models.IntegerField(default=0), **fields))


def pks(rows):
    return [each.pk for each in rows]


@pytest.mark.parametrize("collation", ["default", "utf8mb4_general_ci", "utf8mb4_unicode_ci"])
def test_any_rows_are_found_as_sql_finds_them(scratch, collation):
    model, random = words(scratch, collation), Random(collation)

    def some(pieces):
        return "".join(random.choices(pieces, k=random.choice((0, 1, 1, 1, 2, 2, 3))))

    def stored(pieces):
        return some(pieces) if random.random() < 0.9 else None

    def test():
        name = random.choice(("state", "word"))
        one = Q(**random.choice(({name: some(KNOWN)}, {f"{name}__in": [some(KNOWN) for _ in range(4)]})))
        return ~one if random.random() < 0.3 else one

    model.objects.bulk_create(
        model(state=stored(KNOWN + ODD), word=stored(KNOWN + ODD), note=stored(KNOWN), rank=at % 7)
        for at in range(150)
    )
    rows, found = scratch.mirror(model, indexes=INDEXES), 0
    for _ in range(60):
        noted = Q(rank__lt=5) & random.choice((Q(note=some(KNOWN)), ~Q(note__in=["a", some(KNOWN)])))
        condition = random.choice((test(), test(), test() | test(), test() & test(), noted))
        found += bool(same(rows.filter(condition).order_by("rank")[:20]))
        assert rows.redis_required().filter(condition).count() == QuerySet(model).filter(condition).count()
    assert found > 30
    for word in KNOWN:  # by a kept plan
        same(rows.filter(word=word).order_by("-rank")[:5])
        same(rows.filter(state=word))
    assert check_drift(model)[0].clean


@pytest.mark.parametrize(
    "collation",
    ["default", "utf8mb4_general_ci", "utf8mb4_unicode_520_ci", "utf8mb3_unicode_ci", "latin1_swedish_ci"],
)
def test_known_characters_weigh_the_same_beside_each_other(collation):
    collation = real(collation)
    folding = folding_of(database_of(connection), collation)
    pairs = "".join(map("".join, product(folding.spellings, repeat=2)))
    value = f"CONVERT(%s USING {collation.partition('_')[0]}) COLLATE {collation}"
    weighed = WEIGHED_SQL % {"expressions": value}
    ((selected, equal),) = outside(
        f"SELECT {weighed}, {value} = {value}", [*[pairs] * 3, folding.fold(pairs)]
    )
    assert equal and folding.weighed(selected) == folding.fold(pairs)
    assert set(map(chr, range(0x20, 0x7F))) <= folding.spellings.keys()


def test_plain_querysets_and_joins_in_a_scope(scratch):
    shelf = scratch.model("Shelf", slug=text("default", unique=True))
    fields = {"state": text("default", db_index=True), "shelf": models.ForeignKey(shelf, models.CASCADE)}
    book = scratch.create(shelf, scratch.model("Book", **fields))
    shelf.objects.bulk_create(shelf(pk=pk, slug=slug) for pk, slug in enumerate(("Café", "日本", "x"), 1))
    book.objects.bulk_create(
        book(state=state, shelf_id=1 + at % 2) for at, state in enumerate("aAáb日\uff41")
    )
    scratch.mirror(shelf, indexes=[UniqueIndex("slug")])
    scratch.mirror(book, indexes=[SetIndex("state"), SortedIndex("shelf")])
    books = book.objects.order_by("pk")
    for read in (
        lambda: shelf.objects.get(slug="CAFE"),
        lambda: shelf.objects.get(slug="日本"),
        lambda: shelf.objects.filter(slug="none").exists(),
        lambda: list(shelf.objects.filter(slug__startswith="Caf")),
        lambda: list(books.filter(state="A")[:3]),
        lambda: books.exclude(state__in=["a", "c"]).count(),
        lambda: list(books.filter(shelf__slug="cafe", state="a").select_related("shelf")),
        lambda: list(books.filter(Q(shelf__slug="cafe") | Q(state="B"))),
        lambda: list(shelf.objects.filter(book__state="B")),
    ):
        assert elsewhere(read) == {"indexes"}


def test_what_another_program_writes_later(scratch):
    model = words(scratch, "default")
    model.objects.create(pk=1, state="a", word="a", note="a")
    rows = scratch.mirror(model, indexes=INDEXES, partitions=2, partition_by="state")
    assert pks(same(rows.filter(rank=0, note="A"))) == [1]
    outside(
        "INSERT INTO scratch_word (id, `rank`, state, word, note) VALUES (2, 0, %s, %s, %s)",
        ["\uff21\u200b"] * 3,
    )
    expire_lease(model)
    assert pks(same(rows.filter(state="a"))) == pks(same(rows.filter(word="a"))) == [1, 2]
    assert pks(same(rows.filter(pk=1, note="A"))) == [1]
    with pytest.raises(NotServed, match="A row has a character in 'note'"):
        list(rows.redis_required().filter(rank=0, note="a"))
    assert pks(rows.redis_filter(rank=0, note="a").order_by("pk")) == [1, 2]


def test_what_is_left_to_sql(scratch):
    others = {"czech": text("czech"), "accents": text("two levels"), "padded": text("utf8mb4_bin")}
    model = scratch.create(scratch.model("Word", word=text(), **others))
    model.objects.bulk_create([model(word="a"), model(word="A"), model(word="B")])
    rows = scratch.mirror(model, indexes=[SortedIndex(name) for name in ("word", *others)]).redis_required()
    for query, reason in (
        *((rows.filter(**{name: "a"}), "collation of .* is the database's own") for name in others),
        (rows.filter(word="日"), "A value for 'word' has a character"),
        (rows.filter(word__in=["a", "a\t"]), "A value for 'word' has a character"),
        (rows.filter(word__gt="a"), "a range on"),
        (rows.filter(word__in=["a", "b"]).order_by("word"), "ordering by"),
        (rows.values("word").annotate(Count("pk")), "grouping by"),
    ):
        with pytest.raises(NotServed, match=reason):
            list(query)


@pytest.mark.parametrize(("first", "second"), [("Ann", "ÁNN"), ("Straße", "STRAßE")])
def test_a_unique_value_that_passes_to_another_row_in_another_spelling(scratch, first, second):
    name = models.CharField(max_length=6, unique=True, db_collation=real("default"))
    model = scratch.create(scratch.model("Member", name=name, visits=models.IntegerField()))
    model.objects.bulk_create([model(pk=1, name=first, visits=0), model(pk=2, name="Bob", visits=0)])
    rows = scratch.mirror(model, indexes=[UniqueIndex("name")])
    assert pks(same(rows.filter(name=first.lower()))) == [1]
    outside("UPDATE scratch_member SET name = 'gone' WHERE id = 1")
    outside("UPDATE scratch_member SET name = %s WHERE id = 2", [second])
    model.objects.filter(pk=1).update(visits=1)
    assert pks(same(rows.filter(name=first))) == [2]
    model.objects.filter(name=first).update(visits=2)
    with transaction.atomic():  # which keeps the reader from catching up
        assert rows.redis_required().get(name=first).visits == 2


def test_a_condition_on_such_a_column(scratch):
    model = words(scratch)
    model.objects.bulk_create(model(pk=pk, state=state) for pk, state in enumerate(("on", "ÖN ", "off"), 1))
    rows = scratch.mirror(model, condition=Q(state__in=["on", "new"]), indexes=[SetIndex("state")])
    assert pks(same(rows.filter(state="ON"))) == [1, 2]
    with pytest.raises(NotServed, match="Only some rows"):
        list(rows.redis_required().filter(state="off"))


def test_a_changed_collation_is_another_copy(scratch):
    model = scratch.create(scratch.model("Word", note=text()))
    model.objects.create(pk=1, note="ß")
    rows = scratch.mirror(model)
    before = mirror_of(model).layout.fingerprint
    assert pks(same(rows.filter(pk=1, note="s"))) == [1]
    outside("ALTER TABLE scratch_word MODIFY note varchar(20) COLLATE utf8mb4_unicode_ci NOT NULL")
    build(model)
    assert mirror_of(model).layout.fingerprint != before
    assert pks(same(rows.filter(pk=1, note="s"))) == []
    assert pks(same(rows.filter(pk=1, note="ss"))) == [1]


def test_a_connection_that_would_lose_characters_folds_nothing():
    with alias("narrow", {"charset": "utf8mb3"}) as narrow:
        assert folding_of(database_of(narrow), "utf8mb4_general_ci") is None
        assert folding_of(database_of(narrow), "utf8mb3_general_ci")
