"""Where sentences end, in a text that may still grow. An end is given only once no further text can undo it.

`sentencex` knows the abbreviations and the initials. It is asked about one mark at a time, with the few words around
it. So the time is linear, and closing a quotation does not join the sentences that were counted inside it.
"""

import functools
from collections.abc import Iterator

import regex
import sentencex  # type: ignore[import-untyped]

from blackbox_mcts.text.scanner import Scanner, Span

_CONTEXT = 40  # Characters that are read before a mark.
ANOTHER_SENTENCE = " Zoe goes on here"  # Long enough to decide every mark before it, and with none of its own.
_LONGEST_LIST_ITEM = 200  # Characters, where a list is written within one line.

_MARK = regex.compile(
    r"""(?P<stops>[\p{Sentence_Terminal}…]++(?:\ \.)*+)
    (?P<closers>["'”’»)\]」』）*_]*+)
    (?:\[\d{1,3}(?:,\ ?\d{1,3})*\] | \ \[\d{1,3}(?:,\ ?\d{1,3})*\](?!\ \p{Ll}))*+  # Citations belong to it.
    """,
    regex.VERBOSE,
)
_UNSPACED_STOPS = "。！？｡"
_NEXT_WORD = regex.compile(r"[^\S\r\n]*+(?P<word>\S\w{0,20}+)")
_LINE_BREAK = regex.compile(r"[^\S\r\n]*+[\r\n]")
_BEGUN_CITATION = regex.compile(r"(?: ?\[[\d, ]{0,20}|(?<=\]) ?)\Z")
_DECORATION = regex.compile(r"""["“”«»()\[\]*_`]|(?<!\w)['‘]|['’](?!\w)""")

# Words that `sentencex` knows as abbreviations too, such as `me`, `no` and `May`. Before a capital they are words.
_PLAIN_WORD = regex.compile(r"(?<![\w.])(?:(?!(?:vs?|cf|mrs?|ms|dr|prof|st|mt)\Z)\p{Ll}+|No|Ok|Me|May|Art|Al|Ken)\Z")

# What `sentencex` takes for an end, and is none.
_LIST_NUMBER = regex.compile(r"(?<![\w.,$€£-])\d{1,2}\Z")
_REFERENCE = regex.compile(r"(?i)\b(?:eqn?s?|figs?|tabs?|secs?|sect|chap|ch|arts?|para|refs?|vols?|thm|eg|ex|pp?)\Z")
_SPEECH_VERBS = (
    "said|says|asked|asks|replied|replies|answered|cried|shouted|yelled|screamed|whispered|murmured|muttered|called|"
    "exclaimed|added|demanded|wondered|inquired|snapped|gasped|begged|insisted|repeated"
)
_SPEAKER = r"(?: (?:(?:Mrs?|Ms|Dr)\.|[\w-]{1,20})){1,2}"
_SPEECH_TAG = regex.compile(rf"{_SPEAKER} (?:{_SPEECH_VERBS})\W|と|って")


class SentenceLimit:
    def __init__(self, count: int, *, before: str) -> None:
        self._count, self._context = count, before[-_CONTEXT:]
        self._ends = Scanner(self._scan)

    def end_in(self, text: str) -> int | None:
        """The position after the mark that ends sentence number `count` of `text`, which follows `before`."""
        ends = self._ends.spans(self._context + text)
        return ends[self._count - 1][1] - len(self._context) if len(ends) >= self._count else None

    def would_end(self, text: str) -> bool:
        """Whether `text` reaches the limit, if another sentence follows it."""
        return self.end_in(text + ANOTHER_SENTENCE) is not None

    def _scan(self, text: str, start: int) -> Iterator[Span]:
        return ((end, end) for end in sentence_ends(text, max(start, len(self._context))))


def sentence_ends(text: str, start: int = 0) -> Iterator[int]:
    return (mark.end() for mark in _MARK.finditer(text, start) if _ends_a_sentence(mark))


def ends_if_nothing_follows(text: str, start: int = 0) -> Iterator[int]:
    """With the mark at the very end of `text`, unless it closes an abbreviation."""
    return sentence_ends(text + ANOTHER_SENTENCE, start)


def whole_sentences(text: str) -> str:
    """`text` up to the end of its last whole sentence, which may be nothing."""
    return text[: max(ends_if_nothing_follows(text), default=0)]


def decided_part(text: str) -> str:
    """`text` up to the first place that further text could still show to be the end of a sentence."""
    marks = _MARK.finditer(text, max(0, len(text) - 2 * _CONTEXT))
    return text[: next((mark.end("closers") for mark in marks if _ends_a_sentence(mark) is None), len(text))]


def _ends_a_sentence(mark: regex.Match[str]) -> bool | None:
    """None if that depends on text that is still to come."""
    text, end, stops = mark.string, mark.end(), mark["stops"]
    if _LINE_BREAK.match(text, end):
        return True
    following = _NEXT_WORD.match(text, end)
    if not following or _BEGUN_CITATION.match(text, end):
        return None
    if following.start("word") == end and stops[-1] not in _UNSPACED_STOPS:
        return False
    word, closers = following["word"], mark["closers"].strip("*_")
    if word[0].islower() and (closers or stops.endswith(("..", ". .", "…"))):
        return False
    if closers and stops != "." and (tag := _SPEECH_TAG.match(text, end, partial=True)):
        return None if tag.partial else False  # `"Is it late?" Mira asked.` is one sentence.
    if stops[-1] not in ".…":
        return True
    before = text[max(0, mark.start() - _CONTEXT) : mark.start()]
    if stops == "." and (_numbers_a_list(text, mark.start()) or (word[0].isdigit() and _REFERENCE.search(before))):
        return False
    if word[0].isupper() and _PLAIN_WORD.search(before):
        return True
    # After an initial, `It` opens a sentence and `Italo` does not. A word that may still grow is taken for a name.
    if _library_splits(before + stops, word[0] + "xx"):
        return True
    return None if following.end() == len(text) else _library_splits(before + stops, word)


@functools.lru_cache(maxsize=1024)
def _library_splits(before: str, word: str) -> bool:
    left = _DECORATION.sub("", before.rpartition("\n")[2]).encode(errors="replace").decode()
    right = word.encode(errors="replace").decode()
    sentences = sentencex.segment("en", f"{left} {right} more")
    return any(sentence.strip() == f"{right} more" for sentence in sentences[1:])


def _numbers_a_list(text: str, stop: int) -> bool:
    """Whether the number before a full stop begins its line, is a 1 after a colon, or follows on from such a one."""
    number = _LIST_NUMBER.search(text, max(0, stop - 2), stop)
    if not number:
        return False
    line = text[max(0, number.start() - _LONGEST_LIST_ITEM) : number.start()].rpartition("\n")[2]
    lead, value = line.rstrip(" \t*#•"), int(number[0])
    if not lead or (value == 1 and lead.endswith(":")):
        return True
    previous = f"{value - 1}. "
    at = line.rfind(previous)
    return at >= 0 and _numbers_a_list(text, number.start() - len(line) + at + len(previous) - 2)
