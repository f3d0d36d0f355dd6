"""A rule for one part of a text."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

from blackbox_mcts.constraint import Constraint, as_constraint, repair_under
from blackbox_mcts.constraints.count import MAX_COUNT, Count, checked_unit
from blackbox_mcts.constraints.placed import Placed
from blackbox_mcts.errors import InputError, require_count
from blackbox_mcts.scorer import Candidate, Scorer, step_of, terms_of, violation_from
from blackbox_mcts.text.units import UNITS
from blackbox_mcts.violation import Insert, Missing, Place, Shorten, Violation

_BREAKS = {"words": "", "sentences": "", "lines": "\n", "paragraphs": "\n\n", "bullets": "\n"}
_DEEPEST = 8


class Nth(Placed):
    """Word, sentence, line, paragraph or bullet number `n`, counted from 1, must be there and must meet `rule`."""

    def __init__(self, unit: str, n: int, rule: Scorer) -> None:
        require_count("n", n, most=MAX_COUNT)
        if not isinstance(rule, Scorer) or not all(_answers_at_once(scorer) for scorer, _ in terms_of(rule)):
            raise InputError(f"Nth cannot use {rule!r:.60}; pass a hard constraint, such as StartsWith('However').")
        self.unit, self.n = checked_unit(unit, list(UNITS)), n
        self.enough = Count(self.unit, at_least=n)
        self.rules = [as_constraint(scorer) for scorer, _ in terms_of(rule)]
        self._depth: int = 1 + max((rule._depth for rule in self.rules if isinstance(rule, Nth)), default=0)
        if self._depth > _DEEPEST:
            raise InputError(f"Nth is nested more than {_DEEPEST} deep; flatten it.")

    @property
    def name(self) -> str:
        return f"{self.unit.removesuffix('s')} {self.n}"

    @property
    def identity(self) -> str:
        return f"{self.name} {[rule.identity for rule in self.rules]}"

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        return tuple(function for rule in self.rules for function in rule.functions)

    @property
    def description(self) -> str:
        return f"{' and '.join(rule.description for rule in self.rules)} in {self.name}"

    @property
    def dictated(self) -> Sequence[str]:
        return [text for rule in self.rules for text in rule.dictated]

    @property
    def least_tokens(self) -> int:
        return self.n - 1 + max(1, *(rule.least_tokens for rule in self.rules))

    def violation(self, candidate: Candidate, /) -> Violation | None:
        start, part = self._part(candidate)
        if part is None:
            return self.enough.violation(candidate)
        due = [
            (found, rule)
            for rule in self.rules
            if (part.finished or not step_of(rule)) and (found := violation_from(rule, part))
            if part.finished or found.start < len(part.text)
        ]
        if not due:
            return None
        found, rule = min(due, key=lambda pair: pair[0].start)
        repair = repair_under(rule.on_fail, found.repair)
        if missing := _missing_from_a_part(replace(found, repair=repair), rule, part):
            repair = Insert(missing=tuple(self._within(one, start, part) for one in missing))
        elif found.start == len(part.text):
            repair = Insert()
        end = None if found.end is None else start + found.end
        return replace(found, start=start + found.start, end=end, repair=repair)

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        start, part = self._part(candidate)
        if part is None:
            return self.enough.missing(candidate)
        return [self._within(one, start, part) for rule in self.rules for one in rule.missing(part)]

    def _part(self, candidate: Candidate) -> tuple[int, Candidate | None]:
        """A part is finished once the next has begun."""
        spans = self.enough.spans(candidate.text)[self.n - 1 : self.n + 1]
        if not spans:
            return 0, None
        (start, end), finished = spans[0], candidate.finished or len(spans) > 1
        if self.unit == "bullets":
            start = end - len(candidate.text[start + 1 : end].lstrip())
        return start, replace(candidate, text=candidate.text[start:end], chat=True, finished=finished, settled=0)

    def _within(self, one: Missing, start: int, part: Candidate) -> Missing:
        """What would end the text ends the part."""
        end = start + (len(part.text) if one.end is None else one.end)
        opener = one.opener + _BREAKS[self.unit] if one.ends_the_text else one.opener
        return replace(one, start=start + one.start, end=end, opener=opener, ends_the_text=False)


def _answers_at_once(scorer: Scorer) -> bool:
    return scorer.is_hard and not inspect.iscoroutinefunction(scorer.violation)


def _missing_from_a_part(found: Violation, rule: Constraint, part: Candidate) -> Sequence[Missing]:
    match found.repair:
        case Insert(missing=missing):
            return missing
        case Shorten():  # A part that is too long lacks its end.
            return [Missing(place=Place.AFTER_A_SENTENCE, end=found.start, ends_the_text=True)]
    return rule.missing(part) if found.start == len(part.text) else ()
