"""A constraint from a user's function."""

import bisect
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, overload

from blackbox_mcts.constraint import Constraint, checked_on_fail
from blackbox_mcts.errors import InputError, ScorerError, require_choice
from blackbox_mcts.scorer import Candidate, name_of
from blackbox_mcts.violation import Violation

AFTER = ("token", "sentence", "line", "reply")

Answer = Violation | str | bool | None
Check = Callable[[str], Answer | Awaitable[Answer]]


@overload
def checker(find: Check, after: str = ..., on_fail: str | None = ...) -> Constraint: ...
@overload
def checker(*, after: str = ..., on_fail: str | None = ...) -> Callable[[Check], Constraint]: ...
def checker(find: Check | None = None, after: str = "token", on_fail: str | None = None) -> Any:
    """A hard constraint from a function of the text. Without `find`, a decorator.

    Args:
        find: Returns None or True for a good text. For a bad one it returns False, a reason or a `Violation`, or it
            raises `ValueError` or `AssertionError`.
        after: After each "token" it is given the text so far, and must be cheap and pure. After a "sentence", a
            "line" or the "reply" it is given that part, once, and may be slow or async.
        on_fail: "rewind", "ask", "redact" or "block". By default it depends on the fault.
    """
    require_choice("after", after, AFTER)
    checked_on_fail(on_fail)
    if find is None:
        return functools.partial(checker, after=after, on_fail=on_fail)
    if not callable(find) or isinstance(find, type):
        raise InputError(f"checker() cannot use {find!r:.60}; pass a function of the text.")
    if not any(map(inspect.iscoroutinefunction, (find, type(find).__call__))):
        return _Checker(find, after, on_fail)
    if after == "token":
        raise InputError(f'{name_of(find)} is async, so it cannot run at each token; pass after="sentence" or "reply".')
    return _AsyncChecker(find, after, on_fail)


def hard(predicate: Callable[[str], object]) -> Constraint:
    """`checker(predicate, after="reply")`, for a function whose result is only true or false."""
    if not callable(predicate) or inspect.iscoroutinefunction(predicate):
        raise InputError(f'hard() cannot use {predicate!r:.60}; pass a plain function, or use checker(after="reply").')
    return _Predicate(predicate, "reply", None)


class _Checker(Constraint):
    def __init__(self, find: Callable[[str], Any], after: str, on_fail: str | None) -> None:
        self._find, self.asked_after, self.on_fail = find, after, on_fail

    @property
    def name(self) -> str:
        return name_of(self._find)

    @property
    def identity(self) -> str:
        is_plain = (self.asked_after, self.on_fail) == ("token", None)
        return self.name if is_plain else f"{self.name} {self.asked_after} {self.on_fail}"

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        return (self._find,)

    def violation(self, candidate: Candidate, /) -> Any:
        text = candidate.text
        answer = self._answer(text)
        if inspect.isawaitable(answer):  # As from a lambda around an async function.
            return self._awaited(answer)
        found = self._as_violation(answer)
        if found is None or isinstance(answer, Violation) or self.asked_after != "token":
            return found
        # It named no place. The shortest end of the text that fails by itself is the place, and may be empty.
        good = bisect.bisect(range(len(text)), False, key=lambda size: self._fails(text[len(text) - size :]))
        return Violation(len(text) - good, reason=found.reason)

    def _answer(self, text: str) -> Any:
        try:
            return self._find(text)
        except (ValueError, AssertionError) as error:
            return str(error) or False

    async def _awaited(self, answer: Awaitable[Any]) -> Violation | None:
        try:
            return self._as_violation(await answer)
        except (ValueError, AssertionError) as error:
            return Violation(0, reason=str(error))

    def _fails(self, text: str) -> bool:
        return self._as_violation(self._answer(text)) is not None

    def _as_violation(self, answer: object) -> Violation | None:
        if answer is None or answer is True or answer == "":
            return None
        if isinstance(answer, Violation):
            return answer
        if answer is False or isinstance(answer, str):
            return Violation(0, reason=answer or "")
        raise ScorerError(
            f"the check {self.name} returned {answer!r:.60}; "
            "return None or True for a good text, and False, a reason or a Violation for a bad one."
        )


class _AsyncChecker(_Checker):
    async def violation(self, candidate: Candidate, /) -> Any:  # type: ignore[override]
        return await self._awaited(self._find(candidate.text))


class _Predicate(_Checker):
    @property
    def identity(self) -> str:
        return self.name

    def _answer(self, text: str) -> Any:
        answer = self._find(text)
        if answer and isinstance(answer, str | Violation):  # It is true, and so would pass.
            raise ScorerError(
                f"{self.name} returned {answer!r:.60} to hard(), which takes True or False; "
                'to return a reason or a Violation, use checker(f, after="reply").'
            )
        return bool(answer)
