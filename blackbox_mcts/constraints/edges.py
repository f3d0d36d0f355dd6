"""The words that a text must start or end with. Letter case, and white space around the text, do not matter."""

from collections.abc import Sequence

import regex

from blackbox_mcts.constraints.placed import Placed
from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Candidate, space_before
from blackbox_mcts.text.words import is_inside_a_word, is_unspaced
from blackbox_mcts.violation import Insert, Missing, Place, Reword, Violation

MAX_CHARACTERS = 100_000


class _Edge(Placed):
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
    def description(self) -> str:
        return f"a start of {self.text[:60]!r}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text, reason = candidate.text, f"it must start with {self.text[:200]!r}"
        if not (missing := self.missing(candidate)):
            end = len(text) - len(text.lstrip()) + len(self.text)
            goes_on = is_inside_a_word(text, end)
            return Violation(end, reason=reason, repair=Reword(even_if_meant=True)) if goes_on else None
        if candidate.finished or missing[0].start < len(text):
            return Violation(missing[0].start, reason=reason, repair=Insert(missing=tuple(missing)))
        return None

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        text = candidate.text.lstrip()
        pairs = enumerate(zip(text, self.text, strict=False))
        same = next((at for at, (written, wanted) in pairs if written.lower() != wanted.lower()), len(text))
        if same >= len(self.text):
            return []
        opener = space_before(candidate) + self.text[same:]
        return [Missing(place=Place.EXACT, opener=opener, start=len(candidate.text) - len(text) + same)]

    def settled(self, candidate: Candidate, /) -> int:
        return len(candidate.text) if len(candidate.text.lstrip()) > len(self.text) else 0


class EndsWith(_Edge):
    @property
    def name(self) -> str:
        return "ends-with"

    @property
    def description(self) -> str:
        return f"an end of {self.text[:60]!r}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        is_missing = candidate.finished and self.missing(candidate)
        return Violation(len(candidate.text), reason=f"it must end with {self.text[:200]!r}") if is_missing else None

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        text = candidate.text.rstrip()
        start = len(text) - len(self.text)
        if start >= 0 and self._pattern.fullmatch(text, start) and not is_inside_a_word(text, start):
            return []
        is_a_phrase = any(map(str.isalnum, self.text)) and self.text[0] not in ".,;:!?"
        space = " " if is_a_phrase and not is_unspaced(self.text) else ""
        return [Missing(place=Place.AFTER_A_SENTENCE, opener=space + self.text, ends_the_text=True)]
