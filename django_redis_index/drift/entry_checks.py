"""Index entries against the stored rows, from both sides.

One script writes a row and its entries, so they agree at every moment, however late the mirror is.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from operator import add, ge, itemgetter

from django_redis_index.columns import ordering
from django_redis_index.columns.column import Column, Row
from django_redis_index.drift.audit import Audit, decode
from django_redis_index.exceptions import PastLimit
from django_redis_index.indexes.structures import Facet, Sorted
from django_redis_index.schema.layout import Layout
from django_redis_index.schema.stored_rows import number_of
from django_redis_index.store import auditing, housekeeping
from django_redis_index.store.auditing import Probe
from django_redis_index.store.keys import Generation

NUMBERS = "row numbers"

#: Whether an entry rightly points to a row with this name.
Test = Callable[[bytes, bytes, Row], bool]


def find_absent(
    audit: Audit,
    generation: Generation,
    names: Sequence[bytes],
    rows: Sequence[Row],
    numbers: Sequence[int],
    texts: Sequence[bytes],
) -> None:
    """Look for every entry that these stored rows should have."""
    absent = [
        *_absent_members(generation, names, rows, numbers),
        *_absent_numbers(audit, generation, rows, numbers),
    ]
    # A row whose number is not its name is listed under its number.
    listed = [at for at, number in enumerate(numbers) if names[at] != b"%d" % number]
    owners = auditing.values(generation.numbers, [b"%d" % numbers[at] for at in listed])
    absent += [(NUMBERS, at) for at, owner in zip(listed, owners, strict=True) if owner != names[at]]
    audit.explained[generation.rows] += len(names)
    audit.explained[generation.numbers] += len(listed)
    now = auditing.stored(generation, [names[position] for _, position in absent])
    for (index, position), text in zip(absent, now, strict=True):
        if text == texts[position]:  # or else a sync has moved the entry since
            audit.index_fault(index, names[position], text)


def _absent_members(
    generation: Generation, names: Sequence[bytes], rows: Sequence[Row], numbers: Sequence[int]
) -> Iterator[tuple[str, int]]:
    """The index and the row's position, for each entry that is not there."""
    keys = cache(partial(_keys, rows=rows))
    packed = [number.to_bytes(4) for number in numbers]

    def members(index: Sorted) -> list[bytes]:
        return list(map(add, index.members(rows, keys, names), packed))

    @cache
    def ends(column: Column, descending: bool) -> list[bytes] | None:
        """How members end, from their last column on. None if that may depend on the columns before."""
        settled = all(map(ge, map(len, keys(column)), map(len, names)))
        return members(Sorted("", (column,), (descending,), 0)) if settled else None

    for index in generation.layout.sorted:
        *first, last = zip(index.columns, index.descending, strict=True)
        if index.by_columns and (end := ends(*last)):
            parts = [map(ordering.invert, keys(each)) if down else keys(each) for each, down in first]
            wanted = list(map(b"".join, zip(*parts, end, strict=True))) if parts else end
        else:
            wanted = members(index)
        # Rows come in the order of their pks, so in that index they are neighbours.
        if index.declared or not auditing.has_run(generation.index[index], wanted):
            absent = auditing.absent_members(generation, generation.index[index], wanted)
            yield from ((index.name, at) for at in absent)


def _keys(column: Column, rows: Sequence[Row]) -> list[bytes]:
    values = list(map(itemgetter(column.position), rows))
    if len(set(values[:50])) > 40:
        return column.keys(rows)
    return list(map({value: column.key(value) for value in set(values)}.__getitem__, values))


def _absent_numbers(
    audit: Audit, generation: Generation, rows: Sequence[Row], numbers: Sequence[int]
) -> Iterator[tuple[str, int]]:
    wanted: list[tuple[str, Sequence[int]]] = [(NUMBERS, range(len(rows)))]
    probes = [Probe(generation.used, numbers)]
    for facet in generation.layout.facets:
        for value, positions in _by_value(facet, rows).items():
            wanted.append((facet.name, positions))
            probes.append(Probe(generation.facet_value(facet, value), [numbers[at] for at in positions]))
            audit.explained[generation.index[facet]] += len(positions)
    for probe, at in auditing.absent_numbers(generation, probes):
        yield wanted[probe][0], wanted[probe][1][at]


def _by_value(facet: Facet, rows: Sequence[Row]) -> dict[bytes, list[int]]:
    spelled = defaultdict(list)
    keyed: dict[bytes, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        for value in facet.values(row):
            spelled[value].append(position)
    for value, positions in spelled.items():
        keyed[facet.column.key(value)] += positions
    return keyed


def find_strays(audit: Audit, generation: Generation, quiet: bool) -> None:
    """Walk every index whose size does not prove that it holds nothing but what was looked for."""
    layout, sizes = audit.layout, auditing.census(generation).sizes
    complete = audit.report.clean  # every stored row was seen, and has all its entries

    def proved(key: bytes, size: int) -> bool:
        return complete and quiet and size == audit.explained[key]

    for index in layout.sorted:
        if not complete or sizes[generation.index[index]] != sizes[generation.rows]:
            _walk(audit, generation, index.name, generation.index[index], partial(_is_member, index))
    if not complete or sizes[generation.used] != sizes[generation.rows]:
        _walk(audit, generation, NUMBERS, generation.used, _has_number)
    if not proved(generation.numbers, sizes[generation.numbers]):
        _walk(audit, generation, NUMBERS, generation.numbers, _has_number)
    for facet in layout.facets:
        if not proved(generation.index[facet], _check_values(audit, generation, facet)):
            for value, _ in auditing.fields(generation.index[facet]):
                test = partial(_has_value, facet, value)
                _walk(audit, generation, facet.name, generation.facet_value(facet, value), test)


def find_strays_of(audit: Audit, generation: Generation, names: Sequence[bytes]) -> None:
    """Look for entries that point to these rows, and should not."""
    layout, sizes, wanted = audit.layout, auditing.census(generation).sizes, set(names)
    for index in layout.sorted:
        if sizes[generation.index[index]] != sizes[generation.rows]:
            _walk(audit, generation, index.name, generation.index[index], partial(_is_member, index), wanted)
    texts = dict(zip(names, auditing.stored(generation, names), strict=True))
    rows = {name: row for name, text in texts.items() if (row := decode(layout, text))}
    numbers = {name: number_of(name, row) for name, row in rows.items()}
    for facet in layout.facets if rows else ():
        own = {name: set(map(facet.column.key, facet.values(row))) for name, row in rows.items()}
        for values in auditing.chunks((value for value, _ in auditing.fields(generation.index[facet])), 50):
            others = {value: [name for name in rows if value not in own[name]] for value in values}
            for name in _found_under(generation, facet, others, numbers):
                if auditing.stored(generation, [name]) == [texts[name]]:  # or else a sync has moved it since
                    audit.index_fault(facet.name, name, texts[name])


def _found_under(
    generation: Generation, facet: Facet, asked: Mapping[bytes, list[bytes]], numbers: Mapping[bytes, int]
) -> list[bytes]:
    """Those of each value's rows that its set has."""
    groups = [(generation.facet_value(facet, value), names) for value, names in asked.items() if names]
    probes = [Probe(key, [numbers[name] for name in names]) for key, names in groups]
    absent = set(auditing.absent_numbers(generation, probes))
    return [
        name
        for probe, (_, names) in enumerate(groups)
        for at, name in enumerate(names)
        if (probe, at) not in absent
    ]


def _check_values(audit: Audit, generation: Generation, facet: Facet) -> int:
    """Report listed values that have no rows or a wrong label. Returns the entries of them all."""
    total, listed = 0, (value for value, _ in auditing.fields(generation.index[facet]))
    for value, size, label in auditing.facet_sizes(generation, facet, listed):
        total += size
        if label and not (size and _labels(facet.column, label, value)):
            audit.index_fault(facet.name)
    return total


def _labels(column: Column, label: bytes, value: bytes) -> bool:
    with suppress(ValueError):
        return column.key(column.from_json(label)) == value
    return False


def find_unlisted(audit: Audit) -> None:
    """Report the keys of facet values that their facet does not list. Only a scan can find those."""
    owners = {each.index[facet]: (each, facet) for each in audit.generations for facet in audit.layout.facets}
    for chunk in auditing.chunks(housekeeping.keys(audit.mirror.store.base, "*:set:*:*") if owners else ()):
        values = defaultdict(list)
        for owner, _, digits in (key.rpartition(b":") for key in chunk):
            with suppress(KeyError, ValueError):
                values[owners[owner]].append(bytes.fromhex(digits.decode()))
        for (generation, facet), found in values.items():
            for _, size, label in auditing.facet_sizes(generation, facet, found):
                if size and not label:
                    audit.index_fault(facet.name)


def _walk(
    audit: Audit,
    generation: Generation,
    index: str,
    key: bytes,
    test: Test,
    only: Container[bytes] | None = None,
) -> None:
    for found, names, texts in auditing.entries(generation, key):
        for entry, name, text, row in zip(found, names, texts, _decode_all(audit.layout, texts), strict=True):
            # A damaged row has been reported, and says nothing about its entries.
            if (only is None or name in only) and (not text or (row and not test(entry, name, row))):
                audit.index_fault(index, name, text)


def _decode_all(layout: Layout, texts: Sequence[bytes]) -> Sequence[Row | None]:
    with suppress(ValueError, PastLimit):
        if len(rows := layout.rows.decode(b"[%b]" % b",".join(texts))) == len(texts):
            return rows
    return [decode(layout, text) for text in texts]


def _is_member(index: Sorted, entry: bytes, name: bytes, row: Row) -> bool:
    (member,) = index.members([row], lambda column: column.keys([row]), [name])
    return entry[:-4] == member and int.from_bytes(entry[-4:]) == number_of(name, row)


def _has_number(entry: bytes, name: bytes, row: Row) -> bool:
    return entry == b"%d" % number_of(name, row)


def _has_value(facet: Facet, value: bytes, entry: bytes, name: bytes, row: Row) -> bool:
    return _has_number(entry, name, row) and value in map(facet.column.key, facet.values(row))
