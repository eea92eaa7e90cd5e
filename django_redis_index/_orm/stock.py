"""Whether an object of Django's is just as Django made it. Reading one is only exact if it is."""

from collections.abc import Collection
from typing import Any

from django_redis_index._process import owned
from django_redis_index.exceptions import unsupported

#: Django works these out from an expression's other attributes. Whoever reads one checks its `output_field`.
_DERIVED = frozenset(
    """
    _constructor_args _output_field_or_none _output_field_resolved_to_none allowed_default conditional
    contains_aggregate contains_column_references contains_over_clause contains_subquery convert_value copied
    identity is_summary output_field resolved
    """.split()  # noqa: SIM905
)
#: The methods by which a compiler, a lookup or an expression decides what the SQL says.
_COMPILING = """
    as_sql as_postgresql as_mysql as_sqlite process_lhs process_rhs batch_process_rhs get_rhs_op select_format
    get_db_prep_lookup compile setup_query pre_sql_setup get_select get_from_clause get_order_by get_distinct
    get_default_columns get_related_selections results_iter
""".split()  # noqa: SIM905
_JOINING = ("get_extra_restriction", "get_joining_fields", "get_reverse_joining_fields", "get_path_info")
_OURS = ("django.", "django_redis_index.")
_usual: dict[type, bool] = owned({})


def _has_own(owner: object, names: Collection[str]) -> bool:
    """Whether one of these methods was written elsewhere: in a subclass, or by a patch."""
    methods = filter(None, (getattr(owner, name, None) for name in names))
    return not all(getattr(each, "__globals__", {}).get("__name__", "").startswith(_OURS) for each in methods)


def compiles_as_usual(kind: type) -> bool:
    if kind not in _usual:
        _usual[kind] = not _has_own(kind, _COMPILING)
    return _usual[kind]


def joins_as_usual(link: Any) -> bool:
    """Whether a join through this foreign key compares its two columns, and no more."""
    return not (_has_own(link, _JOINING) or _has_own(link.remote_field, _JOINING))


def changed_attributes(node: object, read: Collection[str]) -> list[str]:
    """Those that are not at their default, of the ones that the caller does not read."""
    state, changed = vars(node), []
    for name in state.keys() - _DERIVED - set(read):
        value, default = state[name], getattr(type(node), name, None)
        if (value or default) and value != default:  # an empty list says no more than None does
            changed.append(name)
    return sorted(changed)


def require_stock(node: object, *read: str) -> None:
    """Raises NotServed unless the attributes in `read` say all about an expression."""
    kind: type = type(node)
    if not (_usual.get(kind) or compiles_as_usual(kind)):
        raise unsupported(f"{kind.__name__}(), which another package has changed")
    if not _DERIVED.issuperset(vars(node).keys() - read):
        for name in changed_attributes(node, read):
            raise unsupported(f"{kind.__name__}() with its own {name!r}")
