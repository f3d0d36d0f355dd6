"""Users' regular expressions: compiled within a size, and matched within a time."""

import contextlib
from collections.abc import Iterator
from itertools import takewhile

import regex

from blackbox_mcts.errors import InputError, ScorerError

MAX_PATTERN_CHARACTERS = 100_000
MATCH_SECONDS = 0.25  # All generations wait for a match, since they share one thread.
CHARACTER_SET = regex.compile(r"\\[pPN]\{[^}]*\}|\\u\w{4}|\\U\w{8}|\\x\w{2}|\[\^?\]?(?:\\.|[^\]\\])*\]")

_LARGEST_UNROLLED = 200_000
_MOST_HINTED = 4096  # Characters.
_LOOKS_AROUND = regex.compile(r"\(\?<?[=!]|\(\?\(|\(\*|\\[bBAZzmMGKX]|[$^]")
_PART = regex.compile(CHARACTER_SET.pattern + r"|\(\?[a-z]+\)|\\.|\{[\d,]*\}|.", regex.DOTALL)
_LITERAL = regex.compile(r"\\\W|[^\\.^$*+?()\[{|]")
_NO_TEXT = regex.compile(r"\(\?[a-z]+\)|\\[bAZz]|[$^]")


class SlowCheckError(ScorerError):
    """The fault of whoever wrote the pattern or the schema."""


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    if not isinstance(pattern, str) or len(pattern) > MAX_PATTERN_CHARACTERS:
        raise InputError(f"a pattern is a string of at most {MAX_PATTERN_CHARACTERS:,} characters; pass one.")
    if _unrolled_size(pattern) > _LARGEST_UNROLLED:
        raise InputError(f"the pattern {pattern[:100]!r} needs too long a text; lower its counts.")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise InputError(f"the pattern {pattern[:100]!r} is broken ({error}); fix it.") from None


def every_way(pattern: regex.Pattern[str]) -> regex.Pattern[str]:
    """A pattern that tries all that `pattern` could, and fails. It matches in part where more text would matter."""
    return regex.compile(f"(?:{pattern.pattern}{chr(10) * bool(pattern.flags & regex.VERBOSE)})(*F)")


def looks_around(pattern: str) -> bool:
    """Whether a match can depend on what stands beside it."""
    return bool(_LOOKS_AROUND.search(CHARACTER_SET.sub("x", pattern)))


def lone_characters(pattern: regex.Pattern[str]) -> str:
    """Those that match alone, and so wherever they stand."""
    characters = () if looks_around(pattern.pattern) else map(chr, [*range(1, 0xD800), *range(0x1F000, 0x1FB00)])
    with in_time():
        found = [each for each in characters if pattern.fullmatch(each, timeout=MATCH_SECONDS)]
    return "".join(found[:_MOST_HINTED])


def fixed_ends(pattern: str) -> tuple[str, str]:
    """The texts that a match starts and ends with. The first comes after a space or, under `^`, a newline."""
    every = _PART.findall(pattern)
    parts = [part for part in every if not _NO_TEXT.fullmatch(part)]
    if "|" in parts and "(" not in parts:
        parts = parts[: parts.index("|")]
    following = [*parts[1:], ""]
    fixed = [
        part[-1] if _LITERAL.fullmatch(part) and after[:1] not in ("*", "?", "{") else ""
        for part, after in zip(parts, following[: len(parts)], strict=True)
    ]
    start, end = "".join(takewhile(bool, fixed)), "".join(takewhile(bool, reversed(fixed)))[::-1]
    space = "\n" if "^" in every[:2] else " "
    return space * bool(start.strip()) + start.strip(), "" if all(fixed) else end


@contextlib.contextmanager
def in_time() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise SlowCheckError(
            f"the pattern passed its time limit of {MATCH_SECONDS:g} s on one text; rewrite its nested repetition."
        ) from None


def _unrolled_size(pattern: str) -> int:
    """Roughly. The `regex` package writes out each counted repeat, so `(a{9999}){9999}` would fill the memory."""
    sizes, last = [0], 0  # Of each open group, and of what a count would repeat.
    for part in regex.finditer(CHARACTER_SET.pattern + r"|\\.|\{\s*(\d+)[\d,\s]*\}|.", pattern, regex.DOTALL):
        if part[0] == "(":
            sizes.append(0)
            continue
        last = sizes.pop() if part[0] == ")" and len(sizes) > 1 else last * int(part[1][:12]) if part[1] else 1
        sizes[-1] += last
        if last > _LARGEST_UNROLLED:
            break
    return sum(sizes)
