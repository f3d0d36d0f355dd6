"""A text as steps: sentences, lines, or the parts that a delimiter ends."""

import heapq
import re
from collections.abc import Iterator

from blackbox_mcts.text.sentences import ANOTHER_SENTENCE, sentence_ends
from blackbox_mcts.text.units import has_words

_LINE_END = re.compile(r"[^\s:*]\**[ \t\r]*\n")  # A line that ends in a colon belongs to what it introduces.


def whole_steps(text: str, step: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """The start and the end of each step after `start` that is known to be whole. A step has a word in it."""
    for end in _ends(text, step, start):
        if has_words(part := text[start:end]):
            yield end - len(part.lstrip()), end
            start = end


def all_steps(text: str, step: str, start: int = 0) -> list[tuple[int, int]]:
    """The same for a finished text, whose last step needs no mark. A text with no word at all is one step."""
    steps = list(whole_steps(text, step, start))
    rest = text[steps[-1][1] if steps else start :]
    return steps + [(len(text) - len(rest.lstrip()), len(text))] * (has_words(rest) or not (steps or start))


def up_to_a_step(text: str, step: str) -> str:
    """`text` without its unfinished step. A final full stop counts as an end."""
    followed = text + ANOTHER_SENTENCE if step == "sentence" else text
    return text[: max((end for _, end in whole_steps(followed, step)), default=0)]


def _ends(text: str, step: str, start: int) -> Iterator[int]:
    if step == "sentence":
        return heapq.merge(sentence_ends(text, start), (found.end() for found in _LINE_END.finditer(text, start)))
    delimiter = re.compile(re.escape("\n" if step == "line" else step))
    return iter(()) if step == "reply" else (found.end() for found in delimiter.finditer(text, start))
