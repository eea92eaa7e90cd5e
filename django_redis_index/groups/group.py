"""`CacheGroup`: computed values that expire by group."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from time import perf_counter, sleep
from typing import Any, TypeVar, cast

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation

from django_redis_index import signals
from django_redis_index._boundary import log_once, refusal_for
from django_redis_index._logging import report
from django_redis_index.exceptions import NotServed
from django_redis_index.following.waiting import Patience
from django_redis_index.groups import expiry, misses, parts, places
from django_redis_index.groups.computing import Computation, note_read
from django_redis_index.groups.decorating import decorate
from django_redis_index.groups.slot import Found, Slot
from django_redis_index.groups.tracking import ExpireOn, Tracking
from django_redis_index.query.execution.steps import Steps, adrive, drive
from django_redis_index.store.group_entries import generation_key

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
_NAME = re.compile(r"[\w.-]{1,60}", re.ASCII)
_MAX_SECONDS = 10 * 365 * 24 * 3600


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0.001 <= value <= _MAX_SECONDS:
        raise ValueError(f"{name} must be a number of seconds from 0.001 to ten years, not {value!r}.")
    return value


class CacheGroup:
    """Values by group and key. A group is a tuple, and expiring a prefix of it expires all that follows.

    `expire_on` maps models to the fields that name a row's group: any write to a row expires its old and
    its new group. With `follow_reads`, a value also expires when a read that made it would answer
    differently. `lock_timeout` is how long callers of `get_or_set()` wait for each other.
    """

    def __init__(
        self,
        name: str,
        timeout: float = 300,
        *,
        expire_on: ExpireOn | None = None,
        follow_reads: bool = False,
        lock_timeout: float = 10,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(
                f"A cache group's name is 1 to 60 ASCII letters, digits, _, . or -, not {name!r}."
            )
        if not isinstance(follow_reads, bool):
            raise TypeError(f"follow_reads must be True or False, not {follow_reads!r}.")
        self.name, self.follow_reads = name, follow_reads
        self.timeout, self.lock_timeout = _seconds("timeout", timeout), _seconds("lock_timeout", lock_timeout)
        self._tracking = Tracking(name, {} if expire_on is None else expire_on)

    def __repr__(self) -> str:
        return f"CacheGroup({self.name!r})"

    def get(self, group: object, key: object, default: object = None) -> Any:
        """The value, or `default` if there is none that is known to be current."""
        slot = self._slot(group, key)
        return _value_or(default, slot, self._run(slot.get, Found(), tell=True))

    def set(self, group: object, key: object, value: object) -> bool:
        """Store the value, unless its group expired after the `get()` that missed. Returns whether it did."""
        slot = self._slot_to_set(group, key)
        return self._run(partial(slot.set, misses.take(slot.name), value), False)

    def get_or_set(self, group: object, key: object, compute: Callable[[], T]) -> T:
        """The value, computed by one of the callers that miss it together."""
        if not callable(compute) or iscoroutinefunction(compute):
            raise TypeError(
                "compute must be a function with no arguments. For an async one, use aget_or_set()."
            )
        slot, patience = self._slot(group, key), Patience(self.lock_timeout)
        while pause := _pause(patience, found := self._run(slot.get_or_turn, Found(), tell=True)):
            sleep(pause)
        turn = found.turn
        try:
            if turn:  # whoever had it may have finished between our miss and our turn
                found = self._run(slot.get, Found())
            if found.hit:
                note_read(slot, found)
                return cast(T, found.value)
            with (computation := Computation(slot, found)):
                value = compute()
                self._run(partial(computation.store, value), False)
            return value
        finally:
            if turn:
                turn.release()

    def expire(self, group: Any = ()) -> bool:
        """Expire the group and every group that starts with it: at commit, if a transaction is open.

        False means that Redis was not reached. This process then keeps trying.
        """
        path = parts.path_of(group, self._tracking.fields)
        try:
            base = places.base_of(self.name)
        except NotServed:
            return False
        return expiry.expire(base, generation_key(base, path))

    def cached(self, *group: str) -> Callable[[F], F]:
        """Decorate a function, async or not. `group` names the parameters that make up the group."""
        if not all(isinstance(each, str) for each in group):
            raise TypeError(
                'cached() takes parameter names: write @group.cached("owner") or @group.cached().'
            )
        return partial(decorate, self, group)

    async def aget(self, group: object, key: object, default: object = None) -> Any:
        slot = self._slot(group, key)
        return _value_or(default, slot, await self._arun(slot.get, Found(), tell=True))

    async def aset(self, group: object, key: object, value: object) -> bool:
        slot = self._slot_to_set(group, key)
        return await self._arun(partial(slot.set, misses.take(slot.name), value), False)

    async def aget_or_set(self, group: object, key: object, compute: Callable[[], Awaitable[T] | T]) -> T:
        """`compute` may be async. Any other runs in a thread, so that it can use the ORM."""
        if not callable(compute):
            raise TypeError("compute must be a function with no arguments, async or not.")
        slot, patience = self._slot(group, key), Patience(self.lock_timeout)
        while pause := _pause(patience, found := await self._arun(slot.get_or_turn, Found(), tell=True)):
            await asyncio.sleep(pause)
        turn = found.turn
        try:
            if turn:
                found = await self._arun(slot.get, Found())
            if found.hit:
                note_read(slot, found)
                return cast(T, found.value)
            with (computation := Computation(slot, found)):
                value = await _computed(compute)
                await self._arun(partial(computation.store, value), False)
            return cast(T, value)
        finally:
            if turn:
                await sync_to_async(turn.release)()

    async def aexpire(self, group: Any = ()) -> bool:
        # In the ORM's thread, which is where a transaction would be.
        return await sync_to_async(self.expire)(group)

    def _slot(self, group: object, key: object) -> Slot:
        path = parts.path_of(group, self._tracking.fields)
        return Slot(
            self._tracking,
            path,
            parts.spell(key, typed=True),
            self.timeout,
            self.lock_timeout,
            self.follow_reads,
        )

    def _slot_to_set(self, group: object, key: object) -> Slot:
        if self.follow_reads:
            raise TypeError(
                f"{self!r} follows its reads, so it must see each value computed. "
                "Use get_or_set() or @cached()."
            )
        return self._slot(group, key)

    def _run(self, steps: Callable[[], Steps[T]], otherwise: T, tell: bool = False) -> T:
        started, why = perf_counter(), ""
        try:
            result = drive(steps())
        except Exception as error:
            result, why = otherwise, self._bypassed(error, reading=isinstance(otherwise, Found))
        if tell and signals._group_read.receivers:
            self._tell_toolbar(cast(Found, result), why, started)
        return result

    async def _arun(self, steps: Callable[[], Steps[T]], otherwise: T, tell: bool = False) -> T:
        started, why = perf_counter(), ""
        try:
            result = await adrive(steps())
        except SynchronousOnlyOperation:
            return await sync_to_async(partial(self._run, steps, otherwise, tell))()
        except Exception as error:
            result, why = otherwise, self._bypassed(error, reading=isinstance(otherwise, Found))
        if tell and signals._group_read.receivers:
            self._tell_toolbar(cast(Found, result), why, started)
        return result

    def _tell_toolbar(self, found: Found, why_bypassed: str, started: float) -> None:
        if not found.busy:  # or the caller waits, and asks again
            signals._group_read.send_robust(
                None,
                group=repr(self),
                outcome="bypassed" if why_bypassed else "hit" if found.hit else "miss",
                reason=why_bypassed,
                duration=perf_counter() - started,
            )

    def _bypassed(self, error: Exception, reading: bool) -> str:
        """Returns the reason, with its hint."""
        if not (reading or isinstance(error, NotServed)):  # such as that of a value which cannot be pickled
            raise error
        refusal = refusal_for(error)
        if refusal is not error:
            log_once(error, f"{self!r} was bypassed.")
        report((self.name, refusal.reason), "%r was bypassed. %s", self, refusal, level=logging.DEBUG)
        return str(refusal)


def _value_or(default: object, slot: Slot, found: Found) -> object:
    note_read(slot, found)
    if found.hit:
        return found.value
    misses.remember(slot.name, found.stamp)
    return default


def _pause(patience: Patience, found: Found) -> float:
    return patience.pause(found.busy, found.renewing)


async def _computed(compute: Callable[[], Any]) -> object:
    value = compute() if iscoroutinefunction(compute) else await sync_to_async(lambda: compute())()
    return await value if isawaitable(value) else value
