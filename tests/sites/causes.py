"""Gives each statement in the database's log its cause, and ranks the causes."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass

_NEW, _OUTDATED = "reads that missed the caches: new", "reads that missed the caches: sent before"
_UNCACHED, _SILENT = "reads that no cache was to keep", "statements with no signal"
_WRITES, _CONTROL, _OWN = "the application's writes", "its transaction control", "the package's own"
_BEGINS = re.compile(r"BEGIN|START|SAVEPOINT|SET autocommit ?= ?0", re.IGNORECASE)
_ENDS = re.compile(r"COMMIT|ROLLBACK|RELEASE|SET autocommit ?= ?1", re.IGNORECASE)
_VALUES = re.compile(r"'(?:[^']|'')*'|\b\d+\b|(?<=_django_curs_)\w+|\bs\d+_x\d+")
_COMMENT = re.compile(r"/\*.*?\*/ ?")
_SESSIONS = re.compile(r'(?:FROM|INTO|UPDATE) ["`]django_session["`]')
_LISTED = 12


@dataclass
class Statement:
    #: Where it begins in the log.
    offset: int
    verb: str
    sql: str
    group: str = ""
    cause: str = ""
    model: str = ""
    #: It is the application's and on the session table, or begins or ends a write to that.
    on_sessions: bool = False


def explain(statements, own=(), reads=()):
    """Fill in the statements of one process, from its `inside.marks.Marks` if it has the package."""
    offsets = [each.offset for each in statements]
    for size, caller in own:
        if at := bisect_left(offsets, size):
            statement = statements[at - 1]
            statement.group, statement.cause = _OWN, f"{statement.verb} in {caller}"
    theirs = [each for each in statements if each.group != _OWN]
    for statement in theirs:
        _explain_by_text(statement)
    offsets, sent = [each.offset for each in theirs], set()
    for size, model, code, reason, missed_cache in reads:
        if (at := bisect_left(offsets, size)) and (read := theirs[at - 1]).group == _SILENT:
            read.group = (_OUTDATED if read.sql in sent else _NEW) if missed_cache else _UNCACHED
            read.cause, read.model = f"{code}: {reason}", model
            sent.add(read.sql)
    _find_sessions(theirs, _ENDS)
    _find_sessions(reversed(theirs), _BEGINS)


def _explain_by_text(statement):
    if statement.verb in ("INSERT", "UPDATE", "DELETE"):
        statement.group = _WRITES
    else:
        statement.group = _CONTROL if _BEGINS.match(statement.sql) or _ENDS.match(statement.sql) else _SILENT
    sql = _COMMENT.sub("", statement.sql)  # pretix names the view in one
    statement.cause = _VALUES.sub("?", sql)[:110]
    statement.on_sessions = bool(_SESSIONS.search(sql))


def _find_sessions(statements, control):
    """Such control belongs to the statement that comes before it in this order."""
    writing = False
    for statement in statements:
        if statement.group != _CONTROL:
            writing = statement.on_sessions and statement.group == _WRITES
        elif writing and control.match(statement.sql):
            statement.on_sessions = True


def _ranked(statements, attribute):
    found = defaultdict(list)
    for statement in statements:
        found[getattr(statement, attribute)].append(statement)
    return sorted(found.items(), key=lambda item: -len(item[1]))


def rank(statements, plain, examples):
    """Print the groups and their causes, each with its share of the `plain` statements of plain Django."""

    def line(members, text):
        print(f"{len(members):7,} {len(members) / plain:6.1%}  {text}")

    for group, members in _ranked(statements, "group"):
        line(members, group.upper())
        causes = _ranked(members, "cause")
        for cause, alike in causes[:_LISTED]:
            models = Counter(each.model for each in alike if each.model).most_common(3)
            named = ", ".join(f"{model} {count}" for model, count in models)
            line(alike, f"  {cause[:300]}" + f" [{named}]" * bool(named))
            if examples:
                commonest = _ranked(alike, "model")[0][1]
                print(f"{'':20}SQL: {commonest[len(commonest) // 2].sql}")
        if rest := [each for _, alike in causes[_LISTED:] for each in alike]:
            line(rest, f"  {len(causes) - _LISTED} other causes")
