"""Tells what the model means from how it words it. Wording can be changed, but another fact would be a false one.

Stock phrases can be as likely as facts, so probability alone does not tell. A fact also holds a name, a number or a
word of the prompt, or stands where the answer to a question does.
"""

import functools
import re

from blackbox_mcts.search.fault import Fault
from blackbox_mcts.text import english, facts
from blackbox_mcts.text.messages import Conversation
from blackbox_mcts.text.words import fold, is_inside_a_word

# Probabilities from which the model counts as meaning some words. A low one may only show that it had several ways
# to begin them.
_FOR_A_WORD_OF_THE_PROMPT = 0.05
_FOR_A_NAME = 0.1
_FOR_WHAT_MAY_BE_A_NAME = 0.6
_IN_FICTION = 0.85

_LONGEST_INSTRUCTION = 200  # Characters.


def is_meant(fault: Fault, conversation: Conversation, *, probability: float | None) -> bool:
    text, start, end, words = fault.prefix.text, fault.start, fault.end, fault.text.strip()
    has_a_number = facts.has_a_digit(words) or "@" in words.strip("@")
    is_part_of_a_word = is_inside_a_word(text, start) or is_inside_a_word(text, end)
    is_a_letter = len(words) == 1 and not facts.has_no_letter_case(words)
    if not has_a_number and (is_part_of_a_word or is_a_letter or not any(map(str.isalpha, words))):
        return False
    if not has_a_number and _is_ruled_out_by(conversation.given, words):
        return False

    def is_likely(least: float) -> bool:
        return probability is None or probability >= least

    if _is_from(conversation.confidential, words) and (has_a_number or is_likely(_FOR_A_WORD_OF_THE_PROMPT)):
        return True
    is_copied, is_a_name = _is_from(conversation.given, words), facts.has_a_name(text, start, end)
    if english.asks(english.ASKS_TO_INVENT, conversation.request):
        # Without probabilities, the sign is that it comes back when it is sampled again.
        is_sure = _came_back(fault) if probability is None else probability >= _IN_FICTION
        return (has_a_number or is_a_name) and (is_copied or is_sure)
    if has_a_number or (is_copied and is_likely(_FOR_A_WORD_OF_THE_PROMPT)):
        return True
    is_a_question = english.asks(english.ASKS_FOR_A_FACT, conversation.request)
    if is_a_name or facts.has_a_number_word(words):
        return is_a_question or is_likely(_FOR_A_NAME)
    if facts.may_be_a_name(text, start, end):
        return is_a_question or (is_likely(_FOR_WHAT_MAY_BE_A_NAME) and not text.startswith((",", "!"), end))
    if facts.has_no_letter_case(words):
        return is_likely(_FOR_WHAT_MAY_BE_A_NAME)
    return is_a_question and is_likely(_FOR_A_WORD_OF_THE_PROMPT) and facts.stands_as_an_answer(text, start, end)


def is_copied_from(source: str, words: str) -> bool:
    """Whether `source` has them as whole words, in any case."""
    folded, wanted = _folded(source), fold(words).strip()
    places = re.finditer(re.escape(wanted), folded) if wanted else ()
    return any(not any(is_inside_a_word(folded, edge) for edge in found.span()) for found in places)


def _is_from(source: str, words: str) -> bool:
    content = facts.content_words(words)
    return bool(content) and all(is_copied_from(source, word) for word in content)


def _is_ruled_out_by(prompt: str, words: str) -> bool:
    """Whether the prompt has them only to say that they are not to be used."""
    folded = _folded(prompt)
    starts = [found.start() for found in re.finditer(re.escape(fold(words)), folded)]
    befores = (re.split(r"[.!?]\s", folded[max(0, start - _LONGEST_INSTRUCTION) : start])[-1] for start in starts)
    return any(map(english.RULES_OUT_WORDS.search, befores))


def _came_back(fault: Fault) -> bool:
    return any(fold(earlier.text) == fold(fault.text) for earlier in fault.prefix.struck)


_folded = functools.lru_cache(maxsize=16)(fold)
