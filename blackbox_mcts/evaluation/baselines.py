"""What people do without this library. No reply is rewound or mended."""

from collections.abc import Sequence
from dataclasses import dataclass

from blackbox_mcts.errors import require_count
from blackbox_mcts.methods.rerank import Sample
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating


@dataclass(frozen=True, kw_only=True)
class Retry(Sample):
    """Ask until a reply is satisfied, up to `samples` times."""

    name = "retry"

    samples: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("samples", self.samples, most=10_000)

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        ratings: list[Rating] = []
        for attempt in range(self.samples):
            seed = derive_seed(context.seed, attempt) if attempt else context.seed
            ratings += await context.rate(await context.replies(1, seed=seed))
            if context.exhausted or any(each.satisfied for each in ratings):
                break
        return _best_first(ratings)

    def drafts_once(self, *, has_soft_scorers: bool) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Once(Retry):
    name = "once"

    samples: int = 1


@dataclass(frozen=True, kw_only=True)
class BestOf(Retry):
    """The best of `samples` replies by the scorers and, where they tie, the likeliest for each token."""

    name = "best-of"

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        return _best_first(await context.rate(await context.replies(self.samples)))


def _best_first(ratings: list[Rating]) -> list[Prefix]:
    def rank(each: Rating) -> tuple[object, ...]:
        return each.rank, each.score or 0, each.prefix.logprob / max(1, each.prefix.size)

    return [each.prefix for each in sorted(ratings, key=rank, reverse=True)]
