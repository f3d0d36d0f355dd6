"""Which of some labels the start of a reply spells, and which of those that a reply names is its answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from blackbox_mcts.text import english
from blackbox_mcts.text.words import fold, is_inside_a_word


@dataclass(frozen=True)
class Naming:
    label: str | None  # The longest label that the text has spelt out to the end of a word.
    longer: list[str]  # The labels that the text is the start of.


class Labels:
    def __init__(self, labels: Iterable[str]) -> None:
        self._by_spelling = {fold(label): label for label in labels}

    def spelt_by(self, text: str) -> str | None:
        """The label that `text` is, in any case."""
        return self._by_spelling.get(fold(text).lstrip())

    def naming(self, text: str) -> Naming:
        folded = fold(text).lstrip()
        starts = (folded[:size] for size in range(len(folded), 0, -1) if not is_inside_a_word(folded, size))
        named = next((self._by_spelling[start] for start in starts if start in self._by_spelling), None)
        longer = [
            label for spelling, label in self._by_spelling.items() if spelling.startswith(folded) and spelling != folded
        ]
        return Naming(named, longer)

    def end_in(self, text: str) -> int | None:
        """Where the label ends that `text` starts with."""
        label = self.naming(text).label
        return next((end for end in range(len(text) + 1) if label and self.spelt_by(text[:end]) == label), None)


@dataclass(frozen=True)
class Mention:
    label: str
    start: int
    end: int

    def is_plainly_the_answer(self, reply: str) -> bool:
        """Whether it stands alone, at the start or where an answer is given, so that no more need be read."""
        following = reply[self.end : self.end + 1]
        is_alone = bool(following) and following in ".,;:!)*\n"
        is_first = not any(map(str.isalnum, reply[: self.start]))
        return is_alone and (is_first or self._is_given(reply))

    def is_meant(self, reply: str) -> bool:
        is_denied = is_denied_at(reply, self.start) or english.DENIES_WHAT_CAME.match(reply, self.end)
        is_a_word = self.end - self.start == 1 and english.ARTICLE_OR_PRONOUN.match(reply, self.start)
        return not (is_denied or is_a_word)

    def _is_given(self, reply: str) -> bool:
        return self.is_meant(reply) and bool(english.GIVES_AN_ANSWER.search(reply, 0, self.start))


def is_denied_at(reply: str, offset: int) -> bool:
    return bool(english.DENIES_WHAT_FOLLOWS.search(english.NEW_CLAUSE.split(reply[:offset])[-1]))


def answer_among(mentions: Sequence[Mention], reply: str) -> Mention | None:
    """None if the reply only denies labels, or names several and prefers none."""
    meant = [mention for mention in mentions if mention.is_meant(reply)]
    if given := [mention for mention in meant if english.GIVES_AN_ANSWER.search(reply, 0, mention.start)]:
        return given[-1]
    return meant[0] if len({mention.label for mention in meant}) == 1 else None
