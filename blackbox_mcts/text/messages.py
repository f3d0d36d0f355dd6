"""Chat messages as clients send them: with content parts, tool calls and their results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Message = Mapping[str, Any]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if _is_text(part))


def calls_of(message: Message) -> str:
    """Its tool calls as JSON, or nothing."""
    return json.dumps(message["tool_calls"], ensure_ascii=False) if message.get("tool_calls") else ""


def texts_in_a_call(call: Message) -> list[str]:
    """Its name, and its arguments' keys and values without JSON's own marks. Broken JSON counts as it stands."""
    function = call.get("function")
    if not isinstance(function, Mapping):
        return [json.dumps(call, ensure_ascii=False)]
    written = str(function.get("arguments") or "")
    try:  # As pairs, so that a key given twice hides nothing.
        waiting = [json.loads(written, object_pairs_hook=list, parse_int=str, parse_float=str)]
    except (ValueError, RecursionError):
        waiting = [written]
    texts = [str(function.get("name"))]
    while waiting:
        if isinstance(part := waiting.pop(), list | tuple):
            waiting += reversed(part)
        elif isinstance(part, str):
            texts.append(part)
    return texts


def media_in(messages: Sequence[Message]) -> int:
    """How many parts are no text, such as images."""
    contents = (each["content"] for each in messages if isinstance(each.get("content"), list))
    return sum(not _is_text(part) for content in contents for part in content)


def plain(message: Message) -> dict[str, Any]:
    """With parts that are all text joined, since many chat templates take only a string."""
    is_joined = isinstance(message.get("content"), list) and not media_in([message])
    return dict(message) | ({"content": text_of(message)} if is_joined else {})


def begun_reply(messages: Sequence[Message]) -> str | None:
    """A final assistant message, which is the start of the reply."""
    last = messages[-1]
    return text_of(last) if last["role"] == "assistant" and not last.get("tool_calls") else None


def last_user_text(messages: Sequence[Message]) -> str:
    return next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")


def with_a_note(messages: Sequence[Message], note: str, draft: str = "") -> list[Message]:
    """`note` as the user's last words, after any `draft` that it is about. The rest stays in a server's cache."""
    end = len(messages) - (begun_reply(messages) is not None)
    before, after = list(messages[:end]), list(messages[end:])
    if draft and not after:
        before.append({"role": "assistant", "content": draft})
    if not before or before[-1]["role"] != "user":
        return [*before, {"role": "user", "content": note}, *after]
    content = before[-1]["content"]
    longer = f"{content}\n\n{note}" if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    return [*before[:-1], {**before[-1], "content": longer}, *after]


def with_turns(messages: Sequence[Message], turns: Sequence[Message]) -> list[Message]:
    """They take the place of a begun reply."""
    return [*messages[: len(messages) - (begun_reply(messages) is not None)], *turns]


def _is_text(part: Mapping[str, Any]) -> bool:
    return bool(part.get("type") == "text")


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A prompt's texts, by who wrote them."""

    request: str  # The last user message, or a prompt that is a string.
    whole: str = ""  # Every message. Empty for a string.
    given: str  # All but the model's own earlier replies.
    confidential: str = ""  # What the user did not write: system messages, and the results of tools.

    @classmethod
    def of(cls, prompt: str | Sequence[Message]) -> "Conversation":
        if isinstance(prompt, str):
            return cls(request=prompt, given=prompt)
        given = [message for message in prompt if message["role"] != "assistant"]
        return cls(
            request=last_user_text(prompt),
            whole="\n".join(map(text_of, prompt)),
            given="\n".join(map(text_of, given)),
            confidential="\n".join(text_of(message) for message in given if message["role"] != "user"),
        )
