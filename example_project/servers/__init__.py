"""Private servers on loopback, for the demo, the example site, the tests and the benchmarks."""

from example_project.servers.base import MissingProgram, Server, find, free_port
from example_project.servers.databases import MySQL, Postgres
from example_project.servers.redis import Redis, RedisCluster

__all__ = ["MissingProgram", "MySQL", "Postgres", "Redis", "RedisCluster", "Server", "find", "free_port"]
