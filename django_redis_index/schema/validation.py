"""How a declaration does not fit its model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from django.core.exceptions import FieldDoesNotExist, FieldError, ValidationError
from django.db.models import Q

from django_redis_index._orm.shapes import Comparison, comparisons, tests
from django_redis_index.columns.codecs import KEY_KINDS, UNINDEXED_KINDS, kind_of
from django_redis_index.exceptions import NotServed
from django_redis_index.indexes import Index

if TYPE_CHECKING:
    from django_redis_index.schema.declaration import Declaration

OPTIONS = ("indexes", "defer", "include", "secret", "condition", "partitions", "partition_by", "rows")
MAX_PARTITIONS = 256
#: The id of the fault that an unexpected error is. It is only a warning, since the declaration may be right.
UNEXPECTED = "W020"
#: The triggers can log these too, and the keys of a watched table are never read back.
_WATCHED_KEY_KINDS = ("address", "boolean", "duration", "float", "time")


class Fault(NamedTuple):
    id: str
    message: str
    hint: str


def faults_of(declaration: "Declaration") -> list[Fault]:
    """Each stage relies on the one before."""
    for stage in (_option_faults, _name_faults, _fit_faults, _secret_faults):
        if found := list(stage(declaration)):
            return found
    return []


def unexpected(error: Exception) -> Fault:
    message = f"Examining the model raised {type(error).__name__}, so its reads use SQL."
    hint = (
        'The logger "django_redis_index" has the traceback. Correct the cause, or stop mirroring the model.'
    )
    return Fault(UNEXPECTED, message, hint)


def _name_of(declaration: "Declaration", option: str) -> str:
    return (
        f"RedisIndex.{option}" if declaration.origin in ("class", "register") else declaration.where(option)
    )


def _option_faults(declaration: "Declaration") -> Iterator[Fault]:
    def fault(name: str, hint: str) -> Fault:
        return Fault("E001", f"{_name_of(declaration, name)} is not valid.", hint)

    for name in declaration.options.keys() - set(OPTIONS):
        yield fault(name, f"The options are: {', '.join(OPTIONS)}.")
    for name, kind, what in (
        ("indexes", Index, "UniqueIndex, SortedIndex, SetIndex and other index objects"),
        ("defer", str, "field names"),
        ("include", str, "field names"),
        ("secret", str, "field names"),
    ):
        given = declaration.options.get(name, [])
        if not isinstance(given, list | tuple) or not all(isinstance(each, kind) for each in given):
            yield fault(name, f"Make it a list of {what}.")
    if not isinstance(declaration.condition, Q | None):
        yield fault("condition", "Make it a Q object.")
    if type(declaration.partitions) is not int or not 1 <= declaration.partitions <= MAX_PARTITIONS:
        yield fault("partitions", f"Make it a whole number from 1 to {MAX_PARTITIONS}.")
    if not isinstance(declaration.partition_by, str | None):
        yield fault("partition_by", "Make it a field name.")
    if not isinstance(declaration.options.get("rows", True), bool):
        yield fault("rows", "Make it False to keep the rows out of Redis, or leave it out.")
    for name in declaration.options.keys() - {"rows", "include", "secret"} if declaration.watched else ():
        yield fault(name, "Remove it: with `rows` False, Redis holds no row.")


def _name_faults(declaration: "Declaration") -> Iterator[Fault]:
    options = declaration.model._meta
    listed = declaration.options.get("indexes", [])
    in_sets = {name for index in listed if index._takes_links for name in index._names}
    indexed = [
        *(name for index in listed for name in index._names),
        *filter(None, [declaration.partition_by]),
    ]
    plain = [
        name for option in ("defer", "include", "secret") for name in declaration.options.get(option, [])
    ]
    for name in [*indexed, *plain]:
        try:
            field = declaration.field(name)
        except FieldDoesNotExist:
            field = None
        many = (
            field in options.many_to_many
            and name in in_sets
            and indexed.count(name) == 1
            and name not in declaration.options.get("secret", [])
        )
        if field not in options.concrete_fields and not many:
            columns = ", ".join(each.name for each in options.concrete_fields)
            hint = f"Its columns are: {columns}. Only a SetIndex takes a many-to-many field."
            yield Fault("E002", f"RedisIndex names {name!r}, which is not a column of the model.", hint)


def _fit_faults(declaration: "Declaration") -> Iterator[Fault]:
    for field in declaration.stored_fields:
        if kind_of(field) is None:
            message = f"The type of {field.name!r} cannot be mirrored."
            yield Fault("E003", message, declaration.how_to_add("defer", repr(field.name)))
    for name in declaration.options.get("defer", []):
        if declaration.field(name) in declaration.stored_fields:
            message = f"{name!r} is deferred, but the primary key, an index or `include` needs it."
            yield Fault("E004", message, f"Remove it from {declaration.where('defer')}.")
    yield from _index_faults(declaration)
    yield from _key_faults(declaration)
    try:
        joined = any(
            type(each) is not Comparison or each.path or each.transform
            for each in tests(declaration.condition_tree)
        )
        problem = "It reads another table, or depends on the time zone." if joined else ""
    except (NotServed, FieldError, ValidationError, TypeError, ValueError) as error:
        problem = str(error)
    if problem:
        hint = "Compare the model's own columns with constants."
        yield Fault("E007", f"RedisIndex.condition cannot be used. {problem}", hint)


def _index_faults(declaration: "Declaration") -> Iterator[Fault]:
    for name in declaration.indexed_names:
        if not declaration.field(name).many_to_many and kind_of(declaration.field(name)) in UNINDEXED_KINDS:
            yield Fault("E005", f"{name!r} cannot be indexed.", "Index a GeneratedField made from it.")
    for index in declaration.indexes:
        yield from (Fault("E005", *fault) for fault in index._faults(declaration.field))


def _key_faults(declaration: "Declaration") -> Iterator[Fault]:
    options = declaration.model._meta
    for field in options.pk_fields:
        if kind_of(field) not in KEY_KINDS + _WATCHED_KEY_KINDS * declaration.watched:
            hint = f"Use a primary key of one of these types: {', '.join(KEY_KINDS)}."
            if kind_of(field) in _WATCHED_KEY_KINDS:
                hint += " Or only watch the table, with the option `rows` False."
            yield Fault("E006", f"The primary key {field.name!r} has an unsupported type.", hint)
    for model in () if declaration.watched else [declaration.model, *options.get_parent_list()]:
        if any(link and not link.primary_key for link in model._meta.parents.values()):
            message = "A parent table has a primary key that the model does not share."
            yield Fault("E006", message, "Mirror the parents instead.")


def _secret_faults(declaration: "Declaration") -> Iterator[Fault]:
    needs = [(each, "the primary key") for each in declaration.key_fields]
    needs += (
        (declaration.field(name), "`expire_on`" if declaration.group else "`include`")
        for name in declaration.options.get("include", [])
    )
    needs += (
        (declaration.field(name), repr(index)) for index in declaration.indexes for name in index._names
    )
    needs += (
        (declaration.field(name), "`partition_by`") for name in filter(None, [declaration.partition_by])
    )
    needs += ((each.field, "`condition`") for each in comparisons(declaration.condition_tree))
    for field, needer in dict.fromkeys(needs):
        if declaration.is_secret(field):
            cause = "is named in `secret`, or gets its value from a column that is"
            fix = "Stop mirroring the model" if needer == "the primary key" else f"Take it out of {needer}"
            message = f"{field.name!r} {cause}. But {needer} would put it in Redis."
            yield Fault("E010", message, f"{fix}, or take that column out of `secret`.")
