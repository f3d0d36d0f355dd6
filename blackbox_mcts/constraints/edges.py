"""The words that a text must start or end with. Letter case, and white space around the text, do not matter."""

from collections.abc import Sequence

import regex

from blackbox_mcts.constraints.base import Rule, Wording
from blackbox_mcts.constraints.debt import Debt, Overdue, Place
from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Candidate, Violation
from blackbox_mcts.text.words import is_inside_a_word, is_unspaced

MAX_CHARACTERS = 100_000


class _Edge(Rule):
    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not 0 < len(text.strip()) <= MAX_CHARACTERS:
            raise InputError(f"{self.name} needs a text; pass 1 to {MAX_CHARACTERS:,} characters.")
        self.text = text.strip()
        self._pattern = regex.compile(regex.escape(self.text), regex.IGNORECASE)

    @property
    def identity(self) -> str:
        return f"{self.name} {self.text!r}"

    @property
    def dictated(self) -> Sequence[str]:
        return [self.text]

    @property
    def least_tokens(self) -> int:
        return len(self.text.split())


class StartsWith(_Edge):
    @property
    def name(self) -> str:
        return "starts-with"

    @property
    def wish(self) -> str:
        return f"a start of {self.text[:60]!r}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text, reason = candidate.text, f"it must start with {self.text[:200]!r}"
        if not (debts := self.debts(candidate)):
            end = len(text) - len(text.lstrip()) + len(self.text)
            return Wording(end, reason=reason, words="") if is_inside_a_word(text, end) else None
        is_due = candidate.finished or debts[0].start < len(text)
        return Overdue(debts[0].start, reason=reason, debts=tuple(debts)) if is_due else None

    def debts(self, candidate: Candidate, /) -> Sequence[Debt]:
        text = candidate.text.lstrip()
        pairs = enumerate(zip(text, self.text, strict=False))
        same = next((at for at, (own, wanted) in pairs if own.lower() != wanted.lower()), len(text))
        if same >= len(self.text):
            return []
        space = " " * bool(not candidate.text and not candidate.chat and candidate.prompt[-1:].strip())
        return [Debt(place=Place.EXACT, opener=space + self.text[same:], start=len(candidate.text) - len(text) + same)]

    def settled(self, candidate: Candidate, /) -> int:
        return len(candidate.text) * (len(candidate.text.lstrip()) > len(self.text))


class EndsWith(_Edge):
    @property
    def name(self) -> str:
        return "ends-with"

    @property
    def wish(self) -> str:
        return f"an end of {self.text[:60]!r}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        is_owed = candidate.finished and self.debts(candidate)
        return Violation(len(candidate.text), reason=f"it must end with {self.text[:200]!r}") if is_owed else None

    def debts(self, candidate: Candidate, /) -> Sequence[Debt]:
        text = candidate.text.rstrip()
        start = len(text) - len(self.text)
        if start >= 0 and self._pattern.fullmatch(text, start) and not is_inside_a_word(text, start):
            return []
        space = " " * (any(map(str.isalnum, self.text)) and self.text[0] not in ".,;:!?" and not is_unspaced(self.text))
        return [Debt(place=Place.AFTER_A_SENTENCE, opener=space + self.text, ends_the_text=True)]
