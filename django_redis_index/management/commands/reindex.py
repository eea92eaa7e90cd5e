"""The short name of `redis_index_reindex`. An app that is listed earlier may have taken it."""

from django_redis_index.management.commands.redis_index_reindex import Command

__all__ = ["Command"]
