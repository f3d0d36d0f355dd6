"""A search of your own: a beam over spans of a few tokens. This runs with no model and no network."""

import asyncio

from own_provider_and_scorer import Bigrams, Birds

from blackbox_mcts import Ban, Method, SearchContext, generate


class SpanBeam(Method):
    def __init__(self, keep: int = 2, samples: int = 6, span: int = 3) -> None:
        self.keep, self.samples, self.span = keep, samples, span

    async def search(self, context: SearchContext):
        beam, finished = [context.root], []
        while beam and not context.exhausted:
            # Every sample is legal: the context has checked it, and rewound it if it broke a constraint.
            families = await asyncio.gather(
                *(context.sample(prefix, self.samples, until=prefix.length + self.span) for prefix in beam)
            )
            different = {child.text: child for family in families for child in family}
            ranked = sorted(await context.rate(list(different.values())), key=score_of, reverse=True)
            finished += [rating for rating in ranked if rating.prefix.finish]
            beam = [rating.prefix for rating in ranked if not rating.prefix.finish][: self.keep]
            if ranked:
                context.follow(ranked[0])  # What to finish and return if the budget runs out.
        return [rating.prefix for rating in sorted(finished, key=score_of, reverse=True)]


def score_of(rating) -> float:
    return rating.score or 0.0


if __name__ == "__main__":
    result = generate("the", Bigrams(), Birds() * Ban(["cat"]), method=SpanBeam(), max_tokens=12, seed=0)
    print(f"{result.method}: the{result.text}")
