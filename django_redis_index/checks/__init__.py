"""System checks. Only those tagged "database" connect to anything, and no message quotes a setting."""

from django.core.checks import Tags, register

from django_redis_index.checks import databases, pages, project, servers


def install() -> None:
    register(project.check_settings, Tags.caches)
    register(pages.check_middleware, Tags.caches)
    register(pages.check_paths, Tags.urls)
    register(project.check_models, Tags.models)
    register(databases.check_backends, Tags.models)
    register(servers.check_databases, Tags.database)
    register(servers.check_redis, Tags.database)
