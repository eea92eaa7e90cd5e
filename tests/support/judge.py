"""SQL is the judge. Expected values come from Django's own `QuerySet`, and pass through no code of ours."""

from django.db import connections
from django.db.models import CharField, F, Model, OrderBy, QuerySet
from django.db.models.functions import Cast

from django_redis_index.schema import registry


class Rows:
    """Takes down the calls that lead to a queryset, so that each side can make them for itself."""

    def __init__(self, model, calls=()):
        self.model, self._calls = model, calls

    def __getattr__(self, name):
        return lambda *args, **kwargs: Rows(self.model, (*self._calls, (name, args, kwargs)))

    def __getitem__(self, window):
        return Rows(self.model, (*self._calls, ("__getitem__", (window,), {})))

    def on(self, queryset):
        for name, args, kwargs in self._calls:
            queryset = getattr(queryset, name)(*args, **kwargs)
        return queryset


def facts(value, above=()):
    """A result in a form that compares types as well as values."""
    if isinstance(value, Model):
        if id(value) in above:
            return "a row that led here"
        cached, above = value._state.fields_cache, (*above, id(value))
        fields = {name: facts(each) for name, each in vars(value).items() if not name.startswith("_")}
        related = {name: facts(each, above) for name, each in sorted(cached.items())}
        return type(value), value._state.db, value._state.adding, fields, related
    if isinstance(value, dict):
        return type(value), [(key, facts(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [facts(each) for each in value]
    return type(value), bytes(value) if isinstance(value, memoryview) else repr(value)


def with_promised_ties(plain):
    """Rows follow the pk in the direction of the last ordered field, and groups their value."""
    query = plain.query
    order = (
        query.order_by or (query.default_ordering and not query.group_by and plain.model._meta.ordering) or ()
    )
    if query.group_by:
        tie = F(query.values_select[0]).asc(nulls_first=True)
        ties = [tie if query.standard_ordering else tie.reverse_ordering()]
    else:
        last = order[-1] if order else ""
        descending = last.startswith("-") if isinstance(last, str) else getattr(last, "descending", False)
        as_text = getattr(connections[plain.db], "mysql_is_mariadb", False) and not query.distinct
        ties = [
            OrderBy(
                Cast(each.attname, CharField())
                if as_text and each.get_internal_type() == "UUIDField"
                else F(each.attname),
                descending,
            )
            for each in plain.model._meta.pk_fields
        ]
    query.order_by = (*order, *ties)
    return plain


def same(rows):
    """Assert that Redis answers, and with what SQL does. Returns the results.

    Takes `Rows`, whose calls are made both before and after `redis_required()`, or a plain queryset.
    """
    if isinstance(rows, Rows):
        plain, manager = rows.on(QuerySet(rows.model)), rows.model.objects
        ways = [rows.on(manager.redis_required()), rows.on(manager.all()).redis_required()]
    else:
        assert not rows._redis, "Its query was not built by Django alone. Spell it with Rows."
        plain, ways = rows.all(), [rows.redis_required()]
        plain.__class__ = QuerySet
    answers, expected = list(map(list, ways)), list(with_promised_ties(plain))
    kept_out = set(registry.find(rows.model).options.get("defer", ()))
    for ours, theirs in zip(answers[0], expected, strict=False):
        for name in kept_out - vars(ours).keys() if isinstance(ours, Model) else ():
            vars(theirs).pop(name, None)
    for served in answers:
        assert facts(served) == facts(expected), f"Redis gave {facts(served)}, and SQL {facts(expected)}"
    return answers[0]
