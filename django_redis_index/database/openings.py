"""The parts of a parsed SELECT for which the same rows allow more than one answer."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal

#: "slice": its own LIMIT or OFFSET may cut through ties. "merging": one value stands for several that are
#: equal. "adding": it may add floats. "choice": an order that the result does not show may decide any of it.
Opening = Literal["slice", "merging", "adding", "choice"]

_BY_CALL: dict[Opening, re.Pattern[str]] = {
    "merging": re.compile(r"min|max|percentile_\w+"),
    "adding": re.compile(r"sum|total|avg|std\w*|variance|var_\w+|corr|covar_\w+|regr_\w+"),
    "choice": re.compile(r"\w*agg(_\w+)?|\w*group_\w+|array|any_value|first|last|mode"),
}
_TAKE_ANY_ROWS = ("in", "from", "join", "exists", "union", "intersect", "except", "cte", "subquery")


def find(vendor: str, tree: Any, calls: Collection[str]) -> frozenset[Opening]:
    called = (kind for kind, names in _BY_CALL.items() if any(map(names.fullmatch, calls)))
    return frozenset([*_in_nodes(vendor, tree), *called])


def _in_nodes(vendor: str, tree: Any) -> Iterator[Opening]:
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
        elif (vendor, node.key) == ("sqlite", "subquery") and (node.parent or node).key not in _TAKE_ANY_ROWS:
            yield "choice"  # of several rows it takes the first, where other databases raise
