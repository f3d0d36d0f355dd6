"""Writes the opening of what is missing, and stops a later draft that is too far along to fit the rest.

With 3 keywords missing and 90 tokens to go, one is due every 30.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.repair.placing import Placement, outstanding, placements, shares
from blackbox_mcts.search.repetition import start_of_a_loop
from blackbox_mcts.text.units import has_words
from blackbox_mcts.text.words import is_inside_a_word
from blackbox_mcts.violation import Insert, Missing, Place, Violation

_TOKENS_TO_CLOSE = 10


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The plan for the text after one placement."""

    start: Prefix
    missing: Missing  # What was placed.
    lacking: int  # How many parts were missing before that.
    allowed: Mapping[int, int]  # How many may still be missing, at these sizes.

    def way_on(self, checks: Checks, prefix: Prefix) -> Prefix:
        """`prefix`, unless it makes our word part of another, as a model does where it does not fit: `hair-trigger`."""

        def is_joined(longer: Prefix) -> bool:
            is_lost = (
                is_inside_a_word(longer.text, self.start.characters)
                and outstanding(checks.missing(longer)) >= self.lacking
            )
            return is_lost or longer.piece.startswith("-")

        is_a_word = self.missing.place is Place.WORD and self.missing.opener[-1:].isalnum() and not self.missing.closer
        if not (is_a_word and prefix.size == self.start.size + 1 and prefix.step.top and is_joined(prefix)):
            return prefix
        top = prefix.step.top
        others = (
            checks.extend(self.start, Step(token, logprob=value, top=top))
            for token, value in by_likelihood(top.logprobs)
        )
        return next((other for other in others if other and other.piece and not is_joined(other)), prefix)

    def fault(self, checks: Checks, prefix: Prefix) -> Fault | None:
        if prefix.size not in self.allowed or outstanding(checks.missing(prefix)) <= self.allowed[prefix.size]:
            return None
        if not (if_ended := checks.fault(prefix.but(finish="stop"))):
            return None
        overdue = Violation(prefix.characters, reason=if_ended.violation.reason)
        return Fault(prefix, overdue, if_ended.constraint, Insert())


class Inserter:
    """For one text."""

    def __init__(self, model: Model, checks: Checks) -> None:
        self._model, self._checks = model, checks
        self._schedules: dict[bytes, Schedule] = {}
        self._length = 0  # In tokens: how long the model would have its reply, as far as the rules let it.

    def schedule_of(self, prefix: Prefix) -> Schedule | None:
        lineage = prefix.lineage() if self._schedules else ()
        return next((self._schedules[start.digest] for start in lineage if start.digest in self._schedules), None)

    async def ways(self, fault: Fault, *, floor: int, count: int, tried: Collection[bytes]) -> list[Prefix]:
        """Starts of the draft, each with a missing part after it. With none, the text had better just go on."""
        if fault.prefix.size <= floor:
            return []
        draft = self._without_a_loop(fault.prefix, floor)
        missing = self._checks.missing(draft)
        if draft is not fault.prefix and self._checks.is_too_short(draft):
            return [draft.but(finish=None)]
        if draft.finish:
            self._length = self._expected_length(draft, missing)
        for group in self._by_urgency(fault, draft, missing):
            length = self._length if group[0].is_spread and group[0].end is None else None
            found = await placements(
                self._model, self._checks, draft, group, floor=floor, count=count, length=length, tried=tried
            )
            if found:
                self._schedules.update((placed.prefix.digest, self._schedule(placed)) for placed in found)
                return [placed.prefix for placed in found]
        return []

    def _by_urgency(self, fault: Fault, draft: Prefix, missing: Sequence[Missing]) -> Iterator[Sequence[Missing]]:
        if isinstance(fault.repair, Insert) and fault.repair.missing:
            yield fault.repair.missing
            return
        schedule = self.schedule_of(draft)
        if schedule and schedule.missing.is_spread and outstanding(missing) >= schedule.lacking:
            start = schedule.start.characters
            if not has_words(draft.text[start:]):
                return
            if schedule.missing.closer:
                end = start + len(draft.text[start:].partition("\n")[0])
                yield [Missing(place=Place.AFTER_A_WORD, opener=schedule.missing.closer, start=start, end=end)]
        spread = [part for part in missing if part.is_spread]
        must_go_on = draft.finish == "eos" and any(part.place is Place.MORE for part in missing)
        if first := [part for part in missing if part.place in (Place.START, Place.EXACT)]:
            yield first
        if spread and not (must_go_on and self._length > draft.size * outstanding(missing)):
            yield spread
        if missing and all(part.place is Place.AFTER_A_SENTENCE for part in missing):
            yield missing

    def _expected_length(self, draft: Prefix, missing: Sequence[Missing]) -> int:
        """A text that ran into a limit has to leave room for the last missing part."""
        more = sum(part.count * part.tokens for part in missing if part.place is Place.MORE)
        last = 0 if draft.finish == "eos" else max((part.tokens for part in missing), default=0)
        return draft.size + min(more, self._checks.builder.room(draft)) - min(last, draft.length // 2)

    def _schedule(self, placed: Placement) -> Schedule:
        start, part = placed.prefix, placed.missing
        missing = self._checks.missing(start)
        before = outstanding(self._checks.missing(placed.stem))
        is_open = part.is_spread and outstanding(missing) >= before > 0  # It counts only once the model has filled it.
        left = outstanding(missing) - is_open
        least = max((other.tokens for other in missing if other.is_spread), default=1)
        turn = max(
            (self._length - start.size) / max(1, shares(missing) - is_open),
            min(least, self._checks.builder.room(start) / (left + 1)),
            1,
        )
        allowed = {start.size + round(turn * placed_since): left - placed_since for placed_since in range(1, left)}
        if part.closer:
            closing = start.size + _TOKENS_TO_CLOSE
            allowed = {size: most for size, most in allowed.items() if size > closing} | {closing: left}
        return Schedule(start=start, missing=part, lacking=before, allowed=allowed)

    def _without_a_loop(self, draft: Prefix, floor: int) -> Prefix:
        """A draft that ran out of tokens by repeating itself has nothing to offer after that."""
        start = start_of_a_loop(draft.text) if draft.finish == "length" else None
        last = draft if start is None else draft.token_at(start)
        is_enough = last.size > floor and (self._checks.is_too_short(draft) or not self._checks.is_too_short(last))
        return last.but(finish=draft.finish) if last is not draft and is_enough else draft
