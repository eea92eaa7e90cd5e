"""The errors that this package raises."""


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


def unsupported(what: str, hint: str = "") -> NotServed:
    return NotServed("unsupported", f"Redis does not serve {what}.", hint)
