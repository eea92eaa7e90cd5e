"""Strategies for rows, writes and queries. Values come from small pools, so that queries find rows."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from random import Random
from typing import NamedTuple
from uuid import UUID

from django.db.models import Count, F, Max, Min, Q, Sum
from hypothesis import strategies as st

from tests.apps.kinds.models import Grouped, Pair, Spread

OWNERS, LABELS = (1, 2, 3), (1, 2, 3)
_NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC)
POOLS = {
    "size": [0, 1, 2, -1],
    "color": ["red", "blue", "", "r:{}"],
    "flag": [True, False],
    "big": [0, 9, 10, -9, -10, 2**53, 2**53 + 1, -(2**63), 2**63 - 1],
    "price": [
        Decimal(each) for each in ("0", "0.001", "-0.5", "2.5", "10", "9.999", "-100", "123456789.125")
    ],
    "ratio": [0.0, 0.1, -1.5, 1e300, 1e-300, 3.0],
    "word": ["a", "A", "ab", "aB", "a ", "b", "", "é", "É", "a%", "a_", "a\x01", "😀", "10", "9"],
    "moment": [
        _NEW_YEAR + timedelta(microseconds=n) for n in (-1, 0, 1, 4 * 3600 * 10**6, 10**13, -(10**15))
    ],
    "day": [date(2023, 12, 31), date(2024, 1, 1), date(2024, 2, 29), date(1999, 1, 1)],
    "span": [timedelta(0), timedelta(microseconds=-1), timedelta(days=400)],
    "rest": [0, 1, 2, 3, 4],
    "owner_id": list(OWNERS),
}
#: Values that no row has: as forms send them, out of range, between two stored values, or plain wrong.
_STRANGE = {
    "size": ["1", 1.5, True, 10**6, "x"],
    "color": [1, "RED"],
    "flag": [1, "True", "x"],
    "big": ["10", 2**63, -(2**63) - 1, 9.5, Decimal(10)],
    "price": ["2.5", 10, 2.5, 0.1, Decimal("2.5000"), Decimal("0.0005"), "x"],
    "ratio": [3, "0.1", -0.0, Decimal("0.1")],
    "word": [10, "aa", "%"],
    "moment": [_NEW_YEAR.astimezone(timezone(timedelta(hours=2))), "2024-01-01T00:00:00Z", "x"],
    "day": ["2024-01-01", _NEW_YEAR, "2024-13-01"],
    "span": [timedelta(seconds=1)],
    "rest": ["2", 5],
    "owner_id": ["1", 99, "x"],
}
_NAMES = st.sampled_from([*POOLS, "size", "size", "color", "color", "price", "moment", "owner_id"])


def key(model, number):
    if model is Spread:
        return UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128, version=4)
    if model is Pair:
        return number % 4 - 1, 'aB"é'[number // 4 % 4] * (number // 16 + 1)
    return (f"{number * 3}" if number % 2 else f"k:{number}") if model is Grouped else number * 3 + 1


def stored(name):
    return st.sampled_from(POOLS[name] + [None] * (name != "rest"))


class Table(NamedTuple):
    """Drawn as one seed: thousands of draws would only slow hypothesis down, and flood its report."""

    size: int
    seed: int

    def rows(self):
        random = Random(self.seed)
        for _ in range(self.size):
            values = {name: random.choice(pool + [None] * (name != "rest")) for name, pool in POOLS.items()}
            yield values, random.sample(LABELS, random.randrange(3))


tables = st.builds(Table, st.sampled_from([48, 48, 48, 48, 12, 1, 0]), st.integers())


class Write(NamedTuple):
    how: str
    number: int
    field: str
    value: object


writes = _NAMES.flatmap(
    lambda name: st.builds(
        Write,
        st.sampled_from(["save", "save", "update", "delete", "relabel", "raw", "rolled back", "outside"]),
        st.integers(0, 50),
        st.just(name),
        stored(name),
    )
)


def _lookup(random, name):
    def value():
        return random.choice(POOLS[name] if random.random() < 0.93 else _STRANGE[name])

    kind = random.choice(["exact"] * 4 + ["in", "in", "gt", "gte", "lt", "lte", "range", "isnull", "other"])
    if kind == "other" and name == "word":
        return Q(**{f"word__{random.choice(['iexact', 'startswith', 'istartswith', 'contains'])}": value()})
    if kind == "other" and name in ("moment", "day"):
        part, given = random.choice([("year", 2024), ("year", 2023), ("date", date(2024, 1, 1))])
        return Q(**{f"{name}__{part}__{random.choice(['exact', 'gt', 'gte', 'lt', 'lte'])}": given})
    if kind == "other":
        return Q(**{name: None})
    if kind == "in":
        return Q(
            **{
                f"{name}__in": [value() for _ in range(random.randrange(4))]
                + [None] * (random.random() < 0.1)
            }
        )
    given = (value(), value()) if kind == "range" else random.random() < 0.5 if kind == "isnull" else value()
    return Q(**{f"{name}__{kind}": given})


def _test(random, model):
    luck = random.random()
    if luck < 0.07:
        keys = [key(model, random.randrange(50)) for _ in range(3)]
        return random.choice([Q(pk=keys[0]), Q(pk__in=keys), Q(pk__gt=keys[0])])
    if luck < 0.17 and hasattr(model, "labels"):
        return random.choice(
            [Q(labels=1), Q(labels=2), Q(labels__in=[1, 3]), Q(labels__isnull=True), Q(labels__id=3)]
        )
    if luck > 0.97:
        return random.choice(
            [Q(owner__email="1@x"), Q(owner__level__gte=1), Q(owner__level=None), Q(owner__boss__email="1@x")]
        )
    return _lookup(random, random.choice([*POOLS, "size", "size", "color", "color", "price", "flag"]))


def _condition(random, model, depth):
    if depth == 0 or random.random() < 0.5:
        found = _test(random, model)
    else:
        left, right = (_condition(random, model, depth - 1) for _ in range(2))
        found = left | right if random.random() < 0.55 else left & right
    return ~found if random.random() < 0.15 else found


def _order(random):
    shape = random.choice(
        [[], ["price"], ["price"], ["moment"], ["word"], ["pk"], ["size", "price"], ["day", "big"], None]
    )
    terms = []
    for name in random.sample(list(POOLS), 2) if shape is None else shape + ["pk"] * (random.random() < 0.2):
        descending = random.random() < 0.5
        if name != "pk" and random.random() < 0.15:
            terms.append(
                (F(name).desc if descending else F(name).asc)(
                    **{random.choice(["nulls_first", "nulls_last"]): True}
                )
            )
        elif not terms or terms[-1] not in ("pk", "-pk"):
            terms.append("-" * descending + name)
    return terms


class Query(NamedTuple):
    """`steps` are calls that lead to a queryset; `end` says what is asked of it."""

    steps: list
    order: list | None
    backwards: bool
    window: slice | None
    end: tuple


def _ending(random):
    name, other = random.sample(list(POOLS), 2)
    group = random.choice(["color", "size", "owner", "flag"])
    return random.choice(
        [
            *[("list",)] * 8,
            *[("count",)] * 4,
            ("exists",),
            ("get",),
            ("first",),
            ("last",),
            ("iterator",),
            ("values", name, other),
            ("values_list", other),
            ("only", name.removesuffix("_id")),
            ("defer", name.removesuffix("_id")),
            ("select_related", random.choice(["owner", "owner__boss"])),
            ("aggregate", Min(name), Max(other), Count(name)),
            ("groups", group, random.choice([Count("*"), Sum("rest")])),
        ]
    )


def query(random, model):
    steps = []
    for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3])):
        condition = _condition(random, model, 2)
        # Keyword arguments take a shorter way through the package than Q objects do.
        plain = len(condition) == 1 and not condition.negated and isinstance(condition.children[0], tuple)
        arguments = ((), dict(condition.children)) if plain else ((condition,), {})
        steps.append((random.choice(["filter"] * 5 + ["exclude"]), *arguments))
    if model.__name__ == "Listed" and random.random() < 0.9:
        steps.append(
            (
                "filter",
                (),
                random.choice([{"rest__gte": 2}, {"rest": 3}, {"rest__in": [2, 4]}, {"rest__gt": 0}]),
            )
        )
    if random.random() < (0.7 if "labels" in str(steps) else 0.05):
        steps.append(("distinct", (), {}))
    start = random.choice([0, 0, 0, 1, 3, 9])
    window = random.choice(
        [None, None, slice(start, None), *[slice(start, start + n) for n in (0, 1, 2, 5, 5, 20)]]
    )
    return Query(
        steps,
        None if random.random() < 0.15 else _order(random),
        random.random() < 0.1,
        window,
        _ending(random),
    )
