"""Models, tables and mirrors that last for one test."""

from contextlib import ExitStack

from django.apps.registry import Apps
from django.db import connection, connections, models

from django_redis_index import register
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from tests.support import build, outside
from tests.support.aliases import create_tables


class Scratch(ExitStack):
    def __init__(self):
        super().__init__()
        self.apps = Apps([])
        # Related models are found through the installed apps.
        self.apps.get_models = lambda *args, **kwargs: list(self.apps.all_models["scratch"].values())
        self.apps.get_models.cache_clear = lambda: None

    def model(self, title, /, meta=None, bases=(models.Model,), **attributes):
        """A model, with no table yet."""
        options = type("Meta", (), {"app_label": "scratch", "apps": self.apps, **(meta or {})})
        model = type(title, bases, {"__module__": __name__, "Meta": options, **attributes})
        for each in self.apps.get_models():
            each._meta._expire_cache()
        return model

    def create(self, *created):
        create_tables(connection, *created)
        self.callback(self._drop, created)
        return created[-1]

    def _drop(self, created):
        with connection.schema_editor() as editor:
            for model in reversed(created):
                editor.delete_model(model)

    def sql(self, statement, undo=None):
        outside(statement)
        if undo:
            self.callback(outside, undo)

    def table(self, name, definition, kind="TABLE"):
        self.sql(f"CREATE {kind} {name} {definition}", f"DROP TABLE IF EXISTS {name}")

    def register(self, model, **options):
        manager = register(model, **options)
        self.callback(self._unregister, registry.find(model))
        return manager

    def mirror(self, model, **options):
        manager = self.register(model, **options)
        build(model)
        return manager

    def _unregister(self, declaration):
        before = registry.everything()
        registry.remove(declaration)
        gone = tuple(each.label for each in before if each not in registry.everything())
        database = database_of(connections["default"])
        for feed in feeds.tables_by_feed(database):
            if feed.endswith(gone):
                feeds.remove(database, feed)
