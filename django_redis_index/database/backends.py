"""Database backends other than Django's own: which of them we have studied, and who their tenant is.

A backend can choose the server, the role or the schema whenever it makes a connection or a cursor. A read
that Redis answers makes neither, so it is served only where we know what the backend would have chosen.
"""

from collections.abc import Callable, Hashable
from importlib import import_module
from typing import Any

from django_redis_index import conf

Tenant = Callable[[Any], Hashable]

#: A subclass may replace these, since no read goes through them.
_HARMLESS = frozenset(
    """
    SchemaEditorClass client_class creation_class introspection_class validation_class display_name
    data_types data_types_suffix data_type_check_constraints
    """.split()  # noqa: SIM905
)
_NOT_BEHAVIOUR = ("__module__", "__doc__", "__firstlineno__", "__static_attributes__", "__annotations__")


def _named_schema(connection: Any) -> Hashable:
    """As django-tenants has it. The manual offers this attribute to other backends too."""
    name: str | None = connection.schema_name
    return name if getattr(connection, "include_public_schema", True) else (name, "alone")


def _pgschemas(connection: Any) -> Hashable:
    name: str = import_module("django_pgschemas.schema").get_current_schema().schema_name
    return name


#: By package. None: it gives every request the same.
_STUDIED: dict[str, Tenant | None] = {
    "django": None,
    "django_multitenant": None,
    "django_prometheus": None,
    "django_pgschemas": _pgschemas,
    "django_tenants": _named_schema,
}


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def tenant_finder(connection: Any) -> Tenant | None:
    """What tells the schema that the backend would choose now, if it chooses one."""
    studied = (_STUDIED.get(_package(each)) for each in type(connection).__mro__)
    return next(filter(None, studied), _named_schema if hasattr(connection, "schema_name") else None)


def refusal(connection: Any) -> tuple[str, str] | None:
    """Why no read of this connection is served, and how to go on."""
    engine, classes = connection.settings_dict["ENGINE"], type(connection).__mro__[:-1]
    if engine in conf.settings().trusted_backends or tenant_finder(connection) is _named_schema:
        return None
    unknown = [each for each in classes if _package(each) not in _STUDIED]
    if changed := {name for each in unknown for name in vars(each)} - {*_HARMLESS, *_NOT_BEHAVIOUR}:
        return (
            f"The backend {engine!r} of {connection.alias!r} has its own {min(changed)}, with which it may "
            "choose a server, a role or a schema for each request.",
            f'If it never does, add {engine!r} to REDIS_INDEX["TRUSTED_BACKENDS"]. If it chooses a '
            "PostgreSQL schema, have it keep that schema's name in `connection.schema_name`.",
        )
    return None
