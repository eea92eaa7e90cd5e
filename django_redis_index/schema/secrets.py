"""Which columns are secrets: those that the option `secret` names, and those that look like one."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from django.db.models import AutoField, EmailField, Expression, F, ForeignKey, Func, GeneratedField, Model, Q
from django.db.models.expressions import RawSQL

from django_redis_index._orm import reading
from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.columns.dialect import plain_name
from django_redis_index.schema import credentials

Place = tuple[str, str]  # a table and a column

#: What any declaration or pattern names in `secret`. The registry keeps it up to date.
named: frozenset[Place] = frozenset()

_CLASSES = re.compile("crypt|fernet|cipher|secret|password|pgp|vault", re.IGNORECASE)
_KEYS = (
    "(api|access|auth|private|priv|secret|signing|encryption|session|licen[sc]e|activation|confirmation)_?key"
)
_CODES = (
    "(recovery|backup|verification|reset|auth|authorization|activation|confirmation|access|security|login"
    "|invite|invitation|otp|mfa|2fa|sms|pin)_?code"
)
_NUMBERS = "pin|otp|totp|cvv2?|cvc2?|ssn|(card|cc)_?(number|num|no)|credit_?card"
_COUNTED = "(^|_)((max|min|num|n|total|prompt|completion|input|output|cached|reasoning)_tokens|tokens_used)"
_IN_TEXT = re.compile(
    rf"pass(word|wd|phrase|code)|secret|credential|token(?!iz|is)|(plain|clear)_?text|mnemonic|{_KEYS}|{_CODES}"
    r"|security_answer|connection_string|private_pem|(^|_)(psk|pwd|otp|totp|hotp|jwt|bearer)(_|$)"
    rf"|(^|_)(key|pass|pw|salt|seed|dsn|cookies?|authorization|session_data|{_NUMBERS})(_hash|_digest)?$"
)
#: A UUID or a number is a secret only if its name ends in a word for one, unlike `token_count` or `sort_key`.
_NAMES = {
    "uuid": re.compile(rf"(token|secret|password|{_KEYS}|{_CODES})(_?uuid)?$|^key$"),
    **dict.fromkeys(
        ("integer", "decimal"), re.compile(rf"(^|_)(token|secret|pass(word|code)|{_CODES}|{_NUMBERS})$")
    ),
}
_HARMLESS_KINDS = ("boolean", "date", "datetime", "time", "duration", "float", "address")
#: In a model that is named after a secret, these columns hold it.
_HOLDERS = re.compile(r"(token|secret|credential|password|api_?key|otp)s?$")
_CONTENTS = ("value", "code", "data", "hash", "digest")
#: By these attributes, a model of django-simple-history or django-pghistory names the one that it tracks.
_TRACKS = ("instance_type", "pgh_tracked_model")


def place_of(field: ModelField) -> Place:
    return plain_name(field.model._meta.db_table), plain_name(field.column)


def places_of(model: type[Model], options: Mapping[str, object]) -> set[Place]:
    """The columns that these options name in `secret`. They count even if a check refuses the option."""
    given = options.get("secret")
    names = [given] if isinstance(given, str) else given if isinstance(given, Collection) else ()
    return {
        place_of(each)
        for each in (model._meta.concrete_fields if names else ())
        if each.name in names or each.attname in names or (each.primary_key and "pk" in names)
    }


def is_named(field: ModelField, also: Iterable[Place] = ()) -> bool:
    """Whether `secret` names this column, or one that it gets its value from."""
    places = named.union(also)
    return bool(places) and not places.isdisjoint(map(place_of, _with_origins(field)))


def certain_reason(field: ModelField) -> str:
    """Why this is a password hash or a field that decrypts on load. Empty for any other."""
    if field.name == "password":
        return "it is a password"
    if _has_a_secrets_class(type(field).__mro__):
        return "its class suggests a secret"
    return "" if reading.is_plain_column(field) else "it is read through SQL of its own, as if to decrypt it"


def likely_reason(field: ModelField) -> str:
    """The wider rule, for columns that nobody has chosen. It also knows packages, and goes by names."""
    if reason := _own_reason(field):
        return reason
    origins = _with_origins(field)[1:] if kind_of(field) != "boolean" else ()
    if secret := next(filter(_own_reason, origins), None):
        return f"its value comes from the secret {secret.model._meta.label}.{secret.name}"
    tracked = tracked_by(field.model)
    for each in tracked._meta.concrete_fields if tracked else ():
        if each.name == field.name and (is_named(each) or likely_reason(each)):
            return f"it keeps the history of the secret {each.model._meta.label}.{each.name}"
    return ""


def tracked_by(model: type[Model]) -> type[Model] | None:
    """If this is a history model, the model whose earlier rows it keeps."""
    for name in _TRACKS:
        tracked = vars(model).get(name)
        if isinstance(tracked, type) and issubclass(tracked, Model) and tracked is not model:
            return tracked
    return None


def has_secret_key(fields: Iterable[ModelField]) -> bool:
    """Takes the fields of a primary key."""
    return any(is_named(each) or likely_reason(each) for each in fields)


def _own_reason(field: ModelField) -> str:
    if reason := certain_reason(field):
        return reason
    if package := credentials.package_of(field):
        return f"{package} keeps a credential in it"
    return "its name suggests a secret" if _has_a_secrets_name(field) else ""


@cache
def _has_a_secrets_class(bases: tuple[type, ...]) -> bool:
    return any(_CLASSES.search(f"{base.__module__}.{base.__name__}") for base in bases)


def _has_a_secrets_name(field: ModelField) -> bool:
    if isinstance(field, ForeignKey | AutoField | EmailField) or field.choices:
        return False
    if (kind := kind_of(field)) in _HARMLESS_KINDS:
        return False
    holder = _HOLDERS.search(_in_snake_case(field.model.__name__))
    if holder and field.name in _CONTENTS and kind not in ("integer", "decimal"):
        return True
    names = (re.sub(_COUNTED, "", _in_snake_case(each or "")) for each in (field.name, field.column))
    return any(map(_NAMES.get(kind or "", _IN_TEXT).search, names))


def _in_snake_case(name: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def _with_origins(field: ModelField) -> list[ModelField]:
    """The field, then those that it gets its value from: a foreign key's target, a generated one's inputs."""
    found = [field]
    for each in found:
        origins: list[ModelField] = []
        if isinstance(each, ForeignKey):
            origins = [each.target_field]
        elif isinstance(each, GeneratedField):
            words = set(re.findall(r"\w+", " ".join(_texts(each.expression)).lower()))
            origins = [other for other in each.model._meta.concrete_fields if words & _spellings(other)]
        found += [origin for origin in origins if not any(origin is seen for seen in found)]
    return found


def _spellings(field: ModelField) -> set[str]:
    return {field.name.lower(), field.attname.lower(), plain_name(field.column), *["pk"] * field.primary_key}


def _texts(node: object) -> Iterator[str]:
    """Every text by which an expression may name a column."""
    parts: Iterable[object] = ()
    if isinstance(node, F):
        yield node.name.partition("__")[0]  # type: ignore[attr-defined]
    elif isinstance(node, Q):
        parts = [(F(each[0]), each[1]) if isinstance(each, tuple) else each for each in node.children]
    elif isinstance(node, list | tuple):
        parts = node
    elif isinstance(node, RawSQL):
        yield node.sql
    elif isinstance(node, Expression):
        parts = node.get_source_expressions()
        if isinstance(node, Func):
            yield from (
                re.sub(r"%\(\w+\)s", " ", str(each)) for each in (node.template, *node.extra.values())
            )
    for part in parts:
        yield from _texts(part)
