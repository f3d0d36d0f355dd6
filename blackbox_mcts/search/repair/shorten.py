"""The last resort for a reply that is too long."""

from collections.abc import Collection
from dataclasses import replace

from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.repair.placing import placements
from blackbox_mcts.violation import Missing, Place


async def cut_to_fit(
    model: Model, checks: Checks, fault: Fault, floor: int, tried: Collection[bytes] = ()
) -> Prefix | None:
    """The draft up to a whole sentence before the violation, if it has one."""
    ending = Missing(place=Place.AFTER_A_SENTENCE, end=fault.start, ends_the_text=True)
    for placed in await placements(model, checks, fault.prefix, [ending], floor=floor, count=1, tried=tried):
        cut = placed.prefix
        lost = replace(fault, violation=replace(fault.violation, start=min(cut.characters, fault.start)))
        return cut.but(struck=(*fault.prefix.struck, lost.record("cut")))
    return None
