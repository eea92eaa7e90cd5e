"""The first step of a read: it goes no further where the code around it may rely on SQL."""

from collections.abc import Sequence
from types import FrameType

from django.db import connections
from django.db.models import Model, QuerySet

from django_redis_index import _context
from django_redis_index._orm import callers
from django_redis_index._orm.frames import is_within, module_of
from django_redis_index.capture.writes import Writes, writes_of
from django_redis_index.exceptions import KeptToSQL, Resting, Unsupported
from django_redis_index.query import after_write, visibility
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.scope import Scope
from django_redis_index.schema.registry import declaration_of, find
from django_redis_index.sync.mirror import Mirror

STEPS_UP = "Nothing to do: it comes back by itself once reads want it."
WRITE_AT_COMMIT = "Make that write after the reads, or put it off with transaction.on_commit()."
LOOK_FIRST = "Look the row up with filter(...).first(), and call get_or_create() only if that finds none."
OPEN_A_SCOPE = (
    "If that function only has the name of a writer, and just reads, decorate it with @read_scope()."
)

#: Whatever a function of such a name reads, it reads in order to write or to validate. So overrides count.
_WRITERS = frozenset(
    """
    save save_base delete update bulk_create bulk_update create get_or_create update_or_create refresh_from_db
    full_clean clean_fields validate_unique validate_constraints validate collect add remove clear set
    """.split()  # noqa: SIM905
)
#: But we know the functions of these modules. They build a filter or a page, or pickle a value for a cache.
_NO_WRITERS = (
    "django.contrib.admin.filters",
    "django.contrib.messages.",
    "django.core.cache.",
    "django.template.",
    "django.utils.",
    "django_redis.",
)
#: The admin shows what a deletion would take along. The deletion itself collects those rows anew.
_LISTS_DELETIONS = "django.contrib.admin.utils", "get_deleted_objects"


def check(read: Read) -> None:
    """Finds the request and the mirror. Raises NotServed unless that holds what the connection would see."""
    if read.plain:
        read.statement().check_not_empty()
        if find(read.model) is None:
            return _check_view(read)
    writes = writes_of(connections[read.alias])
    if read.plain:
        check_scope(read, writes, read.statement().caller)
    if read.request is None:
        read.parse()
    if not read.refusal or read.scope:
        read.mirrors = (visibility.readable_by(writes, declaration_of(read.model), read.using),)
        if read.mirrors[0].state:
            _check_awake(read, read.mirrors)
    return None


def _check_view(read: Read) -> None:
    """A model without a mirror goes on only if it may stand for a view. Its tables are found out later."""
    visibility.require_possible_view(read.model, read.alias, read.using)
    check_scope(read, writes_of(connections[read.alias]), read.statement().caller)
    read.refusal = Unsupported(f"{read.model._meta.label} is unmanaged, and Redis has none of its rows.")


def check_tables(read: Read, mirrors: Sequence[Mirror]) -> None:
    """Each source calls this once it knows all the tables of the read, and before it takes their versions."""
    _check_awake(read, mirrors)
    if read.scope and read.scope.effect:
        after_write.catch_up(read.scope, mirrors)


def _check_awake(read: Read, mirrors: Sequence[Mirror]) -> None:
    """Raises Resting if one of the tables rests. It is still watched for those who insist, as pages do."""
    for mirror in mirrors:
        if mirror.state == "resting" and read.plain and not _context.current().recording:
            read.mirrors = mirrors
            reason = f"{mirror.declaration.label} is resting, as Redis has lately saved less than it cost."
            raise Resting(reason, STEPS_UP)


def check_scope(read: Read, writes: Writes, frame: FrameType | None) -> None:
    """Raises NotServed where an answer of a moment ago will not do. The stack is searched from `frame` up."""
    scope, context = read.scope, _context.current()
    assert scope
    if context.fresh_since is not None:
        raise KeptToSQL("A cache group's value is being computed.")
    if writes.has_effects() or context.postponed:
        reason = "This transaction or bulk_writes() has written or taken a lock."
        culprit = writes.culprit if writes.wrote else ""
        # On SQLite or with a snapshot, the transaction itself would keep the reads to SQL.
        is_enough = culprit and not (writes.database.commits_late or writes.database.keeps_snapshot(None))
        hint = WRITE_AT_COMMIT if is_enough else ""
        raise KeptToSQL(reason, hint).caused_at(culprit)
    if scope.effect:
        after_write.check(scope)
    if writes.database.commits_late and writes.database.in_transaction():
        raise KeptToSQL("A SQLite transaction holds the database's lock.")
    opener = scope.opener
    while frame is not opener and frame:
        if frame.f_code.co_name in _WRITERS and _is_writer(frame, scope):
            raise _in_a_writer(frame)
        frame = frame.f_back


def _in_a_writer(frame: FrameType) -> KeptToSQL:
    name = frame.f_code.co_name
    reason = f"{name}() reads in order to write or to validate."
    if callers.is_framework(frame):
        return KeptToSQL(reason, LOOK_FIRST if name == "get_or_create" else "").caused_at(
            callers.caller(frame)
        )
    # An override of a method of Django's does what its name says.
    is_override = any(hasattr(each, name) for each in (Model, QuerySet)) and "." in frame.f_code.co_qualname
    return KeptToSQL(reason, "" if is_override else OPEN_A_SCOPE).caused_at(callers.function_of(frame))


def _is_writer(frame: FrameType, scope: Scope) -> bool:
    """A function that opens a scope means to be served, whatever its name."""
    if frame.f_code is scope.function or module_of(frame).startswith(_NO_WRITERS):
        return False
    return not (frame.f_code.co_name == "collect" and is_within(frame, [_LISTS_DELETIONS]))


def check_missing_rows(read: Read, found: Answer) -> None:
    if read.statement().lacks_a_target(found.rows):
        raise KeptToSQL("A row that a foreign key may name is missing, which is for SQL to confirm.")
