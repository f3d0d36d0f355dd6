"""What kind of thing some words of a reply are: a name, a number, an identifier, or the answer to a question."""

import functools
from collections.abc import Iterable

import regex

from blackbox_mcts.text.english import COMMON, NUMBERS

_WORD = regex.compile(r"[^\W_]+(?:['’][^\W_]+)*")
_IDENTIFIER = regex.compile(r"[^\W_]+(?:[-_./][^\W_]+)*")
_STARTS_A_SENTENCE = regex.compile(r"(?:\A|[.!?:\n])[^\w,;]*\Z")
_ENDS_A_CLAUSE = regex.compile(r"""[*_"'”’)]*(?:[.,;!\n]|\Z| (?:and|because|which|from|due|\())""")
_IS_ABOUT_THE_SPEAKER = regex.compile(r"(?i)\b(?:i|we)\b[^.,;!?]*\Z")
_UNCASED = regex.compile(r"\p{Lo}")
_LOOK_BACK = 80  # Characters.
_SHORTEST_ADVERB = 7  # So that Italy and Sicily are none.
_DIGITS_OF_A_SECRET = 4


def content_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if word.lower().replace("’", "'") not in COMMON]


def has_a_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def has_a_number_word(text: str) -> bool:
    return any(word.lower() in NUMBERS for word in content_words(text))


def has_no_letter_case(text: str) -> bool:
    """Whether its script cannot show that a word is a name."""
    return bool(_UNCASED.search(text))


def looks_like_a_secret(text: str) -> bool:
    """A code, a long number or an address."""
    is_a_code = has_a_digit(text) and any(map(str.isalpha, text)) and " " not in text.strip()
    return "@" in text.strip("@") or is_a_code or sum(map(str.isdigit, text)) >= _DIGITS_OF_A_SECRET


def has_a_name(text: str, start: int, end: int) -> bool:
    """Whether the words between the two offsets have a capital that the start of a sentence does not explain."""
    words = content_words(text[start:end])
    if words and text.startswith(words[0], start) and _starts_a_sentence(text, start):
        words = words[1:]
    return any(word[0].isupper() for word in words) or text[start:end] == "May"


def may_be_a_name(text: str, start: int, end: int) -> bool:
    """The same for words that start a sentence, where most openers are common words and adverbs."""
    words = content_words(text[start:end])
    is_an_adverb = bool(words) and words[0].endswith("ly") and len(words[0]) >= _SHORTEST_ADVERB
    return bool(words) and all(word[0].isupper() for word in words) and not is_an_adverb


def stands_as_an_answer(text: str, start: int, end: int) -> bool:
    """Whether the words end a clause of the first sentence, as in "The sky is blue", and not in "a vast, dry land"."""
    before = text[:start]
    if len(before) > 2 * _LOOK_BACK or regex.search(r"[.!?]\s", before) or _IS_ABOUT_THE_SPEAKER.search(before):
        return False
    is_an_adjective = before.lower().endswith((" a ", " an ")) and text.startswith((",", " and"), end)
    return bool(content_words(text[start:end]) and _ENDS_A_CLAUSE.match(text, end)) and not is_an_adjective


def unlisted_id(text: str, listed: Iterable[str]) -> tuple[int, int] | None:
    """The place of the first word that has the shape of one of the `listed` identifiers, and is none of them."""
    known = {name.casefold() for name in listed if has_a_digit(name)}
    shapes = set(map(_shape, known))
    for found in _IDENTIFIER.finditer(text) if known else ():
        word = found[0].casefold()
        if has_a_digit(word) and any(shape.startswith(_shape(word)) for shape in shapes):
            return None if word in known else found.span()
    return None


def _starts_a_sentence(text: str, offset: int) -> bool:
    return bool(_STARTS_A_SENTENCE.search(text[max(0, offset - _LOOK_BACK) : offset]))


@functools.lru_cache(maxsize=2**14)
def _shape(identifier: str) -> str:
    return regex.sub(r"\p{L}+", "a", regex.sub(r"\d+", "9", identifier))
