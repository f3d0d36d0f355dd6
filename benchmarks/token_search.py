"""What PPL-MCTS costs for each output token, and how well it overlaps the network with the scorer.

python benchmarks/token_search.py DATA_FOLDER

GPT-2 and the classifier answer each search once. The timed runs replay those answers behind a delay, so that the
figures show the search's waiting and not this machine's speed.
"""

import asyncio
import sys
from pathlib import Path

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_mcts import PPLMCTS, LogitProvider, Scorer, generate

TOKENS, PROMPTS, DELAY = 20, 5, 0.05


class ReplayedModel(LogitProvider):
    def __init__(self, model):
        self.model, self.replies, self.delay = model, {}, 0

    async def next_tokens(self, query):
        key = query.prompt, query.tokens
        if key not in self.replies:
            self.replies[key] = await self.model.next_tokens(query)
        await asyncio.sleep(self.delay)
        return self.replies[key]

    async def encode_prompt(self, prompt):
        return await self.model.encode_prompt(prompt)


class ReplayedScorer(Scorer):
    def __init__(self, scorer):
        self.scorer, self.scores, self.delay = scorer, {}, 0

    async def score(self, candidates):
        new = [each for each in candidates if each not in self.scores]
        self.scores.update(zip(new, await self.scorer.score(new), strict=True))
        await asyncio.sleep(self.delay)
        return [self.scores[each] for each in candidates]


def main():
    prompts = (Path(sys.argv[1]) / "pplm_prefixes.txt").read_text().splitlines()[:PROMPTS]
    model, scorer = ReplayedModel(TransformersProvider()), ReplayedScorer(ClassifierScorer(label="positive"))

    def per_token(wave, network=0, scoring=0):
        model.delay, scorer.delay = network, scoring
        results = [generate(prompt, model, scorer, method=PPLMCTS(wave=wave), max_tokens=TOKENS) for prompt in prompts]
        tokens = sum(len(result.tokens) for result in results)
        names = ("requests", "scored_texts", "round_trips", "seconds")
        return {name: sum(getattr(result.usage, name) for result in results) / tokens for name in names}

    for wave in (1, 16):
        figures = per_token(wave)
        print(
            f"wave {wave:2}:", ", ".join(f"{value:.1f} {name}" for name, value in figures.items() if name != "seconds")
        )
    network, scoring, both = (
        per_token(16, *delays)["seconds"] / DELAY for delays in ((DELAY, 0), (0, DELAY), (DELAY, DELAY))
    )
    print(
        f"wave 16, time in round trips of {DELAY * 1000:.0f} ms: slow network {network:.2f}, slow scorer {scoring:.2f}"
    )
    print(f"both slow: {both:.2f} (the larger is {max(network, scoring):.2f}, the sum {network + scoring:.2f})")


if __name__ == "__main__":
    main()
