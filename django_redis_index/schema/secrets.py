"""Which columns stay out of Redis unless someone asks for them."""

import re

from django_redis_index._orm import reading
from django_redis_index.columns.codecs import ModelField, kind_of

_CLASSES = re.compile("crypt|fernet|cipher|secret|password|pgp|vault", re.IGNORECASE)
_NAMES = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|token(?!s|iz)"
    r"|(api|access|auth|private|signing|encryption|session|license|activation|confirmation)_?key"
    r"|(^|_)(key|pwd|otp|totp|salt|pin|cvv|jwt|session_data)$|(recovery|backup|verification|reset|auth)_code",
    re.IGNORECASE,
)


def is_secret(field: ModelField) -> bool:
    """A password hash, or a field that decrypts on load, going by its name, class or SQL."""
    classes = " ".join(f"{base.__module__}.{base.__name__}" for base in type(field).__mro__)
    return field.name == "password" or bool(_CLASSES.search(classes)) or not reading.is_plain_column(field)


def may_be_secret(field: ModelField) -> bool:
    """The wider rule, for columns that nobody has chosen: it also goes by names such as `api_key`."""
    harmless = kind_of(field) in ("boolean", "date", "datetime") or (
        field.is_relation and kind_of(field) == "integer"
    )
    names = [field.name, *([field.target_field.name] if hasattr(field, "target_field") else [])]
    return is_secret(field) or (not harmless and any(map(_NAMES.search, names)))
