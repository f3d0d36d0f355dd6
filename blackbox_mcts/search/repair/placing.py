"""Chooses the point of a draft at which to write something that is missing."""

import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from blackbox_mcts.provider import Step, Token
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.forcing import REST_OF_A_WORD, back_to, forced, spelt
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.repair.openers import Points
from blackbox_mcts.text.words import case_that_avoids
from blackbox_mcts.violation import Missing, Place, Reword

# All in nats.
_COST_OF_A_TOKEN = 0.02  # For each that is thrown away: a long reply loses little unless an early point fits well.
_COST_OF_A_TURN = 2.0  # For being early or late by the whole share of the text that one missing part has.
_COST_OF_LOSING = 4.0  # For a point before something required that the text already has.
_COST_OF_CROWDING = 0.7  # For each token that the missing parts are short of.

_UNTIMED = Place.START, Place.AFTER_A_WORD  # Their own fit says how early they belong.
_MOST_PARTS = 16
_MOST_TRIES = 64  # Options that turn out to break a rule.


@dataclass(frozen=True)
class Placement:
    stem: Prefix  # What is kept of the draft.
    prefix: Prefix
    missing: Missing


class _Option(NamedTuple):
    merit: float
    fit: float
    token: Prefix  # That it replaces.
    text: str
    steps: list[Step]
    missing: Missing


def outstanding(missing: Sequence[Missing]) -> int:
    return sum(part.count for part in missing if part.is_spread)


def shares(missing: Sequence[Missing]) -> int:
    """The stretches of text that they take. A break is no content, so another stretch follows the last."""
    return max(1, outstanding(missing) + any(part.place is Place.LINE and part.opener[-1] == "\n" for part in missing))


async def placements(
    model: Model,
    checks: Checks,
    draft: Prefix,
    missing: Sequence[Missing],
    *,
    floor: int,
    count: int,
    length: int | None = None,
    tried: Collection[bytes] = (),
) -> list[Placement]:
    """The `count` best of: a start of `draft` that has `floor` tokens or more, and then an opener of one of `missing`.

    Several missing parts share out the rest of a text that is expected to have `length` tokens.
    """
    tokens = [token for token in back_to(draft, floor) if token.parent and token.parent.characters <= draft.characters]
    stems = [token.ancestor(token.size - 1) for token in tokens]
    lacking = outstanding(checks.missing(draft))
    # Going back further than so many tokens loses something that the draft already has.
    safe = bisect.bisect(stems, False, key=lambda stem: outstanding(checks.missing(stem)) > lacking)
    since = stems[safe - 1].size if safe else draft.size
    turn = max(1, ((length or draft.size) - since) / shares(missing))
    needed = sum(part.count * part.tokens for part in missing)
    case = case_that_avoids(checks.hints(draft, is_a_retry=True).avoid) or str
    points, options = Points(draft), list[_Option]()
    for back, (token, stem) in enumerate(zip(tokens, stems, strict=True)):
        lateness = (stem.size - since - turn) / turn
        cost = _COST_OF_A_TURN * abs(lateness) + _COST_OF_A_TOKEN * back + (_COST_OF_LOSING if back >= safe else 0)
        cost += _COST_OF_CROWDING * max(0, needed - checks.builder.room(stem))
        for part in missing[:_MOST_PARTS]:
            for opener in points.openers(part, token):
                text = checks.builder.opening(stem, case(opener.text))
                steps = await spelt(model, text, token.step.top) if text else []
                listed = steps[0].logprob if steps and opener.is_a_guess else None
                fit = opener.fit if listed is None else listed
                rest = REST_OF_A_WORD * len(steps[1:]) if part.place is Place.WORD else 0
                merit = fit + rest - (0 if part.place in _UNTIMED else cost)
                options.append(_Option(merit, fit, token, text, steps, part))
    found: dict[bytes, Placement] = {}
    for option in sorted(options, key=lambda option: -option.merit)[: len(tried) + _MOST_TRIES]:
        longer = _written(checks, option)
        if longer and longer.digest not in tried:
            found[longer.digest] = Placement(option.token.ancestor(option.token.size - 1), longer, option.missing)
            # Only for a word does what follows tell how well it fits.
            if len(found) == count or option.missing.place is not Place.WORD:
                break
    return list(found.values())


def _written(checks: Checks, option: _Option) -> Prefix | None:
    """The option's text in place of its token, unless that breaks a rule or does not fit."""
    token, text, steps = option.token, option.text, option.steps
    assert token.parent
    longer = forced(checks, token.parent, steps, option.fit)
    if longer is None or not longer.text.rstrip().upper().endswith(text.strip().upper()):
        return None
    if_ended = checks.fault(longer.but(finish="stop"))  # A word may count against a limit only once it is whole.
    if if_ended and isinstance(if_ended.repair, Reword):
        return None
    if not option.missing.ends_the_text or longer.finish:
        return longer
    ended = checks.builder.append(longer, Step(Token(b"", eos=True), top=None if steps else token.step.top), guess=0.0)
    return ended and ended.but(head=ended.text.rstrip(), tail="", finish="stop")
