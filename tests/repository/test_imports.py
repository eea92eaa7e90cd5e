"""A project may import any public name first."""

import pytest

from tests.support import child


@pytest.mark.slow
@pytest.mark.only("sqlite")
def test_no_import_goes_round_in_a_circle():
    output = child(
        """
        import importlib, os
        import django_redis_index as package

        public = ("dashboard", "middleware", "testing")
        names = {f"django_redis_index.{each}" for each in (*package._LATER.values(), *public)}
        for name in [each for each in sys.modules if each.startswith("django_redis_index.")]:
            if name != "django_redis_index.models":
                del sys.modules[name]
        failed = []
        for name in names:
            if not (process := os.fork()):
                try:
                    importlib.import_module(name)
                    os._exit(0)
                finally:
                    os._exit(1)
            failed += [name] * bool(os.waitpid(process, 0)[1])
        print(len(names) > 5, failed)
        """
    )
    assert output.strip() == "True []"
