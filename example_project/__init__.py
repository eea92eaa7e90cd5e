"""A small site that uses django_redis_index. `python -m example_project.site` serves it."""
