"""The REDIS_INDEX setting, read once. Private."""

from contextlib import suppress
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import cache
from itertools import starmap
from typing import Any

from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured

from django_redis_index._process import owned


@dataclass(frozen=True, slots=True)
class Settings:
    cache: str = "default"
    url: str = field(default="", repr=False)
    cluster: bool = False
    options: dict[str, object] = field(default_factory=dict, repr=False)
    key_prefix: str = "dri"
    enabled: bool = True
    capture: str = "triggers"
    replicas: dict[str, str] = field(default_factory=dict)
    max_lag: float = 1.0
    timeout: float = 0.25
    cool_down: float = 5.0
    log_retention: float = 3600.0
    auto_rebuild_rows: int = 50_000
    models: dict[str, dict[str, object] | None] = field(default_factory=dict)
    remembered_bytes: int = 64_000_000
    memory_bytes: int = 32_000_000
    tally: bool = True
    trusted_backends: list[str] = field(default_factory=list)
    paths: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    page_bytes: int = 64_000_000
    release: str = ""
    mirror_bytes: int | None = None
    shadow: bool = False
    verify: float | None = None

    @property
    def compared_share(self) -> float:
        """Of the served reads and cached pages, or in shadow of the requests."""
        return float(self.shadow) if self.verify is None else self.verify


_LONGEST_PAGE = 366 * 24 * 3600
_DEFAULTS = {each.name.upper(): getattr(Settings(), each.name) for each in fields(Settings)}


def _fault(name: str, value: object) -> str | None:
    if name not in _DEFAULTS:
        close = get_close_matches(str(name).upper(), _DEFAULTS, 1)
        return "is unknown. " + (f"Did you mean {close[0]!r}?" if close else f"Use: {', '.join(_DEFAULTS)}.")
    if value is None and _DEFAULTS[name] is None:
        return None
    if name == "VERIFY":
        is_share = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1
        return None if is_share else "must be a share from 0 to 1, such as 0.001 for one read in a thousand."
    kind = int if name == "MIRROR_BYTES" else type(_DEFAULTS[name])
    if kind is float:
        return None if _is_positive(value) else "must be a number of seconds above zero."
    if kind is int:
        return None if type(value) is int and value >= 0 else "must be a whole number, 0 or more."
    if kind is list:
        names = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
        return None if names else 'must be a list of names, each as it stands in an "ENGINE" of DATABASES.'
    if not isinstance(value, kind):
        return f"must be of type {kind.__name__}, not {type(value).__name__}."
    if name == "CAPTURE" and value not in ("triggers", "signals"):
        return 'must be "triggers" or "signals".'
    if name == "KEY_PREFIX" and set(str(value)) & set("{}*?[]\\"):
        return "must not contain any of { } * ? [ ] \\, which Redis reads as hash tags and patterns."
    if name == "MODELS" and isinstance(value, dict):
        for pattern, options in value.items():
            if not (isinstance(pattern, str) and (pattern == "*" or pattern.count(".") == 1)):
                return f'has the pattern {pattern!r}. Write it as "*", "app.*" or "app.Model".'
            if not isinstance(options, dict | None):
                return f"must give {pattern!r} a dict of options, such as {{}}, or None to leave it alone."
    if name == "PATHS" and isinstance(value, dict):
        return next(filter(None, starmap(_path_fault, value.items())), None)
    if name == "REPLICAS" and isinstance(value, dict):
        aliases = list(django_settings.DATABASES)
        if not all(key in aliases and each in aliases and each not in value for key, each in value.items()):
            return f"must map each replica to its primary, both among: {', '.join(aliases)}."
    return None


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value is not True and 0 < value < float("inf")


def _path_fault(pattern: object, options: object) -> str | None:
    if not (isinstance(pattern, str) and pattern.startswith(("/", "*"))) or pattern.endswith("$"):
        return f'has the pattern {pattern!r}. Write it as "*", "/news/*" or "/news/".'
    if not isinstance(options, dict | None):
        return f'must give {pattern!r} a dict of options, such as {{"cache": 60}}, or None to leave it alone.'
    for option, value in (options or {}).items():
        if option not in ("cache", "post"):
            return f'gives {pattern!r} the unknown option {option!r}. Use "cache" or "post".'
        if option == "cache" and not (_is_positive(value) and 0.001 <= value <= _LONGEST_PAGE):
            return f'must give {pattern!r} a "cache" from 0.001 seconds to a year, or leave that option out.'
        if option == "post" and not isinstance(value, bool):
            return f'must give {pattern!r} a "post" of True or False.'
    return None


def faults() -> list[str]:
    """Everything that is wrong with the setting. Values are never quoted: they may hold a password."""
    given = getattr(django_settings, "REDIS_INDEX", {})
    if not isinstance(given, dict):
        return ["REDIS_INDEX must be a dict."]
    return [f"REDIS_INDEX[{name!r}] {why}" for name, value in given.items() if (why := _fault(name, value))]


@owned
@cache
def settings() -> Settings:
    if found := faults():
        raise ImproperlyConfigured(" ".join(found))
    given = getattr(django_settings, "REDIS_INDEX", {})
    return Settings(**{name.lower(): value for name, value in given.items()})


def in_shadow() -> bool:
    with suppress(ImproperlyConfigured):  # a system check reports it
        return settings().shadow
    return False


def specificity(pattern: str) -> tuple[bool, int]:
    """Of the patterns in MODELS or in PATHS that match, the highest wins. Of equals, the last does."""
    return not is_wildcard(pattern), len(pattern.replace("*", ""))


def is_wildcard(pattern: str) -> bool:
    return bool(set(pattern) & set("*?["))


def cache_alias() -> dict[str, Any]:
    """The entry of CACHES that we borrow settings from. Empty if there is none."""
    return dict(django_settings.CACHES.get(settings().cache, {}))
