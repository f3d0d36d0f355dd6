"""Where a word that a constraint still wants would read most naturally."""

import math
from collections.abc import Sequence

from blackbox_mcts.provider import Token, TopTokens
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.grower import Fork
from blackbox_mcts.search.prefix import Prefix

_SHARE_OF_THE_TAIL = -6.0  # The log of one ordinary word's share of the mass outside a top list.
_REST_OF_A_WORD = -0.5  # For each further token.
_WORDS = 16


async def insertions(
    evaluator: Evaluator, start: Prefix, forks: Sequence[Fork], count: int
) -> list[tuple[Prefix, Prefix]]:
    """The `count` likeliest of: a fork's prefix, and the same with a wanted word added."""
    words = [text for text in evaluator.grower.suggestions(start) if text.startswith(" ")][:_WORDS]
    spellings = {word: await evaluator.model.spell(word) for word in words}
    options = []
    for fork in sorted(forks, key=lambda fork: fork.prefix.digest):
        listed = {token.data: (token, logprob) for token, logprob in fork.top.logprobs.items()}
        guess = _unlisted_logprob(fork.top)
        for word, (first, *rest) in spellings.items():
            if fork.prefix.text[-1:].isspace() or word.casefold() in fork.prefix.text[len(start.text) :].casefold():
                continue
            token, logprob = listed.get(word.encode()) or listed.get(first.data) or (first, None)
            tokens: list[Token] = [token] if token.data == word.encode() else [token, *rest]
            options.append((guess if logprob is None else logprob, logprob, fork.prefix, tokens))
    found: dict[bytes, tuple[Prefix, Prefix]] = {}
    for worth, logprob, stem, (first, *rest) in sorted(options, key=lambda option: -option[0]):
        longer = evaluator.rules.extend(stem, first, logprob, guess=worth) if len(found) < count else None
        if longer := longer and evaluator.rules.extend_all(longer, rest, guess=_REST_OF_A_WORD):
            found[longer.digest] = stem, longer
    return list(found.values())


def _unlisted_logprob(top: TopTokens) -> float:
    """A word fits where much mass lies outside the list, and the list itself is one of content words."""
    masses = {token.text: math.exp(logprob) for token, logprob in top.logprobs.items()}
    words = [
        text for text in masses if text.startswith(" ") and len(text) > 3 and text[1:].isalpha() and text.islower()
    ]
    outside = max(1e-4, 1 - sum(masses.values()))
    return math.log(outside) + 2 * math.log((len(words) + 1) / (len(masses) + 1)) + _SHARE_OF_THE_TAIL
