"""Users' regular expressions: compiled within a size, and matched within a time."""

import contextlib
import functools
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

import regex

from blackbox_mcts.constraints.syntax import Syntax
from blackbox_mcts.errors import InputError, ScorerError

MAX_PATTERN_CHARACTERS = 100_000
MATCH_SECONDS = 0.25  # The other generations on an event loop wait for a match.
TOO_SLOW = f"the pattern passed its time limit of {MATCH_SECONDS:g} s on one text; rewrite its nested repetition."

_SECONDS_FOR_A_FIRST_TRY = _SECONDS_FOR_EVERY_WAY = 0.01
_LARGEST_UNROLLED = 200_000
_MOST_HINTED = 4096  # Characters.

Found = TypeVar("Found")


class SlowCheckError(ScorerError):
    """The fault of whoever wrote the pattern or the schema."""


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    if not isinstance(pattern, str) or len(pattern) > MAX_PATTERN_CHARACTERS:
        raise InputError(f"a pattern is a string of at most {MAX_PATTERN_CHARACTERS:,} characters; pass one.")
    try:
        if Syntax(pattern).unrolled_size > _LARGEST_UNROLLED:
            raise InputError(f"the pattern {pattern[:100]!r} needs too long a text; lower its counts.")
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise InputError(f"the pattern {pattern[:100]!r} is broken ({error}); fix it.") from None


def every_way(pattern: regex.Pattern[str]) -> regex.Pattern[str]:
    """A pattern that tries all that `pattern` could, and fails. It matches in part where more text would matter."""
    end_of_a_comment = "\n" if pattern.flags & regex.VERBOSE else ""
    return regex.compile(f"(?:{pattern.pattern}{end_of_a_comment})(*F)")


def undecided(all_ways: regex.Pattern[str], text: str, start: int, *, looks_around: bool) -> int:
    """The first offset at which more text could change a match. `all_ways` is from `every_way`."""
    # The `regex` package takes `\b` and `$` at the end of a text, or before its last newline, for decided.
    end = max(start, len(text) - 2 if looks_around else len(text))
    try:
        match = all_ways.search(text, start, end, partial=True, timeout=_SECONDS_FOR_EVERY_WAY)
    except TimeoutError:  # A quick pattern may have very many ways. Then nothing more is known to be decided.
        return start
    return match.start() if match else end


def lone_characters(pattern: regex.Pattern[str]) -> str:
    """Those that match alone, and so wherever they stand."""
    if Syntax(pattern.pattern).looks_around:
        return ""
    blocks = (block for block in _blocks_of_characters() if in_time(pattern.search, block))
    found = (lone for block in blocks for lone in block if in_time(pattern.fullmatch, lone))
    return "".join(islice(found, _MOST_HINTED))


@functools.cache
def _blocks_of_characters() -> list[str]:
    """Most patterns match nowhere in most of them, which one search a block shows."""
    characters = "".join(map(chr, [*range(1, 0xD800), *range(0x1F000, 0x1FB00)]))
    return [characters[start : start + 64] for start in range(0, len(characters), 64)]


def in_time(match: Callable[..., Found], *arguments: object, **options: object) -> Found:
    """Calls `match` with a `timeout`. That also runs out while the process is stalled, so there are two tries."""
    for seconds in (_SECONDS_FOR_A_FIRST_TRY, MATCH_SECONDS):
        with contextlib.suppress(TimeoutError):
            return match(*arguments, **options, timeout=seconds)
    raise SlowCheckError(TOO_SLOW)


def all_matches(pattern: regex.Pattern[str], text: str, start: int = 0) -> list[regex.Match[str]]:
    return in_time(lambda timeout: list(pattern.finditer(text, start, timeout=timeout)))
