"""A plan in words."""

from django_redis_index.query.planner import Plan
from django_redis_index.store.searching import FEW_ROWS, Combined, Filter, Members, Scan


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _scan(scan: Scan) -> str:
    return (
        f"all of {scan.index.name}"
        if scan.whole
        else f"{_plural(len(scan.ranges), 'range')} of {scan.index.name}"
    )


def describe_filter(node: Filter, nested: bool = False) -> str:
    if isinstance(node, Members):
        return f"{_plural(len(node.keys), 'value')} of {node.facet.name}"
    if not isinstance(node, Combined):
        return _scan(node)
    operands = [describe_filter(each, True) for each in node.operands]
    if node.operator == "but":
        return f"not {operands[0]}"
    text = (" and " if node.operator == "all" else " or ").join(operands)
    return f"({text})" if nested else text


def describe(plan: Plan, counting: bool) -> str:
    if plan.names is not None:
        return f"fetch {_plural(len(plan.names), 'row')} by primary key"
    if plan.scan is None:
        ways = [*map(_scan, plan.sources), *([describe_filter(plan.filter)] if plan.filter else [])]
        return f"take up to {FEW_ROWS} rows from {' or '.join(ways)}, then filter and sort them in Python"
    scan = plan.scan
    if plan.filter and scan.whole and counting:
        return f"count the rows in {describe_filter(plan.filter)}"
    text = f"{'count' if counting else 'merge' if scan.mode == 'merge' else 'read'} {_scan(scan)}"
    text += " backwards" * scan.backwards
    if plan.filter:
        text += f", keeping the rows in {describe_filter(plan.filter)}"
    if plan.probes:
        return text + ", trusting only rows that are spelled exactly so"
    if scan.mode == "ties":
        return text + ", then sort ties in Python"
    return text if plan.in_order or counting else text + ", then sort in Python"
