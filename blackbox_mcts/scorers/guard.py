"""Calls to users' scorers: whatever goes wrong becomes an error that names the scorer."""

from collections.abc import Sequence

from blackbox_mcts.errors import BlackboxError, ScorerError, describe
from blackbox_mcts.scorer import Candidate, Scorer, Verdict


async def scores_from(scorer: Scorer, candidates: Sequence[Candidate]) -> list[float | None]:
    try:
        scores = list(await scorer.score(candidates))
    except Exception as error:
        raise _blame(scorer, error) from error
    if len(scores) != len(candidates):
        raise ScorerError(
            f"the scorer {scorer.name} returned {len(scores)} scores for {len(candidates)} texts; return one for each."
        )
    return [_as_score(scorer, score, candidate) for score, candidate in zip(scores, candidates, strict=True)]


def verdict_from(scorer: Scorer, candidate: Candidate) -> Verdict | None:
    try:
        return scorer.check(candidate)
    except Exception as error:
        raise _blame(scorer, error) from error


def suggestions_from(scorer: Scorer, candidate: Candidate) -> list[str]:
    try:
        return list(scorer.suggest(candidate))
    except Exception as error:
        raise _blame(scorer, error) from error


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


def _blame(scorer: Scorer, error: Exception) -> ScorerError:
    if isinstance(error, BlackboxError):
        return ScorerError(str(error))
    return ScorerError(f"the scorer {scorer.name} raised {describe(error)}; make it accept any text, even a cut one.")
