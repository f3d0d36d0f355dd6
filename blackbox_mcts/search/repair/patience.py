"""Decides when to give up on a text."""

import math
from collections import Counter

from blackbox_mcts.search.fault import Fault
from blackbox_mcts.text.words import fold
from blackbox_mcts.violation import Insert, Rewind, Reword, Shorten

# Repairs in a row that bring the text no further. Other kinds get the draft's own number of retries.
_TO_PLACE_OR_ENFORCE = 12
_TO_REWORD = 48  # Each strikes other words, as under a long list of bans.
_TO_REACH_A_SCORE = 12  # At one sentence. A score gives no reason to tell the model, so only chance helps.

_MORE_FOR_WORDING = 2  # Such a draft is hung up early, and so costs less than a retry.
_FRUITLESS_REPLIES = 8  # Whole replies' worth of tokens, whatever the repair.
_A_CLAUSE = 30  # Characters. If the same words come back within so many, the text has not got past them.
_NEARLY_CERTAIN = math.log(0.9)


class Patience:
    def __init__(self, retries: int, max_tokens: int, *, continues: bool) -> None:
        self._retries, self._most_faults, self._continues = retries, 2 * max_tokens + _TO_REWORD, continues
        self.faults = 0
        self._fewest_missing = math.inf
        self._furthest = -1  # The start of a violation, since something was last inserted.
        self._fruitless = Counter[bool]()  # By whether the repair inserts.
        self._spent_at_progress = 0.0
        self._struck_at: dict[str, int] = {}
        self._comebacks = Counter[str]()
        self._last_text, self._repeats = "", 0

    def is_used_up(self, fault: Fault, *, missing: int, spent: float, reply: float) -> bool:
        """Counts the fault. `spent` is the bill so far, and `reply` that of one whole reply."""
        self.faults += 1
        inserts = isinstance(fault.repair, Insert)
        if self._is_progress(fault, missing):
            self._fruitless[inserts], self._spent_at_progress = 0, spent
        self._fruitless[inserts] += 1
        return (
            self._fruitless[inserts] > self._most_fruitless(fault)
            or spent - self._spent_at_progress >= _FRUITLESS_REPLIES * reply
            or self.faults > self._most_faults
            or self._insists(fault)
            or self._says_the_same(fault)
        )

    def _is_progress(self, fault: Fault, missing: int) -> bool:
        if not self._continues:  # Every draft starts again.
            return False
        if isinstance(fault.repair, Insert):
            is_progress, self._furthest = missing < self._fewest_missing, -1
            self._fewest_missing = min(self._fewest_missing, missing)
            return is_progress
        if not (fault.sentence or isinstance(fault.repair, Reword | Rewind) or fault.violation.end):
            return False
        if fault.sentence is None and fault.constraint and fault.constraint.asked_after == "reply":
            return False  # A later fault in a whole reply is no nearer to none.
        start = fault.sentence[0] if fault.sentence else fault.start
        is_progress, self._furthest = start > self._furthest, max(self._furthest, start)
        return is_progress

    def _most_fruitless(self, fault: Fault) -> int:
        match fault.repair:
            case Reword():
                return _TO_REWORD
            case Insert() | Rewind(in_place=True) if self._continues:
                return _TO_PLACE_OR_ENFORCE
        return self._retries if fault.score is None else max(self._retries, _TO_REACH_A_SCORE)

    def _insists(self, fault: Fault) -> bool:
        """Whether the model keeps coming back to the words that were struck."""
        words = fold(fault.text)
        if not isinstance(fault.repair, Reword) or fault.violation.end is None or len(words) < 2:
            return False
        if self._continues and fault.start >= self._struck_at.get(words, -_A_CLAUSE) + _A_CLAUSE:
            self._struck_at[words], self._comebacks[words] = fault.start, 0
        self._comebacks[words] += 1
        return self._comebacks[words] > self._retries + _MORE_FOR_WORDING

    def _says_the_same(self, fault: Fault) -> bool:
        """Whether whole new replies keep coming out alike. A model that was not certain may yet say another."""
        prefix = fault.prefix
        # A reply that stays too long is cut, and not given up.
        is_a_new_reply = (prefix.note is not None or not self._continues) and not isinstance(fault.repair, Shorten)
        self._repeats = self._repeats + 1 if is_a_new_reply and prefix.text == self._last_text else 0
        self._last_text = prefix.text
        if not prefix.logprob_is_exact:
            return self._repeats >= 4
        return self._repeats >= 2 and prefix.logprob >= _NEARLY_CERTAIN
