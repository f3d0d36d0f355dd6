"""A caller's own pattern or schema. It is checked on the loop that all callers share, so its time is short."""

import time
from collections.abc import Callable

from blackbox_mcts import JsonSchema, Regex, ScorerError
from blackbox_mcts.scorers.format import Format

_SECONDS_FOR_A_REQUEST = 3.0


class CallersFormatError(ScorerError):
    """The caller's fault, not the server's."""


class _Hurried(Format):
    _match_seconds = 0.1
    _seconds = 0.0

    def _accepts(self, text: str) -> bool:
        return self._timed(super()._accepts, text)  # type: ignore[safe-super]

    def _may_start_with(self, text: str) -> bool:
        return self._timed(super()._may_start_with, text)  # type: ignore[safe-super]

    def _timed(self, test: Callable[[str], bool], text: str) -> bool:
        if self._seconds > _SECONDS_FOR_A_REQUEST:
            raise CallersFormatError(f"the {self.name} takes too long to check; simplify it.")
        started = time.thread_time()
        try:
            return test(text)
        except ScorerError as error:
            raise CallersFormatError(str(error)) from None
        finally:
            self._seconds += time.thread_time() - started


class CallersRegex(_Hurried, Regex):
    pass


class CallersSchema(_Hurried, JsonSchema):
    pass
