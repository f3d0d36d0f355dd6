"""Calls to users' scorers: whatever goes wrong becomes an error that names the scorer."""

import contextlib
from collections.abc import Iterator, Sequence

from blackbox_mcts.errors import ScorerError, describe
from blackbox_mcts.scorer import Candidate, Scorer, Verdict


async def scores_from(scorer: Scorer, candidates: Sequence[Candidate]) -> list[float | None]:
    with blaming(scorer):
        scores = list(await scorer.score(candidates))
    if len(scores) != len(candidates):
        raise ScorerError(
            f"the scorer {scorer.name} returned {len(scores)} scores for {len(candidates)} texts; return one for each."
        )
    return [_as_score(scorer, score, candidate) for score, candidate in zip(scores, candidates, strict=True)]


def verdict_from(scorer: Scorer, candidate: Candidate) -> Verdict | None:
    with blaming(scorer):
        return scorer.check(candidate)


def is_hard(scorer: Scorer) -> bool:
    return verdict_from(scorer, Candidate("", finished=False)) is not None


def _as_score(scorer: Scorer, score: float | None, candidate: Candidate) -> float | None:
    if score is None and not candidate.finished:
        return None
    if score is not None and hasattr(score, "__float__") and 0 <= score <= 1:
        return float(score)
    raise ScorerError(
        f"the scorer {scorer.name} returned {score!r} for {candidate.text[-60:]!r}; return a number from 0 to 1."
    )


@contextlib.contextmanager
def blaming(scorer: Scorer) -> Iterator[None]:
    try:
        yield
    except ScorerError:
        raise
    except Exception as error:
        remedy = "make it accept any text, even a cut one"
        raise ScorerError(f"the scorer {scorer.name} raised {describe(error)}; {remedy}.") from error
