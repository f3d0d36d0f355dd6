"""Withholds personal data and secrets as the reply streams."""

import bisect
import functools
import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import regex

from blackbox_mcts.constraint import Constraint, checked_on_fail
from blackbox_mcts.constraints.private.finders import FINDERS
from blackbox_mcts.errors import InputError, require_choice
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.text.markup import Plain, may_read_otherwise, plain
from blackbox_mcts.text.secrets import SHORTEST, Secrets, squeezed
from blackbox_mcts.text.words import split_words
from blackbox_mcts.violation import Redact, Violation

MAX_SECRETS = 1000
MAX_SECRET_CHARACTERS = 10_000

_CONTEXT = 60  # Characters before a number, whose words may say what it is.
_WORD = r"[\p{Latin}\d_.%+@:/=-]"
_NUMBER = r"[+(]*+ ?\d(?:[\d().+-]| (?! ))*+(?:x\d*|[,:/])?|[+(]+ ?"
_PRIVATE_KEY = r"-----BEGIN (?:[A-Z ]*+-{0,4}|[A-Z ]*PRIVATE KEY-----(?:(?!-----END [A-Z ]*-----)(?s:.))*+)"
# For each kind, the end of a text that more text could make one of it, or part of one.
_UNFINISHED = {
    "email": f"{_WORD}++",
    "key": f"{_WORD}++|{_PRIVATE_KEY}",
    "iban": r"(?i:[a-z]{1,2}\d?|[a-z]{2}\d\d(?: ?[a-z\d]{4}){0,7} ?[a-z\d]{0,4})",
    "card": _NUMBER,
    "ssn": _NUMBER,
    "ip": rf"(?i:[\da-f:][\da-f:.]*+)|{_NUMBER}",
    "phone": _NUMBER,
}
_MAY_HOLD_ONE = regex.compile(r"[\d@_-]|AIza|eyJ|A[KS]IA")  # Ordinary prose is passed over at once.


class _Reading(NamedTuple):
    violation: Violation | None
    settled: int


class Private(Constraint):
    """No personal data or secret may appear. Each is replaced by its kind, as in `[phone]`, for no further request.

    Args:
        kinds: Some of email, phone, card, iban, ssn, ip and key. By default all.
        secrets: Texts of your own, which are found however they are spaced, punctuated or cased.
        on_fail: "redact" by default. "block" ends the reply.
    """

    def __init__(
        self, kinds: Iterable[str] | None = None, secrets: Iterable[str] = (), *, on_fail: str | None = None
    ) -> None:
        named = FINDERS if kinds is None else split_words([kinds]) if isinstance(kinds, str) else list(kinds)
        named = [str(kind).strip().lower().replace("-", "") for kind in named]
        for kind in named:
            require_choice("a kind of private data", kind, FINDERS)
        self.kinds = tuple(kind for kind in FINDERS if kind in named)
        self._texts = _checked_secrets([secrets] if isinstance(secrets, str) else list(secrets))
        if not self.kinds and not self._texts:
            raise InputError("Private has nothing to look for; pass a kind or a secret.")
        self.on_fail = checked_on_fail(on_fail) or "redact"
        self._secrets = Secrets(self._texts)
        ends = "|".join(dict.fromkeys(_UNFINISHED[kind] for kind in self.kinds)) or "(?!)"
        self._unfinished = regex.compile(rf"(?<![\p{{Latin}}\d])(?:{ends})\Z")
        self._read = functools.lru_cache(maxsize=8)(self._reading_of)  # The search asks two things about each text.

    @property
    def name(self) -> str:
        return "private"

    @property
    def identity(self) -> str:
        return f"private {self.kinds} {hashlib.sha256(ascii(self._texts).encode()).hexdigest()} {self.on_fail}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return self._read(candidate.text, candidate.settled, candidate.finished).violation

    def settled(self, candidate: Candidate, /) -> int:
        return self._read(candidate.text, candidate.settled, candidate.finished).settled

    def _reading_of(self, text: str, start: int, finished: bool) -> _Reading:
        readings = [self._scan(text, start, finished)]
        if may_read_otherwise(text, start):
            origin = max(0, start - _CONTEXT)
            seen = plain(text, origin, finished=finished)
            readings.append(_placed(self._scan(seen.text, bisect.bisect_left(seen.offsets, start), finished), seen))
        settled = max(start, min(reading.settled for reading in readings))
        found = (reading.violation for reading in readings if reading.violation)
        return _Reading(min(found, key=lambda match: (match.start, -(match.end or 0)), default=None), settled)

    def _scan(self, text: str, start: int, finished: bool) -> _Reading:
        """Only what more text cannot change is searched."""
        end = len(text) if finished else self._start_of_what_may_grow(text, start)
        matches = []
        if _MAY_HOLD_ONE.search(text, start, end):
            matches = [(span, kind) for kind in self.kinds for span in FINDERS[kind](text, start) if span[0] < end]
            # A match whose last group may begin something else has to wait with it.
            end = min((first for (first, last), _ in matches if last > end), default=end)
            matches = [match for match in matches if match[0][0] < end]
        sighting = self._secrets.find(text, start, finished=finished)
        if sighting.span:
            matches.append((sighting.span, "secret"))
        if not matches:
            return _Reading(None, min(end, sighting.settled))
        (first, last), kind = min(matches, key=lambda match: (match[0][0], -match[0][1]))
        violation = Violation(
            first, end=last, reason=f"it holds private data ({kind})", repair=Redact(label=f"[{kind}]")
        )
        return _Reading(violation, min(end, sighting.settled))

    def _start_of_what_may_grow(self, text: str, start: int) -> int:
        """One unfinished thing may be the end of another, as the last group of `415 555 01` is a word too."""
        found = self._unfinished.search(text, start)
        end = found.start() if found else len(text)
        while found and end > start and text[end - 1] not in " \n":
            found = self._unfinished.search(text, start, end)
            end = found.start() if found else end
        return end


def _placed(reading: _Reading, seen: Plain) -> _Reading:
    """With the offsets of the text that `seen` was read from."""
    found, settled = reading.violation, seen.offsets[min(reading.settled, len(seen.text))]
    if found is None or found.end is None:
        return _Reading(None, settled)
    start, end = seen.span(found.start, found.end)
    return _Reading(Violation(start, end=end, reason=found.reason, repair=found.repair), settled)


def _checked_secrets(secrets: list[str]) -> tuple[str, ...]:
    """No message quotes one."""
    if len(secrets) > MAX_SECRETS:
        raise InputError(f"Private has {len(secrets):,} secrets; pass at most {MAX_SECRETS:,}.")
    for number, secret in enumerate(secrets, 1):
        if not isinstance(secret, str) or len(secret) > MAX_SECRET_CHARACTERS or len(squeezed(secret)) < SHORTEST:
            raise InputError(
                f"secret number {number} cannot be looked for; pass a text with {SHORTEST} or more letters and digits, "
                f"and at most {MAX_SECRET_CHARACTERS:,} characters."
            )
    return tuple(secrets)
