"""The parts of a parsed SELECT for which the same rows allow more than one answer."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal

#: "slice": its own LIMIT or OFFSET may cut through ties. "merging": it adds floats, or one value stands for
#: several that are equal. "choice": some order that does not show in the result may decide any part of it.
Opening = Literal["slice", "merging", "choice"]

_MERGES = re.compile(r"sum|total|avg|min|max|std\w*|var\w*|corr|covar\w+|regr_\w+|percentile_\w+")
_GOES_BY_ORDER = re.compile(r"\w*agg(_\w+)?|\w*group_\w+|array|any_value|first|last|mode")


def find(tree: Any, calls: Collection[str]) -> frozenset[Opening]:
    found = set(_in_nodes(tree))
    found.update(["merging"] if any(map(_MERGES.fullmatch, calls)) else [])
    found.update(["choice"] if any(map(_GOES_BY_ORDER.fullmatch, calls)) else [])
    return frozenset(found)


def _in_nodes(tree: Any) -> Iterator[Opening]:
    for node in tree.walk():
        if node.key in ("limit", "offset"):
            if node.parent is tree:
                yield "slice"
            elif getattr(node.parent.parent, "key", "") != "exists":
                yield "choice"
        elif node.key == "window" or (node.key == "distinct" and node.args.get("on")):
            yield "choice"
        elif node.key in ("group", "distinct", "union", "intersect", "except"):
            yield "merging"
