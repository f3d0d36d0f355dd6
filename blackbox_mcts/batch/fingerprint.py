"""Tells a user's function from another of the same name, in any process, so that a resumed run can notice an edit."""

import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

PYTHON = sys.implementation.cache_tag  # Fingerprints are made from bytecode, so they hold within one of these.

_DEEPEST = 12
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CHANGING_METHODS = {
    "add",
    "append",
    "appendleft",
    "clear",
    "extend",
    "insert",
    "pop",
    "remove",
    "setdefault",
    "update",
}


def fingerprint(functions: Iterable[object]) -> str:
    """It covers their code, the plain values that they read, and the user's functions that they call.

    It leaves out comments, line numbers, libraries, and the state that a function keeps, such as a count of its calls.
    """
    return hashlib.sha256(ascii(_Walk().describe(tuple(functions), 0, with_containers=True)).encode()).hexdigest()


@dataclass(frozen=True, kw_only=True)
class _Code:
    instructions: tuple[object, ...]
    reads: frozenset[str]  # Global names.
    assigns: frozenset[str]  # Names that outlive a call.
    changes_containers: bool


class _Walk:
    def __init__(self) -> None:
        self._seen: set[FunctionType] = set()

    def describe(self, value: Any, depth: int, *, with_containers: bool) -> object:
        """Nested lists of plain values. Whatever has no stable form is known by its type alone."""

        def inner(part: object) -> object:
            return self.describe(part, depth + 1, with_containers=with_containers)

        if value is None or isinstance(value, str | bytes | int | float | range):
            return value
        if depth > _DEEPEST or (isinstance(value, list | set | dict) and not with_containers):
            return type(value).__name__
        if isinstance(value, tuple | list):
            return [inner(part) for part in value]
        if isinstance(value, set | frozenset):
            return sorted(ascii(inner(part)) for part in value)
        if isinstance(value, dict):
            return sorted(ascii(inner(pair)) for pair in value.items())
        if type(value).__name__ == "Pattern" and hasattr(value, "flags"):  # Of `re` or of `regex`.
            return [value.pattern, value.flags]
        if isinstance(value, functools.partial):
            return self._bound(value.func, [value.args, value.keywords], depth)
        if inspect.ismethod(value):
            return self._bound(value.__func__, [getattr(value.__self__, "__dict__", None)], depth)
        if inspect.isbuiltin(value):  # Such as `pattern.search`.
            return [value.__name__, inner(value.__self__)]
        if isinstance(value, FunctionType) and _is_the_users(value):
            return self._function(value, depth)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):
            return inner(wrapped)
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            return getattr(value, "__name__", None)
        return inner(value.__call__) if callable(value) else type(value).__name__

    def _function(self, function: FunctionType, depth: int) -> object:
        if function in self._seen:
            return function.__name__
        self._seen.add(function)
        code = _read(function.__code__)
        values = {name: function.__globals__.get(name) for name in code.reads}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                values[name] = cell.cell_contents
            except ValueError:  # It is assigned later.
                values[name] = None
        named = tuple((name, values[name]) for name in sorted(values.keys() - code.assigns))
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        inputs = self.describe((named, defaults), depth, with_containers=not code.changes_containers)
        return [code.instructions, inputs]

    def _bound(self, function: object, arguments: list[object], depth: int) -> object:
        """A function with arguments that are fixed, which count unless they are an object or a container it changes."""
        if not isinstance(function, FunctionType):
            return self.describe((function, arguments), depth + 1, with_containers=True)
        is_stable = _is_the_users(function) and not _read(function.__code__).changes_containers
        fixed = self.describe(arguments, depth + 1, with_containers=True) if is_stable else None
        return [self.describe(function, depth + 1, with_containers=True), fixed]


def _is_the_users(function: FunctionType) -> bool:
    is_ours = (function.__globals__.get("__name__") or "").startswith(("blackbox_mcts.", "blackbox_adapters."))
    return not is_ours and not function.__code__.co_filename.startswith(_LIBRARIES)


@functools.lru_cache(maxsize=256)
def _read(code: CodeType) -> _Code:
    steps = list(_steps(code))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return _Code(
        instructions=tuple((step.opname, _argument(step.argval)) for step in steps),
        reads=frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL"),
        assigns=frozenset(assigned),
        changes_containers=any(map(_changes_a_container, steps)),
    )


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from _steps(step.argval)


def _argument(value: object) -> object:
    if isinstance(value, frozenset):  # Its order differs from process to process.
        return sorted(map(ascii, value))
    return None if isinstance(value, CodeType) else value


def _changes_a_container(step: dis.Instruction) -> bool:
    if step.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return step.argval in _CHANGING_METHODS
    return step.opname in ("STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR")
