"""Tool calls as Hermes, Qwen and SmolLM2 write them: objects, or a list of them, between `<tool_call>` tags."""

import json
from dataclasses import dataclass

import regex

from blackbox_mcts.text.partial_json import Reading, Value, read

TAG, END_TAG = "<tool_call>", "</tool_call>"

_TAG = regex.compile(TAG)
_WITHOUT_A_TAG = regex.compile(r'\s{0,4}\[?\s{0,4}\{\s{0,8}"name"\s?:\s?"[\w.-]{1,64}"\s?,\s{0,8}"arguments"')
_EMPTY_LIST = regex.compile(rf"{TAG}\s*\[\s*\]\s*{END_TAG}\s*")
_BETWEEN_CALLS = regex.compile(rf"(?s)(?:[\s\[\],}}]|{TAG}|{END_TAG}.*?(?={TAG}|\Z))*")
_END_OF_A_BROKEN_CALL = regex.compile(r"</?tool_call>|\Z")


@dataclass(frozen=True, kw_only=True)
class WrittenCall:
    name: str
    arguments: str  # As written, which need not be JSON.
    start: int  # Of the marks that lead up to it.
    name_end: int
    arguments_start: int | None  # None unless they were written as an object.


def split_off_calls(written: str, *, starts_the_reply: bool, finished: bool) -> tuple[str, str]:
    """The text, and the rest, which is calls or may yet become the start of one."""
    if no_call := _EMPTY_LIST.match(written):  # SmolLM2 declines so, and words may follow.
        written = written[no_call.end() :]
    if starts_the_reply and _WITHOUT_A_TAG.match(written, partial=not finished):
        return "", written
    tag = _TAG.search(written, partial=not finished)
    return (written[: tag.start()], written[tag.start() :]) if tag else (written, "")


def has_begun(calls: str) -> bool:
    """Whether the second part of `split_off_calls` can no longer turn into text."""
    return calls.startswith(TAG) or bool(_WITHOUT_A_TAG.match(calls))


def calls_in(written: str) -> list[WrittenCall]:
    """Broken ones too, with as much of their name and arguments as can be read."""
    calls, end = [], 0
    while (between := _BETWEEN_CALLS.match(written, end)) and between.end() < len(written):
        start, at = end, between.end()
        reading = read(written, Reading(at), finished=True)
        document = reading.document()
        stop = _END_OF_A_BROKEN_CALL.search(written, at + 1)
        assert stop
        name, arguments = _member(document, "name"), _member(document, "arguments") or _member(document, "parameters")
        is_whole = name is not None and arguments is not None and arguments.end is not None
        end = reading.at if reading.whole or is_whole else max(reading.at, stop.start())
        calls.append(
            WrittenCall(
                name=str(name.data) if name else "",
                arguments=_as_text(arguments, written, end) if arguments or reading.whole else written[at:end],
                start=start,
                name_end=(name and name.end) or at,
                arguments_start=arguments.start if arguments and isinstance(arguments.data, dict) else None,
            )
        )
    return calls


def written_as_a_list(calls: list[dict[str, object]]) -> str:
    return TAG + json.dumps(calls, ensure_ascii=False) + END_TAG


def _member(document: Value | None, key: str) -> Value | None:
    member = document.member(key) if document else None
    return member.value if member else None


def _as_text(arguments: Value | None, written: str, end: int) -> str:
    """Some models put the arguments in a string, as OpenAI's API does."""
    if arguments is None:
        return "{}"
    return arguments.data if isinstance(arguments.data, str) else written[arguments.start : arguments.end or end]
