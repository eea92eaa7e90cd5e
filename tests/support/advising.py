"""Makes traffic, and asks the adviser about it."""

from django_redis_index import read_scope
from django_redis_index.sync import tally
from tests.support.operating import run


def advise(*arguments):
    tally.flush()
    return run("redis_index_advise", "--json", *arguments).json()


def visit(read, times=1):
    for _ in range(times):
        with read_scope():
            read()


def code_of(todo):
    return "\n".join(each["code"] for each in todo["steps"] if each["code"])
