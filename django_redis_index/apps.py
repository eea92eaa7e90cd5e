import atexit

from django.apps import AppConfig
from django.core.signals import request_finished, setting_changed
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.translation import gettext_lazy

from django_redis_index import _process


class RedisIndexConfig(AppConfig):
    name = "django_redis_index"
    verbose_name = gettext_lazy("Redis index")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_redis_index import checks
        from django_redis_index._boundary import contained
        from django_redis_index._orm.compilers import hook_every_connection
        from django_redis_index._orm.connections import receive_first
        from django_redis_index.capture import inserts, migrating
        from django_redis_index.sync import reviewing, tally, upkeep

        checks.install()
        _process.reset()  # a query may have run before every model was there
        # First, before Django closes the connections.
        receive_first(request_finished, contained(upkeep.after_response, "Upkeep was left undone."), None)
        receive_first(request_finished, contained(reviewing.if_due, "No table was reviewed."), None)
        request_finished.connect(contained(tally.after_response, "Some reads were not counted."), weak=False)
        # A command or a cron job may end before any flush is due.
        atexit.register(contained(tally.at_exit, "Some reads were not counted."))
        hook_every_connection(inserts.run)
        # First: we must see a project's own receiver set the search path or the isolation level.
        receive_first(connection_created, _connected, None)
        for connection in connections.all(initialized_only=True):
            _connected(connection)
        pre_migrate.connect(migrating.before_migrate, sender=self)
        post_migrate.connect(migrating.after_migrate, sender=self)
        setting_changed.connect(_setting_changed)


def _connected(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    from django_redis_index.capture.writes import writes_of
    from django_redis_index.database.vendors import VENDORS

    if connection.vendor in VENDORS:
        writes_of(connection).database.connected()


def _setting_changed(setting: str, **kwargs: object) -> None:
    if setting in ("REDIS_INDEX", "CACHES", "USE_TZ", "TIME_ZONE"):
        _process.reset()
