"""The mutants of a module: each is one of its functions with one small change.

The changes are mutmut's, and a few that leave something out. Messages and module constants are left alone.
"""

import __future__

import ast
import builtins
import gc
import inspect
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import FunctionType

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators

from django_redis_index import exceptions

_REFUSALS = [name for name, each in vars(exceptions).items() if callable(each)]
_LEFT_ALONE = (
    m.Annotation()
    | m.Decorator()
    | m.Assert()
    | m.Expr(m.SimpleString())
    | m.Call(m.OneOf(*map(m.Name, _REFUSALS)))
    | m.SimpleString(m.MatchRegex(r".*\w \w.*"))
)
_BUILT_IN = m.Name(m.MatchIfTrue(lambda name: hasattr(builtins, name)))
_TOKEN = re.compile(r"\s*(?:is not\b|not in\b|'\w*'|\w+|[<>=!]=|\S)")


def _without(parts):
    return ([*parts[:at], *parts[at + 1 :]] for at in range(len(parts)))


def _omissions(node):
    """A statement, an operand, or a part of a tuple or a text: what a key or a guard may come to lack."""
    stored = m.Attribute() | m.Subscript() | m.Tuple([m.AtLeastN(m.Element(m.Attribute()), n=1)])
    if m.matches(node, m.Expr() | m.Raise() | m.Assign([m.AssignTarget(stored)])):
        yield cst.Pass()
    elif isinstance(node, cst.BooleanOperation):
        for kept in (node.left, node.right):
            yield kept.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    elif isinstance(node, cst.Tuple) and node.lpar and len(node.elements) > 1:
        yield from (node.with_changes(elements=each) for each in _without(node.elements))
    elif isinstance(node, cst.FormattedString):
        for part, rest in zip(node.parts, _without(node.parts), strict=True):
            if isinstance(part, cst.FormattedStringExpression):
                yield node.with_changes(parts=rest)


def _changes(node):
    yield from _omissions(node)
    for kind, name, operator in mutation_operators:
        if isinstance(node, kind):
            yield from (each for each in operator(node) if _is_worth_a_run(name, node, each))


def _is_worth_a_run(operator, node, changed):
    """Not if another change tries the same, or if it only makes a built-in function raise."""
    if operator == "argument.removal":  # it also puts None in an argument's place
        return len(changed.args) == len(node.args) and not m.matches(node.func, _BUILT_IN)
    return operator not in ("string.lower", "string.upper") and not isinstance(node, cst.BooleanOperation)


def _nodes(node, statement):
    """Each with the innermost statement that has it."""
    statement = node if isinstance(node, cst.BaseStatement) else statement
    if isinstance(node, cst.Raise):
        yield node, statement
    elif not m.matches(node, _LEFT_ALONE):
        yield node, statement
        for child in node.children:
            yield from _nodes(child, statement)


def _alike(old, new):
    """How many tokens the two begin with."""
    return len([*takewhile(lambda pair: pair[0].strip() == pair[1].strip(), zip(old, new, strict=False))])


def _difference(before, after):
    """As in `version and now «< → <=» until and (not`. It stays the same when lines move."""
    old, new = (_TOKEN.findall(each.replace("\n", " ;")) for each in (before, after))
    start = _alike(old, new)
    end = _alike(reversed(old[start:]), reversed(new[start:]))
    gone, come = ("".join(each[start : len(each) - end]).strip() for each in (old, new))
    left, right = "".join(old[max(0, start - 4) : start]), "".join(old[len(old) - end :][:3])
    return " ".join(f"{left.rpartition(';')[2]} «{gone} → {come}» {right.partition(';')[0]}".split())


@dataclass(frozen=True)
class Mutant:
    name: str
    function: FunctionType
    source: str  # of the changed function, in its class if it has one
    lines: range  # of the changed statement

    @property
    def owner(self):
        return self.name.partition(": ")[0]

    def apply(self):
        """Changes the function in place, so that every name and decorator that holds it has the mutant."""
        function, found = self.function, {}
        flags = __future__.annotations.compiler_flag
        exec(compile(self.source, function.__code__.co_filename, "exec", flags), function.__globals__, found)
        (changed,) = found.values()
        changed = vars(changed)[function.__name__] if inspect.isclass(changed) else changed
        # Python warns where a generator has lost its only `yield`.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                setattr(function, name, getattr(changed, name))


@cache
def functions_of(module):
    """By their qualified names, and without their decorators."""
    path = import_module(module).__file__
    found = (each for each in gc.get_objects() if type(each) is FunctionType)
    return {each.__code__.co_qualname: each for each in found if each.__code__.co_filename == path}


def _source(owner, function):
    bare = function.with_changes(decorators=[])
    whole = cst.ClassDef(owner.name, cst.IndentedBlock([bare])) if owner else bare
    return ast.unparse(ast.parse(cst.Module([whole]).code))


def mutants_of(module):
    wrapper = MetadataWrapper(cst.parse_module(Path(import_module(module).__file__).read_text()))
    places = wrapper.resolve(PositionProvider)
    for top in wrapper.module.body:
        owner = top if isinstance(top, cst.ClassDef) else None
        for each in top.body.body if owner else [top]:
            if isinstance(each, cst.FunctionDef):
                yield from _mutants_in(module, owner, each, places)


def _mutants_in(module, owner, definition, places):
    qualified = ".".join(each.name.value for each in (owner, definition) if each)
    original, counts = _source(owner, definition), Counter()
    seen = {original}
    for node, statement in _nodes(definition, definition):
        for changed in _changes(node):
            try:
                source = _source(owner, definition.deep_replace(node, changed))
            except (SyntaxError, cst.CSTValidationError):
                continue
            if source not in seen:
                seen.add(source)
                name = f"{module.rpartition('.')[2]}.{qualified}: {_difference(original, source)}"
                counts[name] += 1
                lines = range(places[statement].start.line, places[statement].end.line + 1)
                name += f" #{counts[name]}" if counts[name] > 1 else ""
                yield Mutant(name, functions_of(module)[qualified], source, lines)
