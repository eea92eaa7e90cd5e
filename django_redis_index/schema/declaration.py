"""A model's `RedisIndex`, checked against the model. It knows no database yet."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

from django.apps import apps
from django.db.models import ForeignKey, ManyToManyField, Model, Q, QuerySet

from django_redis_index._boundary import contain
from django_redis_index._orm import reading, shapes
from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.indexes import Index
from django_redis_index.schema import secrets, validation
from django_redis_index.schema.derived import indexes_of
from django_redis_index.schema.validation import Fault

#: Where a mirror was asked for. "wildcard" is a pattern in the settings, or follows from another mirror.
Origin = Literal["class", "register", "settings", "wildcard"]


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
    def of_model(cls, label: str) -> str:
        """Nobody is told to copy a table whose key is a secret."""
        for model in (
            each for each in apps.get_models(include_auto_created=True) if each._meta.label == label
        ):
            try:
                if secrets.has_secret_key(model._meta.pk_fields):
                    return "Keep it so: its primary key is a secret."
            except Exception as error:
                return leave_to_sql(model, error).hint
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


def cascading_models(model: Any, seen: frozenset[Any] = frozenset()) -> set[Any]:
    """The models whose deletion changes `model`'s table inside the database (DB_CASCADE and its kin)."""
    found = set()
    for field in model._meta.concrete_fields:
        if isinstance(field, ForeignKey) and hasattr(field.remote_field.on_delete, "on_delete_sql"):
            parent = field.related_model
            if parent not in seen:
                found |= {parent} | cascading_models(parent, seen | {parent})
    return found


def leave_to_sql(model: type[Model], error: Exception) -> Fault:
    """The boundary around one model. Call it with any error that examining the model has raised."""
    contain(error, f"The rows of {model._meta.label} are not copied to Redis.", any_class=True)
    return validation.unexpected(error)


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
        #: Why a wildcard that asks for its rows only watches it.
        self.why_watched = ""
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
        if field in self.secret_fields:
            return True
        if self.origin in ("class", "register"):
            return bool(secrets.certain_reason(field))
        return bool(self._guesses[field]) or kind_of(field) is None

    @cached_property
    def _guesses(self) -> dict[Any, str]:
        return {each: secrets.likely_reason(each) for each in self.model._meta.concrete_fields}

    @cached_property
    def secret_fields(self) -> list[Any]:
        """Those that the option `secret` covers, here or in any other declaration."""
        return list(filter(self.is_secret, self.model._meta.concrete_fields))

    def is_secret(self, field: ModelField) -> bool:
        """A many-to-many field is, if a column of its links is."""
        columns = through_keys(field) if has_plain_links(field) else () if field.many_to_many else [field]
        own = secrets.places_of(self.model, self.options)
        return any(secrets.is_named(each, own) for each in columns)

    @cached_property
    def chosen_fields(self) -> list[Any]:
        """Those that may be in Redis even if they look like secrets."""
        included = map(self.field, self.options.get("include", []))
        return list(included) if self.watched else self.stored_fields

    @property
    def copied_fields(self) -> list[Any]:
        """Those of which Redis holds every row's value."""
        return [] if self.watched else self.stored_fields

    @cached_property
    def withheld_fields(self) -> dict[Any, str]:
        """The secrets, each with the reason. They are in no row, no index and no remembered answer."""
        reasons = {
            each: "`secret` covers it" if each in self.secret_fields else self._guesses[each]
            for each in self.model._meta.concrete_fields
            if each not in self.chosen_fields
        }
        return {each: reason for each, reason in reasons.items() if reason}

    @property
    def uncopied_fields(self) -> dict[Any, str]:
        """The rest, each with the reason. They are in no row, but a remembered answer may hold them."""
        return {
            each: self._why_uncopied(each)
            for each in self.model._meta.concrete_fields
            if each not in self.copied_fields and each not in self.withheld_fields
        }

    def _why_uncopied(self, field: ModelField) -> str:
        if self.watched or self.group:
            return "the table is only watched"
        return "its type cannot be copied" if kind_of(field) is None else "it is deferred"

    @cached_property
    def indexed_names(self) -> list[str]:
        names = [name for index in self.indexes for name in index._names]
        return names + ([self.partition_by] if self.partition_by else [])

    @cached_property
    def key_fields(self) -> list[Any]:
        """Of the model's primary key and its parents'."""
        models = [self.model, *self.model._meta.get_parent_list()]
        return [each for model in models for each in model._meta.pk_fields]

    @cached_property
    def stored_fields(self) -> list[Any]:
        options = self.model._meta
        asked = [*self.key_fields, *map(self.field, self.options.get("include", []))]
        asked += map(self.field, self.indexed_names)
        deferred = set(map(self.field, self.options.get("defer", [])))
        return [
            each
            for each in options.concrete_fields
            if each in asked or not (self.group or self.watched or each in deferred or self._kept_out(each))
        ]

    @cached_property
    def many_fields(self) -> list[Any]:
        fields = dict.fromkeys(
            self.field(name) for name in self.indexed_names if name not in self.unfit_links
        )
        return [each for each in fields if each.many_to_many]

    @cached_property
    def unfit_links(self) -> list[str]:
        """The indexed many-to-many fields that are left to SQL."""
        fields = {name: self.field(name) for name in self.indexed_names}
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
    def followed_tables(self) -> set[str]:
        """The sources whose writes this process delivers."""
        return {each.table for each in self.sources}

    @cached_property
    def cascading_tables(self) -> set[str]:
        """Those where a deletion changes one of the sources."""
        models = [self.model, *(field.remote_field.through for field in self.many_fields)]
        return {each._meta.db_table for model in models for each in cascading_models(model)}

    @cached_property
    def condition_tree(self) -> shapes.Junction:
        return reading.conditions_of(QuerySet(self.model).filter(self.condition or Q()).query)

    @cached_property
    def faults(self) -> list[Fault]:
        """Why this cannot be mirrored. If there are none, no other property raises."""
        try:
            if not (found := validation.faults_of(self)):
                _ = self.sources, self.cascading_tables, self.withheld_fields, self.uncopied_fields
        except Exception as error:
            return [leave_to_sql(self.model, error)]
        return found

    def with_indexes(self, indexes: list[Index]) -> "Declaration":
        """The same declaration with just these, whatever the table's own are now."""
        other = Declaration(self.model, self.options | {"indexes": indexes}, self.group, self.origin)
        other.indexes, other.followed_tables = indexes, {each.table for each in self.sources}
        return other

    def renewed(self) -> "Declaration":
        """The same declaration, not yet examined."""
        new = Declaration(self.model, self.options, self.group, self.origin)
        new.on_sync = self.on_sync
        return new
