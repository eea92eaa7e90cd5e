from tests.support.pages import site  # noqa: F401
from tests.support.verifying import alarms, mode, outcomes  # noqa: F401
