"""Drafts without top lists where they slow the server down, and fetches those that a repair turns out to need.

No repair reaches back past the part of a draft that is final. So the lists after that part are all that it can read,
and the text is the same as if every token had come with one.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace

from blackbox_mcts.provider import Hints, Sampling, Step
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.model import Model, Style
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.violation import Block


class UnlistedStream(AsyncIterator[Step]):
    """One request's steps, without log-probabilities until `fill_in` has been called."""

    def __init__(self, model: Model, checks: Checks, start: Prefix, how: Sampling, hints: Hints) -> None:
        self._model, self._checks, self._start, self._how, self._hints = model, checks, start, how, hints
        self._steps = model.stream(start, replace(how, skips_logprobs=True), hints, listed=False)
        self._seen: list[Step] = []
        self._is_listed = False

    async def __anext__(self) -> Step:
        self._seen.append(await anext(self._steps))
        return self._seen[-1]

    async def aclose(self) -> None:
        await self._steps.aclose()

    def lacks_lists_for(self, prefix: Prefix, outcome: Prefix | Fault) -> bool:
        """Whether the last step, which took `prefix` to `outcome`, must be checked again with them."""
        if self._is_listed or not self._checks.may_rewind:
            return False
        if isinstance(outcome, Fault):
            return not isinstance(outcome.repair, Block)
        has_a_redaction = outcome.is_held or len(outcome.edits) > len(prefix.edits)
        return has_a_redaction and self._checks.redacts_on_a_guess(prefix, self._seen[-1])

    async def fill_in(self, prefix: Prefix, floor: Prefix) -> tuple[Prefix, Step]:
        """Hangs up. Returns `prefix` and the last step, with a top list at each token after `floor`."""
        await self._steps.aclose()
        self._steps, self._is_listed = self._rest(self._seen.copy()), True
        last = self._checks.builder.linked(prefix, self._seen[-1], TYPICAL_LOGPROB, forced=False)
        tokens = last.between(floor.size, last.size)
        listed = await self._read_again([token for token in tokens if _lacks_a_list(token)])
        parent = last.ancestor(floor.size)
        for token in tokens[:-1]:
            parent = _relinked(token, parent, listed.get(token.size, token.step))
        return parent, listed.get(last.size, last.step)

    async def _read_again(self, tokens: list[Prefix]) -> dict[int, Step]:
        """By size. A server that takes dictation gives a run of tokens in one request, and any other at least one."""
        listed: dict[int, Step] = {}
        while waiting := [token for token in tokens if token.size not in listed]:
            first = waiting[0]
            run = [token for offset, token in enumerate(waiting) if token.size == first.size + offset]
            how, hints = Style(temperature=0.0).sampling(1, len(run), 0), Hints(dictated=tuple(t.token for t in run))
            assert first.parent
            async with contextlib.aclosing(self._model.stream(first.parent, how, hints, listed=True)) as steps:
                for token in run:
                    if (step := await anext(steps, None)) is None:
                        break
                    is_the_same = step.token == token.token
                    logprob = step.logprob if is_the_same else step.top.logprobs.get(token.token) if step.top else None
                    listed[token.size] = replace(token.step, logprob=logprob, top=step.top)
                    if not is_the_same:
                        break
            if first.size not in listed:
                break
        return listed

    async def _rest(self, seen: list[Step]) -> AsyncGenerator[Step, None]:
        """What the request would have gone on with. Only the same request draws the same samples.

        Where this yields nothing, the draft goes on with a request of its own.
        """
        if not self._how.temperature:
            return
        async with contextlib.aclosing(self._model.stream(self._start, self._how, self._hints, listed=True)) as steps:
            for earlier in seen:
                if (step := await anext(steps, None)) is None or step.token.data != earlier.token.data:
                    return
            async for step in steps:
                yield step


def _lacks_a_list(token: Prefix) -> bool:
    """A character that came in several tokens has no list in any case, and no id."""
    return not (token.step.top or token.forced or token.is_edited or token.token.id is None)


def _relinked(token: Prefix, parent: Prefix, step: Step) -> Prefix:
    assert token.parent
    logprob = token.logprob - token.parent.logprob if step.logprob is None else step.logprob
    is_exact = parent.logprob_is_exact and step.logprob is not None
    return token.but(parent=parent, step=step, logprob=parent.logprob + logprob, logprob_is_exact=is_exact)
