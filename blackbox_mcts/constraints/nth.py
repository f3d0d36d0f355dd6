"""A rule for one part of a text."""

from collections.abc import Sequence
from dataclasses import replace

from blackbox_mcts.constraints.base import Rule, as_constraint
from blackbox_mcts.constraints.count import MAX_COUNT, Count, checked_unit
from blackbox_mcts.constraints.debt import Debt, Overdue
from blackbox_mcts.errors import InputError, require_count
from blackbox_mcts.scorer import Candidate, Scorer, Violation, is_hard, terms_of, violation_from
from blackbox_mcts.text.units import UNITS

_BREAKS = {"words": "", "sentences": "", "lines": "\n", "paragraphs": "\n\n", "bullets": "\n"}
_DEEPEST = 8


class Nth(Rule):
    """Word, sentence, line, paragraph or bullet number `n`, counted from 1, must be there and must meet `rule`."""

    def __init__(self, unit: str, n: int, rule: Scorer) -> None:
        require_count("n", n, most=MAX_COUNT)
        if not isinstance(rule, Scorer) or not all(is_hard(each) for each, _ in terms_of(rule)):
            raise InputError(f"Nth cannot use {rule!r:.60}; pass a hard constraint, such as StartsWith('However').")
        self.unit, self.n = checked_unit(unit, list(UNITS)), n
        self.enough = Count(self.unit, at_least=n)
        self.rules = [as_constraint(each) for each, _ in terms_of(rule)]
        self._depth: int = 1 + max((each._depth for each in self.rules if isinstance(each, Nth)), default=0)
        if self._depth > _DEEPEST:
            raise InputError(f"Nth is nested more than {_DEEPEST} deep; flatten it.")

    @property
    def name(self) -> str:
        return f"{self.unit.removesuffix('s')} {self.n}"

    @property
    def identity(self) -> str:
        return f"{self.name} {[each.identity for each in self.rules]}"

    @property
    def wish(self) -> str:
        return f"{' and '.join(each.wish for each in self.rules)} in {self.name}"

    @property
    def dictated(self) -> Sequence[str]:
        return [text for each in self.rules for text in each.dictated]

    @property
    def least_tokens(self) -> int:
        return self.n - 1 + max(1, *(each.least_tokens for each in self.rules))

    def violation(self, candidate: Candidate, /) -> Violation | None:
        start, part = self._part(candidate)
        if part is None:
            return self.enough.violation(candidate)
        found = [(own, rule) for rule in self.rules if (own := violation_from(rule, part))]
        due = (pair for pair in found if part.finished or pair[0].start < len(part.text))
        own, rule = min(due, key=lambda pair: pair[0].start, default=(None, self))
        if own is None:
            return None
        if own.start == len(part.text) and not isinstance(own, Overdue):
            own = Overdue(own.start, reason=own.reason, debts=tuple(rule.debts(part)))
        if isinstance(own, Overdue):
            own = replace(own, debts=tuple(self._within(debt, start, part) for debt in own.debts))
        return replace(own, start=start + own.start)

    def debts(self, candidate: Candidate, /) -> Sequence[Debt]:
        start, part = self._part(candidate)
        if part is None:
            return self.enough.debts(candidate)
        return [self._within(debt, start, part) for rule in self.rules for debt in rule.debts(part)]

    def _part(self, candidate: Candidate) -> tuple[int, Candidate | None]:
        """A part is finished once the next has begun."""
        spans = self.enough.spans(candidate.text)[self.n - 1 : self.n + 1]
        if not spans:
            return 0, None
        (start, end), finished = spans[0], candidate.finished or len(spans) > 1
        if self.unit == "bullets":
            start = end - len(candidate.text[start + 1 : end].lstrip())
        return start, replace(candidate, text=candidate.text[start:end], chat=True, finished=finished, settled=0)

    def _within(self, debt: Debt, start: int, part: Candidate) -> Debt:
        """What would end the text ends the part."""
        end = start + (len(part.text) if debt.end is None else debt.end)
        opener = debt.opener + _BREAKS[self.unit] * debt.ends_the_text
        return replace(debt, start=start + debt.start, end=end, opener=opener, ends_the_text=False)
