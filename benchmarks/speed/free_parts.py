"""A model and a scorer that cost next to nothing, so that a benchmark measures the engine."""

import itertools
import math
import random
import string

from blackbox_mcts import LogitProvider, Scorer, Span, Step, TopTokens

_rng = random.Random(0)
WORDS = sorted({" " + "".join(_rng.choices(string.ascii_lowercase, k=_rng.randint(2, 7))) for _ in range(1000)})
LOGPROBS = [math.log(0.25 / rank) for rank in range(1, 21)]
NEXT = {word: dict(zip(_rng.sample(WORDS, len(LOGPROBS)), LOGPROBS, strict=True)) for word in WORDS}
_CUMULATIVE = list(itertools.accumulate(map(math.exp, LOGPROBS)))


def walk(word, length, rng):
    """Each word that follows, and the word before it."""
    for _ in range(length):
        word, before = rng.choices(list(NEXT[word]), cum_weights=_CUMULATIVE)[0], word
        yield word, before


class FreeModel(LogitProvider):
    """The next word depends on the last alone."""

    def __init__(self):
        self.tops = {word: TopTokens.from_strings(listed) for word, listed in NEXT.items()}
        self.tokens = {token.text: token for top in self.tops.values() for token in top.logprobs}

    async def next_tokens(self, query):
        return self.tops[_last_word(query)]

    async def sample(self, query, how):
        rng = random.Random(how.seed)
        walks = (walk(_last_word(query), how.length, rng) for _ in range(how.n))
        return [Span(tuple(itertools.starmap(self._step, own))) for own in walks]

    def _step(self, word, before):
        return Step(self.tokens[word], logprob=NEXT[before][word], top=self.tops[before])


class Reciter(LogitProvider):
    """Says these tokens, and ends."""

    def __init__(self, tokens):
        tops = [TopTokens.from_strings({token: 0.0}) for token in [*tokens, ""]]
        self._steps = [Step(next(iter(top.logprobs)), logprob=0.0, top=top) for top in tops]

    async def next_tokens(self, query):
        return self._steps[len(query.tokens)].top

    async def sample(self, query, how):
        return [Span(tuple(self._steps[len(query.tokens) :][: how.length]))] * how.n


class FreeScorer(Scorer):
    async def score(self, candidates):
        return [(1 + candidate.text[-24:].count("e")) / 8 % 1 for candidate in candidates]


def _last_word(query):
    return query.tokens[-1].text if query.tokens else WORDS[0]
