"""Numbers and lists in the English of the commands and the adviser."""

from collections.abc import Iterable

from django.utils.text import get_text_list
from tqdm import tqdm


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def old_copies(count: int) -> str:
    return "1 old copy" if count == 1 else f"{count:,} old copies"


def size(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B")) if count >= 1000 else f"{count}B"


def listing(names: Iterable[str]) -> str:
    return str(get_text_list(list(names), "and"))
