"""Looks ahead once a draft has ended owing something: later drafts pay as they go, and are not left to end owing."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from blackbox_mcts.constraints.debt import Debt, Overdue, Place
from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.placing import Placement, outstanding, placements, shares
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.repetition import start_of_a_loop
from blackbox_mcts.search.rules import Fault, Rules
from blackbox_mcts.text.units import has_words
from blackbox_mcts.text.words import is_inside_a_word

_TOKENS_TO_CLOSE = 10


@dataclass(frozen=True, kw_only=True)
class Pace:
    """The plan for the text after one placement."""

    start: Prefix
    debt: Debt
    owed: int  # Before it.
    allowed: Mapping[int, int]  # How much may still be owed, at these sizes.

    def way_on(self, rules: Rules, prefix: Prefix) -> Prefix:
        """`prefix`, unless it makes our word part of another, as a model does where it does not fit: `hair-trigger`."""

        def is_joined(longer: Prefix) -> bool:
            is_lost = (
                is_inside_a_word(longer.text, self.start.characters) and outstanding(rules.debts(longer)) >= self.owed
            )
            return is_lost or longer.piece.startswith("-")

        is_a_word = self.debt.place is Place.WORD and self.debt.opener[-1:].isalnum() and not self.debt.closer
        if not (is_a_word and prefix.size == self.start.size + 1 and prefix.step.top and is_joined(prefix)):
            return prefix
        top = prefix.step.top
        others = (
            rules.extend(self.start, Step(token, logprob=value, top=top))
            for token, value in by_likelihood(top.logprobs)
        )
        return next((each for each in others if each and each.piece and not is_joined(each)), prefix)

    def fault(self, rules: Rules, prefix: Prefix) -> Fault | None:
        if prefix.size not in self.allowed or outstanding(rules.debts(prefix)) <= self.allowed[prefix.size]:
            return None
        owed = rules.fault(prefix.but(finish="stop"))
        return owed and Fault(prefix, Overdue(prefix.characters, reason=owed.violation.reason), owed.constraint)


class Pacer:
    """For one text."""

    def __init__(self, model: Model, rules: Rules) -> None:
        self._model, self._rules = model, rules
        self._paces: dict[bytes, Pace] = {}
        self._length = 0  # In tokens: how long the model would have its reply, as far as the rules let it.

    def pace_of(self, prefix: Prefix) -> Pace | None:
        lineage = prefix.lineage() if self._paces else ()
        return next((self._paces[each.digest] for each in lineage if each.digest in self._paces), None)

    async def ways(self, fault: Fault, *, floor: int, count: int, tried: Collection[bytes]) -> list[Prefix]:
        """Starts of the draft, each with something owed after it. With none, the text had better just go on."""
        draft = self._without_a_loop(fault.prefix, floor)
        debts = self._rules.debts(draft)
        if draft is not fault.prefix and self._is_too_short(draft):
            return [draft.but(finish=None)]
        if draft.finish:
            self._length = self._expected_length(draft, debts)
        for group in self._by_urgency(fault, draft, debts):
            length = self._length if group[0].is_spread and group[0].end is None else None
            found = await placements(
                self._model, self._rules, draft, group, floor=floor, count=count, length=length, tried=tried
            )
            if found:
                self._paces.update((each.prefix.digest, self._pace(each)) for each in found)
                return [each.prefix for each in found]
        return []

    def _by_urgency(self, fault: Fault, draft: Prefix, debts: Sequence[Debt]) -> Iterator[Sequence[Debt]]:
        if isinstance(fault.violation, Overdue) and fault.violation.debts:
            yield fault.violation.debts
            return
        pace = self.pace_of(draft)
        if pace and pace.debt.is_spread and outstanding(debts) >= pace.owed:
            start = pace.start.characters
            if not has_words(draft.text[start:]):
                return
            if pace.debt.closer:
                end = start + len(draft.text[start:].partition("\n")[0])
                yield [Debt(place=Place.AFTER_A_WORD, opener=pace.debt.closer, start=start, end=end)]
        spread = [debt for debt in debts if debt.is_spread]
        must_go_on = draft.finish == "eos" and any(debt.place is Place.MORE for debt in debts)
        if first := [debt for debt in debts if debt.place in (Place.START, Place.EXACT)]:
            yield first
        if spread and not (must_go_on and self._length > draft.size * outstanding(debts)):
            yield spread
        if debts and all(debt.place is Place.AFTER_A_SENTENCE for debt in debts):
            yield debts

    def _expected_length(self, draft: Prefix, debts: Sequence[Debt]) -> int:
        """A text that ran into a limit has to leave room for the last of its debts."""
        more = sum(debt.count * debt.tokens for debt in debts if debt.place is Place.MORE)
        last = max((debt.tokens for debt in debts), default=0) * (draft.finish != "eos")
        return draft.size + min(more, self._rules.room(draft)) - min(last, draft.length // 2)

    def _pace(self, placed: Placement) -> Pace:
        start, debt = placed.prefix, placed.debt
        debts = self._rules.debts(start)
        before = outstanding(self._rules.debts(placed.stem))
        is_open = debt.is_spread and outstanding(debts) >= before > 0  # It counts only once the model has filled it.
        left = outstanding(debts) - is_open
        least = max((each.tokens for each in debts if each.is_spread), default=1)
        turn = max(
            (self._length - start.size) / max(1, shares(debts) - is_open),
            min(least, self._rules.room(start) / (left + 1)),
            1,
        )
        allowed = {start.size + round(turn * paid): left - paid for paid in range(1, left)}
        if debt.closer:
            closing = start.size + _TOKENS_TO_CLOSE
            allowed = {size: most for size, most in allowed.items() if size > closing} | {closing: left}
        return Pace(start=start, debt=debt, owed=before, allowed=allowed)

    def _without_a_loop(self, draft: Prefix, floor: int) -> Prefix:
        """A draft that ran out of tokens by repeating itself has nothing to offer after that."""
        start = start_of_a_loop(draft.text) if draft.finish == "length" else None
        last = draft if start is None else draft.token_at(start)
        is_enough = last.size > floor and (self._is_too_short(draft) or not self._is_too_short(last))
        return last.but(finish=draft.finish) if last is not draft and is_enough else draft

    def _is_too_short(self, prefix: Prefix) -> bool:
        return any(debt.place is Place.MORE for debt in self._rules.debts(prefix))
