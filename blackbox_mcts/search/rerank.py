"""The baselines: plain sampling, and the paper's re-ranking of a pool of finished texts."""

import math
import random
from dataclasses import dataclass
from typing import ClassVar, Literal

from blackbox_mcts.errors import require_between, require_choice, require_count
from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.grower import Style
from blackbox_mcts.search.method import Method
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.panel import Rating
from blackbox_mcts.search.prefix import Prefix

_PAPERS_POOLS = {"sampling": 50, "beam": 3, "beam-sampling": 10}


@dataclass(frozen=True, kw_only=True)
class Sample(Method):
    """Nucleus sampling with no search. Scorers only report; hard constraints still mend the text."""

    name: ClassVar[str] = "sample"

    temperature: float = 1.0
    top_p: float = 0.9

    def __post_init__(self) -> None:
        require_between("temperature", self.temperature, 0, 100)
        require_between("top_p", self.top_p, 0.01, 1)

    async def _search(self, evaluator: Evaluator, seed: int, wanted: int) -> list[Rating]:
        return await _finished(evaluator, await _sample_pool(evaluator, wanted, self._style, seed))

    def _bills(self, model: Model, max_tokens: int, wanted: int) -> tuple[Bill, Bill]:
        bill = model.bill(0, wanted, max_tokens)
        return bill, bill

    @property
    def _style(self) -> Style:
        return Style(temperature=self.temperature, top_p=self.top_p, needs_logprobs=False)

    @property
    def _needs_prefixes(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Rerank(Sample):
    """Build a pool of finished texts, then choose one. The default is the best of 50 nucleus samples."""

    name: ClassVar[str] = "rerank"

    pool: int | None = None  # None is the paper's size: 50 samples, 3 beams or 10 sampled beams.
    proposals: Literal["sampling", "beam", "beam-sampling"] = "sampling"
    choice: Literal["argmax", "first-true", "sampling"] = "argmax"
    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("proposals", self.proposals, _PAPERS_POOLS)
        require_choice("choice", self.choice, ("argmax", "first-true", "sampling"))
        require_between("alpha", self.alpha, 0, 1)
        if self.pool is not None:
            require_count("pool", self.pool, most=10_000)

    async def _search(self, evaluator: Evaluator, seed: int, wanted: int) -> list[Rating]:
        if self.proposals == "sampling":
            pool = await _sample_pool(evaluator, self._size(wanted), self._style, seed)
        else:
            pool = await self._beam_pool(evaluator, self._size(wanted), random.Random(seed))
        rng = random.Random(derive_seed(seed, "choice"))
        return sorted(await _finished(evaluator, pool), key=lambda rating: self._rank(rating, rng), reverse=True)

    def _rank(self, rating: Rating, rng: random.Random) -> tuple[object, ...]:
        value = rating.log_value(self.alpha)
        if self.choice == "sampling":  # Which may pass over a satisfied text, as in the paper.
            return rating.standing[:2], value + _gumbel(rng)
        if self.choice == "first-true" and rating.satisfied:
            return rating.standing, rating.prefix.logprob
        return rating.standing, value, rating.prefix.logprob / max(1, rating.prefix.length)

    async def _beam_pool(self, evaluator: Evaluator, width: int, rng: random.Random) -> list[Prefix]:
        """Each step keeps the likeliest continuations or, for beam sampling, draws them without replacement."""

        def key(prefix: Prefix) -> float:
            if self.proposals == "beam" or self.temperature == 0:
                return prefix.logprob
            return prefix.logprob / self.temperature + _gumbel(rng)

        beam, finished = [Prefix()], list[Prefix]()
        while beam and len(finished) < width:
            evaluator.follow(Rating(prefix=beam[0]))
            tops = await gather(evaluator.model.top(prefix) for prefix in beam)
            if evaluator.model.exhausted:
                return finished + beam
            longer = []
            for prefix, top in zip(beam, tops, strict=True):
                if top is not None:
                    moves = await evaluator.grower.moves(prefix, top, forbid_repeats=False)
                    longer += [move.to for move in moves] or [evaluator.rules.end(prefix)]
            kept = sorted(longer, key=key, reverse=True)[: width - len(finished)]
            finished += [prefix for prefix in kept if prefix.finish]
            beam = [prefix for prefix in kept if not prefix.finish]
        return finished

    def _size(self, wanted: int) -> int:
        return max(wanted, self.pool or _PAPERS_POOLS[self.proposals])

    def _bills(self, model: Model, max_tokens: int, wanted: int) -> tuple[Bill, Bill]:
        if self.proposals == "sampling":
            return super()._bills(model, max_tokens, self._size(wanted))
        bill = model.bill(max_tokens // 2, 1, 1) * (self._size(wanted) * max_tokens)
        return bill, bill

    @property
    def _needs_prefixes(self) -> bool:
        return self.proposals != "sampling"


async def _sample_pool(evaluator: Evaluator, size: int, style: Style, seed: int) -> list[Prefix]:
    length = evaluator.rules.max_tokens
    size = evaluator.model.affordable_samples(Prefix(), size, length)
    return await evaluator.grower.grow(Prefix(), size, until=length, style=style, seed=seed)


async def _finished(evaluator: Evaluator, pool: list[Prefix]) -> list[Rating]:
    finished = [prefix for prefix in pool if prefix.finish]
    if pool and not finished:
        evaluator.follow(Rating(prefix=max(pool, key=lambda prefix: prefix.length)))
    return await evaluator.panel.rate(finished)


def _gumbel(rng: random.Random) -> float:
    """Sorting by a log-weight plus this noise draws in proportion to the weights."""
    return -math.log(rng.expovariate(1))
