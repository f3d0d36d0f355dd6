"""Which of some labels the start of a reply spells."""

from collections.abc import Iterable
from dataclasses import dataclass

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
