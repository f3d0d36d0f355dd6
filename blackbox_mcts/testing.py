"""For users' own tests: a scripted model, and checks that a provider or a scorer keeps its contract."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence

from blackbox_mcts.provider import LogitProvider, Query, Sampling, TopTokens, by_likelihood
from blackbox_mcts.result import Verdict
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.scorer import Candidate, ScorerLike, as_scorer, scores_from

__all__ = ["ScriptedProvider", "check_provider", "check_scorer"]

_TEXTS = ("", " ", " It was a fine day.", " 42", " naïve 🌧 日本語", "\n\n", " word" * 300)


class ScriptedProvider(LogitProvider):
    """Answers from `script`, which maps the whole text so far to the next tokens' probabilities.

    It may be a dictionary or a function. A text that it does not know ends there, as does the token "".
    """

    def __init__(self, script: Mapping[str, Mapping[str, float]] | Callable[[str], Mapping[str, float] | None]) -> None:
        self._script = script.get if isinstance(script, Mapping) else script
        self.queries: list[Query] = []

    async def next_tokens(self, query: Query, /) -> TopTokens:
        self.queries.append(query)
        probabilities = self._script(query.text) or {"": 1.0}
        return TopTokens.from_strings({text: math.log(share) for text, share in probabilities.items() if share})


def check_provider(provider: LogitProvider, prompt: str = "The weather today is", *, tolerance: float = 0.1) -> None:
    """Raise `AssertionError` if `provider` breaks its contract. It makes about ten requests."""
    run_blocking(_check_provider(provider, prompt, tolerance))


def check_scorer(scorer: ScorerLike, texts: Sequence[str] = (), *, tolerance: float = 0.01) -> None:
    """Raise `AssertionError`, or `ScorerError`, if `scorer` breaks its contract on `texts` or on some awkward ones."""
    run_blocking(_check_scorer(scorer, [*texts, *_TEXTS], tolerance))


async def _check_provider(provider: LogitProvider, prompt: str, tolerance: float) -> None:
    root = Query(prompt, top_k=5)
    top = await provider.next_tokens(root)
    _require(isinstance(top, TopTokens) and top.logprobs, "next_tokens must return a TopTokens that is not empty")
    _require(sum(map(math.exp, top.logprobs.values())) <= 1.01, "the probabilities add up to more than 1")
    likeliest, logprob = by_likelihood(top.logprobs)[0]
    longer = root if likeliest.eos else Query(prompt, tokens=[likeliest], top_k=5)
    again, _ = await asyncio.gather(provider.next_tokens(root), provider.next_tokens(longer))
    same = abs(again.logprobs.get(likeliest, -math.inf) - logprob) <= tolerance
    _require(same, "the same query got another answer beside a second one; is state shared, or a setting random?")
    spans = await provider.sample(root, Sampling(2, length=2, seed=0))
    _require(len(spans) == 2 and all(len(span.steps) <= 2 for span in spans), "sample must keep to `n` and `length`")
    _require(not any(step.token.eos for span in spans for step in span.steps[:-1]), "a span goes on after its end")
    if (tokens := await provider.tokenize(" naïve words")) is not None:
        _require(b"".join(token.data for token in tokens) == " naïve words".encode(), "tokenize changed the text")


async def _check_scorer(given: ScorerLike, texts: Sequence[str], tolerance: float) -> None:
    scorer = as_scorer(given)
    candidates = [Candidate(text, prompt="Well,", finished=finished) for text in texts for finished in (True, False)]
    for candidate, score in zip(candidates, await scores_from(scorer, candidates), strict=True):
        [alone] = await scores_from(scorer, [candidate])
        same = alone == score if alone is None or score is None else abs(alone - score) <= tolerance
        _require(same, f"the score of {candidate.text[:40]!r} depends on the rest of its batch")
    verdicts = [scorer.check(candidate) for candidate in candidates]
    _require(len({verdict is None for verdict in verdicts}) == 1, "check must give a verdict always, or never")
    for candidate, verdict in zip(candidates, verdicts, strict=True):
        starts = (candidate.text[:size] for size in range(len(candidate.text) + 1))
        for start in starts if candidate.finished and verdict is Verdict.MET else ():
            alive = scorer.check(Candidate(start, prompt="Well,", finished=False)) is not Verdict.DEAD
            _require(alive, f"{start!r} is called dead, but {candidate.text[:60]!r} passes")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)
