"""Finds promising words in the top lists that came free with the samples.

A sample shows one token at each position, and its top list twenty more. Scoring every such text would be slow. Scoring
each word once, on its own, is cheap, and says which few branches are worth a real look.
"""

import functools
import statistics
from collections.abc import Iterable, Mapping

from blackbox_mcts.provider import Token, by_likelihood
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.grower import Fork
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.span_tree import log_odds

_LIST_SIZE = 20
_LEAST_LOGPROB = -6.5  # Below this a word would not read naturally.
_SHORTEST_WORD = 4  # Letters. Shorter words seldom say anything on their own.
_LIKELIHOOD_WEIGHT = 0.3


class WordScreen:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._merits: dict[bytes, float] = {}

    async def branches(self, forks: Iterable[Fork], count: int, *, new_words: int) -> list[tuple[Prefix, Prefix]]:
        """Up to `count` forks' prefixes, each also with a word added. At most `new_words` more words are scored."""
        options = [
            (logprob, token, fork.prefix)
            for fork in sorted(forks, key=lambda fork: fork.prefix.digest)  # Not in the order that they arrived.
            for token, logprob in _likeliest(fork.top.logprobs)
            if logprob > _LEAST_LOGPROB and _is_word(token.data)
        ]
        options.sort(key=lambda option: (-option[0], option[1].data))
        unknown = {token.data: token for _, token, _ in options if token.data not in self._merits}
        await self._screen(list(unknown.values())[:new_words])
        ordinary = statistics.median(self._merits.values() or [0])
        options = [option for option in options if self._merits.get(option[1].data, ordinary) > ordinary]
        options.sort(key=lambda option: -(self._merits[option[1].data] + _LIKELIHOOD_WEIGHT * option[0]))

        rules, repetition = self._evaluator.rules, self._evaluator.repetition
        found: dict[bytes, tuple[Prefix, Prefix]] = {}
        for logprob, token, prefix in options:
            if len(found) < count and token.data not in found and token.text not in prefix.text:
                longer = rules.extend(prefix, token, logprob)
                if longer and not repetition.ends_in_repeat(longer):
                    found[token.data] = prefix, longer
        return list(found.values())

    async def _screen(self, words: list[Token]) -> None:
        alone = {word: self._evaluator.rules.append(Prefix(), word, None) for word in words}
        usable = {word: prefix for word, prefix in alone.items() if prefix and not prefix.finish}
        for word, score in zip(usable, await self._evaluator.panel.reread(list(usable.values())), strict=True):
            self._merits[word.data] = 0.0 if score is None else log_odds(score)


def _likeliest(logprobs: Mapping[Token, float]) -> Iterable[tuple[Token, float]]:
    return logprobs.items() if len(logprobs) <= _LIST_SIZE else by_likelihood(logprobs)[:_LIST_SIZE]


@functools.lru_cache(maxsize=2**14)
def _is_word(data: bytes) -> bool:
    text = data.decode(errors="replace")
    return text.startswith(" ") and len(text) > _SHORTEST_WORD and text[1:].isalpha()
