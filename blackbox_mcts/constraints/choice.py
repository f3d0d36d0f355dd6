"""One of a few labels."""

from collections import Counter
from collections.abc import Iterable

from blackbox_mcts.constraint import Constraint, Format
from blackbox_mcts.errors import InputError
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, space_before
from blackbox_mcts.text.facts import unlisted_id
from blackbox_mcts.text.labels import Labels
from blackbox_mcts.violation import Replace, Violation

MAX_LABELS = 10_000


class Choice(Constraint):
    """The answer is one of `labels`, in any case. `Result.value` is the label, and `Result.probabilities` has all."""

    def __init__(self, labels: Iterable[str]) -> None:
        given = [labels] if isinstance(labels, str) else list(labels)
        if not 2 <= len(given) <= MAX_LABELS or not all(isinstance(label, str) and label.strip() for label in given):
            raise InputError(f"Choice has too few labels or an empty one; pass 2 to {MAX_LABELS:,} strings.")
        self.labels = tuple(label.strip() for label in given)
        self.format = Format(has_a_value=True, labels=self.labels)
        self._labels = Labels(self.labels)
        for label, count in Counter(self.labels).items():
            kept = self._labels.spelt_by(label)
            if kept != label or count > 1:
                raise InputError(f"the labels {label!r} and {kept!r} read alike; drop one.")

    @property
    def name(self) -> str:
        return "choice"

    @property
    def identity(self) -> str:
        return f"choice {self.labels}"

    def check(self, candidate: Candidate, /) -> Verdict:
        if self._labels.spelt_by(candidate.text):
            return Verdict.MET
        return Verdict.UNMET if self._labels.naming(candidate.text).longer else Verdict.DEAD

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text, verdict = candidate.text, self.check(candidate)
        if verdict is Verdict.MET or (verdict is Verdict.UNMET and not candidate.finished):
            return None
        if found := unlisted_id(text, self.labels):
            start, end = found
            return Violation(start, end=end, reason=f"{text[start:end]!r} is none of the labels", repair=Replace())
        return Violation(0, reason=f"{text[:40]!r} is none of the labels")

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self.check(candidate) is Verdict.MET and not self._labels.naming(candidate.text).longer

    def end_of(self, candidate: Candidate, /) -> int | None:
        return self._labels.end_in(candidate.text)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        written = len(candidate.text.lstrip())
        return [space_before(candidate) + label[written:] for label in self._labels.naming(candidate.text).longer]

    def value(self, candidate: Candidate, /) -> str | None:
        return self._labels.naming(candidate.text).label
