"""The baseline that the tree must beat: a plain beam over spans, which spends the same on every prompt."""

from dataclasses import dataclass

from blackbox_mcts.search.grower import Style

from blackbox_mcts import Sample
from blackbox_mcts.methods.mcts.plan import share_out
from blackbox_mcts.methods.mcts.span_tree import log_odds
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix


@dataclass(frozen=True, kw_only=True)
class SpanBeam(Sample):
    """It ranks prefixes by the same value as `MCTS`, so any difference comes from the search."""

    name = "span-beam"

    keep: int = 2
    samples: int = 14
    span: int = 4

    async def _search(self, evaluator, seed, wanted):
        style = Style(top_p=self.top_p, forbid_repeats=True)
        beam, finished, until = [Prefix()], [], 0
        while beam:
            until = min(until + self.span, evaluator.rules.max_tokens)
            families = await gather(
                evaluator.grower.grow(prefix, n, until=until, style=style, seed=seed)
                for prefix, n in zip(beam, share_out(self.samples, len(beam)), strict=True)
            )
            children = list({child.digest: child for family in families for child in family}.values())
            pairs = zip(await evaluator.panel.rate(children), await evaluator.panel.reread(children), strict=True)
            ranked = sorted(((value(rating, again), rating) for rating, again in pairs), key=lambda pair: -pair[0])
            finished += [pair for pair in ranked if pair[1].prefix.finish]
            beam = [rating.prefix for _, rating in ranked if not rating.prefix.finish][: self.keep]
        return [max(finished, key=lambda pair: (pair[1].standing, pair[0]))[1]]


def value(rating, reread):
    likelihood = rating.prefix.logprob - TYPICAL_LOGPROB * rating.prefix.length
    return 0.97 * (log_odds(rating.score) + log_odds(reread)) / 2 + 0.03 * likelihood
