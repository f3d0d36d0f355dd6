"""Adds text of our own, or of the top list's, to a prefix."""

from collections.abc import Iterator
from itertools import takewhile

from blackbox_mcts.provider import Step, Token, TopTokens, by_likelihood
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix

REST_OF_A_WORD = -0.5  # In nats, for each token after the first.

_LEAST_ENDING = -7.0
_LIKELY_ENDING = -2.0
_TOKENS_FOR_AN_ENDING = 64  # How far back one is looked for.


def offered_endings(checks: Checks, prefix: Prefix, floor: int) -> Iterator[Prefix]:
    """Shorter texts that meet the constraints with a token that the model offered, longest first."""
    for place in back_to(prefix, max(floor, prefix.size - _TOKENS_FOR_AN_ENDING)):
        top, stem = place.step.top, place.parent
        for token, logprob in by_likelihood(top.logprobs) if top else ():
            longer = stem and logprob > _LEAST_ENDING and checks.extend(stem, Step(token, logprob=logprob, top=top))
            if longer and checks.are_met(longer):
                yield longer


def or_the_end(checks: Checks, prefix: Prefix, step: Step) -> Step:
    """For a model that was kept from ending: `step`, or the end that it offered there if that is due.

    A token with no text is a mark of the chat template. After it the model would write another turn.
    """
    listed = by_likelihood(step.top.logprobs if step.top else {})
    end = next((Step(token, logprob=value, top=step.top) for token, value in listed if token.eos), None)
    if not step.token.data and not step.token.eos:
        return end or Step(Token(b"", eos=True), top=step.top)
    return end if end and (end.logprob or 0) > _LIKELY_ENDING and not checks.is_too_short(prefix) else step


async def spelt(model: Model, text: str, top: TopTokens | None) -> list[Step]:
    """The steps that write `text`. The first has a value if `top` offers it."""
    first, *rest = await model.spell(text)
    listed = {token.data: (token, logprob) for token, logprob in top.logprobs.items()} if top else {}
    token, logprob = listed.get(text.encode()) or listed.get(first.data) or (first, None)
    others: list[Token] = [] if token.data == text.encode() else rest
    return [Step(token, logprob=logprob, top=top), *map(Step, others)]


def forced(checks: Checks, prefix: Prefix, steps: list[Step], guess: float) -> Prefix | None:
    """`prefix` with as many of `steps` as fit, or None if they break a rule."""
    longer: Prefix | None = prefix
    for step in steps:
        if longer and not longer.finish:
            longer = checks.extend(longer, step, guess=guess, forced=step.logprob is None)
        guess = REST_OF_A_WORD
    return longer


def back_to(prefix: Prefix, floor: int) -> Iterator[Prefix]:
    """The tokens after the first `floor` that another could take the place of, the last first."""
    tokens = takewhile(lambda token: token.size > max(floor, prefix.skipped), prefix.lineage())
    return (token for token in tokens if not token.is_edited)
