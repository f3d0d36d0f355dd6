"""A scorer as a constraint on each sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from blackbox_mcts.result import Verdict
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, Product, Scorer, ScorerLike, Violation, is_hard, scores_from, terms_of
from blackbox_mcts.text.steps import all_steps, whole_steps


def per_sentence(scorer: ScorerLike) -> Scorer:
    """Every sentence must reach `min_score`. Drafting runs ahead of the scorer, and one that fails is rewound."""
    terms = [(each if isinstance(each, PerSentence) else PerSentence(each), own) for each, own in terms_of(scorer)]
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 else Product(list(terms))


@dataclass(frozen=True, kw_only=True)
class Rejected(Violation):
    """A whole sentence that scored too low. No one token of it is known to be at fault."""

    end: int
    score: float


class PerSentence(Scorer):
    """A text scores as its worst sentence. Unlike other constraints it may be slow, so it has no `check`."""

    asked_after = "sentence"

    def __init__(self, scorer: Scorer) -> None:
        self.of_a_sentence = _Verdicts(scorer) if is_hard(scorer) else scorer
        self.price_per_text = scorer.price_per_text

    @property
    def name(self) -> str:
        return f"per_sentence({self.of_a_sentence.name})"

    @property
    def identity(self) -> str:
        return f"per_sentence({self.of_a_sentence.identity})"

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        rows = await gather(scores_from(self.of_a_sentence, sentences_of(each)) for each in candidates)
        return [min((score or 0.0 for score in row), default=None) for row in rows]

    async def aclose(self) -> None:
        await self.of_a_sentence.aclose()


def sentences_of(candidate: Candidate) -> list[Candidate]:
    spans = (all_steps if candidate.finished else whole_steps)(candidate.text, "sentence")
    return [alone(candidate, start, end) for start, end in spans]


def alone(candidate: Candidate, start: int, end: int) -> Candidate:
    """A sentence as a whole reply of its own, so that no scorer reads it as the prompt's continuation."""
    return replace(
        candidate, text=candidate.text[start:end].strip(), chat=True, finished=True, tokens_left=0, settled=0
    )


class _Verdicts(Scorer):
    def __init__(self, constraint: Scorer) -> None:
        self._constraint = constraint

    @property
    def name(self) -> str:
        return self._constraint.name

    @property
    def identity(self) -> str:
        return self._constraint.identity

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        return [float(self._constraint.check(each) is Verdict.MET) for each in candidates]
