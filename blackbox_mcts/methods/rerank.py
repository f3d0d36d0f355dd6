"""The baselines: plain sampling, and the paper's re-ranking of a pool of finished texts."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.errors import require_between, require_choice, require_count
from blackbox_mcts.method import Method
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating

_PAPERS_POOLS = {"sampling": 50, "beam": 3, "beam-sampling": 10}
_FINAL = ("refusal", "content_filter")  # They are not worked around.


@dataclass(frozen=True, kw_only=True)
class Sample(Method):
    """Nucleus sampling with no search. Scorers only report; hard constraints still mend the text."""

    name = "sample"

    temperature: float = 1.0
    top_p: float = 0.9

    def __post_init__(self) -> None:
        require_between("temperature", self.temperature, 0, 100)
        require_between("top_p", self.top_p, 0.01, 1)

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        return (
            [await context.draft(context.root)] if context.wanted == 1 else await _sample_pool(context, context.wanted)
        )

    def drafts_once(self, *, has_soft_scorers: bool) -> bool:
        return True

    @property
    def needs_prefixes(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Rerank(Sample):
    """Build a pool of finished texts, then choose one. The default is the best of 50 nucleus samples."""

    name = "rerank"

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

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        size = self._size(context.wanted)
        pool = await (_sample_pool(context, size) if self.proposals == "sampling" else self._beam_pool(context, size))
        if unfinished := [prefix for prefix in pool if not prefix.finish]:
            context.follow(Rating(prefix=max(unfinished, key=lambda prefix: prefix.size)))
        ratings = await context.rate([prefix for prefix in pool if prefix.finish])
        rng = random.Random(derive_seed(context.seed, "choice"))
        return [rating.prefix for rating in sorted(ratings, key=lambda rating: self._rank(rating, rng), reverse=True)]

    def drafts_once(self, *, has_soft_scorers: bool) -> bool:
        return False

    def _rank(self, rating: Rating, rng: random.Random) -> tuple[object, ...]:
        value = rating.log_value(self.alpha)
        if self.choice == "sampling":  # Which may pass over a satisfied text, as in the paper.
            return rating.rank[:2], value + _gumbel(rng)
        if self.choice == "first-true" and rating.satisfied:
            return rating.rank, rating.prefix.logprob
        return rating.rank, value, rating.prefix.logprob / max(1, rating.prefix.length)

    async def _beam_pool(self, context: SearchContext, width: int) -> list[Prefix]:
        """Each step keeps the likeliest continuations or, for beam sampling, draws them without replacement."""
        rng = random.Random(context.seed)

        def key(prefix: Prefix) -> float:
            if self.proposals == "beam" or context.setup.temperature == 0:
                return prefix.logprob
            return prefix.logprob / context.setup.temperature + _gumbel(rng)

        beam, finished = [context.root], list[Prefix]()
        while beam and len(finished) < width:
            context.follow(Rating(prefix=beam[0]))
            tops = await gather(context.top(prefix) for prefix in beam)
            if context.exhausted:
                return finished + beam
            longer = []
            for prefix, top in zip(beam, tops, strict=True):
                if top is not None:
                    moves = await context.moves(prefix, top)
                    longer += [move.to for move in moves] or [context.end(prefix)]
            kept = sorted(longer, key=key, reverse=True)[: width - len(finished)]
            finished += [prefix for prefix in kept if prefix.finish]
            beam = [prefix for prefix in kept if not prefix.finish]
        return finished

    def _size(self, wanted: int) -> int:
        return max(wanted, self.pool or _PAPERS_POOLS[self.proposals])

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        size, length = self._size(context.wanted), context.max_tokens

        def bill(tokens: int) -> Bill:
            if self.proposals == "sampling":
                return context.costs.bill(0, size, tokens)
            return context.costs.bill(tokens // 2, 1, 1) * (size * tokens)

        return bill(context.setup.expected_tokens), bill(length)

    @property
    def needs_prefixes(self) -> bool:
        return self.proposals != "sampling"


@dataclass(frozen=True, kw_only=True)
class RerankUntilSatisfied(Rerank):
    """What the default comes to where only whole replies can be had: a pool that doubles until one is good."""

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        ratings, drawn, most = list[Rating](), 0, self._size(context.wanted)
        while drawn < most and not context.exhausted:
            wave = context.costs.affordable_samples(context.root, min(max(drawn, context.wanted), most - drawn))
            pool = await context.sample(context.root, wave, seed=derive_seed(context.seed, drawn))
            ratings += await context.rate([prefix for prefix in pool if prefix.finish])
            drawn += wave
            ratings.sort(key=lambda rating: (rating.rank, rating.log_value(1)), reverse=True)
            if ratings:
                context.follow(ratings[0])
            final = [rating for rating in ratings if rating.satisfied or rating.prefix.finish in _FINAL]
            if len({rating.prefix.text for rating in final}) >= context.wanted:
                break
        return [rating.prefix for rating in ratings]

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        _, pool = super().bills(context)
        waves = self._size(context.wanted).bit_length()
        return context.costs.bill(0, context.wanted, context.setup.expected_tokens), pool + context.costs.bill(
            0, 1, 0
        ) * waves


async def _sample_pool(context: SearchContext, size: int) -> list[Prefix]:
    return await context.sample(context.root, context.costs.affordable_samples(context.root, size))


def _gumbel(rng: random.Random) -> float:
    """Sorting by a log-weight plus this noise draws in proportion to the weights."""
    return -math.log(rng.expovariate(1))
