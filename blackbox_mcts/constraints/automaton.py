"""Follows a growing text through a pattern, at the same cost for each character however long the text is."""

import functools
import operator
import threading
from itertools import takewhile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import llguidance


class Automaton:
    """llguidance's dialect has no look-around or back-reference, and differs in corners, so it only ever says yes."""

    def __init__(self, pattern: str) -> None:
        import llguidance  # Imported here, because it would slow down the start of every run.

        grammar = llguidance.LLMatcher.grammar_from_regex(pattern)
        self._matcher = llguidance.LLMatcher(_byte_tokenizer(), grammar, log_level=0)
        self._consumed = b""
        self._lock = threading.Lock()

    def may_go_on_after(self, text: str) -> bool:
        """Successive texts mostly share a long start, so the matcher goes back only as far as they differ."""
        data = text.encode()
        with self._lock:
            if self._matcher.is_error():
                return False
            grew = data.startswith(self._consumed)
            shared = len(self._consumed) if grew else sum(takewhile(bool, map(operator.eq, self._consumed, data)))
            self._matcher.rollback(len(self._consumed) - shared)
            self._consumed = data[: shared + self._matcher.try_consume_tokens(list(data[shared:]))]
            return self._consumed == data and not self._matcher.is_stopped()


class _Bytes:
    """A vocabulary of single bytes, which lets llguidance read text without knowing the model."""

    tokens = (*(bytes([byte]) for byte in range(256)), b"\xff<end>")
    eos_token_id = 256
    bos_token_id = None

    def __call__(self, data: bytes) -> list[int]:
        return list(data)


@functools.cache
def _byte_tokenizer() -> "llguidance.LLTokenizer":
    import llguidance

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes()), slices=[])
