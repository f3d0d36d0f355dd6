"""One tool: what the model is told about it, and what its arguments must meet."""

import functools
import importlib.util
import inspect
import json
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from blackbox_mcts.constraints.checker import checker
from blackbox_mcts.constraints.json.schema import JsonSchema
from blackbox_mcts.errors import InputError, blaming, describe
from blackbox_mcts.scorer import Candidate, name_of
from blackbox_mcts.violation import Violation

IN_QUOTES = "a number or a switch is written as a string"
_KEPT_SCHEMAS = 1024  # An agent sends the same tools with every turn.
_NUMBER = re.compile(r" *-?(0|[1-9][0-9]{0,99})(\.[0-9]+)? *")


class Tool:
    """A tool that the model may call. Its calls are checked, and it is never run.

    Args:
        tool: A typed function, or OpenAI's dictionary for one.
        check: Given a call's arguments by name. It answers as the function of a `checker` does, and may be async.
    """

    def __init__(
        self, tool: Callable[..., Any] | Mapping[str, Any], *, check: Callable[..., Any] | None = None
    ) -> None:
        if isinstance(tool, Mapping):
            self.definition = _as_a_definition(tool)
            self.name: str = self.definition["function"]["name"]
        elif callable(tool):
            self.name = name_of(tool)
        else:
            raise InputError(f"{tool!r:.60} is no tool; pass a typed function, OpenAI's dictionary, or a Tool.")
        try:
            if isinstance(tool, Mapping):
                self.schema = _schema_from(json.dumps(self.definition["function"].get("parameters") or {}))
            else:
                model = _model_of(tool, self.name)
                self.schema = JsonSchema(model)
                told = {"name": self.name, "description": inspect.getdoc(tool) or ""}
                self.definition = {"type": "function", "function": told | {"parameters": model.model_json_schema()}}
        except InputError as error:
            raise InputError(f"the tool {self.name}: {error}") from None
        if not (check is None or callable(check)):
            raise InputError(f"the check of the tool {self.name} is no function; pass one.")
        self.check = check
        self._checker = check and checker(self._checking(check), after="reply")

    @property
    def parameters(self) -> dict[str, Any]:
        """Their JSON schema, as the model sees it."""
        parameters = self.definition["function"].get("parameters")
        return parameters if isinstance(parameters, dict) else {}

    def schema_problem(self, arguments: str, reply: Candidate) -> str | None:
        candidate = _as_a_candidate(arguments, reply)
        if not candidate.text.startswith("{"):
            return "its arguments are no JSON object"
        with blaming(self):
            found = self.schema.violation(candidate)
        return (found.reason or "its schema rejects it") if found else None

    def with_declared_types(self, arguments: str) -> str:
        """For arguments that meet the schema. Pydantic accepts `"2"` for a number, but the function needs `2`."""
        value = self.schema.value(Candidate(arguments.strip() or "{}"))
        if isinstance(value, dict) or not arguments.strip():
            return arguments
        written = json.loads(arguments)
        typed = _with_types_of(value.model_dump(by_alias=True), written)
        return arguments if json.dumps(typed) == json.dumps(written) else json.dumps(typed, ensure_ascii=False)

    async def check_problem(self, arguments: str, reply: Candidate) -> str | None:
        """What the user's check says about arguments that meet the schema."""
        found = await self._checker.review(_as_a_candidate(arguments, reply)) if self._checker else None
        return (found.reason or "its check rejects it") if isinstance(found, Violation) else None

    def _checking(self, check: Callable[..., Any]) -> Callable[[str], Any]:
        def of_the_text(text: str) -> Any:
            return check(**dict(self.schema.value(Candidate(text))))

        of_the_text.__name__ = name_of(check)
        return of_the_text


def _as_a_candidate(arguments: str, reply: Candidate) -> Candidate:
    return replace(reply, text=arguments.strip() or "{}", finished=True, tool_calls=())


def _with_types_of(parsed: Any, written: Any) -> Any:
    """`written`, without the quotes around what `parsed` has as a number or a switch."""
    if isinstance(written, dict) and isinstance(parsed, dict):
        return {key: _with_types_of(parsed.get(key), item) for key, item in written.items()}
    if isinstance(written, list) and isinstance(parsed, list | tuple) and len(parsed) == len(written):
        return list(map(_with_types_of, parsed, written))
    if isinstance(written, str) and isinstance(parsed, bool):
        return parsed
    # The number is taken as it was written, since a validator may have changed it.
    is_a_number = isinstance(written, str) and isinstance(parsed, int | float) and _NUMBER.fullmatch(written)
    return json.loads(written) if is_a_number else written


def _as_a_definition(given: Mapping[str, Any]) -> dict[str, Any]:
    """In the shape of the chat route, also from that of the Responses API."""
    function = given.get("function", {name: value for name, value in given.items() if name != "type"})
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError("""a tool has no name; write it as {"type": "function", "function": {"name": ...}}.""")
    try:
        definition: dict[str, Any] = json.loads(
            json.dumps({**given} if "function" in given else {"function": function})
        )
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"the tool {function['name']} is no JSON; pass plain data.") from None
    return {"type": "function"} | definition


@functools.lru_cache(_KEPT_SCHEMAS)
def _schema_from(written: str) -> JsonSchema:
    return JsonSchema(json.loads(written))


def _model_of(function: Callable[..., Any], name: str) -> Any:
    """Pydantic would check a function's arguments by calling it, so they become the fields of a model."""
    if not importlib.util.find_spec("pydantic"):
        raise InputError("only Pydantic can read a function's types; install pydantic, or pass a dictionary.")
    import pydantic

    try:
        types, parameters = typing.get_type_hints(function, include_extras=True), inspect.signature(function).parameters
    except (NameError, TypeError, ValueError) as error:
        raise InputError(f"its types cannot be read ({describe(error)}); pass a plain typed function.") from None
    fields: dict[str, Any] = {}
    for parameter in parameters.values():
        if parameter.name not in types or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InputError(f"its parameter {parameter.name} has no type of its own; give each a name and a type.")
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[parameter.name] = types[parameter.name], default
    try:
        return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
    except (pydantic.PydanticUserError, NameError) as error:
        raise InputError(f"it has no JSON schema ({describe(error)}); change that parameter.") from None
