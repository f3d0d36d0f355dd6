"""The rows of a batch that the model was least sure of, which are the first to check by hand."""

import bisect
from dataclasses import dataclass

from blackbox_mcts.batch.journal import Record

_MOST_KEPT = 5
_AS_GOOD_AS_SURE = 0.995


@dataclass(frozen=True, kw_only=True)
class Doubt:
    row: int
    confidence: float
    pointer: str | None  # The least sure field of a JSON value. None for a label or a vote.
    satisfied: bool


class LeastConfident:
    def __init__(self) -> None:
        self.doubts: list[Doubt] = []  # The least confident first.

    def note(self, record: Record) -> None:
        doubt = _doubt_in(record)
        if doubt and doubt.confidence < _AS_GOOD_AS_SURE:
            bisect.insort(self.doubts, doubt, key=lambda kept: (kept.confidence, kept.row))
            del self.doubts[_MOST_KEPT:]


def _doubt_in(record: Record) -> Doubt | None:
    pointer = None
    if shares := record.get("probabilities"):
        # A scorer may have chosen another label than the likeliest.
        confidence = shares.get(str(record.get("value")), max(shares.values()))
    elif fields := record.get("confidence"):
        pointer = min(fields, key=lambda name: (fields[name], -len(name)))
        confidence = fields[pointer]
    else:
        return None
    return Doubt(row=record["row"], confidence=confidence, pointer=pointer, satisfied=record["satisfied"])
