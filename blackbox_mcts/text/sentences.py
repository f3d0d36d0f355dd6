"""Where sentences end. A full stop is known for one only once something follows it."""

import re
from collections.abc import Iterator

from blackbox_mcts.text.scanner import Scanner, Span

_MARKS = re.compile(r"""[.!?…]+["'”’»)\]]*(?=\s)|[。！？]+[」』）]*""")
_WORD_BEFORE = re.compile(r"[\w.]*$")
_NEVER_LAST = re.compile(
    r"(?i:mrs?|ms|dr|prof|st|mt|sr|jr|gen|gov|sen|rep|rev|capt|lt|sgt|col|vs|cf|approx|e\.g|i\.e)|[A-HJ-Z]|(?:[A-Z]\.)+[A-Z]"
)
_LAST_BEFORE_A_CAPITAL = re.compile(r"(?i:etc|inc|ltd|co|corp|[ap]\.m|al|no|fig|vol|jan|feb|aug|sept?|oct|nov|dec)")
_NEXT = re.compile(r"[ \t]*([^ \t])")


class SentenceLimit:
    def __init__(self, count: int, *, before: str) -> None:
        self._count, self._context = count, before[-16:]
        self._ends = Scanner(self._scan)

    def end_in(self, text: str) -> int | None:
        """The position after the mark that ends sentence number `count` of `text`, which follows `before`."""
        ends = self._ends.spans(self._context + text)
        return ends[self._count - 1][1] - len(self._context) if len(ends) >= self._count else None

    def _scan(self, text: str, start: int) -> Iterator[Span]:
        return ((end, end) for end in sentence_ends(text, max(start, len(self._context))))


def sentence_ends(text: str, start: int = 0) -> Iterator[int]:
    for marks in _MARKS.finditer(text, start):
        following = _NEXT.match(text, marks.end())
        if following and _ends_a_sentence(text[max(0, marks.start() - 16) : marks.start()], marks[0], following[1]):
            yield marks.end()


def _ends_a_sentence(before: str, marks: str, following: str) -> bool:
    if following in "\r\n":
        return True
    if marks != ".":  # An ellipsis or a quoted cry may be followed by more of the same sentence.
        return marks in "!?" or not following.islower()
    word = found[0] if (found := _WORD_BEFORE.search(before)) else ""
    numbers_a_list = word.isdigit() and len(word) < 3 and before.removesuffix(word).rstrip(" ")[-1:] in ("", "\n", ":")
    if numbers_a_list or _NEVER_LAST.fullmatch(word):
        return False
    return following.isupper() or not _LAST_BEFORE_A_CAPITAL.fullmatch(word)


def whole_sentences(text: str) -> str:
    """`text` up to the end of its last whole sentence, which may be nothing."""
    return text[: max(sentence_ends(text + " A"), default=0)]
