"""The boundary around each model and each read: an error in our own code costs speed, and nothing else."""

from collections.abc import Callable
from functools import wraps
from inspect import getargvalues
from traceback import walk_tb
from types import FrameType
from typing import ParamSpec

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.dispatch import Signal

from django_redis_index import conf
from django_redis_index._context import Override
from django_redis_index._logging import logger
from django_redis_index._process import owned
from django_redis_index.exceptions import Failed, NotServed

P = ParamSpec("P")

#: The packages whose exception classes our own code can meet. Any other class is the application's.
_OUR_PACKAGES = frozenset(
    """
    builtins django django_redis_index asgiref decimal struct pickle _pickle json re zoneinfo
    msgspec redis hiredis sqlite3 psycopg psycopg2 MySQLdb
    """.split()  # noqa: SIM905
)
_MAX_LOGGED = 1000
_logged: set[object] = owned(set())


def contain(error: Exception, consequence: str, *, any_class: bool = False) -> None:
    """Log an error of ours once, so that the caller can go on without us. Raises any other again.

    With `any_class`, an application's exception counts too. That is for work which Django would not do at
    all, such as asking a field about its column.
    """
    require_ours(error, any_class=any_class)
    log_once(error, consequence)


def contained(function: Callable[P, object], consequence: str) -> Callable[P, None]:
    """For work on the side, whose result nobody needs."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:
            contain(error, consequence)

    return call


def send(signal: Signal, sender: object, **details: object) -> None:
    """A receiver's error is only logged. Its own queries are neither served nor recorded, nor announced."""
    with Override(scope_handler=None, recording=None):
        outcomes = signal.send_robust(sender, **details)
    for _, outcome in outcomes:
        if isinstance(outcome, Exception) and is_interruption(outcome):
            raise outcome


def refusal_for(error: Exception) -> NotServed:
    """The boundary around a read. Raises again what is not for it to contain."""
    if isinstance(error, NotServed):
        return error
    if isinstance(error, SynchronousOnlyOperation):  # it is how an async read asks for a thread
        raise error
    require_ours(error)
    failed = Failed(f"The package failed with {type(error).__name__}.", "The log has the traceback.")
    failed.__cause__ = error
    return failed


def require_ours(error: Exception, *, any_class: bool = False) -> None:
    # In shadow, Django goes on to do all that it would, and then raises what is the application's by itself.
    ours = any_class or conf.in_shadow() or type(error).__module__.partition(".")[0] in _OUR_PACKAGES
    # The package's own tests set this private setting, so that the boundary hides nothing from them.
    if not ours or is_interruption(error) or getattr(settings, "_REDIS_INDEX_RAISES", False):
        raise error


def log_once(error: BaseException, consequence: str) -> None:
    *_, (frame, line) = walk_tb(error.__traceback__)
    place = (consequence, type(error), frame.f_code, line)
    if place not in _logged and len(_logged) < _MAX_LOGGED:
        _logged.add(place)
        logger.error("%s The cause is an error that the package did not expect.", consequence, exc_info=error)


def is_interruption(error: Exception) -> bool:
    """Whether a time limit raised it, whatever its class."""
    return isinstance(error, TimeoutError) or any(
        _is_signal_handler(frame) for frame, _ in walk_tb(error.__traceback__)
    )


def _is_signal_handler(frame: FrameType) -> bool:
    """Python calls a handler with the signal's number and the frame that it has interrupted."""
    names, rest, _, values = getargvalues(frame)
    further = values.get(rest or "")
    given = [*map(values.get, names), *(further if type(further) is tuple else ())]
    return frame.f_back is not None and any(each is frame.f_back for each in given)
