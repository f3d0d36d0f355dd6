"""One of a few labels."""

from collections.abc import Iterable
from dataclasses import dataclass

from blackbox_mcts.constraints.format import Format
from blackbox_mcts.errors import InputError
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, Violation
from blackbox_mcts.text.words import fold, is_inside_a_word

MAX_LABELS = 10_000


@dataclass(frozen=True)
class Naming:
    """What the start of a reply says."""

    label: str | None  # The longest label that it has spelt out to the end of a word.
    longer: list[str]  # The labels that it is the start of.


class Choice(Format):
    """The answer is one of `labels`, in any case. `Result.value` is the label, and `Result.probabilities` has all."""

    has_an_end = True
    may_end_early = False

    def __init__(self, labels: Iterable[str]) -> None:
        given = [labels] if isinstance(labels, str) else list(labels)
        if not 2 <= len(given) <= MAX_LABELS or not all(isinstance(label, str) and label.strip() for label in given):
            raise InputError(f"Choice has too few labels or an empty one; pass 2 to {MAX_LABELS:,} strings.")
        self.labels = tuple(label.strip() for label in given)
        self._by_spelling: dict[str, str] = {}
        for label in self.labels:
            if fold(label) in self._by_spelling:
                raise InputError(f"the labels {self._by_spelling[fold(label)]!r} and {label!r} read alike; drop one.")
            self._by_spelling[fold(label)] = label

    @property
    def name(self) -> str:
        return "choice"

    @property
    def identity(self) -> str:
        return f"choice {self.labels}"

    def naming(self, text: str) -> Naming:
        folded = fold(text).lstrip()
        sizes = (size for size in range(len(folded), 0, -1) if not is_inside_a_word(folded, size))
        label = next((self._by_spelling[folded[:size]] for size in sizes if folded[:size] in self._by_spelling), None)
        longer = [
            label for spelling, label in self._by_spelling.items() if spelling.startswith(folded) and spelling != folded
        ]
        return Naming(label, longer)

    def check(self, candidate: Candidate, /) -> Verdict:
        if fold(candidate.text).lstrip() in self._by_spelling:
            return Verdict.MET
        return Verdict.UNMET if self.naming(candidate.text).longer else Verdict.DEAD

    def violation(self, candidate: Candidate, /) -> Violation | None:
        verdict = self.check(candidate)
        if verdict is Verdict.DEAD or (verdict is Verdict.UNMET and candidate.finished):
            return Violation(0, reason=f"{candidate.text[:40]!r} is none of the labels")
        return None

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self.check(candidate) is Verdict.MET and not self.naming(candidate.text).longer

    def end_of(self, candidate: Candidate, /) -> int | None:
        text, label = candidate.text, self.naming(candidate.text).label
        return next((end for end in range(len(text) + 1) if label and fold(text[:end]).lstrip() == fold(label)), None)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        written = len(candidate.text.lstrip())
        space = " " * bool(not candidate.text and not candidate.chat and candidate.prompt[-1:].strip())
        return [space + label[written:] for label in self.naming(candidate.text).longer]

    def value(self, text: str, /) -> str | None:
        return self.naming(text).label
