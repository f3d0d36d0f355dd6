"""What a pattern's syntax says about its matches. Only the `regex` package's own parser knows its dialect."""

import functools
import importlib
from collections.abc import Iterator
from itertools import groupby, islice, takewhile
from typing import Any

import regex

_core: Any = importlib.import_module("regex._regex_core")

_EXAMPLES_OF_A_SET = 12
_DEPEND_ON_NEIGHBOURS = (
    _core.ZeroWidthBase,
    _core.LookAround,
    _core.LookAroundConditional,
    _core.Conditional,
    _core.Grapheme,
)
_STARTS = (_core.StartOfLine, _core.StartOfString)


class Syntax:
    def __init__(self, pattern: str) -> None:
        """Raises `regex.error` for most broken patterns. Compiling finds the rest."""
        flags = 0
        while True:
            source = _core.Source(pattern)
            info = _core.Info(flags, source.char_type, {})
            info.guess_encoding, source.ignore_space = regex.UNICODE, bool(flags & regex.VERBOSE)
            try:
                self._tree = _core._parse_pattern(source, info)
                return
            except _core._UnscopedFlagSet:  # The flag holds for the whole pattern, so it is read again.
                flags = info.global_flags

    @property
    def unrolled_size(self) -> int:
        """The package writes out each counted repeat, so `(a{9999}){9999}` would fill the memory."""
        return _size(self._tree)

    @functools.cached_property
    def looks_around(self) -> bool:
        """Whether a match can depend on what stands beside it."""
        return any(isinstance(node, _DEPEND_ON_NEIGHBOURS) for node in _walk(self._tree))

    @property
    def is_anchored(self) -> bool:
        """Whether a match can only be at the start."""
        return isinstance(self._tree, _core.Sequence) and isinstance(next(iter(self._tree.items), None), _STARTS)

    def fixed_ends(self) -> tuple[str, str]:
        """The texts that a match starts and ends with. The first comes after a space or, under `^`, a newline."""
        every = (self._tree.branches[0] if isinstance(self._tree, _core.Branch) else self._tree).items
        fixed = [text for node in every if not isinstance(node, _core.ZeroWidthBase) for text in _fixed(node)]
        start, end = "".join(takewhile(bool, fixed)), "".join(takewhile(bool, reversed(fixed)))[::-1]
        space = "\n" if every and isinstance(every[0], _STARTS) else " "
        return space * bool(start.strip()) + start.strip(), "" if all(fixed) else end

    def words(self) -> list[str]:
        """Its runs of several literal characters."""
        sequences = (node.items for node in _walk(self._tree) if isinstance(node, _core.Sequence))
        runs = ("".join(run) for items in sequences for _, run in groupby(map(_literal, items), key=bool))
        return [run for run in runs if len(run) > 1]

    def characters(self) -> list[str]:
        """Those that it names, and a few of each set."""
        return [each for node in _walk(self._tree) for each in _examples(node)]


def _children(node: Any) -> list[Any]:
    parts = (getattr(node, name, None) for name in ("subpattern", "yes_item", "no_item"))
    return [*getattr(node, "items", ()), *getattr(node, "branches", ()), *filter(None, parts)]


def _walk(node: Any) -> Iterator[Any]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(_children(node))


def _size(node: Any) -> int:
    own = 1 if isinstance(node, _core.SetBase) else sum(map(_size, _children(node))) or 1
    return own * max(1, getattr(node, "min_count", 1))


def _literal(node: Any) -> str:
    return chr(node.value) if isinstance(node, _core.Character) and node.positive else ""


def _fixed(node: Any) -> list[str]:
    """`a+` starts and ends with its character, though not with what lies beyond it."""
    if isinstance(node, _core.GreedyRepeat) and node.min_count == 1 and (text := _literal(node.subpattern)):
        return [text, "", text]
    return [_literal(node)]


def _examples(node: Any) -> list[str]:
    if isinstance(node, _core.Range) and node.positive:
        codes = (code for code in range(node.lower, node.upper + 1) if chr(code).isprintable())
    elif isinstance(node, _core.Property) or (hasattr(node, "matches") and not node.positive):
        codes = (code for code in range(0xA1, 0x20000) if node.matches(code) and chr(code).isprintable())
    else:
        return [text] if (text := _literal(node)) and not "\ud800" <= text <= "\udfff" else []
    return list(map(chr, islice(codes, _EXAMPLES_OF_A_SET)))
