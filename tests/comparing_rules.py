"""For tests/rules.py: the rules of comparing with SQL."""

from tests.page_rules import named

COMPARING, QUARANTINE, ALARMS, SERVING = (
    f"query/verifying/{name}.py" for name in ("comparing", "quarantine", "alarms", "serving")
)
REFERENCES, EXPECTATIONS = "query/references.py", "following/expectations.py"

_BY_FILE = {
    "no_false_alarms": {
        "no version has moved": (
            "second_read",
            COMPARING,
            "settled_versions(first.mirrors) == before",
            "True",
        ),
        "it has caught up": (
            "cannot_catch_up",
            COMPARING,
            "not upkeep.poll_now(own).issuperset(own)",
            "False",
        ),
        "SQL agrees with itself": ("agree_with_itself", COMPARING, "(is_steady and ", "("),
        "a view is as it was": ("a_view", COMPARING, " and reference.is_current()", ""),
        "the primary decides": ("replica_that_lags", COMPARING, "on_primary=True", "on_primary=False"),
        "a slice may cut ties": (
            "changes_its_mind",
            REFERENCES,
            "limit=None if query.high_mark is None",
            "limit=None if True",
        ),
        "a subquery may choose": ("changes_its_mind", REFERENCES, '"choice" in left_open', "False"),
        "floats may be added": ("changes_its_mind", REFERENCES, " and self._has_floats()", " and False"),
        "all shards count": ("another_shard", "query/rankings.py", ", mirrors=mirrors)", ")"),
    },
    "quarantine": {
        "the caches are dropped": ("not_in_the_caches", ALARMS, "mirror.store.move_version()", "pass"),
        "a lost list is restored": (
            "after_a_flush",
            QUARANTINE,
            "not found.stamp and listing.by_shape",
            "False",
        ),
        "it is sent later": ("only_delays", QUARANTINE, "= difference, -inf", "= difference, monotonic()"),
    },
    "pages": {
        "its pages go": (
            "shape_that_differed_go",
            "following/checking.py",
            "if entry.differences !=",
            "if 0 and 0 !=",
        ),
        "none is stored again": (
            "not_stored_again",
            "query/pipeline.py",
            "isinstance(refusal, Differed)",
            "False",
        ),
        "a page may lag": (
            "may_lag",
            EXPECTATIONS,
            "settled_versions(found.mirrors) == found.versions",
            "True",
        ),
        "a page's ties are open": (
            "order_of_ties",
            EXPECTATIONS,
            "is_certain = is_fixed and",
            "is_certain =",
        ),
    },
    "shadow": {
        "its pages stay apart": ("stored_in_shadow", "pages/lookup.py", '["shadow"] * conf', "[] * conf"),
    },
}
RULES = {
    name: how
    for file, rules in _BY_FILE.items()
    for name, how in named("comparing", f"verifying/test_{file}", rules).items()
}
