"""Where something that a text still owes would read most naturally."""

import bisect
import math
from collections.abc import Collection, Iterator
from itertools import takewhile

from blackbox_mcts.provider import Step, Token, TopTokens, by_likelihood
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.text.words import is_inside_a_word, is_unspaced

# All in nats.
_SHARE_OF_THE_TAIL = -6.0  # One ordinary word's share of the mass outside a top list.
_WITHOUT_A_LIST = -14.0
_REST_OF_A_WORD = -0.5  # For each further token.
_COST_OF_A_TOKEN = 0.02  # For each that is thrown away: a long reply loses little unless an early place fits well.
_COST_OF_LOSING_A_WORD = 4.0  # For a place before one that the text already has.
_COST_OF_CROWDING = 0.7  # For each token that the words still owed are short of.
_LEAST_ENDING = -7.0

_TOKENS_FOR_A_WORD = 5  # With the words that lead up to it.
_WORDS = 16
_TOKENS_FOR_AN_ENDING = 64  # How far back one is looked for.


async def placements(
    model: Model, rules: Rules, prefix: Prefix, *, floor: int, count: int, tried: Collection[bytes] = ()
) -> list[Prefix]:
    """The `count` best of: a start of `prefix` that has `floor` tokens or more, and a suggestion after it."""
    places = [each for each in _back_to(prefix, floor) if each.parent and each.parent.characters <= prefix.characters]
    stems = [each.parent for each in places if each.parent]
    if not stems:
        return []
    whole = next((each for each in (prefix, *stems) if each.text[-1:].strip()), prefix)
    words = [text for text in rules.suggestions(whole) if text.startswith(" ") or is_unspaced(text)][:_WORDS]
    owed = len(rules.suggestions(prefix))
    safe = bisect.bisect(stems, False, key=lambda stem: len(rules.suggestions(stem)) > owed)
    options = []
    for back, (place, stem) in enumerate(zip(places, stems, strict=True)):
        is_a_gap = stem.text[-1:].strip() and not is_inside_a_word(prefix.text, stem.characters)
        texts = rules.suggestions(stem)[:_WORDS] if back == 0 else words if is_a_gap else []
        crowding = max(0, _TOKENS_FOR_A_WORD * (len(words) + (back >= safe)) - rules.room(stem))
        cost = _COST_OF_A_TOKEN * back + _COST_OF_LOSING_A_WORD * (back >= safe) + _COST_OF_CROWDING * crowding
        top = place.step.top
        unlisted = _unlisted_logprob(top) if top and texts else _WITHOUT_A_LIST
        for text in texts:
            steps = await spelt(model, text, top)
            fit = unlisted if steps[0].logprob is None else steps[0].logprob
            options.append((fit + _REST_OF_A_WORD * len(steps[1:]) - cost, fit, stem, text, steps))
    found: dict[bytes, Prefix] = {}
    for _, fit, stem, text, steps in sorted(options, key=lambda option: -option[0]):
        longer = forced(rules, stem, steps, fit)
        if longer and longer.digest not in tried and longer.text.endswith(text.strip()):
            found[longer.digest] = longer
            if len(found) == count:
                break
    return list(found.values())


def offered_endings(rules: Rules, prefix: Prefix, floor: int) -> Iterator[Prefix]:
    """Shorter texts that meet the constraints with a token that the model offered, longest first."""
    for each in _back_to(prefix, max(floor, prefix.size - _TOKENS_FOR_AN_ENDING)):
        top, stem = each.step.top, each.parent
        for token, logprob in by_likelihood(top.logprobs) if top else ():
            longer = stem and logprob > _LEAST_ENDING and rules.extend(stem, Step(token, logprob=logprob, top=top))
            if longer and rules.are_met(longer):
                yield longer


async def spelt(model: Model, text: str, top: TopTokens | None) -> list[Step]:
    """The steps that write `text`. The first has a value if `top` offers it."""
    first, *rest = await model.spell(text)
    listed = {token.data: (token, logprob) for token, logprob in top.logprobs.items()} if top else {}
    token, logprob = listed.get(text.encode()) or listed.get(first.data) or (first, None)
    others: list[Token] = [] if token.data == text.encode() else rest
    return [Step(token, logprob=logprob, top=top), *map(Step, others)]


def forced(rules: Rules, prefix: Prefix, steps: list[Step], guess: float) -> Prefix | None:
    """`prefix` with as many of `steps` as fit, or None if they break a rule."""
    longer: Prefix | None = prefix
    for step in steps:
        if longer and not longer.finish:
            longer = rules.extend(longer, step, guess=guess, forced=step.logprob is None)
        guess = _REST_OF_A_WORD
    return longer


def _back_to(prefix: Prefix, floor: int) -> Iterator[Prefix]:
    return takewhile(lambda each: each.size > max(floor, prefix.skipped), prefix.lineage())


def _unlisted_logprob(top: TopTokens) -> float:
    """A word fits where much mass lies outside the list, and the list itself is one of content words."""
    masses = {token.text: math.exp(logprob) for token, logprob in top.logprobs.items()}
    words = [
        text for text in masses if text.startswith(" ") and len(text) > 3 and text[1:].isalpha() and text.islower()
    ]
    outside = max(1e-4, 1 - sum(masses.values()))
    return math.log(outside) + 2 * math.log((len(words) + 1) / (len(masses) + 1)) + _SHARE_OF_THE_TAIL
