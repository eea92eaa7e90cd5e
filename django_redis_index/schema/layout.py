"""A declaration bound to a dialect: the stored form of its rows, and the fingerprint of that form."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from hashlib import sha256
from typing import Any
from zlib import crc32

import msgspec
from django.utils import timezone

from django_redis_index._orm.shapes import comparisons
from django_redis_index.columns import codecs, ordering
from django_redis_index.columns.codecs import ModelField, can_copy, codec_for, overrides, value_field
from django_redis_index.columns.column import Column, Row
from django_redis_index.columns.dialect import Dialect, TextRules, plain_name
from django_redis_index.columns.folding import Folding
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.indexes.sorted import by_primary_key
from django_redis_index.indexes.structures import Facet, Sorted, Structure
from django_redis_index.schema.declaration import Declaration, through_keys
from django_redis_index.schema.stored_rows import RowFormat, encode

FORMAT = 2
Key = tuple[Any, ...]  # the stored values of a pk


def digest(*parts: object) -> str:
    return sha256(encode(parts)).hexdigest()[:10]


def inputs_of(declaration: Declaration) -> list[Any]:
    """The fields that decide what a mirror holds: those it stores, and those its condition tests."""
    tested = (each.field for each in comparisons(declaration.condition_tree))
    return list(dict.fromkeys([*declaration.stored_fields, *tested]))


class Layout:
    #: Only for the adviser, which plans queries without their values and runs none of them.
    takes_condition_as_met = False

    def __init__(self, declaration: Declaration, dialect: Dialect) -> None:
        self.declaration, self.dialect = declaration, dialect
        options = declaration.model._meta
        self.inputs = inputs_of(declaration)
        self.by_field = {field: self._column(field.attname, field) for field in options.concrete_fields}
        #: The declaration asks for these, but the catalogue or the field's own SQL rules a copy out.
        self.uncopied = [
            field
            for field in declaration.stored_fields
            if not (declaration.group or field in declaration.key_fields or can_copy(field, dialect))
        ]
        self.own = [self.by_field[field] for field in declaration.stored_fields if field not in self.uncopied]
        self.pk = tuple(self.by_field[field] for field in options.pk_fields)
        fit = [index for index in declaration.indexes if not any(map(self._is_left_out, index._names))]
        uppers = [self.named(name) for index in fit for name in index._upper_names]
        self.upper = {column: self._upper(column) for column in uppers}
        #: By the through table's two foreign keys.
        self.many = {
            through_keys(field): replace(self._column(field.name, through_keys(field)[1]), many=True)
            for field in declaration.many_fields
        }
        bound = [by_primary_key(self), *(index._bind(self) for index in fit)]
        self._foldings = dict(self._foldable())
        #: What `exact` and `in` test in place of a column whose collation finds other spellings equal.
        self.folded = self._stored_folded(bound)
        bound += [twin for index in bound if (twin := index.over(self.folded))]
        self.columns = [*self.own, *self.upper.values(), *self.folded.values(), *self.many.values()]
        for position, column in enumerate(self.columns):
            column.position = position
        self.folded |= self._folded_on_read()

        self.sorted = [each for each in bound if isinstance(each, Sorted)]
        self.ordered = [each for each in self.sorted if each.by_columns]
        self.facets = [each for each in bound if isinstance(each, Facet)]
        self.boards = [each for each in bound if isinstance(each, Board)]
        self.indexes: list[Structure] = [*self.sorted, *self.facets, *self.boards]
        #: The stored columns by which the database finds at most one row, but for the pk.
        self.unique_keys = list(self._unique_keys())
        self.partitions = declaration.partitions
        by_field = self.partitions > 1 and declaration.partition_by
        self.partition_by = self.named(by_field) if by_field else None

        indexed = [column for index in self.indexes for column in index.uses]
        self.rows = RowFormat(self.columns, self.pk, [*indexed, *filter(None, [self.partition_by])])
        self._pk_positions = [column.position for column in self.pk]
        self._integer_pk = [column.codec.kind for column in self.pk] == ["integer"]
        self.fingerprint = self._fingerprint()
        #: The keys whose values each write notes in the journal.
        self.journaled = self._journaled()

    def _journaled(self) -> list[Column]:
        """Only where the mirror has each row of one table, in one partition."""
        declaration = self.declaration
        has_all = not (declaration.condition or declaration.group or declaration.model._meta.parents)
        return [
            each
            for each in (self.own if has_all and self.partitions == 1 else ())
            if each.codec.kind in ("integer", "uuid")
            and not each.foreign_type
            and (each in self.pk or each.field.is_relation or each in self.rows.indexed)
        ]

    @cached_property
    def by_place(self) -> dict[tuple[str, str], Column]:
        """By table and by the plain name of the column."""
        return {
            (field.model._meta.db_table, plain_name(field.column)): column
            for field, column in self.by_field.items()
        }

    def _is_left_out(self, name: str) -> bool:
        return name in self.declaration.unfit_links or self.declaration.field(name) in self.uncopied

    def _column(self, name: str, field: ModelField) -> Column:
        facts, null = (
            self.dialect.facts(field),
            ordering.NULL_LAST if self.dialect.nulls_last else ordering.NULL_FIRST,
        )
        codec = codec_for(field, self.dialect, facts.text)
        foreign = codec.equal and codec.kind not in facts.kinds
        return Column(
            name,
            field,
            replace(codec, equal=False, ordered=False) if foreign else codec,
            TextRules() if foreign else facts.text,
            null,
            prepares=overrides(value_field(field), "get_db_prep_value"),
            nullable=field.null or field.generated or facts.nullable,
            unique=field.unique and self.dialect.is_unique(field),
            foreign_type=foreign,
        )

    def _unique_keys(self) -> Iterator[tuple[Column, ...]]:
        stored = {
            (column.field.model._meta.db_table, plain_name(column.field.column)): column
            for column in map(self.equated, self.own)
            if column.codec.equal
        }
        for table, keys in self.dialect.unique.items():
            for key in sorted(map(sorted, keys)):
                columns = tuple(stored[table, name] for name in key if (table, name) in stored)
                if len(columns) == len(key) and not {self.column(c.field) for c in columns} >= set(self.pk):
                    yield columns

    def _upper(self, column: Column) -> Column:
        # SQLite's LIKE stops reading at a NUL.
        codec = replace(column.codec, equal=True, ordered=False, store=lambda text: text.partition("\0")[0])
        return replace(column, name=f"{column.name}__upper", codec=codec, unique=False, upper=True)

    def _foldable(self) -> Iterator[tuple[Column, Folding]]:
        """Not the pk: a row's name is its exact spelling, and so are its entries in the log."""
        for field in () if self.declaration.group or self.declaration.watched else self.inputs:
            column, folding = self.column(field), self.dialect.facts(field).folding
            if folding and column.codec.kind == "text" and column not in self.pk:
                yield column, folding

    def _stored_folded(self, indexes: Sequence[Structure]) -> dict[Column, Column]:
        """An index must place every row, and a sync must follow every unique value. So the server folds."""

        def is_needed(column: Column) -> bool:
            keys = self.dialect.unique.get(column.field.model._meta.db_table, ())
            in_key = any(plain_name(column.field.column) in key for key in keys)
            return in_key or any(index.over({column: replace(column)}) for index in indexes)

        return {
            column: self._folded(column, codecs.folded(column.codec, folding))
            for column, folding in self._foldings.items()
            if column in self.own and is_needed(column)
        }

    def _folded_on_read(self) -> dict[Column, Column]:
        """These share the position of their column."""
        return {
            column: self._folded(column, codecs.folded_on_read(column.codec, folding, column.field.name))
            for column, folding in self._foldings.items()
            if column not in self.folded
        }

    def _folded(self, column: Column, codec: codecs.Codec) -> Column:
        return replace(column, name=f"{column.name}__folded", codec=codec, folded=True)

    def equated(self, column: Column) -> Column:
        """The column that decides whether this one equals a value."""
        return self.folded.get(column, column)

    def named(self, name: str, upper: bool = False) -> Column:
        field = self.declaration.field(name)
        column = self.many[through_keys(field)] if field.many_to_many else self.column(field)
        return self.upper[column] if upper else column

    def column(self, field: Any) -> Column:
        """The column of one of the model's fields. A parent's pk is the child's pk."""
        return self.pk[0] if field.primary_key else self.by_field[field]

    def _fingerprint(self) -> str:
        def describe(column: Column) -> list[object]:
            field, rules = column.field, column.rules
            places = getattr(value_field(field), "decimal_places", None)
            return [column.name, field.model._meta.db_table, field.column, column.codec.kind, places, *rules]

        def spell(node: Any) -> object:
            if hasattr(node, "children"):
                return [node.any, node.negated, *map(spell, node.children)]
            values = node.value if isinstance(node.value, list | tuple) else [node.value]
            texts = list(map(str, values))
            return [
                node.field.column,
                node.transform,
                node.lookup,
                sorted(texts) if node.lookup == "in" else texts,
            ]

        def surprises(column: Column) -> list[bool]:
            field = column.field
            nulls = column.nullable and not (field.null or field.generated)
            return [column.foreign_type, nulls, column.unique != field.unique]

        # A process that knew a column before another program changed it must not go on being served.
        odd = [(column.name, surprises(column)) for column in self.own if any(surprises(column))]
        # Version 0.2 leaves these out of the signature, so the two releases cannot share a copy.
        only_tested = [each.column for each in self.inputs if each not in self.declaration.stored_fields]
        return digest(
            FORMAT,
            self.dialect.vendor,
            str(self.dialect.zone),
            [describe(column) for column in self.columns],
            [index.name for index in self.indexes],
            spell(self.declaration.condition_tree),
            self.partitions,
            self.partition_by and self.partition_by.name,
            *odd,
            *only_tested,
            *(column.name for column in self.columns if column.codec.stand_in),  # 0.2 copies years as days
            *((column.name, each.spellings, each.pads) for column, each in self._foldings.items()),
            *["watched"] * self.declaration.watched,
        )

    def depends_on(self, table: str, columns: Collection[str]) -> bool:
        """Whether an UPDATE that sets just these columns can change what is stored."""
        return self._inputs is None or any((table, plain_name(each)) in self._inputs for each in columns)

    @cached_property
    def _inputs(self) -> set[tuple[str, str]] | None:
        if any(each.generated or self.dialect.facts(each).computed for each in self.inputs):
            return None
        return {(each.model._meta.db_table, plain_name(each.column)) for each in self.inputs}

    def pk_of(self, row: Row) -> Key:
        return tuple(row[position] for position in self._pk_positions)

    def name(self, pk: Key) -> bytes:
        """The row's field in the rows hash: its pk as JSON, or the order key where spellings vary."""
        if self._integer_pk:
            return b"%d" % pk[0]
        return b",".join(
            column.key(value).hex().encode()
            if column.codec.kind in ("decimal", "datetime")
            else encode(value)
            for column, value in zip(self.pk, pk, strict=True)
        )

    def names(self, rows: Iterable[Row]) -> list[bytes]:
        if self._integer_pk:
            position = self._pk_positions[0]
            return [b"%d" % row[position] for row in rows]
        return [self.name(self.pk_of(row)) for row in rows]

    def parse_pk(self, values: Sequence[Any]) -> Key:
        """A pk from the log's JSON or a statement's parameters. Raises ValueError for anything else."""
        return self.parse(self.pk, values)

    def parse(self, columns: Sequence[Column], values: Sequence[object]) -> Key:
        return tuple([self._parse(column, value) for column, value in zip(columns, values, strict=True)])

    def _parse(self, column: Column, value: object) -> object:
        codec = column.codec
        if codec.kind == "decimal":
            return codec.operand(msgspec.convert(value, Decimal))
        if codec.kind == "integer" and isinstance(value, int):
            return int(value)
        value = msgspec.convert(value, codec.stored, strict=False)
        if column.folded:
            return codec.operand(value)
        if isinstance(value, datetime) and value.tzinfo:
            return codec.operand(value) if self.dialect.zone else timezone.make_naive(value)
        return codec.store(value) if isinstance(value, datetime) and codec.store else value

    def partition(self, routing: bytes) -> int:
        """Where a row lives, by its name or by the order key of `partition_by`."""
        return crc32(routing) % self.partitions

    def from_driver(self, columns: Sequence[Column], rows: Sequence[Row]) -> list[Row]:
        """The stored form of what the driver returned. Refuses a value that would not load as it is."""
        table: list[Sequence[object]] = []
        for column, values in zip(columns, zip(*rows, strict=True), strict=bool(rows)):
            store, strange = column.codec.store, set(map(type, values)) - {*column.codec.accepts, type(None)}
            try:
                if strange:
                    raise ValueError(f"a {strange.pop().__name__} where {column.codec.kind} is expected")
                table.append(
                    [None if value is None else store(value) for value in values] if store else values
                )
            except (ValueError, OverflowError) as error:
                raise self.misfit(column, f"({error}){self._culprit(columns, column, rows)}") from error
        return list(zip(*table, strict=True))

    def misfit(self, column: Column, detail: str) -> RedisIndexError:
        hint = self.declaration.how_to_add("defer", repr(column.field.name))
        return RedisIndexError(
            f"{self.declaration.label}.{column.name} holds a value that does not fit the field {detail}. "
            f"Correct it, or keep it out of Redis: {hint}"
        )

    def _culprit(self, columns: Sequence[Column], column: Column, rows: Sequence[Row]) -> str:
        codec, at = column.codec, columns.index(column)
        for row in rows if set(self.pk) <= set(columns) else ():
            with suppress(ValueError, OverflowError):
                if row[at] is None or (type(row[at]) in codec.accepts and [(codec.store or repr)(row[at])]):
                    continue
            return f", in the row {', '.join(repr(row[columns.index(each)]) for each in self.pk)}"
        return ""
