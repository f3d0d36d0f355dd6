"""The legal ways on from a prefix, for a search that goes a token at a time."""

from collections.abc import Mapping
from dataclasses import dataclass

from blackbox_mcts.provider import Step, Token, TopTokens, by_likelihood
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.edits import value
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.forcing import forced, spelt
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.search.repair.placing import placements
from blackbox_mcts.search.repair.shorten import cut_to_fit
from blackbox_mcts.violation import Block, Insert, Replace, Reword, Shorten


@dataclass(frozen=True, kw_only=True)
class Move:
    """A way on from a prefix."""

    to: Prefix
    logprob: float  # The method's prior, which need not be the model's own value.


async def moves_from(
    model: Model, checks: Checks, prefix: Prefix, top: TopTokens, priors: Mapping[Token, float]
) -> list[Move]:
    ranked = [(token, prior) for token, prior in by_likelihood(priors) if token.data or token.eos]
    steps = [(Step(token, logprob=top.logprobs[token], top=top), prior) for token, prior in ranked]
    moves = [Move(to=longer, logprob=prior) for step, prior in steps if (longer := checks.extend(prefix, step))]
    if not prefix.is_held:
        moves = [move for move in moves if not move.to.is_held or _is_worth_finishing(checks, move.to)]
    if steps and (not moves or moves[0].to.token != ranked[0][0]):
        favourite = checks.advance(prefix, steps[0][0])
        if isinstance(favourite, Fault) and (only := await _in_place_of(model, checks, favourite, prefix)) is not None:
            return only
    if any(move.to.text != prefix.text or move.to.finish or move.to.opening != prefix.opening for move in moves):
        return moves  # Half characters alone may lead nowhere.
    for text in checks.suggestions(prefix):
        if longer := forced(checks, prefix, await spelt(model, text, top), TYPICAL_LOGPROB):
            moves.append(Move(to=longer, logprob=longer.logprob - prefix.logprob))
    return sorted(moves, key=lambda move: -move.logprob)


def _is_worth_finishing(checks: Checks, held: Prefix) -> bool:
    """A wrong value that the model is not sure of is only a token to pass over."""
    fault = checks.fault(held)
    return fault is None or not isinstance(fault.repair, Replace) or value.is_sure_of(fault)


async def _in_place_of(model: Model, checks: Checks, fault: Fault, prefix: Prefix) -> list[Move] | None:
    """The moves that are left when the likeliest token has `fault`. None if the other tokens will do."""
    match fault.repair:
        case Reword() if fault.start < prefix.characters:
            return []  # The model wanted the banned words. Any other way on would only respell them.
        case Block() | Replace() if isinstance(fault.repair, Block) or prefix.is_held or value.is_sure_of(fault):
            # Any other token would pass for the model's answer. The line ends here, and is repaired if it wins.
            return [
                Move(to=fault.prefix.but(finish="dead_end", cause=fault.reason, failed=fault.constraint), logprob=0.0)
            ]
        case Shorten() if cut := await cut_to_fit(model, checks, fault, floor=0):
            return [Move(to=cut, logprob=0.0)]
        case Insert(missing=missing) if missing:
            found = await placements(model, checks, fault.prefix, missing, floor=0, count=1)
            return [Move(to=placed.prefix, logprob=0.0) for placed in found] or None
    return None
