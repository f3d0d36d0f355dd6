"""Builds what may go out from a search's result. A field that is not named here stays on the server."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from blackbox_mcts import Candidate, Constraint, Meter, Private, Result, Scorer
from blackbox_mcts.result import Completion, FinishReason
from blackbox_mcts.run import Run
from blackbox_mcts.scorer import scores_from, step_of
from blackbox_mcts.serving.begun import guards_among
from blackbox_mcts.serving.calls import Call
from blackbox_mcts.serving.fields import Json
from blackbox_mcts.text.facts import has_a_digit
from blackbox_mcts.text.messages import texts_in_a_call
from blackbox_mcts.text.secrets import SHORTEST, squeezed

WITHHELD = "this server's rules withheld the reply"

_UNTOLD = "the reply does not meet a rule of the request"
_OUT_OF_TIME = "the time ran out before the text was checked; ask for less"
_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|(?!\1).)+)\1?""", re.DOTALL)
_FIELDS_OF_A_CALL = ("id", "type", "function", "extra_content")  # The last holds Gemini's signature of its thoughts.
_OPAQUE = ("data", "signature")
_WORDS_OF_PROSE = 3  # A classifier has nothing to say about an id or a city.


class Outlet:
    """For one prompt. `own` are the server's scorers, which come first among those of the run."""

    def __init__(self, call: Call, own: Sequence[Scorer], run: Run, meter: Meter, refusal: str | None) -> None:
        self._call, self._own, self._run, self._meter, self._refusal = call, own, run, meter, refusal
        self._readers = [scorer for scorer in own if not isinstance(scorer, Constraint) or step_of(scorer)]

    async def result(self, found: Result, passed: str) -> Result:
        """`passed` is the start of the best text that every scorer had passed, and that may have been streamed."""
        texts = zip((found, *found.alternatives), self._run.failures(), strict=True)
        best, *others = [await self._text(text, failed, passed if text is found else "") for text, failed in texts]
        shares = found.probabilities if best.text == found.text else None
        return Result(
            **vars(best),
            prompt="",
            seed=found.seed,
            method=found.method,
            usage=found.usage,
            alternatives=tuple(other for other in others if other.reason not in (WITHHELD, _OUT_OF_TIME)),
            probabilities=shares and {answer: shares[answer] for answer in shares if self._may_quote(answer, best)},
            bounded=tuple(label for label in found.bounded if shares and self._may_quote(label, best)),
        )

    async def _text(self, found: Completion, failed: set[int] | None, passed: str) -> Completion:
        if failed is None and self._own:
            return _only(passed, "budget", _OUT_OF_TIME)
        calls = [{name: call[name] for name in _FIELDS_OF_A_CALL if name in call} for call in found.tool_calls or ()]
        if self._is_ours(failed or set()) or not all([await self._may_send_call(call) for call in calls]):
            return _only("\n\n".join(filter(None, (passed, self._refusal))), "content_filter", WITHHELD)
        text = found.text[: max(len(passed), self._end_of_what_is_decided(found))]
        is_whole = text == found.text
        return Completion(
            text=text,
            tokens=(),
            score=found.score,
            scores=found.scores,
            satisfied=found.satisfied and (is_whole or found.value is None),
            logprob=None,
            finish_reason=found.finish_reason,
            reason=await self._reason(found, text),
            forced=[(start, min(end, len(text))) for start, end in found.forced if start < len(text)],
            reasoning=found.reasoning if found.reasoning and await self._may_send(found.reasoning) else None,
            value=found.value if is_whole else None,
            confidence=found.confidence if is_whole else None,
            tool_calls=calls or None,
            reasoning_details=await self._details(found.reasoning_details or []) or None,
            logprobs=None if found.logprobs is None else self._logprobs(found.logprobs, len(text)),
        )

    def _end_of_what_is_decided(self, found: Completion) -> int:
        """A text that was cut may end in the first half of what a guard would have caught."""
        text, ends = found.text, [len(found.text)]
        for guard in guards_among(self._own):
            if found.finish_reason in ("length", "budget", "dead_end", "content_filter"):
                ends.append(_start_of_half_a_match(guard, text))
            for stop in self._call.job.stops:
                if match := guard.violation(Candidate(text + stop, chat=True)):
                    ends.append(match.start)
        return min(ends)

    async def _reason(self, found: Completion, text: str) -> str | None:
        """A reason may quote a draft that never passed."""
        if not found.reason or not self._own:
            return found.reason
        if found.finish_reason == "refusal":
            return found.reason if await self._may_send(found.reason) else "the model refused"

        def known_only(quoted: re.Match[str]) -> str:
            return quoted[0] if quoted[2] in text or quoted[2] in self._call.rules_as_written else "'…'"

        reason = _QUOTED.sub(known_only, found.reason)
        return _UNTOLD if self._is_guarded(reason) else reason

    async def _details(self, details: list[Json]) -> list[Json]:
        """Each goes out whole or not at all, since it may be signed."""
        kept = []
        for detail in details:
            readable = "\n".join(str(value) for name, value in detail.items() if name not in _OPAQUE)
            prose = [detail[name] for name in ("text", "summary") if detail.get(name)]
            if not self._is_guarded(readable) and await self._read_well(prose):
                kept.append(detail)
        return kept

    def _logprobs(self, tokens: list[Json], size: int) -> list[Json]:
        """No guard has seen the tokens that were not chosen, and they show what a redaction hides."""
        if not self._own:
            return tokens
        kept: list[Json] = []
        for token in tokens:
            if (size := size - len(token["token"])) >= 0:
                kept.append(token | {"top_logprobs": []})
        return kept

    def _may_quote(self, answer: Any, best: Completion) -> bool:
        written = str(answer)
        is_known = not self._readers or written in best.text or written in self._call.rules_as_written
        return is_known and not self._is_guarded(written)

    async def _may_send_call(self, call: Json) -> bool:
        texts = texts_in_a_call(call)
        others = json.dumps([value for name, value in call.items() if name != "function"], ensure_ascii=False)
        prose = [text for text in texts if len(text.split()) >= _WORDS_OF_PROSE]
        return not any(map(self._is_guarded, (others, "\n".join(texts)))) and await self._read_well(prose)

    async def _may_send(self, text: str) -> bool:
        return not self._is_guarded(text) and await self._read_well([text])

    async def _read_well(self, texts: Sequence[str]) -> bool:
        candidates = [Candidate(text, chat=True, meter=self._meter) for text in texts]
        for scorer in self._readers if texts else ():
            if any(
                score is None or score < self._call.job.min_score for score in await scores_from(scorer, candidates)
            ):
                return False
        return True

    def _is_guarded(self, text: str) -> bool:
        return bool(self._own) and self._is_ours(self._run.guards_broken_by(text))

    def _is_ours(self, places: set[int]) -> bool:
        return any(place < len(self._own) for place in places)


def _only(text: str, finish: FinishReason, reason: str) -> Completion:
    return Completion(
        text=text, tokens=(), score=None, scores=(), satisfied=False, logprob=None, finish_reason=finish, reason=reason
    )


def _start_of_half_a_match(guard: Constraint, text: str) -> int:
    candidate = Candidate(text, chat=True, finished=False)
    start = max(0, guard.settled(candidate))
    if isinstance(guard, Private) and not has_a_digit(text[start:]) and "@" not in text[start:]:
        start = guard.settled(replace(candidate, text=text + " "))  # Any word at all could grow into an address.
    return start if len(squeezed(text[start:])) >= SHORTEST else len(text)
