"""Asks again, and tells the model why. The new reply is one more branch of the same tree."""

import hashlib

from blackbox_mcts.search.edits.meaning import is_copied_from
from blackbox_mcts.search.edits.redact import guarding
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.prefix import Note, Prefix
from blackbox_mcts.text.facts import has_a_name, looks_like_a_secret
from blackbox_mcts.text.messages import Conversation
from blackbox_mcts.violation import Ask, Shorten

_REASONS_TOLD = 40
_CHARACTERS_OF_A_REASON = 1000
_WORDS_OF_A_LONG_SENTENCE = 40
_WITHHELD = "it stated something that must be withheld; leave that out, and put nothing in its place"


class Asker:
    """For one text."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._reasons: list[str] = []
        self._limit: Shorten | None = None
        self.shortenings = 0

    def has_news(self, fault: Fault) -> bool:
        """Whether the fault has a reason that the model has not been told."""
        return (
            bool(fault.constraint and (fault.violation.reason or fault.is_guarded))
            and self._reason(fault) not in self._reasons
        )

    def again(self, fault: Fault, stem: Prefix) -> Prefix:
        """`stem`, with all the reasons so far as a note to the model."""
        if isinstance(fault.repair, Shorten):
            self._limit, self.shortenings = fault.repair, self.shortenings + 1
        elif self.has_news(fault):
            self._reasons.append(self._reason(fault))
        if isinstance(fault.repair, Ask) and self._is_secret(fault):
            stem = guarding(stem, fault)
        if not (text := self._note()):
            return stem
        shows_the_draft = fault.prefix.finish and not fault.is_guarded and not self._limit and self._reasons
        note = Note(text, fault.prefix.text if shows_the_draft else "", is_a_limit=bool(self._limit))
        return stem.but(note=note, digest=hashlib.blake2b(stem.digest + ascii(note).encode(), digest_size=12).digest())

    def _note(self) -> str:
        parts = []
        if self._reasons:
            faults = "".join(f"\n- {reason}" for reason in self._reasons[-_REASONS_TOLD:])
            parts.append(f"Earlier drafts of your reply had these faults. Avoid them, and do not mention them.{faults}")
        if self._limit:
            parts.append(_to_shorten(self._limit, self.shortenings))
        return "\n\n".join(parts)

    def _reason(self, fault: Fault) -> str:
        """Wording is named, so that the model can avoid it. A secret never goes back to the model."""
        if self._is_secret(fault):
            return _WITHHELD
        return (fault.reason if fault.violation.reason else f"{fault.text!r} is not allowed")[:_CHARACTERS_OF_A_REASON]

    def _is_secret(self, fault: Fault) -> bool:
        if not fault.is_guarded:
            return False
        if fault.start == fault.end:  # It is in a tool call.
            return True
        is_a_name = isinstance(fault.repair, Ask) and has_a_name(fault.prefix.text, fault.start, fault.end)
        is_confidential = is_copied_from(self._conversation.confidential, fault.text)
        return is_a_name or is_confidential or looks_like_a_secret(fault.text)


def _to_shorten(repair: Shorten, times: int) -> str:
    """Models count words poorly, and sentences well."""
    if repair.words is not None and repair.words <= _WORDS_OF_A_LONG_SENTENCE:
        size = f"Keep it to a single sentence of {repair.limit}."
    else:
        size = f"Keep it very short: {repair.limit}."
    return size if times == 1 else f"{size} Give only the main point, with no heading, greeting or closing."
