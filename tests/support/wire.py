"""All that is sent to Redis, also what is deleted again or stored compressed."""

from contextlib import contextmanager
from uuid import uuid4

import redis
from django.conf import settings


@contextmanager
def sent_to_redis():
    """Yields a list that has the text of every command once the block has ended."""
    commands, end = [], uuid4().hex
    with (
        redis.Redis.from_url(settings.REDIS_INDEX["URL"], protocol=2) as client,
        client.monitor() as monitor,
    ):
        yield commands
        client.echo(end)
        while end not in (command := monitor.connection.read_response().decode()):
            commands.append(command)


def among(commands, *words):
    """Those of the words that were sent."""
    return {word for word in words if any(word in command for command in commands)}
