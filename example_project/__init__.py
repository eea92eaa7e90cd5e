"""A small site that uses django_redis_index. `python run.py site` serves it."""
