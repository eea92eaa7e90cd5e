"""What docs/architecture.md says of the code is true."""

import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

import django_redis_index
from django_redis_index import _process, read_scope
from tests.apps.press.models import Book
from tests.support.press import in_scope, listening

PACKAGE = Path(django_redis_index.__file__).parent
PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def files_entered(read):
    entered = []

    def note(frame, event, argument):
        path = Path(frame.f_code.co_filename)
        if event == "call" and path.is_relative_to(PACKAGE):
            entered.append(path.relative_to(PACKAGE).as_posix())

    sys.setprofile(note)
    try:
        read()
    finally:
        sys.setprofile(None)
    return list(dict.fromkeys(entered))


@pytest.mark.small_tables
def test_a_profile_of_one_read_has_the_files_in_their_order(press):
    def page(size):
        return list(Book.objects.order_by("listed")[:size])

    in_scope(lambda: page(2))  # it finds the mirror and makes the plan
    with read_scope(), listening() as sources:
        entered = files_entered(lambda: page(3))
    table = PAGE.read_text().partition("### The files of one read")[2].partition("\n#")[0]
    named = re.findall(r"^\| `(\S+)` \|", table, re.MULTILINE)
    assert sources == ["unsupported"]
    assert [each for each in entered if each in named] == named
    assert {each for each in entered if Path(each).parent.name == "query"} <= set(named)


def sources_with(pattern):
    texts = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
    return sorted(name for name, text in texts.items() if re.search(pattern, text, re.MULTILINE))


def test_there_is_one_context_variable():
    assert sources_with(r"ContextVar\(|\bLocal\(|threading\.local") == ["_context.py"]


def test_a_reset_empties_what_reads_have_filled(press):
    def sizes():
        modules = [each for name, each in sys.modules.items() if name.startswith("django_redis_index.")]
        return {
            f"{module.__name__}.{name}": len(value)
            for module in modules
            for name, value in vars(module).items()
            if isinstance(value, dict | set | list) and not name.startswith("__")
        }

    for path in (PACKAGE / "query").glob("[a-z]*.py"):
        import_module(f"django_redis_index.query.{path.stem}")
    _process.reset()
    before = sizes()
    in_scope(lambda: list(Book.objects.filter(title__regex="1").select_related("publisher")))
    Book.objects.get(pk=1).save()
    assert sizes() != before
    _process.reset()
    assert {name for name, size in sizes().items() if size > before.get(name, size)} == set()
