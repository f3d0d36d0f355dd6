"""Finds a secret however it is spaced, punctuated or cased, and with its digits written as words."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import regex

from blackbox_mcts.text.english import DIGITS
from blackbox_mcts.text.words import fold, is_inside_a_word

SHORTEST = 4  # Letters and digits. Anything shorter would turn up by chance.

_DIGITS_OF_A_PART = 4  # A part of a secret gives it away if it has so many digits,
_SIZE_OF_A_PART = 10  # or one digit and so many characters.
_DIGITS_INSIDE_A_NUMBER = 7  # So many give it away even in the middle of a longer number.
_WIDEST_GAP = 4  # Characters between two of a secret's.
_SHORTEST_STEM = 5  # "Parisian" gives Paris away, but "marsh" does not give Mars away.
_SYMBOL = regex.compile(rf"(?i)\b(?P<digit>{'|'.join(DIGITS)})\b|\\[nrt]|(?P<syllable>\p{{Hangul}})|[\p{{L}}\p{{N}}]")
_LAST_WORD = regex.compile(r"(?r)\b[a-zA-Z]{1,5}\Z")
_REST_OF_A_WORD = regex.compile(r"[^\W_]*")


class _Symbol(NamedTuple):
    character: str
    start: int
    end: int


@dataclass(frozen=True)
class Sighting:
    span: tuple[int, int] | None  # Of the first spelling.
    settled: int  # However the text goes on, no other spelling starts before this.


class Secrets:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._wanted = [wanted for wanted in map(squeezed, secrets) if len(wanted) >= SHORTEST]
        self._with_a_long_number = [
            wanted for wanted in self._wanted if sum(map(str.isdigit, wanted)) >= _DIGITS_INSIDE_A_NUMBER
        ]

    def find(self, text: str, start: int = 0, *, finished: bool = True) -> Sighting:
        if not self._wanted:
            return Sighting(None, len(text))
        symbols = list(_symbols(text, start))
        whole = settled = len(text) if finished else _before_half_a_digit(text, start)
        origin = start
        for first, symbol in enumerate(symbols):
            ends, is_inside = [], _continues_a_run(text, symbol.start)
            origin = origin if is_inside else symbol.start  # Of the word or the number.
            for wanted in self._that_may_start_at(symbol, is_inside=is_inside):
                # A part of a plain word gives nothing away, so such a secret can only be found from its start.
                if symbol.character not in (wanted[0] if wanted.isalpha() else wanted):
                    continue
                last, part = _longest_part(wanted, symbols, first)
                is_last = all(later.start >= whole for later in symbols[last + 1 : last + 2])
                if not finished and is_last and symbols[last].end + _WIDEST_GAP >= whole and part in wanted[:-1]:
                    settled = min(settled, origin)
                rest = _REST_OF_A_WORD.match(text, symbols[last].end)
                is_long_enough = not is_inside or sum(map(str.isdigit, part)) >= _DIGITS_INSIDE_A_NUMBER
                if rest and is_long_enough and _gives_away(wanted, part, rest[0]):
                    ends.append(rest.end())
            if ends:
                return Sighting((origin, max(ends)), settled)
        if self._with_a_long_number and not finished and symbols and text[-1].isdigit():
            settled = min(settled, origin)
        return Sighting(None, max(start, settled))

    def _that_may_start_at(self, symbol: _Symbol, *, is_inside: bool) -> list[str]:
        if not is_inside:
            return self._wanted
        return self._with_a_long_number if symbol.character.isdigit() else []


@functools.lru_cache(maxsize=4096)
def squeezed(text: str) -> str:
    """Its letters and digits alone."""
    return "".join(symbol.character for symbol in _symbols(text, 0))


def _symbols(text: str, start: int) -> Iterator[_Symbol]:
    for found in _SYMBOL.finditer(text, start):
        if found["digit"]:
            yield _Symbol(str(DIGITS.index(found["digit"].casefold())), *found.span())
        elif found["syllable"]:  # Folding would take it apart.
            yield _Symbol(found[0], *found.span())
        elif len(found[0]) == 1:  # JSON's escapes are white space.
            yield _Symbol(fold(found[0])[:1] or found[0], *found.span())


def _continues_a_run(text: str, offset: int) -> bool:
    """Whether a letter follows a letter there, or a digit a digit."""
    is_escaped = text[max(0, offset - 2) : offset - 1] == "\\"
    return is_inside_a_word(text, offset) and text[offset].isdigit() == text[offset - 1].isdigit() and not is_escaped


def _longest_part(wanted: str, symbols: list[_Symbol], first: int) -> tuple[int, str]:
    """The longest part of `wanted` that the symbols spell from `first` on, and the index of its last one."""
    last, part = first, symbols[first].character
    while last + 1 < len(symbols):
        following = symbols[last + 1]
        if following.start - symbols[last].end > _WIDEST_GAP or part + following.character not in wanted:
            break
        last, part = last + 1, part + following.character
    return last, part


def _gives_away(wanted: str, part: str, rest_of_the_word: str) -> bool:
    if part == wanted:
        return not rest_of_the_word or len(wanted) >= _SHORTEST_STEM
    digits = sum(map(str.isdigit, part))
    if digits >= _DIGITS_OF_A_PART:
        return not rest_of_the_word[:1].isdigit() or digits > _DIGITS_OF_A_PART + 1
    return digits > 0 and len(part) >= _SIZE_OF_A_PART


def _before_half_a_digit(text: str, start: int) -> int:
    """The end of the text or, if its last word may become the name of a digit, the start of that word."""
    word = _LAST_WORD.search(text, start)
    return word.start() if word and any(name.startswith(word[0].lower()) for name in DIGITS) else len(text)
