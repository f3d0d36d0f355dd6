"""A JSON schema as a hard constraint."""

import bisect
import copy
import functools
import json
import math
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from blackbox_mcts.constraint import Constraint, Format, TokenSpan
from blackbox_mcts.constraints.json.classes import as_a_type
from blackbox_mcts.constraints.json.guide import Guide
from blackbox_mcts.constraints.json.hint import form_of
from blackbox_mcts.constraints.json.quoting import QUOTED, first_unquoted, require_quotable
from blackbox_mcts.constraints.json.validation import Validation
from blackbox_mcts.constraints.json.values import as_a_wrong_value
from blackbox_mcts.errors import InputError
from blackbox_mcts.provider import MAX_PROMPT_CHARACTERS, Hints
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, space_before
from blackbox_mcts.text.partial_json import Expect, Frame, Reading, Value, read, string_so_far
from blackbox_mcts.text.words import is_inside_a_word
from blackbox_mcts.violation import Violation

MAX_SCHEMA_CHARACTERS = 1_000_000

_LONGEST_VALUE_IN_QUOTES = 40  # Characters. A longer string is no other way to write a number or a boolean.
_REMEMBERED_TEXTS = 256
_LONGEST_TOKEN = 24  # Characters: how far back a text that was read before is looked for.


class JsonSchema(Constraint):
    """The answer must be JSON that `schema` accepts. `Result.value` then holds it, parsed.

    Args:
        schema: A JSON schema, a dataclass, or any type that Pydantic takes, such as a model or a list of them.
        source: Where values marked `"x-quoted": true` must occur. By default, the prompt.
        context: For Pydantic's validators.
    """

    format = Format(has_a_value=True, temperature=0.0)  # There is a right answer, and sampling only strays from it.

    def __init__(self, schema: Any, *, source: str | None = None, context: Any = None) -> None:
        if not isinstance(source, str | None):
            raise InputError(f"source is a {type(source).__name__}; pass a text.")
        if len(source or "") > MAX_PROMPT_CHARACTERS:
            raise InputError(f"the source has more than {MAX_PROMPT_CHARACTERS:,} characters; shorten it.")
        is_a_type = not isinstance(schema, Mapping | bool | str | list | int | float | None)
        if context is not None and not is_a_type:
            raise InputError("a context is for Pydantic's validators; pass a type, or leave it out.")
        self._class = as_a_type(schema, context) if is_a_type else None
        self._is_strict = not (self._class and self._class.decides_alone)
        self._source = source
        try:
            self._written = json.dumps(self._class.schema if self._class else schema, allow_nan=False, default=dict)
            if len(self._written) > MAX_SCHEMA_CHARACTERS:
                raise InputError(f"the schema has more than {MAX_SCHEMA_CHARACTERS:,} characters; shorten it.")
            self._schema = json.loads(self._written)
            self._validation = Validation(self._schema)
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"the schema is broken ({str(error).splitlines()[0][:200]}); fix it.") from None
        require_quotable(self._validation.outline.parts)
        self._has_quotes = any(part.get(QUOTED) for part in self._validation.outline.parts)
        self._readings: OrderedDict[str, Reading] = OrderedDict()
        self._lock = threading.Lock()
        self._validated = functools.lru_cache(_REMEMBERED_TEXTS)(self._validate)

    @property
    def name(self) -> str:
        return "json-schema"

    @property
    def identity(self) -> str:
        return f"json-schema {self._written}" + ("" if self._source is None else f" {self._source!r}")

    def check(self, candidate: Candidate, /) -> Verdict:
        if self.violation(replace(candidate, finished=True)) is None:
            return Verdict.MET
        found = self.violation(replace(candidate, finished=False))
        return Verdict.DEAD if found else Verdict.UNMET

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text, source = candidate.text, self._source_for(candidate)
        reading = self._read(text)
        if candidate.finished and reading.frame is None:  # Only then does a number end where the text does.
            reading = read(text, reading, finished=True)
        found = [Violation(reading.error[0], reason=reading.error[1])] if reading.error else []
        if not reading.error:  # It goes first, since it also stops a schema that would take too long.
            guide = Guide(self._validation.outline, text, reading, source)
            stray = guide.stray_string()
            if stray and len(text) - stray.start <= _LONGEST_VALUE_IN_QUOTES:
                # The repair of a wrong value waits until it closes, and a user's type may then take it.
                found += [stray] if as_a_wrong_value(stray, text, reading, self._validation.outline).repair else []
            elif stray and not self._may_be_cleaned(text, stray.start, source):
                return stray
            if self._is_strict or self._has_quotes:
                found += filter(None, [guide.violation() if self._is_strict else guide.misquote()])
        if part := reading.whole or reading.frame:
            found += filter(None, [self._validated(part, source)])
        if candidate.finished and reading.whole is None:
            found.append(Violation(len(text), reason="it ends before the JSON does"))
        first = min(found, key=lambda violation: violation.start, default=None)
        return first and as_a_wrong_value(first, text, reading, self._validation.outline)

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self._read(candidate.text).expect is Expect.NOTHING and self.end_of(candidate) is not None

    def end_of(self, candidate: Candidate, /) -> int | None:
        text = candidate.text
        try:
            _, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
        except (ValueError, RecursionError):
            return None
        is_valid = self.violation(replace(candidate, text=text[:end], finished=True)) is None
        return end if is_valid and not is_inside_a_word(text, end) else None

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        text = candidate.text

        def guide_for(written: str) -> Guide:
            return Guide(self._validation.outline, written, self._read(written), self._source_for(candidate))

        def is_legal(step: str) -> bool:
            is_in_the_schema = self._is_strict or not guide_for(text + step).violation()
            return is_in_the_schema and not self.violation(replace(candidate, text=text + step, finished=False))

        legal = filter(is_legal, filter(None, dict.fromkeys(guide_for(text).suggestions())))
        space = " " if text.endswith('":') else space_before(candidate)
        return [space + step for step in legal]

    def hints(self, candidate: Candidate, /) -> Hints:
        # A server's grammar fixes the order of keys, so a model that skips an optional one can never write it.
        may_harm = self._validation.outline.has_optional_keys and not candidate.is_a_retry
        return Hints() if not isinstance(self._schema, dict) or candidate.text or may_harm else Hints(schema=self._form)

    def value(self, candidate: Candidate, /) -> Any:
        return self._class.build(candidate.text) if self._class else json.loads(candidate.text)

    def value_so_far(self, candidate: Candidate, /) -> Any:
        document = self._read(candidate.text).document()
        return copy.deepcopy(document.data) if document else None

    def confidence(self, candidate: Candidate, tokens: Sequence[TokenSpan], /) -> dict[str, float] | None:
        whole, shares = read(candidate.text, Reading(), finished=True).whole, {}
        for pointer, leaf in whole.leaves() if whole else ():
            first = bisect.bisect(tokens, leaf.start, key=lambda token: token.end)
            last = bisect.bisect_left(tokens, leaf.end or 0, key=lambda token: token.start)
            logprobs = [token.logprob for token in tokens[first:last]]
            if None in logprobs:
                return None
            shares[pointer] = math.exp(sum(filter(None, logprobs)))
        return shares

    @functools.cached_property
    def _form(self) -> str:
        return json.dumps(form_of(self._schema))

    def _may_be_cleaned(self, text: str, start: int, source: str) -> bool:
        """Whether the user's type takes the string that opens at `start`, as far as it has been written."""
        if self._is_strict:
            return False
        closed = read(text[:start] + json.dumps(string_so_far(text[start:])), self._read(text[:start]), finished=False)
        part = closed.whole or closed.frame
        return part is not None and self._validate(part, source) is None

    def _source_for(self, candidate: Candidate) -> str:
        return self._source if self._source is not None else candidate.conversation or candidate.prompt

    def _read(self, text: str) -> Reading:
        with self._lock:
            starts = (text[: len(text) - back] for back in range(min(len(text), _LONGEST_TOKEN) + 1))
            earlier = next((self._readings[start] for start in starts if start in self._readings), Reading())
            self._readings[text] = reading = read(text, earlier, finished=False)
            if len(self._readings) > _REMEMBERED_TEXTS:
                self._readings.popitem(last=False)
        return reading

    def _validate(self, part: Value | Frame, source: str) -> Violation | None:
        document = part.document() if isinstance(part, Frame) else part
        if isinstance(part, Frame):
            self._validation.outline.allows(part.path[:-1])
        if self._is_strict:
            found = self._validation.violation(document, source)
        else:
            found = first_unquoted(document, self._validation.outline, source) if self._has_quotes else None
        return self._class.violation(document) if self._class and not found else found
