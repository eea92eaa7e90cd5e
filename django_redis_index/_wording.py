"""Numbers and lists in the English of the commands and the adviser."""

from collections.abc import Iterable

from django.template.defaultfilters import filesizeformat
from django.utils.text import get_text_list


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def old_copies(count: int) -> str:
    return "1 old copy" if count == 1 else f"{count:,} old copies"


def size(count: int) -> str:
    """As the templates show it."""
    return filesizeformat(count).replace("\N{NO-BREAK SPACE}", " ")


def listing(names: Iterable[str]) -> str:
    return str(get_text_list(list(names), "and"))
