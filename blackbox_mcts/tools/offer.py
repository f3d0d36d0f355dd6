"""The tools of one generation, and whether one must be called."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.tools.grounding import Guess, guessed_arguments
from blackbox_mcts.tools.tool import IN_QUOTES, Tool

ToolLike = Tool | Callable[..., Any] | Mapping[str, Any]
ToolChoice = str | Mapping[str, Any]

_MODES = ("auto", "none", "required", "any")  # The last is Mistral's word for "required".


class Offer:
    def __init__(
        self, tools: Sequence[ToolLike], choice: ToolChoice | None, *, allows_several: bool, grounds_arguments: bool
    ) -> None:
        self.allows_several, self._grounds_arguments = allows_several, grounds_arguments
        if not isinstance(tools, list | tuple):
            raise InputError("tools is no list; pass a list of typed functions, OpenAI's dictionaries, or Tools.")
        self._hosts_own = [tool for tool in tools if isinstance(tool, Mapping) and not _is_a_function(tool)]
        given = [tool if isinstance(tool, Tool) else Tool(tool) for tool in tools if tool not in self._hosts_own]
        self._tools = {tool.name: tool for tool in given}
        if len(self._tools) < len(given):
            raise InputError("two tools have one name; rename one.")
        if isinstance(choice, str) and choice not in _MODES:
            choice = {"type": "function", "function": {"name": choice}}
        self._choice, self._named = choice, _name_in(choice)
        if self._named is not None and self._named not in self._tools:
            known = ", ".join((*_MODES, *self._tools))
            raise InputError(f"tool_choice names no tool that is offered; pass one of {known:.300}.")

    @property
    def tools(self) -> list[Tool]:
        return list(self._tools.values())

    @property
    def fields(self) -> dict[str, Any]:
        """For the request."""
        tools = [*(tool.definition for tool in self._tools.values()), *self._hosts_own]
        return {"tools": tools} | ({} if self._choice is None else {"tool_choice": self._choice})

    @property
    def demand(self) -> str | None:
        """What a reply with no call fails to do."""
        if self._named:
            return f"the tool {self._named} must be called"
        return "a tool must be called" if self._choice in ("required", "any") else None

    @property
    def allows_calls(self) -> bool:
        return self._choice != "none"

    def tool_for(self, call: Mapping[str, Any]) -> Tool | None:
        """None unless it is a function that may be called."""
        name = str((call.get("function") or {}).get("name"))
        return self._tools.get(name) if self.allows_calls and self._named in (None, name) else None

    def guesses(self, tool: Tool, arguments: str, reply: Candidate) -> list[Guess]:
        """The arguments that have to come from the conversation, and do not."""
        if not self._grounds_arguments:
            return []
        return guessed_arguments(arguments, tool.parameters, reply.conversation or reply.prompt)

    async def problem(self, call: Mapping[str, Any], reply: Candidate) -> str | None:
        if not self.allows_calls:
            return "no tool may be called"
        if self._hosts_own and not _is_a_function(call):
            return None
        function = call.get("function") or {}
        if (tool := self.tool_for(call)) is None:
            allowed = self._named or ", ".join(self._tools)
            return f"{str(function.get('name'))!r:.60} is not among the tools that may be called: {allowed:.300}"
        arguments = str(function.get("arguments") or "")
        problem = tool.schema_problem(arguments, reply)
        if not problem and tool.with_declared_types(arguments) != arguments:
            problem = IN_QUOTES
        if not problem and (guesses := self.guesses(tool, arguments, reply)):
            problem = f"the conversation does not give {', '.join(guess.name for guess in guesses):.300}"
        problem = problem or await tool.check_problem(arguments, reply)
        return problem and f"{tool.name}: {problem}"


def _is_a_function(tool_or_call: Mapping[str, Any]) -> bool:
    return tool_or_call.get("type") in ("function", None)


def _name_in(choice: ToolChoice | None) -> str | None:
    if not isinstance(choice, Mapping) or not _is_a_function(choice):
        return None
    function = choice.get("function", choice)
    return str(function.get("name") if isinstance(function, Mapping) else function)
