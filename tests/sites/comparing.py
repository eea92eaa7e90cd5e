"""Whether two responses differ in anything but what plain Django itself changes from one to the next."""

import re
from difflib import unified_diff
from itertools import islice


def _words(response):
    return re.split(r"""([\s<>"',{}[\]]+)""", response["text"])


def agrees(ours, before, after):
    """`before` and `after` are plain Django's. A word in which they differ, such as a clock, may be any."""
    if ours["text"] in (before["text"], after["text"]):
        return True
    words = [_words(each) for each in (ours, before, after)]
    return len(set(map(len, words))) == 1 and all(
        our == first for our, first, second in zip(*words, strict=True) if first == second
    )


def in_any_order(response):
    """The same for responses that have the same body but for its order."""
    head, _, body = response["text"].partition("\n\n")
    return response | {"text": " ".join([head, *sorted(_words({"text": body})[::2])])}


def in_any_nesting(response):
    """As `in_any_order`, for a page on which the order also decides how lists are nested."""
    return in_any_order(response | {"text": re.sub(r"\nContent-Length: \d+|</?ul>", "", response["text"])})


def is_settled(before, after):
    """Not so after a GET that changes something the first time, or once "59 seconds" are "a minute"."""
    return before["status"] == after["status"] and len(_words(before)) == len(_words(after))


def difference(ours, plain):
    lines = [re.split(r"\n|(?=<\w)|(?<=,)(?=\")", each["text"]) for each in (plain, ours)]
    changes = islice(unified_diff(*lines, "plain", "ours", n=1, lineterm=""), 30)
    return "\n".join([*(line[:200] for line in changes), ours["traceback"]]).strip()
