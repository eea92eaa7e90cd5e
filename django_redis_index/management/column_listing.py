"""The lines that say which columns go to Redis, which do not, and why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.schema import registry, secrets
from django_redis_index.schema.layout import Layout


def column_lines(layout: Layout, watched: bool = False) -> list[str]:
    """`watched` says that a wildcard will not copy the table's rows."""
    declaration = layout.declaration
    copied = [] if watched else [*declaration.copied_fields, *declaration.many_fields]
    copied = [each for each in copied if each not in layout.uncopied]
    lines = [f"copied: {_names(copied)}"] if copied else []
    if declaration.group:  # it holds these columns, and has no say in what else is in Redis
        return lines
    if declaration.why_watched:
        lines.append(f"not copied: {declaration.why_watched}")
    doubtful = {each: secrets.likely_reason(each) for each in copied if not each.many_to_many}
    lines += _by_reason("copied, although", doubtful)
    lines += _by_reason("withheld, because", declaration.withheld_fields)
    uncopied = declaration.uncopied_fields | dict.fromkeys(
        layout.uncopied, "Redis cannot hold it as SQL gives it"
    )
    if watched:
        fields = [*declaration.copied_fields, *uncopied]
        uncopied = dict.fromkeys(fields, "the table is only watched")
    lines += _by_reason("only in the shared cache, because", uncopied)
    if documents := [each for each in [*copied, *uncopied] if _is_document(each)]:
        lines.append(f"not looked into, so name it in `secret` if it holds one: {_names(documents)}")
    return lines


def left_alone_lines(labels: Iterable[str] = ()) -> list[str]:
    """One for each model that a pattern matches, and that is neither copied nor watched."""
    return [f"{model._meta.label}: left alone: {why}" for model, why in registry.left_alone(labels).items()]


def _is_document(field: ModelField) -> bool:
    return not field.many_to_many and kind_of(field) in ("json", "hstore")


def _names(fields: Iterable[ModelField]) -> str:
    return ", ".join(each.name for each in fields)


def _by_reason(start: str, reasons: Mapping[ModelField, str]) -> list[str]:
    fields = defaultdict(list)
    for field, reason in reasons.items():
        fields[reason].append(field)
    return [f"{start} {reason}: {_names(each)}" for reason, each in fields.items() if reason]
