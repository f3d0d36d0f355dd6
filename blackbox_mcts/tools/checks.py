"""Whether the calls of one generation can be acted on."""

import asyncio
from collections.abc import Mapping
from typing import Any

from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.tools.offer import Offer

RULE = "tools"


class CallChecks:
    """A user's check may be slow, and so sees each call once."""

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self._problems: dict[str, asyncio.Task[str | None]] = {}

    async def objection(self, reply: Candidate) -> str | None:
        """For the gate."""
        problems = [await self.problem(call, reply) for call in reply.tool_calls]
        problem = next(filter(None, problems), None) if problems else self.offer.demand
        if len(problems) > 1 and not self.offer.allows_several:
            problem = "only one tool may be called"
        return problem and f"{RULE}: {problem}"

    async def problem(self, call: Mapping[str, Any], reply: Candidate) -> str | None:
        key = repr((call.get("type"), call.get("function")))
        if key not in self._problems:
            self._problems[key] = asyncio.create_task(self.offer.problem(call, reply))
        return await asyncio.shield(self._problems[key])

    async def aclose(self) -> None:
        await cancel(self._problems.values())
