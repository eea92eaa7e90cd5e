from tests.support.group_cases import round_trips, waiters  # noqa: F401
from tests.support.pages import site  # noqa: F401
