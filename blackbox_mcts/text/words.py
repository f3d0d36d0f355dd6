"""Finds words and phrases as a reader would see them, however they are cased, escaped or marked up."""

import bisect
import functools
import itertools
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import regex

from blackbox_mcts.text.markup import as_read, end_of_whole_markup, may_read_otherwise, plain_form

UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_LOOK_ALIKES = str.maketrans("’‘ʼ′“”„‐‑", "''''\"\"\"--")
_JOINT = regex.compile(r"(?<=\p{L}) ?(?=\d)|(?<=\d) ?(?=\p{L})|(?<=\d) (?=\d)")
_MOST_JOINTS = 4
_CONTEXT = 16  # Characters before the first that may start a match: enough for an escaped pair.
# What no match may start or end inside: a word, or any other character, with its accents. Korean particles are
# written onto a foreign word, so a change to Hangul ends one. An underscore counts only between letters.
_LETTER = rf"(?:(?!{UNSPACED.pattern}|\p{{Hangul}})[\p{{L}}\p{{Nd}}]\p{{M}}*)"
_UNIT = regex.compile(rf"{_LETTER}+(?:_+{_LETTER}+)*|\p{{Hangul}}+|.\p{{M}}*", regex.DOTALL)


@dataclass(frozen=True)
class Match:
    start: int
    end: int
    phrase: str
    is_sure: bool  # False at the end of an unfinished text, where the word may yet grow into another.


@dataclass(frozen=True)
class Reading:
    matches: list[Match]  # In the order of their starts.
    settled: int  # However the text goes on, no other match starts before this.


class Phrases:
    """The time to read a text does not depend on how many phrases there are."""

    def __init__(self, phrases: Iterable[str], *, sees_through_disguises: bool = False) -> None:
        """A `*` after a letter, at the very end of a phrase, stands for the rest of the word.

        A disguise is a letter that looks alike, a vowel mark, a hyphen for a space, or a gap in a code.
        """
        self._sees_through_disguises = sees_through_disguises
        self._whole: dict[str, str] = {}
        self._stems: dict[str, str] = {}
        for phrase in phrases:
            is_stem = phrase.endswith("*") and fold(phrase)[-2:-1].isalnum() and not phrase.startswith("*")
            spelt, known = (phrase[:-1], self._stems) if is_stem else (phrase, self._whole)
            known[fold(spelt)] = phrase
            for key in _undisguised_forms(spelt) if sees_through_disguises else ():
                known.setdefault(key, phrase)
        self._sorted = sorted([*self._whole, *self._stems])

    def read(self, text: str, start: int = 0, *, finished: bool = True) -> Reading:
        """The matches from `start` on. What lies before it only decides whether a word starts there."""
        origin = max(0, start - _CONTEXT)
        readings = [self._read(_characters(text, origin), start, len(text), finished)]
        has_a_hyphen = self._sees_through_disguises and "-" in text[start:]
        if has_a_hyphen or may_read_otherwise(text, origin):
            end = len(text) if finished else end_of_whole_markup(text, origin)
            seen = list(as_read(text, origin, end))
            readings.append(self._read(iter(seen), start, end, finished))
            if self._sees_through_disguises:
                readings.append(self._read(((at, _undisguised(look)) for at, look in seen), start, end, finished))
        matches = sorted((match for reading in readings for match in reading.matches), key=lambda match: match.start)
        return Reading(matches, max(start, min(reading.settled for reading in readings)))

    def _read(self, characters: Iterator[tuple[int, str]], start: int, end: int, finished: bool) -> Reading:
        folded, offsets = _folded(characters)
        cuts = [0, *(unit.end() for unit in _UNIT.finditer(folded))]
        offsets.append(end)
        matches, settled = [], end
        for first in range(len(cuts) - 1):
            at = offsets[cuts[first]]
            for last in range(first + 1, len(cuts)) if at >= start else ():
                key, is_open = folded[cuts[first] : cuts[last]], last == len(cuts) - 1 and not finished
                if phrase := self._whole.get(key):
                    matches.append(Match(at, offsets[cuts[last]], phrase, not (is_open and _may_grow(key))))
                if phrase := self._stem_of(key, cuts[last - 1] - cuts[first]):
                    matches.append(Match(at, offsets[cuts[last]], phrase, True))
                if not self._starts_a_phrase(key):
                    break
                if is_open:
                    settled = min(settled, at)
        return Reading(matches, settled)

    def _stem_of(self, key: str, last_word: int) -> str | None:
        sizes = range(last_word + 1, len(key) + 1) if self._stems else ()
        return next((self._stems[key[:size]] for size in sizes if key[:size] in self._stems), None)

    def _starts_a_phrase(self, key: str) -> bool:
        at = bisect.bisect_left(self._sorted, key)
        return at < len(self._sorted) and self._sorted[at].startswith(key)


def fold(text: str) -> str:
    """The form in which two spellings that read alike are equal."""
    return _folded(_characters(text, 0))[0]


def split_words(lists: Iterable[str]) -> list[str]:
    """Words as they are typed in a flag or a cell."""
    return [word for words in lists for word in regex.split(r"[,;]", words) if word.strip()]


def is_unspaced(character: str) -> bool:
    """Whether its script has no space between words."""
    return bool(UNSPACED.match(character))


def is_inside_a_word(text: str, at: int) -> bool:
    pair = text[max(0, at - 1) : at + 1]
    return len(pair) == 2 and pair.isalnum() and not UNSPACED.search(pair)


def respells(replacement: str, struck: str) -> bool:
    """Whether a token, in place of the words `struck`, is the start of the first or a near miss of it."""
    word = next(filter(str.isalnum, _UNIT.findall(fold(struck).lstrip())[:1]), "")
    letters = fold(replacement).strip(" *_~`")
    if not word or is_unspaced(word) or not letters:
        return bool(word) and replacement == " " == struck[:1]
    return word.startswith(letters) or (len(word) > 4 and bool(regex.fullmatch(f"(?:{word}){{e<=1}}", letters)))


def _may_grow(key: str) -> bool:
    return unicodedata.category(key[-1])[0] in "LNM" and not is_unspaced(key[-1])


def _characters(text: str, origin: int) -> Iterator[tuple[int, str]]:
    return enumerate(text[origin:], origin)


def _undisguised(character: str) -> str:
    return plain_form(character).replace("-", " ")


def _undisguised_forms(phrase: str) -> Iterator[str]:
    """Folded, with and without a space at each joint of a code such as `ZEBRA42`."""
    key = fold("".join(map(_undisguised, phrase)))
    if key != key.strip() or not key:  # Its hyphen is no joint, as in `-5`.
        return
    parts = _JOINT.split(key) if any(map(str.isalpha, key)) else [key]
    if len(parts) > _MOST_JOINTS + 1:
        parts = [key]
    for joints in itertools.product(("", " "), repeat=len(parts) - 1):
        yield parts[0] + "".join(joint + part for joint, part in zip(joints, parts[1:], strict=True))


def _folded(characters: Iterator[tuple[int, str]]) -> tuple[str, list[int]]:
    """The folded text, and where each of its characters came from."""
    pieces, offsets = list[str](), list[int]()
    for at, character in characters:
        piece = character and _fold_character(character)
        if piece and not (piece == " " and pieces[-1:] == [" "]):
            pieces.append(piece)
            offsets += [at] * len(piece)
    return "".join(pieces), offsets


@functools.lru_cache(maxsize=2**14)
def _fold_character(character: str) -> str:
    if character.isspace():
        return " "
    if _INVISIBLE.match(character):
        return ""
    if unicodedata.category(character) in ("So", "No"):  # Or ™ and ² would become part of the word before them.
        return character
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character.translate(_LOOK_ALIKES)).casefold())


def case_that_avoids(characters: str) -> Callable[[str], str] | None:
    """`str.lower` if all capitals are to be avoided, and `str.upper` if all small letters are."""
    cases = {string.ascii_uppercase: str.lower, string.ascii_lowercase: str.upper}
    return next((case for letters, case in cases.items() if set(letters) <= set(characters)), None)
