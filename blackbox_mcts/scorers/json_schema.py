"""A JSON schema as a hard constraint: llguidance follows an unfinished text, jsonschema judges a finished one."""

import functools
import json
import operator
import threading
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NoReturn

from blackbox_mcts.errors import InputError, ScorerError
from blackbox_mcts.scorers.format import Format
from blackbox_mcts.scorers.pattern import Regex

if TYPE_CHECKING:
    import llguidance

MAX_SCHEMA_CHARACTERS = 1_000_000

_SPACING = r" |\n {0,16}"  # Enough to indent, and too little for a model to lose itself in.
_EXAMPLES_BEYOND_ASCII = 12


class JsonSchema(Format):
    """The continuation must be a JSON value that `schema` accepts. Properties come in the schema's order."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        # Imported here, because they would double the start-up time of every run.
        import jsonschema
        import llguidance
        import referencing

        super().__init__()
        try:
            written = json.dumps(schema)
            if len(written) > MAX_SCHEMA_CHARACTERS:
                raise InputError(f"it has more than {MAX_SCHEMA_CHARACTERS:,} characters")
            checker = jsonschema.validators.validator_for(schema)
            checker.check_schema(dict(schema))
            grammar = llguidance.LLMatcher.grammar_from_json_schema(written, overrides={"whitespace_pattern": _SPACING})
        except (jsonschema.SchemaError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the schema is broken ({str(error).splitlines()[0][:200]}); fix it.") from None
        self._matcher = llguidance.LLMatcher(_byte_tokenizer(), grammar, log_level=0)
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0][:200]
            raise InputError(f"the schema is not supported ({reason}); take that part out, and check it with hard().")
        # An empty registry, so that a `$ref` is never fetched.
        timed = jsonschema.validators.extend(checker, {"pattern": self._check_pattern})  # type: ignore[no-untyped-call]
        self._validator = timed(schema, registry=referencing.Registry(), format_checker=checker.FORMAT_CHECKER)
        self._written = written
        self._consumed = b""
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return "json-schema"

    @property
    def identity(self) -> str:
        return f"json-schema {self._written}"

    def _accepts(self, text: str) -> bool:
        try:
            return bool(self._validator.is_valid(json.loads(text, parse_constant=_refuse)))
        except (ValueError, RecursionError):
            return False
        except TimeoutError:
            raise ScorerError("a pattern in the schema passed its time limit; rewrite its nested repetition.") from None

    def _check_pattern(self, _: object, pattern: str, value: object, __: object) -> Iterator[Exception]:
        """jsonschema's own check has no time limit."""
        import jsonschema

        if isinstance(value, str) and not Regex(pattern)._pattern.search(value, timeout=self._match_seconds):
            yield jsonschema.ValidationError("no match")

    def _may_start_with(self, text: str) -> bool:
        with self._lock:
            return self._move_to(text.removeprefix(" ").encode())

    def _next_steps(self, text: str) -> list[str]:
        with self._lock:
            data = text.removeprefix(" ").encode()
            allowed = self._allowed_after(data)
            plain = [chr(byte) for byte in allowed if byte < 0x7F]
            if "x" in plain:
                return plain
            others = (each for byte in allowed if byte > 0x7F for each in self._characters(data, bytes([byte])))
            return [*plain, *(each for each, _ in zip(others, range(_EXAMPLES_BEYOND_ASCII), strict=False))]

    def _characters(self, data: bytes, start: bytes) -> Iterator[str]:
        """The allowed characters that begin with the bytes `start`."""
        if character := start.decode(errors="ignore"):
            yield character
        else:
            for byte in self._allowed_after(data + start):
                yield from self._characters(data, start + bytes([byte]))

    def _allowed_after(self, data: bytes) -> list[int]:
        if not self._move_to(data) or self._matcher.is_stopped():
            return []
        mask = int.from_bytes(self._matcher.compute_bitmask(), "little")
        return [byte for byte in range(256) if mask >> byte & 1]

    def _move_to(self, data: bytes) -> bool:
        """Successive texts mostly share a long start, so the matcher goes back only as far as they differ."""
        shared = sum(takewhile(bool, map(operator.eq, self._consumed, data)))
        self._matcher.rollback(len(self._consumed) - shared)
        self._consumed = data[: shared + self._matcher.try_consume_tokens(list(data[shared:]))]
        return self._consumed == data


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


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
