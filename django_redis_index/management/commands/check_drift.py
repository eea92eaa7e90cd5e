"""The short name of `redis_index_check_drift`. An app that is listed earlier may have taken it."""

from django_redis_index.management.commands.redis_index_check_drift import Command

__all__ = ["Command"]
