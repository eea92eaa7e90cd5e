"""The popular packages for login, OAuth, two-factor and API keys, in a project and database of their own."""

import json

from django.conf import settings

from django_redis_index.store import cached_answers
from tests.support import child, child_environment
from tests.support.wire import among, sent_to_redis

STORY = """
import json
from django.core.management import call_command
from tests.packages.credentials import story

call_command("makemigrations", "credentials", verbosity=0)
call_command("migrate", verbosity=0)
credentials, others = story.make()
call_command("redis_index_reindex", estimate=True, verbosity=0)
call_command("redis_index_reindex", verbosity=0)
story.read_everything()
print(json.dumps([credentials, others, story.unmatched()]))
"""


def test_no_credential_reaches_redis_and_the_other_columns_do(scratch, tmp_path):
    scratch.sql("CREATE DATABASE guarded", "DROP DATABASE guarded")
    (tmp_path / "made").mkdir()
    (tmp_path / "made/__init__.py").touch()
    environment = child_environment(
        DATABASES={"default": settings.DATABASES["default"] | {"NAME": "guarded"}}
    )
    environment |= {
        "DJANGO_SETTINGS_MODULE": "tests.packages.credentials.settings",
        "PYTHONPATH": str(tmp_path),
    }
    with sent_to_redis() as sent:
        credentials, others, unmatched = json.loads(child(STORY, env=environment))
    assert all(len(each) >= 8 for each in credentials.values())
    assert [place for place, value in credentials.items() if among(sent, value)] == []
    assert among(sent, *others) == set(others)
    assert cached_answers.usage()[0] > 0
    assert unmatched == []
