"""Makes a reply longer in its body.

A model that is made to go on after its closing words adds a few more of them at each request, and then strays.
"""

import re
from collections.abc import Collection

from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.forcing import forced, spelt
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.text import english
from blackbox_mcts.violation import Place

_LEAST_SHORTFALL = 40  # Tokens. For less, another paragraph could overshoot an upper limit.
_LONGEST_CLOSING = 600  # Characters.


async def before_the_closing(
    model: Model, checks: Checks, draft: Prefix, *, floor: int, tried: Collection[bytes]
) -> list[Prefix]:
    """The start of a new paragraph in place of the closing ones, if the draft has such and is much too short."""
    shortfall = sum(part.count * part.tokens for part in checks.missing(draft) if part.place is Place.MORE)
    if draft.finish != "eos" or shortfall < _LEAST_SHORTFALL or not (token := _start_of_the_closing(draft, floor)):
        return []
    assert token.parent
    said = draft.text.lower()
    for opener in sorted(english.FURTHER_POINTS, key=lambda opener: said.count(opener.lower())):
        longer = forced(checks, token.parent, await spelt(model, opener, token.step.top), TYPICAL_LOGPROB)
        if longer and not longer.finish and longer.digest not in tried:
            return [longer]
    return []


def _start_of_the_closing(draft: Prefix, floor: int) -> Prefix | None:
    """Its first token."""
    text = draft.text
    earliest = max(len(text) // 2, len(text) - _LONGEST_CLOSING)
    for found in re.compile(r"\n\n(?=\S)").finditer(text, earliest):
        token = draft.token_at(found.end())
        is_whole = token.parent and token.parent.characters == found.end() and not token.is_edited
        if is_whole and token.size > floor and english.BEGINS_A_CLOSING.match(text, found.end()):
            return token
    return None
