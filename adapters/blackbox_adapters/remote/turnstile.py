"""Lets generations act on their replies one after another.

An event loop gives every task a turn before any gets its next. Generations whose replies came together would all be
ready together, and leave the network idle while they work and the processor idle while they wait.
"""

import asyncio

_TURNS = 48  # Of the loop: about as many as lie between a reply and the next request.


class Turnstile:
    def __init__(self) -> None:
        self._waiting: dict[object, asyncio.Event] = {}  # The first is being let through.

    async def admit(self, generation: object) -> None:
        is_free = not self._waiting
        turn = self._waiting.setdefault(generation, asyncio.Event())
        if is_free:
            self._hold(_TURNS)
        await turn.wait()

    def _hold(self, turns: int) -> None:
        generation, turn = next(iter(self._waiting.items()))
        turn.set()
        if not turns:
            del self._waiting[generation]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._hold, turns - 1 if turns else _TURNS)
