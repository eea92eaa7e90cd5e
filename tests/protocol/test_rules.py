"""`python -m tests.rules` takes minutes, so this notices sooner that the code has moved away from a rule."""

from pathlib import Path

import django_redis_index
from tests.rules import RULES


def test_each_rule_names_code_that_is_there_once():
    package = Path(django_redis_index.__file__).parent
    counts = {rule: (package / name).read_text().count(old) for rule, (_, name, old, *_) in RULES.items()}
    assert [rule for rule, count in counts.items() if count != 1] == []
