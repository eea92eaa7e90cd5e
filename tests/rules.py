"""Proves that the protocol's tests can fail: removes each rule from a copy of the package, and runs its test.

    python -m tests.rules [part of a rule's name]

A rule whose test the database in TEST_DATABASE skips is reported as skipped.
"""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import cache_from_source
from pathlib import Path

from tests import comparing_rules, page_rules

ROOT = Path(__file__).parents[1]
WRITE, RENEW, READING = (f"store/lua/{name}.lua" for name in ("write", "renew", "_reading"))
ROWS, CATCH_UP, REPLAY, EXAMINE = (
    f"sync/{name}.py" for name in ("syncing", "catchup", "replaying", "examining")
)
TARGETS, PG_LOG = "capture/targets.py", "database/postgresql_log.py"
PIPELINE, INDEXES, VERSIONS = (f"query/{name}.py" for name in ("pipeline", "index_reads", "versions"))
SURVIVING, SCOPES = "query/surviving.py", "tests/query/scopes/"
BACKOFF, WATCHING = "sync/backoff.py", "sync/watching.py"
DELIVERY, EXTEND, EXTENDING = "capture/delivery.py", "store/lua/extend.lua", "sync/extending.py"
FETCH = "found = self._select(partial(mirror.table.fetch, mirror.database, pks)) if pks else []"
NEWER = " or (latest and tonumber(latest) > tonumber(ticket))"
NO_ORDER = (NEWER, "", "digits(tonumber(latest or 0))", "'0'")
OVERTAKEN = "ARGV[6] ~= '' and state[4] ~= ARGV[7]"
BEHIND = "not (state[3] == last or later)"

#: A rule: its test, which may start with "its file::", the file, and pairs of a text and what replaces it.
RULES = {
    "after a write, a scope polls": (
        f"{SCOPES}test_after_a_write.py::takes_over_a_lock",
        "query/guard.py",
        "after_write.catch_up(read.scope, mirrors)",
        "pass",
    ),
    "a poll during the write does not count": (
        f"{SCOPES}test_after_a_write.py::takes_over_a_lock",
        "capture/writes.py",
        "        finally:\n            _tell_scope(effect)\n",
        "",
    ),
    "after that poll, the scope drops its versions": (
        f"{SCOPES}test_after_a_write.py::over_what_it_had_read",
        "query/after_write.py",
        "scope.versions.clear()",
        "pass",
    ),
    "the journal has a row's old keys": (
        f"{SCOPES}test_surviving_writes.py::one_shops_totals",
        "store/journal.py",
        "(*olds, *news)",
        "news",
    ),
    "no answer crosses a gap in the journal": (
        f"{SCOPES}test_surviving_writes.py::journal_has_lost",
        "store/journal.py",
        "version in self.entries[at].follows",
        "at == 0",
    ),
    "a version that moves for no row is a gap": (
        f"{SCOPES}test_surviving_writes.py::moves_for_no_row",
        "store/lua/_voiding.lua",
        "move_version(not no_row_changed)",
        "move_version(true)",
    ),
    "a row that changed twice may have been in the answer": (
        f"{SCOPES}test_surviving_writes.py::only_sql_has_seen",
        SURVIVING,
        "counts[row] > 1",
        "False",
    ),
    "so may any row of a batch": (
        f"{SCOPES}test_surviving_writes.py::only_sql_has_seen",
        SURVIVING,
        "journal.UNCOUNTED in counts or ",
        "",
    ),
    "an answer is settled only by the lease after the replay": (
        f"{SCOPES}test_surviving_writes.py::between_a_poll_and_its_replay",
        SURVIVING,
        "None if later is None else True",
        "True",
    ),
    "a replica must have the unsealed changes": (
        f"{SCOPES}test_replicas.py::replica_that_lags",
        "query/replicas.py",
        "set(replica.unsealed) >= set(primary.unsealed)",
        "True",
    ),
    "a replica must have the same catalogue": (
        f"{SCOPES}test_replicas.py::replica_that_lags",
        "query/replicas.py",
        "False, primary.catalogue)",
        "False, replica.catalogue)",
    ),
    "a lagging replica's answer counts under no version": (
        f"{SCOPES}test_replicas.py::replica_that_lags",
        "following/recording.py",
        "if not is_level:",
        "if False:",
    ),
    "a newer ticket wins": ("slow_writer_does_not_overwrite", WRITE, *NO_ORDER),
    "ticket, then read": (
        "read_after_the_ticket",
        ROWS,
        FETCH,
        "pass",
        "self.claims = claim(",
        f"{FETCH}; self.claims = claim(",
    ),
    "a changed row is handed back": (
        "changed_since_the_ticket",
        WRITE,
        "held ~= (expected[i] or '')",
        "false",
    ),
    "an unchanged row stores its ticket": (
        "goes_a_b_a",
        ROWS,
        "changes = changes_of(",
        "names = [n for n in names if (stored.get(n) or ())[:-2] != rows.get(n)]; changes = changes_of(",
    ),
    "a deleted row leaves a tombstone": (
        "bring_a_deleted_row_back",
        WRITE,
        "send('ZADD', tombstones, dead)",
        "",
    ),
    "a row outside the condition leaves one": ("left_the_condition", WRITE, NEWER, ""),
    "tombstones are pruned": ("old_tombstones", WRITE, "'LIMIT', 0, 200", "'LIMIT', 0, 0"),
    "an old ticket is refused": ("old_tombstones", WRITE, "tonumber(ticket) < oldest or ", ""),
    "tickets only rise": (
        "tickets_rise",
        "store/lua/ticket.lua",
        "math.max((state[4] or 0) + 1, time)",
        "time",
    ),
    "a ticket that Redis forgot is refused": (
        "past_that_redis_lost",
        WRITE,
        "tonumber(ticket) > newest or ",
        "",
    ),
    "another server's ticket is refused": (
        "ticket_from_another_server",
        WRITE,
        " or ARGV[4] ~= run_id()",
        "",
    ),
    "a move between partitions voids": ("straddle_a_move", ROWS, " or self._changes_partition()", ""),
    "a read's partitions share an epoch": ("straddle_a_move", RENEW, ".. ' ' .. epoch", ".. ' 0'"),
    "the cursor moves in the rows' script": (
        "cursor_goes_back",
        REPLAY,
        "sync(mirror, group, pks, step,",
        "sync(mirror, group, pks); sync(mirror, group, [], step,",
    ),
    "the cursor moves by compare-and-set": ("cursor_does_not_step", WRITE, OVERTAKEN, "false"),
    "a lease needs the last batch": (
        "batches_are_left",
        CATCH_UP,
        "poll=name):\n        raise CatchingUp",
        "poll=name):\n        goal = position_of(heads[0], live[0])",
    ),
    "Redis itself checks that it has the last batch": ("has_lost_the_batches", RENEW, BEHIND, "false"),
    "a void ends the lease": (
        "voids_ends_the_lease",
        "store/lua/_voiding.lua",
        "'HDEL', head, 'lease:'",
        "'HDEL', head, '-'",
    ),
    "a lease needs the same void counter": ("began_before_a_void", RENEW, "state[4] ~= voids", "false"),
    "look, then read the log": (
        "counter_is_noted_before",
        CATCH_UP,
        "    heads, *others = state.look(",
        "    early = mirror.log.poll(mirror.database)\n    heads, *others = state.look(",
        "polls.get(mirror.log.feed), budget",
        "early, budget",
        "late = _may_commit_late(mirror, heads)",
        "late = False",
    ),
    "a lease runs out": ("a_lease_runs_out", READING, "age >= max_lag", "false"),
    "a lease dates from the look": (
        "as_old_as_its_start",
        RENEW,
        "lease, since ..",
        "lease, digits(now()) ..",
    ),
    "a lease from the future is void": ("lease_from_the_future", READING, "age < 0", "false"),
    "a lease is bound to its server": ("lease_from_another_server", READING, "~= run_id()", "== nil"),
    "a missed void is owed": ("missed_redis", "sync/lease.py", "self.void_pending = True", "pass"),
    "a sync follows a unique value": (
        "takes_along_the_row",
        ROWS,
        "if not last:",
        "if False:",
        "if taken or ",
        "if ",
    ),
    "a sync of several scripts hides its middle": (
        "scripts_hides_its_middle",
        ROWS,
        " or self._is_split(scripts)",
        "",
    ),
    "and so does a replay of several syncs": (
        "syncs_hides_its_middle",
        REPLAY,
        "if reached != goal:",
        "if False:",
    ),
    "dropped values that nobody asks after void the lease": (
        "moves_during_a_long_catch_up",
        ROWS,
        "self.mirror.store.void()",
        "pass",
    ),
    "a catch-up counts its own void": ("its_own_void", REPLAY, "head.count_void()", "pass"),
    "only what has every change is renewed unsynced": (
        "renewed_over_its_changes",
        CATCH_UP,
        "positions == {replaying.end_of(poll)}",
        "True",
    ),
    "unsealed changes are told apart by their ids": (
        "second_change_of_a_row",
        REPLAY,
        "frozenset(poll.unsealed)",
        "frozenset((0, keys) for _, keys in poll.unsealed)",
    ),
    "only noted changes are stepped over": (
        "joins_a_sealing",
        REPLAY,
        "if position_of(heads[each.partition], each) == before]",
        "]; before = position_of(heads[0], group[0])",
    ),
    "the floor stays below open transactions": (
        "commits_after_a_sealing",
        PG_LOG,
        '_NOTE + "{1}"',
        '_NOTE + "pg_current_xact_id()::text::bigint"',
    ),
    "the floor counts only on the sealer's row": ("restored_dump", PG_LOG, "xmin = sealer", "true"),
    "a reader leaves a backlog alone": (
        "after_the_response",
        "sync/upkeep.py",
        '"all_or_nothing": True',
        '"all_or_nothing": False',
    ),
    "the condition's columns count as stored": (
        "condition_reads",
        "schema/layout.py",
        "comparisons(declaration.condition_tree))",
        "())",
    ),
    "a generated column may follow any other": (
        "feeds_a_generated_one",
        "schema/layout.py",
        "each.generated or self.dialect.facts(each).computed",
        "False",
    ),
    "a project's trigger may set any column": (
        "that_a_trigger_sets",
        TARGETS,
        "in mirror.database.side_effects().triggered",
        "in ()",
    ),
    "a unique value names a row only if it stayed": (
        "moves_on_before_the_sync",
        ROWS,
        "if self.values and not",
        "if False and not",
    ),
    "sealing deletes by id": (
        "commits_after_a_later_one",
        "database/log.py",
        "[id for id, _ in changes]",
        "range(changes[-1][0] + 1)",
    ),
    "a failed catch-up gives its turn back": (
        "gives_the_turn_back",
        CATCH_UP,
        'if take_turn and heads[0].own(b"void"):',
        "if False:",
    ),
    "a sync moves the version": ("writers_ticket_and_its_write", WRITE, "= move_version()", "= nil"),
    "a replay that changes no row moves it": ("there_and_back", WRITE, "= move_version()", "= nil"),
    "versions, then SQL": (
        "after_sql_has_answered",
        "query/shared_cache.py",
        "rows_in(result), read.mirrors, versions)",
        "rows_in(result), read.mirrors, read.scope.versions.of(read.mirrors))",
    ),
    "versions, then the indexes": (
        "after_the_indexes_have",
        INDEXES,
        "mirrors, before, plan",
        "mirrors, versions.of(mirrors, afresh=True), plan",
    ),
    "news: catch-up announces what Redis lacked": ("has_caught_up_alone", REPLAY, ", announce=announce", ""),
    "news: one poll covers its tables": (
        "one_poll_has_seen",
        "store/state.py",
        " or self.lease_poll == other.news_poll",
        "",
    ),
    "news: a seal goes beyond the poll": ("sealed_after_the_poll", CATCH_UP, "name = news.NO_POLL", "pass"),
    "news: a writer announces its commit": (
        "half_delivered",
        DELIVERY,
        "notes = news.announce(stores)",
        "pass",
    ),
    "news: and takes that back": ("delivered_whole", DELIVERY, "news.retract(notes)", "pass"),
    "news: a newer answer ends held versions": (
        "ends_the_versions",
        VERSIONS,
        "self._held = {}\n                return False",
        "return False",
    ),
    "news: so does SQL's": ("ends_the_versions", VERSIONS, "if just_now:", "if False:"),
    "news: a join looks again": (
        "join_during_which",
        INDEXES,
        "versions.news_counts(mirrors) != notes",
        "False",
    ),
    "news: SQL may be ahead": ("others_are_writing", VERSIONS, "self._has_outside_writes(other)", "False"),
    "news: more so while it catches up": (
        "that_is_catching_up",
        PIPELINE,
        "isinstance(refusal, NoLease)",
        "False",
    ),
    "a version ends with its lease": ("ends_with_the_lease", VERSIONS, "max_lag - version.lease_age", "60"),
    "a version waits for an owed void": ("is_still_read", VERSIONS, "mirror.lease.void()", "pass"),
    "a version goes by the clock": ("not_given_twice", "store/lua/_voiding.lua", "+ 1, now())", "+ 1, 0)"),
    "a version needs this server's lease": (
        "restarts_from_a_snapshot",
        "store/lua/versions.lua",
        "granter == this",
        "granter",
    ),
    "one reader at a time": ("one_reader_at_a_time", "store/lua/look.lua", "turn = 0", "turn = 1"),
    "a reader's work is bounded": (
        "bit_by_bit",
        "sync/upkeep.py",
        "_SMALL_BATCHES = 2",
        "_SMALL_BATCHES = 200",
    ),
    "no catch-up inside a transaction": (
        "waits_for_the_end",
        "sync/upkeep.py",
        "if not mirror.database.sees_only_commits():\n        _in_tr",
        "if False:\n        _in_tr",
    ),
    "a manual transaction holds leases off": ("manual_commit", RENEW, "'+inf') > 0", "'+inf') < 0"),
    "after a void, SQLite's write lock is taken": (
        "late_commit",
        CATCH_UP,
        "late = _may_commit_late(mirror, heads)",
        "late = False",
    ),
    "a pruned batch means a rebuild": (
        "behind_the_oldest_batch",
        REPLAY,
        "return chained and ",
        "return ",
    ),
    "a strange token means a rebuild": (
        "went_back_in_time",
        REPLAY,
        "if not _leads_on(position.cursor, batches, goal.cursor):",
        "if False:",
        "len(batches) == lacking",
        "len(batches) >= lacking",
    ),
    "no lease without triggers": (
        "trigger_is_missing",
        EXAMINE,
        " or not log_head.complete",
        "",
        "break_all(mirror, heads, why)\n        raise",
        "raise",
        "mark_broken(mirror, heads, changed,",
        "mark_broken(mirror, heads, [],",
    ),
    "a changed signature means a rebuild": (
        "off_for_a_moment",
        EXAMINE,
        "mark_broken(mirror, heads, changed,",
        "mark_broken(mirror, heads, [],",
    ),
    "TRUNCATE means a rebuild": (
        "truncate_by_another",
        REPLAY,
        'each or ""',
        'each or "[]"',
    ),
    "a switch ends the lease": (
        "switch_ends_the_lease",
        "store/lua/switch.lua",
        "'lease:' .. fingerprint, ",
        "",
    ),
    "a page is a sync with a ticket": ("slow_page", WRITE, *NO_ORDER),
    "the fill moves by compare-and-set": ("fill_does_not_step", WRITE, OVERTAKEN, "false"),
    "only a filled generation goes live": (
        "does_not_go_live",
        "store/lua/switch.lua",
        "state[2] ~= 'done'",
        "false",
    ),
    "a generation begins by compare-and-set": (
        "share_one_generation",
        "store/lua/start.lua",
        "(state[1] or '') ~= replaced",
        "false",
    ),
    "writers void other declarations": (
        "each_others_writes",
        "store/lua/ticket.lua",
        "void(fingerprint) ",
        "0 ",
    ),
    "and do so in every partition": (
        "each_others_writes",
        DELIVERY,
        "mirror.store.move_version()",
        "pass",
    ),
    "a read proves that its keys exist": (
        "may_be_evicted and read",
        "store/lua/page.lua",
        "not keys_exist(3)",
        "false",
        "or keys_exist(3)",
        "or true",
    ),
    "and so does a leaderboard": ("may_be_evicted and read", "store/lua/board.lua", "above == 0", "false"),
    "and so does a search": ("may_be_evicted and read", READING, "not keys_exist(fixed_keys)", "false"),
    "a write proves that its keys exist": (
        "may_be_evicted and write",
        WRITE,
        "not keys_exist(tonumber(ARGV[5]))",
        "false",
    ),
    "a write marks the mirror until it ends": ("stops_halfway", WRITE, "call('HSET', head, broken,", "type("),
    "a failed catch-up waits": (
        "ever_less_often and catch_up",
        CATCH_UP,
        "backoff.check_catch_up(mirror, heads)",
        "pass",
    ),
    "a rebuild's wait binds every process": (
        "counted_once and large",
        BACKOFF,
        "failures.of_rebuild(mirror.store)",
        "None",
    ),
    "a wait grows": (
        "ever_less_often and break_rebuild",
        BACKOFF,
        "last.failures + (head.time >= last.until)",
        "2",
    ),
    "a full Redis takes the note": (
        "takes_the_note",
        "store/lua/failure.lua",
        "call('HDEL', hash, field)",
        "",
    ),
    "what does not fit waits for room": ("waits_for_more_room", BACKOFF, "spare < found.needs", "spare < 0"),
    "a partial copy that cannot fit goes": ("no_partial_copy", BACKOFF, "store.discard(head.next)", "pass"),
    "a rebuild evicts nothing": ("more_room and allkeys", "store/free_memory.py", "raise NoRoom", "pass"),
    "an evicted repair has failed": (
        "evicted_again",
        BACKOFF,
        "if room_for(mirror.store).evicts:",
        "if False:",
    ),
    "one reader trims for all": ("log_for_all", "sync/trimming.py", "or _takes_turn(mirror)", "or True"),
    "a sync keeps a wildcard's limit": (
        "passes_the_limit",
        WATCHING,
        "if at_most > UNASKED_ROWS",
        "if False",
    ),
    "and so does a long backlog": (
        "nobody_reads and import",
        WATCHING,
        "if why := why_too_large(mirror):",
        "if why := '':",
    ),
    "a copy that was asked for stays": ("named_model_stays", WATCHING, "== ASKED_FOR.encode()", "is None"),
    "a writer voids a copy that it took for watched": (
        "takes_the_table_for_watched",
        "store/lua/void.lua",
        "has_rows and '' or ARGV[2]",
        "ARGV[2]",
    ),
    "only a cursor at the log's end is extended": (
        "has_changed_is_not",
        EXTEND,
        "state[1] == cursor and ",
        "",
    ),
    "and only with no change waiting": ("has_changed_is_not", EXTENDING, " or poll.unsealed", ""),
    "nor while its feed is paused": ("feed_that_is_paused", EXTENDING, "poll.paused or ", ""),
    "nor after a change in the catalogue": ("change_in_the_catalogue", EXTEND, "seen == catalogue and ", ""),
    "nor another server's lease": ("lease_of_another_servers", EXTEND, "granter == this and", "granter and"),
    "an extension is dated from before the poll": (
        "dated_from_before_the_poll",
        EXTEND,
        "prefix = since ..",
        "prefix = digits(time) ..",
    ),
    "a poll stands only until a transaction ends": (
        "has_changed_is_not",
        PG_LOG,
        "moment == last.moment and ",
        "",
    ),
    "the catalogue's texts stand only while its digest does": (
        "change_in_the_catalogue",
        PG_LOG,
        "look is None or look.whole != last.whole:",
        "look is not None and setattr(look, 'whole', last.whole) or look is None:",
    ),
    "an earlier copy's removed links are not served": (
        "links_whose_index_was_removed",
        "query/planning/conditions.py",
        "in self.layout.declaration.followed_tables",
        "",
    ),
    "an earlier copy has no column that is now withheld": (
        "what_is_now_withheld",
        "sync/earlier.py",
        " or own.withheld_fields.keys() & set(earlier.stored_fields)",
        "",
    ),
    "syncs that meet in a partition by a field void the lease": (
        "each_win_in_one_partition",
        ROWS,
        "if self.layout.partition_by:",
        "if False:",
    ),
    "an earlier copy takes over a pending void": (
        "shows_in_the_earlier_copy",
        "query/visibility.py",
        "if mirror.lease.void_pending:",
        "if False:",
    ),
    **page_rules.RULES,
    **comparing_rules.RULES,
}


def rewrite(path, text):
    """Python would trust the cached bytecode of a file that keeps its size and changes within a second."""
    path.write_text(text)
    Path(cache_from_source(path)).unlink(missing_ok=True)


def outcome(copy, test, name, *edits):
    path = copy / "django_redis_index" / name
    source = changed = path.read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        if changed.count(old) != 1:
            return f"OUT OF DATE: {name} does not have {old!r} once"
        changed = changed.replace(old, new)
    rewrite(path, changed)
    file, _, words = test.rpartition("::")
    places = [file] if file else ["tests/protocol", "tests/sync"]
    command = [sys.executable, "-m", "pytest", *places, "-xq", "--tb=line", "-k", words]
    run = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    rewrite(path, source)
    if run.returncode == 0:
        return "STILL PASSES" if " passed" in run.stdout else "skipped"
    # A test that breaks for another reason, such as a syntax error, proves nothing.
    failed = (
        any(word in run.stdout for word in ("AssertionError", "assert ", "DoesNotExist"))
        and "1 failed" in run.stdout
    )
    return "fails" if failed else f"BROKEN\n{run.stdout[-1500:]}"


def main(*words):
    good = True
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in ("django_redis_index", "example_project", "tests"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("*.pyc", "*.sqlite3"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for rule, how in RULES.items():
            if not words or any(word in rule for word in words):
                result = outcome(copy, *how)
                good = good and result in ("fails", "skipped")
                print(f"{rule:50} {result}", flush=True)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
