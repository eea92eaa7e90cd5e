"""After any history of writes, replays and syncs out of order, every leaderboard equals GROUP BY."""

import os
from decimal import Decimal
from itertools import count

import pytest
from django.db import connection, transaction
from django.db.models import F
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_redis_index.sync import catchup, syncing
from tests.apps.boards.models import OwnedPost, Post, SpreadPost
from tests.support import build, mirror_of, outside
from tests.support.ranking_cases import group_by

EXAMPLES = int(os.environ.get("HISTORY_EXAMPLES", 4))
PKS = st.integers(1, 5)
VALUES = {
    "author": st.integers(1, 3),
    "topic": st.sampled_from([None, "", "a"]),
    "room": st.sampled_from([None, 1, 2]),
    "likes": st.sampled_from([0, 1, -1, 999_999_999, -(10**9), 2**53 + 1, -(2**59)]),
    "tip": st.sampled_from([None, Decimal("0.10"), Decimal("0.20"), Decimal("-0.30")]),
    "visible": st.sampled_from([True, True, False]),
}
ROWS, CHANGES = (
    st.fixed_dictionaries(VALUES),
    st.fixed_dictionaries(
        {"author": VALUES["author"]},
        optional={name: each for name, each in VALUES.items() if name != "author"},
    ),
)
BOARDS = [
    *({"field": field} for field in ("author", "room", "topic")),
    *({"field": "author", "room": room} for room in (None, 1, 2)),
    *({"field": "author", "sum": summed} for summed in ("likes", "tip")),
    *({"field": "room", "sum": "tip", "author": author} for author in (1, 2)),
]


class History(RuleBasedStateMachine):
    def __init__(self, model):
        super().__init__()
        self.model, self.posts, self.mirror = model, model.objects, mirror_of(model)
        self.table = connection.ops.quote_name(model._meta.db_table)
        self.slow, self.new_pks = [], count(10)
        self.posts.all().delete()
        self.posts.bulk_create(model(pk=pk, author=pk, room=1, likes=pk) for pk in (1, 2, 3))

    def begin_sync(self, pk):
        """A writer that has its ticket and its row, and has not reached Redis yet."""
        name = self.mirror.layout.name((pk,))
        claims = syncing.claim(self.mirror, dict.fromkeys(self.mirror.store.live, (name,)))
        found = dict(zip([name], self.mirror.table.fetch(self.mirror.database, [(pk,)]), strict=False))
        self.slow.append((claims, found, [name]))

    @rule(pk=PKS, row=ROWS, overtakes=st.booleans())
    def save(self, pk, row, overtakes):
        if overtakes:
            self.begin_sync(pk)
        self.model(pk=pk, **row).save()

    @rule(pk=PKS, overtakes=st.booleans())
    def delete(self, pk, overtakes):
        if overtakes:
            self.begin_sync(pk)
        self.posts.filter(pk=pk).delete()

    @rule(author=VALUES["author"], change=CHANGES)
    def update(self, author, change):
        self.posts.filter(author=author).update(**{"likes": F("likes") + 1} | change)

    @rule(changed=st.dictionaries(PKS, ROWS, min_size=2), commits=st.booleans())
    def transact(self, changed, commits):
        with transaction.atomic():
            for pk, row in changed.items():
                self.model(pk=pk, **row).save()
            transaction.set_rollback(not commits)

    @rule(pk=PKS)
    def write_from_outside(self, pk):
        self.begin_sync(pk)
        outside(f"UPDATE {self.table} SET author = 4 - author, likes = -likes WHERE id >= %s", [pk])
        catchup.wait_for_lease(self.mirror, 30)

    @rule(author=VALUES["author"], then=st.sampled_from(["delete", "update"]))
    def insert_and_be_overtaken(self, author, then):
        """The next writer of a new row reaches Redis before the one that inserted it."""
        pk = next(self.new_pks)
        columns = "id, author, likes, visible, body"
        outside(f"INSERT INTO {self.table} ({columns}) VALUES (%s, %s, 1, %s, '')", [pk, author, True])
        self.begin_sync(pk)
        row = self.posts.filter(pk=pk)
        row.delete() if then == "delete" else row.update(author=4)
        self.arrive_late(-1)

    @rule(pks=st.sets(PKS, min_size=1))
    def replay(self, pks):
        syncing.sync(self.mirror, self.mirror.store.live, [(pk,) for pk in pks])

    @precondition(lambda self: self.slow)
    @rule(which=st.integers(0, 20))
    def arrive_late(self, which):
        """It stays in the list, so it may arrive again."""
        claims, found, names = self.slow[which % len(self.slow)]
        for claim in claims:
            try:
                syncing.write(self.mirror, claim, found, names, syncing.NO_STEP)
            except syncing.Refused as refusal:  # its generation was replaced, or its ticket is a minute old
                assert refusal.word in (b"broken", b"expired")

    @precondition(lambda self: len(self.slow) > 3)
    @rule()
    def rebuild(self):
        build(self.model)
        self.slow = self.slow[-1:]

    @invariant()
    def boards_equal_group_by(self):
        for board in BOARDS:
            expected = group_by(self.model, **board)
            scope = {name: value for name, value in board.items() if name not in ("field", "sum")}
            served = self.posts.redis_filter(**scope).redis_required()
            assert served.redis_top(board["field"], sum=board.get("sum")) == expected, board
            for value, _ in expected[-1:]:
                assert served.redis_rank(board["field"], value, sum=board.get("sum")) == len(expected), board


@pytest.mark.parametrize("model", [Post, SpreadPost, OwnedPost])
def test_every_board_equals_group_by(model, configure):
    configure(MAX_LAG=600)  # so that no catch-up mends what a sync got wrong
    build(model)
    quick = settings(
        max_examples=EXAMPLES,
        stateful_step_count=20,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(seed(4)(lambda: History(model)), settings=quick)
