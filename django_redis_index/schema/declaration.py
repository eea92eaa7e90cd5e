"""A model's `RedisIndex`, checked against the model. It knows no database yet."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from django.core.exceptions import FieldDoesNotExist, FieldError, ValidationError
from django.db.models import ForeignKey, ManyToManyField, Model, Q, QuerySet

from django_redis_index._orm import shapes
from django_redis_index._orm.shapes import comparisons
from django_redis_index.columns.codecs import KEY_KINDS, UNINDEXED_KINDS, kind_of
from django_redis_index.exceptions import NotServed
from django_redis_index.indexes import Index

OPTIONS = ("indexes", "defer", "include", "condition", "partitions", "partition_by")
MAX_PARTITIONS = 256
_SECRET = re.compile("crypt|fernet|cipher|secret|password|pgp|vault", re.IGNORECASE)


class Fault(NamedTuple):
    id: str
    message: str
    hint: str


class Source(NamedTuple):
    """A table that feeds a mirror, and its columns that hold the mirrored row's pk."""

    table: str
    key: tuple[str, ...]


def is_secret(field: Any) -> bool:
    """A password hash, or a field that decrypts on load, going by its name, class or SQL."""
    classes = " ".join(f"{base.__module__}.{base.__name__}" for base in type(field).__mro__)
    return field.name == "password" or bool(_SECRET.search(classes)) or not shapes.is_plain_column(field)


def through_keys(field: Any) -> tuple[Any, Any]:
    """The through table's foreign keys for a many-to-many field: to its model, and to the other."""
    options = field.remote_field.through._meta
    return options.get_field(field.m2m_field_name()), options.get_field(field.m2m_reverse_field_name())


def has_plain_links(field: Any) -> bool:
    """Whether a many-to-many field's links are one table with two plain keys, the first to our pk."""
    if not isinstance(field, ManyToManyField) or isinstance(field.remote_field.through, str):
        return False
    ours, theirs = through_keys(field)
    plain = isinstance(ours, ForeignKey) and isinstance(theirs, ForeignKey) and ours.model is theirs.model
    return plain and ours.target_field.primary_key and ours.model is field.remote_field.through


class Declaration:
    """`group` names the cache group that this mirror only exists to expire; `on_sync` does that."""

    def __init__(self, model: type[Model], options: dict[str, Any], group: str = "") -> None:
        concrete: Any = model._meta.concrete_model
        self.model = concrete
        self.options = options
        self.group = group
        self.on_sync: Callable[..., None] | None = None
        self.label: str = concrete._meta.label + (f":{group}" if group else "")
        self.indexes: list[Index] = options.get("indexes", [])
        self.condition: Q | None = options.get("condition") or None
        self.partitions: int = options.get("partitions", 1)
        self.partition_by: str | None = options.get("partition_by")

    def field(self, name: str) -> Any:
        return self.model._meta.pk if name == "pk" else self.model._meta.get_field(name)

    @cached_property
    def _indexed_names(self) -> list[str]:
        names = [name for index in self.indexes for name in index._names]
        return names + ([self.partition_by] if self.partition_by else [])

    @cached_property
    def stored_fields(self) -> list[Any]:
        options = self.model._meta
        links = [each for parent in options.get_parent_list() for each in parent._meta.pk_fields]
        asked = [*options.pk_fields, *links, *map(self.field, self.options.get("include", []))]
        asked += map(self.field, self._indexed_names)
        deferred = set(map(self.field, self.options.get("defer", [])))
        return [
            each
            for each in options.concrete_fields
            if each in asked or not (self.group or each in deferred or is_secret(each))
        ]

    @cached_property
    def many_fields(self) -> list[Any]:
        fields = dict.fromkeys(
            self.field(name) for name in self._indexed_names if name not in self.unfit_links
        )
        return [each for each in fields if each.many_to_many]

    @cached_property
    def unfit_links(self) -> list[str]:
        """The indexed many-to-many fields that are left to SQL."""
        fields = {name: self.field(name) for name in self._indexed_names}
        return [name for name, field in fields.items() if field.many_to_many and not has_plain_links(field)]

    @cached_property
    def own_sources(self) -> list[Source]:
        """The model's table and its parents'."""
        models = [self.model, *self.model._meta.get_parent_list()]
        tables = {each._meta.db_table: each._meta.concrete_model._meta.pk_fields for each in models}
        return [Source(table, tuple(each.column for each in key)) for table, key in tables.items()]

    @cached_property
    def sources(self) -> list[Source]:
        links = [through_keys(each)[0] for each in self.many_fields]
        return self.own_sources + [Source(link.model._meta.db_table, (link.column,)) for link in links]

    @cached_property
    def condition_tree(self) -> shapes.Junction:
        return shapes.conditions_of(QuerySet(self.model).filter(self.condition or Q()).query)

    @cached_property
    def faults(self) -> list[Fault]:
        """Why this cannot be mirrored. Each stage relies on the one before."""
        return list(self._option_faults()) or list(self._name_faults()) or list(self._fit_faults())

    def _option_faults(self) -> Iterator[Fault]:
        def fault(name: str, hint: str) -> Fault:
            return Fault("E001", f"RedisIndex.{name} is not valid.", hint)

        for name in self.options.keys() - set(OPTIONS):
            yield fault(name, f"The options are: {', '.join(OPTIONS)}.")
        for name, kind, what in (
            ("indexes", Index, "UniqueIndex, SortedIndex, SetIndex and Leaderboard objects"),
            ("defer", str, "field names"),
            ("include", str, "field names"),
        ):
            given = self.options.get(name, [])
            if not isinstance(given, list | tuple) or not all(isinstance(each, kind) for each in given):
                yield fault(name, f"Make it a list of {what}.")
        if not isinstance(self.condition, Q | None):
            yield fault("condition", "Make it a Q object.")
        if type(self.partitions) is not int or not 1 <= self.partitions <= MAX_PARTITIONS:
            yield fault("partitions", f"Make it a whole number from 1 to {MAX_PARTITIONS}.")
        if not isinstance(self.partition_by, str | None):
            yield fault("partition_by", "Make it a field name.")

    def _name_faults(self) -> Iterator[Fault]:
        options = self.model._meta
        in_sets = {name for index in self.indexes if index._takes_links for name in index._names}
        for name in [*self._indexed_names, *self.options.get("defer", []), *self.options.get("include", [])]:
            try:
                field = self.field(name)
            except FieldDoesNotExist:
                field = None
            many = field in options.many_to_many and name in in_sets and self._indexed_names.count(name) == 1
            if field not in options.concrete_fields and not many:
                columns = ", ".join(each.name for each in options.concrete_fields)
                hint = f"Its columns are: {columns}. Only a SetIndex takes a many-to-many field."
                yield Fault("E002", f"RedisIndex names {name!r}, which is not a column of the model.", hint)

    def _fit_faults(self) -> Iterator[Fault]:
        for field in self.stored_fields:
            if kind_of(field) is None:
                message = f"The type of {field.name!r} cannot be mirrored."
                yield Fault("E003", message, f"Add {field.name!r} to RedisIndex.defer.")
        for name in self.options.get("defer", []):
            if self.field(name) in self.stored_fields:
                message = f"{name!r} is deferred, but the primary key, an index or `include` needs it."
                yield Fault("E004", message, "Remove it from RedisIndex.defer.")
        yield from self._index_faults()
        yield from self._key_faults()
        try:
            joined = any(each.path or each.transform for each in comparisons(self.condition_tree))
            problem = "It reads another table, or depends on the time zone." if joined else ""
        except (NotServed, FieldError, ValidationError, TypeError, ValueError) as error:
            problem = str(error)
        if problem:
            hint = "Compare the model's own columns with constants."
            yield Fault("E007", f"RedisIndex.condition cannot be used. {problem}", hint)

    def _index_faults(self) -> Iterator[Fault]:
        for name in self._indexed_names:
            if not self.field(name).many_to_many and kind_of(self.field(name)) in UNINDEXED_KINDS:
                yield Fault("E005", f"{name!r} cannot be indexed.", "Index a GeneratedField made from it.")
        for index in self.indexes:
            yield from (Fault("E005", *fault) for fault in index._faults(self.field))

    def _key_faults(self) -> Iterator[Fault]:
        options = self.model._meta
        for field in options.pk_fields:
            if kind_of(field) not in KEY_KINDS:
                hint = f"Use a primary key of one of these types: {', '.join(KEY_KINDS)}."
                yield Fault("E006", f"The primary key {field.name!r} has an unsupported type.", hint)
        for model in [self.model, *options.get_parent_list()]:
            if any(link and not link.primary_key for link in model._meta.parents.values()):
                message = "A parent table has a primary key that the model does not share."
                yield Fault("E006", message, "Mirror the parents instead.")
