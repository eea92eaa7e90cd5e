"""The place in a site's code from which Django was asked to read or write."""

import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import islice, takewhile
from pathlib import PurePath
from types import FrameType

from django_redis_index._orm.frames import module_of, place_of

CALLED_FROM = ", called from "
_FRAMEWORK = {"django", "django_redis_index", "asgiref", *sys.stdlib_module_names}
#: The rest of Django mostly evaluates querysets that the site has made.
_MAKE_THEIR_OWN = ("django.contrib.auth.backends", "django.contrib.sessions.backends.")
_RENDERS_A_NODE = "django.template.base", "render_annotated"


def caller(frame: FrameType | None = None) -> str:
    """As in "shop.views.basket(), line 12". The search begins at this frame, or else where it is called."""
    # Beyond Django's handler there is only middleware that has passed the request on.
    frames = list(takewhile(lambda each: not module_of(each).startswith("django.core.handlers"), _up(frame)))
    in_orm = [at for at, each in enumerate(frames) if module_of(each).startswith("django.db.")]
    outside = [each for each in frames[in_orm[-1] + 1 if in_orm else 0 :] if not _is_ours(each)]
    own = [each for each in outside if place_of(each) == _RENDERS_A_NODE or not is_framework(each)]
    if outside and module_of(outside[0]).startswith(_MAKE_THEIR_OWN):
        own.insert(0, outside[0])
    if not own:
        return line_of(outside[0]) if outside else ""
    # A helper may only evaluate the queryset that its caller has made.
    others = (each for each in own[1:] if _is_the_projects(each) and function_of(each) != function_of(own[0]))
    return CALLED_FROM.join(map(line_of, [own[0], *islice(others, place_of(own[0]) != _RENDERS_A_NODE)]))


def package_at(where: str) -> str:
    """The installed package that a place is in. Empty for the project's own code, and for a template."""
    name = where.partition(".")[0]
    spec = find_spec(name) if name.isidentifier() and name != "__main__" else None
    return name if spec and is_installed(spec.origin or "") else ""


@cache
def is_installed(path: str | PurePath) -> bool:
    """Whether a file or folder belongs to an installed package, and so is not the site's to change."""
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


def is_framework(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] in _FRAMEWORK


def function_of(frame: FrameType) -> str:
    """A comprehension or a lambda counts as the function around it."""
    names = [each for each in frame.f_code.co_qualname.split(".") if not each.startswith("<")]
    return ".".join([module_of(frame), *names]) + "()" * bool(names)


def line_of(frame: FrameType) -> str:
    if place_of(frame) == _RENDERS_A_NODE:
        node = frame.f_locals["self"]
        name = getattr(getattr(node, "origin", None), "template_name", None)
        return f"the template {name}, line {node.token.lineno}" if name and node.token else "a template"
    return f"{function_of(frame)}, line {frame.f_lineno}"


def _up(frame: FrameType | None) -> Iterator[FrameType]:
    frame = frame or sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _is_ours(frame: FrameType) -> bool:
    return module_of(frame).startswith("django_redis_index.")


def _is_the_projects(frame: FrameType) -> bool:
    in_package = is_installed(frame.f_code.co_filename) and place_of(frame) != _RENDERS_A_NODE
    return not in_package and module_of(frame) != "__main__"
