"""Which arguments of a call do not come from the conversation. Unlike a quote, a value may be written in another way.

So "5%" gives 0.05, "7 pm on May 3" gives "05-03 19:00", and "Seattle" gives "Seattle, WA". The words are English.
"""

import contextlib
import functools
import json
from collections.abc import Mapping
from decimal import Decimal
from statistics import fmean
from typing import Any, NamedTuple

import regex

from blackbox_mcts.constraints.json.quoting import QUOTED, is_quoted, numbers_in
from blackbox_mcts.text import english
from blackbox_mcts.text.words import fold

_WORD = regex.compile(r"\p{L}+")
_DIGITS = regex.compile(r"\d{1,100}")
_SCIENTIFIC = regex.compile(r"(?<![\d.])(\d{1,20}(?:\.\d{1,20})?)\s?(?:e|[x×*]\s?10\^\(?)([-+]?\d{1,3})")
_AFTERNOON = regex.compile(r"(?<![\d:])(\d{1,2})(?::\d\d)?\s?p\.?m\b")
_IS_AN_ADDRESS = regex.compile(r"\w@\w|://")
_IS_A_CODE = regex.compile(r"[A-Z]{2,5}")
_DATE = regex.compile(r"(\d{4})-\d\d-\d\d")
_NAME = regex.compile(r"(?<=[\w,] )\p{Lu}\p{L}+(?: \p{L}+)?")  # With the next word, as in "Japanese yen".
# Per cent, the prefixes of units, and minutes.
_SCALES = [*(Decimal(10) ** power for power in (0, -2, 3, 6, 9, -3, -6, -9)), Decimal(60)]
_A_PART = 0.5
_STEM = 4  # Letters.


class Guess(NamedTuple):
    name: str
    can_be_left_out: bool  # It is optional, and no part of it was asked for or the tool does not list it.


def guessed_arguments(arguments: str, parameters: Mapping[str, Any], conversation: str) -> list[Guess]:
    """None at all if `arguments` is no JSON object, which is the schema's to report."""
    source, required, guesses = _source(conversation), parameters.get("required", ()), []
    with contextlib.suppress(ValueError, RecursionError):
        given = json.loads(arguments)
        for name, value in given.items() if isinstance(given, dict) else ():
            schema = _resolved(parameters.get("properties", {}).get(name), parameters)
            is_a_choice = isinstance(value, bool) or "enum" in schema or "const" in schema
            if schema.get(QUOTED) is False or (is_a_choice and name in required):  # Then it is the model's to make.
                continue
            if (share := source.share_of(value, name)) < 1:
                is_wanted = share > 0 and name in parameters.get("properties", given)
                guesses.append(Guess(name, can_be_left_out=not is_wanted and name not in required))
    return guesses


def _resolved(schema: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """With the keywords of its items, and of the definition in which Pydantic puts an enum."""
    if not isinstance(schema, dict):
        return {}
    target = root.get("$defs", {}).get(str(schema.get("$ref")).rpartition("/")[2], {})
    return {**_resolved(schema.get("items"), root), **(target if isinstance(target, dict) else {}), **schema}


class _Source:
    def __init__(self, text: str) -> None:
        self._text, folded = text, fold(text)
        words = _WORD.findall(folded)
        self._stems = {word[:size] for word in words for size in range(3, _STEM + 1)}
        self._words = set(words)
        self._names = set(map(fold, _NAME.findall(text)))
        self._initials = "".join(word[0] for word in words if word not in ("of", "the", "and"))
        self._numbers = {abs(number) for number in numbers_in(text)} | set(map(Decimal, _DIGITS.findall(folded)))
        self._numbers |= {Decimal(f"{digits}e{power}") for digits, power in _SCIENTIFIC.findall(folded)}
        self._numbers |= {Decimal(hour) + 12 for hour in _AFTERNOON.findall(folded)}
        self._numbers |= {Decimal(number) for word in words for number in english.IMPLIED_NUMBERS.get(word, ())}

    def share_of(self, value: Any, name: str) -> float:
        """1 if the text gives `value`, and 0 if it gives no part of it. A switch counts by its name."""
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else ((name, item) for item in value)
            return fmean([self.share_of(item, key) for key, item in members] or [1])
        if isinstance(value, bool):
            return float(any(map(self._has_the_word, _content_words(name))))
        if isinstance(value, int | float):
            number = abs(Decimal(str(value)))
            return float(number.is_finite() and any(number / scale in self._numbers for scale in _SCALES))
        return 1.0 if value is None or is_quoted(value, self._text) else self._share_of_a_text(value)

    def _share_of_a_text(self, text: str) -> float:
        """It needs all of its numbers or, if it has none, half of its words."""
        numbers, words = [number for number in map(Decimal, _DIGITS.findall(text)) if number], _content_words(text)
        if (date := _DATE.match(text)) and not self._words.isdisjoint(english.RELATIVE_DAYS):
            return 1.0 if Decimal(date[1]) in self._numbers else _A_PART
        if numbers:
            return fmean(number in self._numbers for number in numbers)
        if not words:  # Marks, such as an operator.
            return float(bool(text.strip()))
        return min(2 * fmean(map(self._has_the_word, words)), _A_PART if _IS_AN_ADDRESS.search(text) else 1.0)

    def _has_the_word(self, word: str) -> bool:
        """With any ending. A code may be initials, or the first and some other letters of a name."""
        folded = fold(word)
        if folded in self._words or (len(folded) > 2 and folded.removesuffix("s")[:_STEM] in self._stems):
            return True
        if not _IS_A_CODE.fullmatch(word):
            return False
        if any(name in self._text.casefold() for name in english.CURRENCIES.get(word, ())):
            return True
        return folded in self._initials or any(regex.match(".*?".join(folded), name) for name in self._names)


def _content_words(text: str) -> list[str]:
    words = _WORD.findall(regex.sub(r"(?<=\p{Ll})(?=\p{Lu})", " ", text.replace("'s", "")))
    return [word for word in words if word.lower() not in english.COMMON or word.isupper()] or words


_source = functools.lru_cache(maxsize=16)(_Source)
