"""What this process has lately found a question's answer to be. Many pages share a read, as their menu's."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec import msgpack

from django_redis_index.columns.column import Row
from django_redis_index.following.questions import Question, ToSQL, digest_of, unpickled
from django_redis_index.query import local_cache, surviving
from django_redis_index.query.surviving import Basis
from django_redis_index.sync.mirror import Mirror

_ROW_BYTES = 300


class _Known(NamedTuple):
    answer: bytes
    basis: Basis
    keys: list[dict[int, object]]  # those in its rows
    size: int


class Asked(NamedTuple):
    question: Question
    session: bytes
    mirrors: Sequence[Mirror]

    @property
    def _key(self) -> Hashable:
        return self.question, self.session, *self.mirrors

    def known(self, versions: list[bytes]) -> bytes | None:
        """Its digest under these versions, if that needs no asking."""
        found: _Known | None = local_cache.cache().peek(self._key)
        if found is None or found.basis.versions == versions:
            return found.answer if found else None
        if not isinstance(self.question, ToSQL):
            return None
        query = surviving.Query(self.mirrors, self.question.sql, unpickled(self.question.params), found.keys)
        if basis := surviving.renewed(query, found.basis, versions):
            local_cache.cache().put(self._key, found._replace(basis=basis))
        return found.answer if basis else None

    def remember(self, rows: Sequence[Row], basis: Basis) -> bytes | None:
        """Returns their digest."""
        question, keys = self.question, []
        if isinstance(question, ToSQL):
            keys = surviving.Query(self.mirrors, question.sql, None, rows[question.named :]).keys_in_rows()
        if answer := digest_of(rows):
            size = local_cache.OVERHEAD + len(msgpack.encode([question, basis])) + _ROW_BYTES * len(keys)
            local_cache.cache().put(self._key, _Known(answer, basis, keys, size))
        return answer
