"""Finds where to fork when a slow check names a span: at the likeliest untried token, over all drafts so far."""

import heapq
import itertools
import math

from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.edits.choice import end_of_the_word
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.forcing import forced, spelt
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.text.words import fold
from blackbox_mcts.violation import Redraft

_COST_OF_A_TOKEN = 0.02  # In nats, for each token between a fork and the span: a far one seldom changes it.
_UNLISTED = -8.0  # The log-probability of a token that is in no top list.


class Forks:
    """For one text."""

    def __init__(self, model: Model, checks: Checks) -> None:
        self._model, self._checks = model, checks
        self._waiting: list[tuple[float, int, Prefix, Step | str]] = []  # A heap, the cheapest first.
        self._order = itertools.count()
        self._seen: set[tuple[bytes, str, bool]] = set()
        self._costs: dict[bytes, float] = {}  # Of the forks that were taken, each with those that led to it.

    def add(self, fault: Fault, floor: int) -> None:
        """The tokens that the model offered up to the end of the span, after the first `floor`."""
        prefix, so_far = fault.prefix, 0.0
        end = fault.violation.end or end_of_the_word(prefix.text, fault.start)
        first, last = prefix.token_at(fault.start), prefix.token_at(end - 1)
        for token in prefix.between(0, last.size):
            assert token.parent
            self._seen.add(_key(token.parent, token.step))
            distance = _COST_OF_A_TOKEN * max(0, first.size - token.size)
            top = token.step.top if token.size > max(floor, prefix.skipped) else None
            for other, logprob in by_likelihood(top.logprobs if top else {}):
                step = Step(other, logprob=logprob, top=top)
                if (key := _key(token.parent, step)) not in self._seen and (other.text.strip() or other.eos):
                    self._seen.add(key)
                    heapq.heappush(self._waiting, (so_far - logprob + distance, next(self._order), token, step))
            so_far = self._costs.get(token.digest, so_far)

        for suggestion in fault.repair.suggestions if isinstance(fault.repair, Redraft) else ():
            self._add_suggestion(
                first, prefix.text[first.ancestor(first.size - 1).characters : fault.start] + suggestion, so_far
            )

    async def take(self, floor: int, *, least: float = 0.0) -> Prefix | None:
        """The best fork that is legal, if it has a probability of `least` or more."""
        while self._waiting and math.exp(-self._waiting[0][0]) >= least:
            cost, _, token, way = heapq.heappop(self._waiting)
            fork = await self._in_place_of(token, way) if token.size > floor else None
            if isinstance(fork, Prefix) and not fork.is_held and fork.text.strip():
                self._costs[fork.digest] = cost
                return fork
        return None

    def _add_suggestion(self, token: Prefix, text: str, so_far: float) -> None:
        assert token.parent
        if (key := (token.parent.digest, fold(text), False)) not in self._seen:
            self._seen.add(key)
            heapq.heappush(self._waiting, (so_far + _cost_of(text, token), next(self._order), token, text))

    async def _in_place_of(self, token: Prefix, way: Step | str) -> Prefix | Fault | None:
        assert token.parent
        if isinstance(way, Step):
            return self._checks.advance(token.parent, way)
        return forced(self._checks, token.parent, await spelt(self._model, way, token.step.top), TYPICAL_LOGPROB)


def _cost_of(text: str, struck: Prefix) -> float:
    """By the likeliest token that begins it, in any case. It goes ahead of that token, which may lead anywhere."""
    listed = struck.step.top.logprobs.items() if struck.step.top else ()
    starts = (
        value for token, value in listed if len(token.text.strip()) > 1 and fold(text).startswith(fold(token.text))
    )
    return -max(starts, default=_UNLISTED) / 2


def _key(stem: Prefix, step: Step) -> tuple[bytes, str, bool]:
    """A token that differs only in case or spacing would lead to the same fault."""
    return stem.digest, fold(step.token.text).strip(), step.token.eos
