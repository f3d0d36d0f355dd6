"""Finds promising words in the top lists that came free with the samples.

A sample shows one token at each position, and its top list twenty more. Scoring every such text would be slow. Scoring
each word once, on its own, is cheap, and says which few branches are worth a real look.
"""

import functools
import statistics
from collections.abc import Iterable, Mapping

from blackbox_mcts.methods.mcts.span_tree import Node, log_odds
from blackbox_mcts.provider import Step, Token, by_likelihood
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix

_LIST_SIZE = 20
_LEAST_LOGPROB = -6.5  # Below this a word would not read naturally.
_SAMPLED_ANYWAY = -3.0  # Likelier words come last: they turn up in the samples, and are mostly those of grammar.
_SHORTEST_WORD = 4  # Letters. Shorter words seldom say anything on their own.
_LIKELIHOOD_WEIGHT = 0.3


class WordScreen:
    def __init__(self, context: SearchContext) -> None:
        self._context = context
        self._merits: dict[bytes, float] = {}

    async def branches(
        self, sampled: Iterable[tuple[Node, Prefix]], count: int, *, new_words: int
    ) -> list[tuple[Node, Prefix]]:
        """Up to `count` of `sampled`, each with a word in place of its last token. It scores `new_words` at most."""
        forks = {
            each.parent.digest: (node, each.parent, each.step.top)
            for node, each in sampled
            if each.parent and each.step.top
        }
        options = [
            (logprob, token, node, stem, top)
            for node, stem, top in forks.values()
            for token, logprob in _likeliest(top.logprobs)
            if logprob > _LEAST_LOGPROB and _is_word(token.data)
        ]
        options.sort(key=lambda option: (option[0] >= _SAMPLED_ANYWAY, -option[0], option[1].data))
        unknown = {option[1].data: option[1] for option in options if option[1].data not in self._merits}
        await self._screen(list(unknown.values())[:new_words])
        ordinary = statistics.median(self._merits.values() or [0])
        options = [option for option in options if self._merits.get(option[1].data, ordinary) > ordinary]
        options.sort(key=lambda option: -(self._merits[option[1].data] + _LIKELIHOOD_WEIGHT * option[0]))

        found: dict[bytes, tuple[Node, Prefix]] = {}
        for logprob, token, node, stem, top in options:
            is_wanted = len(found) < count and token.data not in found and token.text not in stem.text
            if is_wanted and (longer := self._context.extend(stem, Step(token, logprob=logprob, top=top))):
                found[token.data] = node, longer
        return list(found.values())

    async def _screen(self, words: list[Token]) -> None:
        for word, score in zip(words, await self._context.reread([word.text for word in words]), strict=True):
            self._merits[word.data] = 0.0 if score is None else log_odds(score)


def _likeliest(logprobs: Mapping[Token, float]) -> Iterable[tuple[Token, float]]:
    return logprobs.items() if len(logprobs) <= _LIST_SIZE else by_likelihood(logprobs)[:_LIST_SIZE]


@functools.lru_cache(maxsize=2**14)
def _is_word(data: bytes) -> bool:
    text = data.decode(errors="replace")
    return text.startswith(" ") and len(text) > _SHORTEST_WORD and text[1:].isalpha()
