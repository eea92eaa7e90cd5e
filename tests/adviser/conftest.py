import pytest

from django_redis_index.adviser import weighing

collect_ignore = ["site"]


@pytest.fixture
def nothing_weighed():
    weighing.weigh.cache_clear()
