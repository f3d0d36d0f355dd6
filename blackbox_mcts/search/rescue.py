"""The last resort of every method, for a text that misses a hard constraint."""

from dataclasses import replace
from itertools import islice

from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.prefix import Prefix

_CUTS = 256  # Tokens that may be taken back to make room for an ending.
_SUGGESTIONS_IN_A_ROW = 64


async def rescue(evaluator: Evaluator, failed: Prefix) -> Prefix | None:
    """First the constraints' own suggestions, which cost no request; then a bounded depth-first search."""
    stems = [each.parent for each in failed.lineage() if each.parent]
    if failed.finish in ("dead_end", "budget"):
        stems.insert(0, replace(failed, finish=None))
    for stem in islice(stems, _CUTS):
        if ended := await _end_with_suggestions(evaluator, stem):
            return ended
    return await _back_up(evaluator, stems[::-1], failed)


async def _end_with_suggestions(evaluator: Evaluator, prefix: Prefix) -> Prefix | None:
    for step in range(_SUGGESTIONS_IN_A_ROW):
        ended = prefix if prefix.finish else evaluator.rules.end(prefix)
        if step and evaluator.rules.are_met(ended):
            return ended
        moves = [] if prefix.finish else await evaluator.grower.suggested_moves(prefix)
        if not moves:
            break
        prefix = moves[0].to
    return None


async def _back_up(evaluator: Evaluator, stack: list[Prefix], failed: Prefix) -> Prefix | None:
    tried = {failed.digest, *(prefix.digest for prefix in stack)}
    for _ in range(2 * evaluator.rules.max_tokens + 64):
        if not stack or evaluator.model.exhausted:
            break
        top = await evaluator.model.top(stack[-1])
        moves = await evaluator.grower.moves(stack[-1], top, forbid_repeats=False) if top else []
        for move in moves:
            if move.to.finish and evaluator.rules.are_met(move.to):
                return move.to
        onward = next((move.to for move in moves if not move.to.finish and move.to.digest not in tried), None)
        if onward:
            tried.add(onward.digest)
            stack.append(onward)
        else:
            stack.pop()
    return None
