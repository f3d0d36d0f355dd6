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
from rows import RESULTS, Rows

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

    rows = Rows(RESULTS / "token-search.jsonl")
    rows.all = []
    for wave, network, scoring in ((1, 0, 0), (16, 0, 0), (16, DELAY, 0), (16, 0, DELAY), (16, DELAY, DELAY)):
        figures = {name: round(value, 3) for name, value in per_token(wave, network, scoring).items()}
        rows.add({"wave": wave, "network_delay": network, "scorer_delay": scoring} | figures)
        print(rows.all[-1])


if __name__ == "__main__":
    main()
