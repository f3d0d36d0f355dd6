"""Sends the requests for one text. It knows whether the endpoint can continue a reply, and how the model thinks."""

import contextlib
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from blackbox_mcts.provider import Hints, Sampling, Span, Step, by_likelihood
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.model import TEMPERATURE_FOR_ANOTHER_TEXT, Model, Style
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.unlisted import UnlistedStream
from blackbox_mcts.text.opening import THINK, is_thinking, thoughts_in

_TEMPERATURE_UNDER_A_LIMIT = 0.3  # A hotter sample wanders, and a small model then forgets the limit.
_TOKENS_OF_A_FETCH = 15  # Those that a repair may take back.
_THOUGHT_TOO_LONG = "the model's thoughts used up the tokens of its answer; raise max_tokens (--max-tokens)"


class Writer:
    def __init__(self, model: Model, checks: Checks, *, seed: int = 0, row: int = 0) -> None:
        self._model, self._checks, self._builder = model, checks, checks.builder
        self._seed, self._row = seed, row
        self._requests = Counter[tuple[bytes, Hints]]()
        self._may_think = self._has_thought = model.abilities.may_think
        self._lacked_room_to_think = False
        self.is_a_retry = False  # Once a draft has failed, hints that could harm a good reply are worth sending.

    def can_continue(self, prefix: Prefix) -> bool:
        """Whether a request can go on from `prefix`. If not, only a whole new reply can be had."""
        abilities = self._model.abilities
        return abilities.continues and not (abilities.chat_route and is_thinking(prefix.opening))

    def may_be_asked_again(self, prefix: Prefix) -> bool:
        """After thoughts that the request had no room for, the answer may be cut, and so must not be streamed."""
        return self._lacked_room_to_think and bool(prefix.skipped)

    def has_an_unused_grammar(self, start: Prefix) -> bool:
        """Whether a request from `start` would now carry a schema that the first one left out."""
        first, now = self._hints(start, is_a_retry=False), self._hints(start, is_a_retry=True)
        return self._model.abilities.takes_schema and first.schema != now.schema

    def note_thoughts(self, prefix: Prefix) -> None:
        self._has_thought |= bool(prefix.skipped) and not prefix.is_answering

    def why_it_broke_off(self) -> str:
        self._has_thought |= self._model.meter.spent.reasoning_tokens > 0
        return _THOUGHT_TOO_LONG if self._has_thought else "the reply broke off"

    async def steps(
        self, prefix: Prefix, length: int, style: Style, wishes: Hints, *, listed: bool
    ) -> AsyncGenerator[Step, None]:
        """One request's tokens. Closing it hangs up. The constraints' own hints are added to `wishes`."""
        hints = wishes | self._hints(prefix, is_a_retry=self.is_a_retry)
        how = self._sampling(prefix, hints, length, style)
        async with contextlib.aclosing(self._model.stream(prefix, how, hints, listed=listed, row=self._row)) as steps:
            may_be_bound = not prefix.size and hints != Hints() and not self._may_think
            async for step in steps:
                if may_be_bound and _was_kept_from_thinking(step):
                    break
                may_be_bound = False
                yield step
            else:
                return
        self._may_think = True
        async with contextlib.aclosing(self.steps(prefix, length, style, wishes, listed=listed)) as steps:
            async for step in steps:
                yield step

    def unlisted_steps(self, prefix: Prefix, length: int, style: Style) -> UnlistedStream | None:
        """`steps` without log-probabilities, unless fetching some for a repair is likely to cost more."""
        model, hints = self._model, self._hints(prefix, is_a_retry=self.is_a_retry)
        may_bind_thoughts = not set(THINK).isdisjoint(hints.avoid)  # Only a top list would show that.
        if model.rewind_rate is None or may_bind_thoughts:
            return None
        if self._checks.may_rewind and model.rewind_rate.favours_lists(model.price(prefix.size, _TOKENS_OF_A_FETCH)):
            return None
        return UnlistedStream(model, self._checks, prefix, self._sampling(prefix, hints, length, style), hints)

    async def spans(self, prefix: Prefix, how: Sampling, *, listed: bool, hinted: bool = True) -> Sequence[Span]:
        """Several continuations. On a chat route, one request must have room for a model's thoughts and its answer."""
        model, room_to_think = self._model, self._room_to_think(prefix)
        hints = self._hints(prefix, is_a_retry=False) if hinted else Hints(stops=tuple(self._builder.stops))
        if not (room_to_think and self._may_think):
            spans = await model.sample(prefix, replace(how, thinking_tokens=room_to_think), hints, listed=listed) or ()
            texts = ("".join(step.token.text for step in span.steps) for span in spans)
            if not (room_to_think and spans and all(map(is_thinking, texts))):
                return spans
        return await model.sample(prefix, replace(how, length=how.length + room_to_think), hints, listed=listed) or ()

    def _sampling(self, prefix: Prefix, hints: Hints, length: int, style: Style) -> Sampling:
        earlier = self._requests[prefix.digest, hints]
        self._requests[prefix.digest, hints] += 1
        seed = derive_seed(self._seed, prefix.digest, earlier) if earlier else derive_seed(self._seed, prefix.digest)
        is_blind = self.is_a_retry and not self._model.gives_top_lists
        if (earlier or is_blind) and not style.temperature:
            style = replace(style, temperature=TEMPERATURE_FOR_ANOTHER_TEXT)
        if prefix.note and prefix.note.is_a_limit:
            style = replace(style, temperature=min(style.temperature, _TEMPERATURE_UNDER_A_LIMIT))
        spare = self._room_to_think(prefix)
        if self._has_thought:
            length, spare = length + spare, 0
        self._lacked_room_to_think = bool(spare) and not self._model.abilities.continues
        return replace(style.sampling(1, max(1, length), seed), thinking_tokens=spare)

    def _room_to_think(self, prefix: Prefix) -> int:
        return self._builder.max_thinking_tokens if self._model.abilities.chat_route and not prefix.size else 0

    def _hints(self, prefix: Prefix, *, is_a_retry: bool) -> Hints:
        """Hints would bind a model's thoughts too, so they wait for its answer."""
        is_thinking_now = thoughts_in(prefix.opening) is not None or (self._may_think and not is_a_retry)
        if is_thinking_now and not prefix.is_answering:
            return Hints()
        return self._checks.hints(prefix, is_a_retry=is_a_retry)


def _was_kept_from_thinking(first: Step) -> bool:
    """Some servers report the model's own top list beside the token that their grammar chose."""
    likeliest = next((token for token, _ in by_likelihood(first.top.logprobs if first.top else {})), first.token)
    begun = likeliest.text.strip()
    return likeliest.data != first.token.data and bool(begun) and THINK.startswith(begun[: len(THINK)])
