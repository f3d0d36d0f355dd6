"""Chooses the point of a draft at which to pay a debt."""

import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from blackbox_mcts.constraints.debt import Debt, Place
from blackbox_mcts.provider import Step, Token
from blackbox_mcts.search.forcing import REST_OF_A_WORD, back_to, forced, spelt
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.offers import Points
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.text.words import case_that_avoids

# All in nats.
_COST_OF_A_TOKEN = 0.02  # For each that is thrown away: a long reply loses little unless an early point fits well.
_COST_OF_A_TURN = 2.0  # For being early or late by the whole share of the text that one debt has.
_COST_OF_LOSING = 4.0  # For a point before something owed that the text already has.
_COST_OF_CROWDING = 0.7  # For each token that what is still owed is short of.

_UNTIMED = Place.START, Place.AFTER_A_WORD  # Their own fit says how early they belong.
_MOST_DEBTS = 16
_MOST_TRIES = 64  # Options that turn out to break a rule.


@dataclass(frozen=True)
class Placement:
    stem: Prefix  # What is kept of the draft.
    prefix: Prefix
    debt: Debt


def outstanding(debts: Sequence[Debt]) -> int:
    return sum(debt.count for debt in debts if debt.is_spread)


def shares(debts: Sequence[Debt]) -> int:
    """The stretches of text that they take. A break is no content, so another stretch follows the last."""
    return max(1, outstanding(debts) + any(debt.place is Place.LINE and debt.opener[-1] == "\n" for debt in debts))


async def placements(
    model: Model,
    rules: Rules,
    draft: Prefix,
    debts: Sequence[Debt],
    *,
    floor: int,
    count: int,
    length: int | None = None,
    tried: Collection[bytes] = (),
) -> list[Placement]:
    """The `count` best of: a start of `draft` that has `floor` tokens or more, and then an opener of one of `debts`.

    Several debts share out the rest of a text that is expected to have `length` tokens.
    """
    pairs = [
        (each, stem) for each in back_to(draft, floor) if (stem := each.parent) and stem.characters <= draft.characters
    ]
    owed = outstanding(rules.debts(draft))
    safe = bisect.bisect(pairs, False, key=lambda pair: outstanding(rules.debts(pair[1])) > owed)
    since = pairs[safe - 1][1].size if safe else draft.size
    turn = max(1, ((length or draft.size) - since) / shares(debts))
    needed = sum(debt.count * debt.tokens for debt in debts)
    case = case_that_avoids(rules.hints(draft, failed=True).avoid) or str
    points, options = Points(draft), []
    for back, (token, stem) in enumerate(pairs):
        lateness = (stem.size - since - turn) / turn
        cost = _COST_OF_A_TURN * abs(lateness) + _COST_OF_A_TOKEN * back + _COST_OF_LOSING * (back >= safe)
        cost += _COST_OF_CROWDING * max(0, needed - rules.room(stem))
        for debt in debts[:_MOST_DEBTS]:
            for offer in points.offers(debt, token):
                text = rules.opening(stem, case(offer.text))
                steps = await spelt(model, text, token.step.top) if text else []
                listed = steps[0].logprob if steps and offer.is_a_guess else None
                fit = offer.fit if listed is None else listed
                rest = REST_OF_A_WORD * len(steps[1:]) * (debt.place is Place.WORD)
                options.append((fit + rest - cost * (debt.place not in _UNTIMED), fit, token, text, steps, debt))
    found: dict[bytes, Placement] = {}
    for _, fit, token, text, steps, debt in sorted(options, key=lambda option: -option[0])[: len(tried) + _MOST_TRIES]:
        longer = _written(rules, token, text, steps, fit, ends=debt.ends_the_text)
        if longer and longer.digest not in tried:
            found[longer.digest] = Placement(token.ancestor(token.size - 1), longer, debt)
            if len(found) == count or debt.place is not Place.WORD:  # Only for a word does what follows tell the fit.
                break
    return list(found.values())


def _written(rules: Rules, token: Prefix, text: str, steps: list[Step], fit: float, *, ends: bool) -> Prefix | None:
    """`text` in place of `token`, unless that breaks a rule or does not fit."""
    assert token.parent
    longer = forced(rules, token.parent, steps, fit)
    if longer is None or not longer.text.rstrip().upper().endswith(text.strip().upper()):
        return None
    if not ends or longer.finish:
        return longer
    ended = rules.append(longer, Step(Token(b"", eos=True), top=None if steps else token.step.top), guess=0.0)
    return ended and ended.but(head=ended.text.rstrip(), tail="", finish="stop")
