"""A model's `RedisIndex`, checked against the model. It knows no database yet."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from django.core.exceptions import FieldDoesNotExist, FieldError, ValidationError
from django.db.models import ForeignKey, ManyToManyField, Model, Q, QuerySet

from django_redis_index._orm import reading, shapes
from django_redis_index._orm.shapes import Comparison, tests
from django_redis_index.columns.codecs import KEY_KINDS, UNINDEXED_KINDS, ModelField, kind_of
from django_redis_index.exceptions import NotServed
from django_redis_index.indexes import Index
from django_redis_index.schema.derived import indexes_of
from django_redis_index.schema.secrets import is_secret, may_be_secret

OPTIONS = ("indexes", "defer", "include", "condition", "partitions", "partition_by", "rows")
MAX_PARTITIONS = 256
#: Where a mirror was asked for. "wildcard" is a pattern in the settings, or follows from another mirror.
Origin = Literal["class", "register", "settings", "wildcard"]


class Fault(NamedTuple):
    id: str
    message: str
    hint: str


class Addition(str):
    """A hint that would give a model these indexes, or with none a whole mirror."""

    label: str
    indexes: tuple[str, ...]

    @classmethod
    def of(cls, text: str, label: str, *indexes: str) -> "Addition":
        hint = cls(text)
        hint.label, hint.indexes = label, indexes
        return hint

    @classmethod
    def of_model(cls, label: str) -> "Addition":
        return cls.of(
            f'Add "{label}": {{}} to REDIS_INDEX["MODELS"], and run `manage.py redis_index_reindex`.', label
        )


class Source(NamedTuple):
    """A table that feeds a mirror, and its columns that hold the mirrored row's pk."""

    table: str
    key: tuple[str, ...]


def through_keys(field: Any) -> tuple[Any, Any]:
    """The through table's foreign keys for a many-to-many field: to its model, and to the other."""
    options = field.remote_field.through._meta
    return options.get_field(field.m2m_field_name()), options.get_field(field.m2m_reverse_field_name())


def has_plain_links(field: ModelField) -> bool:
    """Whether a many-to-many field's links are one table with two plain keys, the first to our pk."""
    if not isinstance(field, ManyToManyField) or isinstance(field.remote_field.through, str):
        return False
    ours, theirs = through_keys(field)
    plain = isinstance(ours, ForeignKey) and isinstance(theirs, ForeignKey) and ours.model is theirs.model
    return plain and ours.target_field.primary_key and ours.model is field.remote_field.through


class Declaration:
    """`group` names the cache group that this mirror only exists to expire; `on_sync` does that."""

    def __init__(
        self, model: type[Model], options: dict[str, Any], group: str = "", origin: Origin = "class"
    ) -> None:
        concrete: Any = model._meta.concrete_model
        self.model = concrete
        self.options = options
        self.group = group
        self.on_sync: Callable[..., None] | None = None
        self.label: str = concrete._meta.label + (f":{group}" if group else "")
        self.origin = origin
        #: Redis holds only its version.
        self.watched = options.get("rows") is False
        self.condition: Q | None = options.get("condition") or None
        self.partitions: int = options.get("partitions", 1)
        self.partition_by: str | None = options.get("partition_by")

    def field(self, name: str) -> Any:
        return self.model._meta.pk if name == "pk" else self.model._meta.get_field(name)

    def where(self, option: str) -> str:
        """The place in the project's code where this option goes."""
        if self.origin == "class":
            return f"{self.model.__name__}.RedisIndex.{option}"
        if self.origin == "register":
            return f"{option}=[...] in register({self.model.__name__})"
        return f'REDIS_INDEX["MODELS"]["{self.label}"]["{option}"]'

    def how_to_add(self, option: str, *items: str) -> str:
        """A hint with the very text to paste."""
        if self.origin != "wildcard":
            return f"Add {' and '.join(items)} to {self.where(option)}."
        kept = [f'"{each}"' for each in self.options.get("defer", ()) if each in self._own_names]
        lists = {"defer": kept} | {option: [*(kept if option == "defer" else ()), *items]}
        options = ", ".join(f'"{name}": [{", ".join(each)}]' for name, each in lists.items() if each)
        return f'Add "{self.label}": {{{options}}} to REDIS_INDEX["MODELS"].'

    @cached_property
    def _own_names(self) -> set[str]:
        return {each.name for each in self.model._meta.concrete_fields}

    @cached_property
    def indexes(self) -> list[Index]:
        """In the settings, those that are listed come on top of the table's own."""
        listed: list[Index] = list(self.options.get("indexes", []))
        if self.origin in ("class", "register") or self.watched:
            return listed
        kept_out = {*map(self.field, self.options.get("defer", [])), *filter(self._kept_out, self._unasked)}
        return list({repr(each): each for each in [*indexes_of(self.model, kept_out), *listed]}.values())

    @cached_property
    def _unasked(self) -> list[Any]:
        names = [name for each in self.options.get("indexes", []) for name in each._names]
        asked = set(map(self.field, [*names, *self.options.get("include", [])]))
        return [each for each in self.model._meta.concrete_fields if each not in asked]

    def _kept_out(self, field: ModelField) -> bool:
        if self.origin in ("class", "register"):
            return is_secret(field)
        return may_be_secret(field) or kind_of(field) is None

    @cached_property
    def secret_columns(self) -> set[str]:
        """Those that no answer in Redis may select or test."""
        asked = self.stored_fields if not self.watched else map(self.field, self.options.get("include", []))
        return {
            each.column for each in set(self.model._meta.concrete_fields) - set(asked) if may_be_secret(each)
        }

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
            if each in asked or not (self.group or self.watched or each in deferred or self._kept_out(each))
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
        return reading.conditions_of(QuerySet(self.model).filter(self.condition or Q()).query)

    @cached_property
    def faults(self) -> list[Fault]:
        """Why this cannot be mirrored. Each stage relies on the one before."""
        return list(self._option_faults()) or list(self._name_faults()) or list(self._fit_faults())

    def _name_of(self, option: str) -> str:
        return f"RedisIndex.{option}" if self.origin in ("class", "register") else self.where(option)

    def _option_faults(self) -> Iterator[Fault]:
        def fault(name: str, hint: str) -> Fault:
            return Fault("E001", f"{self._name_of(name)} is not valid.", hint)

        for name in self.options.keys() - set(OPTIONS):
            yield fault(name, f"The options are: {', '.join(OPTIONS)}.")
        for name, kind, what in (
            ("indexes", Index, "UniqueIndex, SortedIndex, SetIndex and other index objects"),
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
        if not isinstance(self.options.get("rows", True), bool):
            yield fault("rows", "Make it False to keep the rows out of Redis, or leave it out.")
        for name in self.options.keys() - {"rows", "include"} if self.watched else ():
            yield fault(name, "Remove it: with `rows` False, Redis holds no row.")

    def _name_faults(self) -> Iterator[Fault]:
        options = self.model._meta
        listed = self.options.get("indexes", [])
        in_sets = {name for index in listed if index._takes_links for name in index._names}
        indexed = [*(name for index in listed for name in index._names), *filter(None, [self.partition_by])]
        for name in [*indexed, *self.options.get("defer", []), *self.options.get("include", [])]:
            try:
                field = self.field(name)
            except FieldDoesNotExist:
                field = None
            many = field in options.many_to_many and name in in_sets and indexed.count(name) == 1
            if field not in options.concrete_fields and not many:
                columns = ", ".join(each.name for each in options.concrete_fields)
                hint = f"Its columns are: {columns}. Only a SetIndex takes a many-to-many field."
                yield Fault("E002", f"RedisIndex names {name!r}, which is not a column of the model.", hint)

    def _fit_faults(self) -> Iterator[Fault]:
        for field in self.stored_fields:
            if kind_of(field) is None:
                message = f"The type of {field.name!r} cannot be mirrored."
                yield Fault("E003", message, self.how_to_add("defer", repr(field.name)))
        for name in self.options.get("defer", []):
            if self.field(name) in self.stored_fields:
                message = f"{name!r} is deferred, but the primary key, an index or `include` needs it."
                yield Fault("E004", message, f"Remove it from {self.where('defer')}.")
        yield from self._index_faults()
        yield from self._key_faults()
        try:
            joined = any(
                type(each) is not Comparison or each.path or each.transform
                for each in tests(self.condition_tree)
            )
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
