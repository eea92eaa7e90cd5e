"""Changes the cache keys, the guards, the versions and the shapes in small ways. A test must fail for each.

On SQLite it tries every mutant that survivors.txt does not list. With another TEST_DATABASE, it tries those
for which that list names a test on that database.
"""

import argparse
import os
import sys
from math import inf

import pytest

from tests.mutation import survivors
from tests.mutation.hunt import Hunt

MODULES = """
    query.cache_keys query.guard query.visibility query.scope query.versions query.pipeline query.index_reads
    query.local_cache query.shared_cache query.execution.ties query.after_write query.surviving
    _orm.shapes _orm.missing_rows _orm.stock _orm.lazy_query _orm.reading
""".split()  # noqa: SIM905
TESTS = """
    tests/query tests/orm tests/test_switching_off.py tests/test_testing.py
    tests/database/test_databases.py tests/database/test_places.py tests/database/test_sessions.py
    tests/sync/test_stepping_back.py tests/sync/test_changing_indexes.py tests/protocol/test_many_tables.py
    tests/database/test_visibility.py tests/protocol/test_held_versions.py
    tests/protocol/test_middle_of_a_transaction.py tests/protocol/test_version_races.py
    tests/groups/test_follow_reads.py tests/pages/test_following.py tests/adviser/test_causes.py
    tests/verifying/test_shadow.py tests/verifying/test_sampling.py tests/verifying/test_pages.py
    tests/verifying/test_quarantine.py
""".split()  # noqa: SIM905
#: These take seconds each, or start processes, in which the code has no mutant.
LEFT_OUT = "test_parity or test_leaderboard_histories or in_memory_has_mirrors"


def main():
    parser = argparse.ArgumentParser("python -m tests.mutation", description=__doc__)
    parser.add_argument("names", nargs="*", help="how the mutants' names begin, such as `ties.narrowed`")
    parser.add_argument("--again", action="store_true", help="leave out what an earlier run has killed")
    parser.add_argument("--seconds", type=float, default=inf, help="give up on a mutant after so much CPU")
    parser.add_argument("--save", action="store_true", help="note the tests that killed, in first_tests.txt")
    options = parser.parse_args()
    options.database = os.environ.get("TEST_DATABASE", "sqlite")
    named = {each.test.partition("::")[0] for each in survivors.listed() if each.database == options.database}
    hunt = Hunt([f"django_redis_index.{each}" for each in MODULES], options)
    flags = ["-qs", "--tb=native", "--assert=plain", "-k", f"not ({LEFT_OUT})"]
    return pytest.main([*flags, *TESTS, *sorted(named)], [hunt])


if __name__ == "__main__":
    sys.exit(main())
