"""The answers that a stored entry takes its reads to have, held against those of a new render.

Under the same versions they must agree. An entry has only digests, so a mismatch counts as a difference only
where SQL could have given no other answer.
"""

from contextlib import suppress
from typing import NamedTuple

from django.db import Error
from msgspec.structs import replace

from django_redis_index.exceptions import NotServed
from django_redis_index.following.entries import Entry
from django_redis_index.following.questions import Question, ToSQL, has_one_digest
from django_redis_index.query import judging
from django_redis_index.query.planning.plan import Either
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.references import Reference
from django_redis_index.query.verifying import alarms, quarantine
from django_redis_index.query.verifying.comparing import settled_versions
from django_redis_index.query.verifying.naming import shape_name
from django_redis_index.sync.mirror import Mirror

_STALE = "A cached page held another answer to this read, and was taken to be current."


class _Suspect(NamedTuple):
    question: Question
    read: Read
    found: Answer

    def proof(self) -> Reference | None:
        """SQL's side of it, if the entry's answer cannot have been right."""
        question, read, found = self
        with suppress(judging.Undecided, NotServed, Error):
            reference = read.reference(found)
            if found.plan:  # the indexes order their ties, but each of a plan's ways may do so differently
                is_fixed = not isinstance(found.plan.root, Either)
            else:  # a field may have sent a statement of its own while SQL answered the read
                is_its_own = isinstance(question, ToSQL) and question.sql == reference.sql()
                is_fixed = is_its_own and judging.is_the_only_answer(found.rows, reference.leeway())
            is_certain = is_fixed and has_one_digest(found.trimmed_rows()) and reference.is_current()
            return reference if is_certain and settled_versions(found.mirrors) == found.versions else None
        return None


def _key(question: Question) -> Question:
    """An answer without rows has no width."""
    return replace(question, width=None) if isinstance(question, ToSQL) else question


class Expectations:
    def __init__(self, entry: Entry, versions: dict[Mirror, bytes]) -> None:
        """The entry has just been found to hold under these versions."""
        self._answers = {_key(each.question): each.answer for each in entry.reads() if each.question}
        self._versions = versions
        self._suspects: list[_Suspect] = []
        #: A read has had another answer, be it only because of a write.
        self.have_failed = False

    def note(self, question: Question, answer: bytes, read: Read | None, found: Answer) -> None:
        """`found.versions` are those that the new recording has for its tables."""
        if self._answers.pop(_key(question), answer) != answer:
            self.have_failed = True
            if read and found.versions == list(map(self._versions.get, found.mirrors)):
                self._suspects.append(_Suspect(question, read, found))

    def judge(self) -> None:
        """Call it once the view has returned. It blocks."""
        suspects, self._suspects = self._suspects, []
        # All the proofs come first, since each alarm moves versions.
        for (_, read, found), reference in [(each, each.proof()) for each in suspects]:
            if reference and shape_name(read) not in quarantine.known.listing.by_shape:
                alarms.sound(read, reference, found.mirrors, "page", _STALE)
