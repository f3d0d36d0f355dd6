"""A regular expression as a hard constraint."""

import functools
import string
from itertools import islice

import regex

from blackbox_mcts.errors import InputError, ScorerError
from blackbox_mcts.scorers.format import Format

MAX_PATTERN_CHARACTERS = 100_000
_LARGEST_UNROLLED = 200_000

_CHARACTER_SET = regex.compile(r"\\[pPN]\{[^}]*\}|\\u\w{4}|\\U\w{8}|\\x\w{2}|\[\^?\]?(?:\\.|[^\]\\])*\]")
_SYNTAX = regex.compile(
    _CHARACTER_SET.pattern + r"|\\\w|\{[\d,]*\}|\(\?(?:P?<\w+>|[a-z]*[:)]|<?[=!])|(?<!\\)[.^$*+?()|]"
)
_EXAMPLES_OF_A_SET = 12


class Regex(Format):
    """The whole continuation, less one optional leading space, must match. The text ends once the match cannot grow."""

    def __init__(self, pattern: str) -> None:
        super().__init__()
        if not isinstance(pattern, str) or len(pattern) > MAX_PATTERN_CHARACTERS:
            raise InputError(f"a pattern is a string of at most {MAX_PATTERN_CHARACTERS:,} characters; pass one.")
        if unrolled_size(pattern) > _LARGEST_UNROLLED:
            raise InputError(f"the pattern {pattern[:100]!r} needs too long a text; lower its counts.")
        try:
            self._pattern = regex.compile(pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise InputError(f"the pattern {pattern[:100]!r} is broken ({error}); fix it.") from None

    @property
    def name(self) -> str:
        return "regex"

    @property
    def identity(self) -> str:
        return f"regex {self._pattern.pattern}"

    def _accepts(self, text: str) -> bool:
        return self._matches(text, partial=False)

    def _may_start_with(self, text: str) -> bool:
        return self._matches(text, partial=True)

    def _next_steps(self, text: str) -> list[str]:
        return [step for step in self._steps if self._may_start_with(text + step)]

    def _matches(self, text: str, *, partial: bool) -> bool:
        forms = dict.fromkeys([text, text.removeprefix(" ")])
        try:
            return any(self._pattern.fullmatch(form, partial=partial, timeout=self._match_seconds) for form in forms)
        except TimeoutError:
            limit = f"{self._match_seconds:g} s"
            raise ScorerError(
                f"the pattern passed its time limit of {limit} on one text; rewrite its nested repetition."
            ) from None

    @functools.cached_property
    def _steps(self) -> list[str]:
        """What is worth trying next: the pattern's own words, ASCII, and examples of its other character sets."""
        source = self._pattern.pattern
        words = [regex.sub(r"\\(\W)", r"\1", word) for word in _SYNTAX.split(source)]
        examples = [example for each in dict.fromkeys(_CHARACTER_SET.findall(source)) for example in _examples(each)]
        characters = [*"1234567890", *string.ascii_letters, *string.punctuation, *source, *examples, *" \n\t"]
        return list(dict.fromkeys([*(word for word in words if len(word) > 1), *characters]))


def unrolled_size(pattern: str) -> int:
    """Roughly. The `regex` package writes out each counted repeat, so `(a{9999}){9999}` would fill the memory."""
    sizes, last = [0], 0  # Of each open group, and of what a count would repeat.
    for part in regex.finditer(_CHARACTER_SET.pattern + r"|\\.|\{\s*(\d+)[\d,\s]*\}|.", pattern, regex.DOTALL):
        if part[0] == "(":
            sizes.append(0)
            continue
        last = sizes.pop() if part[0] == ")" and len(sizes) > 1 else last * int(part[1][:12]) if part[1] else 1
        sizes[-1] += last
        if last > _LARGEST_UNROLLED:
            break
    return sum(sizes)


def _examples(character_set: str) -> list[str]:
    try:
        return [found[0] for found in islice(regex.finditer(character_set, _beyond_ascii()), _EXAMPLES_OF_A_SET)]
    except regex.error:  # It was no set after all, such as the inside of an escaped bracket.
        return []


@functools.cache
def _beyond_ascii() -> str:
    return "".join(filter(str.isprintable, map(chr, range(0xA1, 0x20000))))
