"""The errors that this package raises."""

from typing import Self


class RedisIndexError(Exception):
    """Base class. Maintenance calls raise it when they cannot do their job."""


class NotServed(RedisIndexError):
    """Redis cannot answer a query. Only `redis_required()` lets it reach the caller.

    `code` is one of a few fixed words, `reason` names the cause and `hint` the fix, if there is one.
    """

    def __init__(self, code: str, reason: str, hint: str = "") -> None:
        super().__init__(code, reason, hint)
        self.code, self.reason, self.hint = code, reason, hint

    def __str__(self) -> str:
        return f"{self.reason}\n{self.hint}" if self.hint else self.reason


class Refusal(NotServed):
    """The package raises and catches the kinds below. They are private: users go by `code`."""

    #: The place in the site's code that is to blame, where that is not the read itself.
    culprit = ""

    def __init__(self, reason: str, hint: str = "") -> None:
        super().__init__(self.code, reason, hint)

    def __reduce__(self) -> tuple[object, ...]:
        return _restored, (type(self), self.args)

    def caused_at(self, culprit: str) -> Self:
        self.culprit = culprit
        return self


def _restored(kind: type[Refusal], args: tuple[str, str, str]) -> Refusal:
    refusal = kind.__new__(kind)
    NotServed.__init__(refusal, *args)
    return refusal


class AboutTheQuery(Refusal):
    """The same query would be refused again, however healthy the mirror is."""


class Unsupported(AboutTheQuery):
    code = "unsupported"


class NotMirrored(Unsupported):
    pass


class NoIndex(AboutTheQuery):
    code = "no-index"


class PastLimit(AboutTheQuery):
    code = "limit"

    def __init__(self, reason: str, hint: str = "") -> None:
        super().__init__(reason, hint or "No index lifts this limit. Narrow the query, or leave it to SQL.")


class Resting(Refusal):
    code = "resting"


class NoLease(Refusal):
    code = "lease"


class NotBuilt(Refusal):
    code = "not-built"


class InTransaction(Refusal):
    code = "transaction"


class InTestCase(InTransaction):
    pass


class KeptToSQL(Refusal):
    code = "scope"


class DatabaseUnfit(Refusal):
    code = "database"


class RedisAway(Refusal):
    code = "redis-away"


class RedisRefused(Refusal):
    code = "redis-error"


class Disabled(Refusal):
    code = "disabled"


class Differed(Refusal):
    code = "differed"


class InShadow(Refusal):
    code = "shadow"


class NotTakingPart(InShadow):
    pass


class Failed(Refusal):
    """Its `__cause__` is an error in the package's own code."""

    code = "error"


class NotStored(NotServed):
    """Why a page or a value that follows its reads is not cached. The manual lists the codes."""

    may_quote = False

    @classmethod
    def because_of(cls, inner: NotServed, code: str, lead: str) -> "NotStored":
        refusal = cls(code, f"{lead} {inner.reason}", inner.hint)
        refusal.may_quote = may_quote_a_value(inner)
        return refusal


def may_quote_a_value(refusal: NotServed) -> bool:
    """Whether its reason may hold a server's error, and with it a value. The tally keeps no such reason."""
    if isinstance(refusal, NotStored):
        return refusal.may_quote
    return not isinstance(
        refusal, (AboutTheQuery, InTransaction, KeptToSQL, Resting, Differed, InShadow, Failed)
    )


def unsupported(what: str, hint: str = "") -> Unsupported:
    return Unsupported(f"Redis does not serve {what}.", hint)
