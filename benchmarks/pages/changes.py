"""The ways to change one column of one row. Runs in a side's process."""

from typing import NamedTuple

import psycopg
from django.apps import apps
from django.db import connection

from benchmarks.dying import commit_and_die


class Change(NamedTuple):
    label: str
    pk: int
    field: str
    value: object

    @property
    def rows(self):
        return apps.get_model(self.label).objects.filter(pk=self.pk)


def save(change):
    row = change.rows.get()
    setattr(row, change.field, change.value)
    row.save()


def update(change):
    change.rows.update(**{change.field: change.value})


def write_outside(change):
    """On a connection that Django knows nothing of."""
    meta, given = change.rows.model._meta, connection.settings_dict
    statement = f"UPDATE {meta.db_table} SET {change.field} = %s WHERE {meta.pk.column} = %s"
    address = {name.lower(): given[name] for name in ("HOST", "PORT", "USER", "PASSWORD")}
    with psycopg.connect(dbname=given["NAME"], **address) as other:
        other.execute(statement, [change.value, change.pk])


def save_and_die(change):
    commit_and_die(lambda: save(change))
