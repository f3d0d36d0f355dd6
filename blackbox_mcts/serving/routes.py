"""The routes, and the queue in front of the searches."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Collection

from aiohttp import web

from blackbox_mcts import LogitProvider, Result
from blackbox_mcts.provider import Prompt
from blackbox_mcts.run import Run
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.serving.calls import Call, CallReader
from blackbox_mcts.serving.fields import parsed
from blackbox_mcts.serving.guard import Refusal, explain, guard
from blackbox_mcts.serving.replies import Completions, Replies
from blackbox_mcts.serving.responses import Responses, as_a_chat

MAX_BODY_BYTES = 20 * 2**20  # Room for a few images.
_SECONDS_FOR_A_BODY = 30
_KEEP_ALIVE_SECONDS = 10  # A proxy drops a stream that is silent for long.


class Service:
    def __init__(self, provider: LogitProvider, reader: CallReader, model: str, *, jobs: int, queue: int) -> None:
        self._provider, self._reader, self._model = provider, reader, model
        self._turns = asyncio.Semaphore(jobs)
        self._places = jobs + queue
        self._started = int(time.time())

    def application(self, key: str, hosts: Collection[str] = ()) -> web.Application:
        app = web.Application(middlewares=[guard(key, hosts)], client_max_size=MAX_BODY_BYTES)
        app.router.add_get("/health", self._health)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.+}", self._models)
        for route in ("/v1/completions", "/v1/chat/completions", "/v1/responses"):
            app.router.add_post(route, self._complete)
        return app

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _models(self, request: web.Request) -> web.Response:
        model = {"id": self._model, "object": "model", "created": self._started, "owned_by": "blackbox-mcts"}
        return web.json_response(model if request.match_info else {"object": "list", "data": [model]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        """aiohttp cancels this when the caller hangs up, which stops the spending."""
        data = await _read_body(request)
        async with self._place_in_the_queue():
            call, replies = await asyncio.to_thread(self._read, request.path, data)
            if call.streams:
                return await self._stream(request, call, replies)
            # One after another, so that a batch takes no more turns than any other caller.
            return web.json_response(replies.whole([await self._search(call, prompt) for prompt in call.prompts]))

    def _read(self, route: str, data: bytes) -> tuple[Call, Replies]:
        if route == "/v1/responses":
            return self._reader.read(as_a_chat(parsed(data)), chat=True), Responses(self._model)
        call = self._reader.read(parsed(data), chat=(chat := "/chat/" in route))
        return call, Completions(self._model, chat=chat, n=call.job.n, streams_usage=call.streams_usage)

    @contextlib.asynccontextmanager
    async def _place_in_the_queue(self) -> AsyncIterator[None]:
        if not self._places:
            raise Refusal(429, "the queue is full; try again shortly.")
        self._places -= 1
        try:
            yield
        finally:
            self._places += 1

    async def _search(self, call: Call, prompt: Prompt, on_text: Callable[[str], object] | None = None) -> Result:
        async with self._turns:
            return await Run(prompt, self._provider, call.scorer, call.job, on_text=on_text).result()

    async def _stream(self, request: web.Request, call: Call, replies: Replies) -> web.StreamResponse:
        """The status line waits for the first text, so that an early failure still gets a status of its own.

        The search never waits for the caller. What has piled up goes out as one event.
        """
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        changed, committed, sent = asyncio.Event(), "", ""

        async def send(events: str) -> None:
            await response.prepare(request)
            await response.write(events.encode())

        def on_text(text: str) -> None:
            nonlocal committed
            if len(text) > len(committed):
                committed = text
                changed.set()

        async def tick() -> None:
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                changed.set()

        search, ticks = asyncio.create_task(self._search(call, call.prompts[0], on_text)), asyncio.create_task(tick())
        search.add_done_callback(lambda _: changed.set())
        try:
            while await changed.wait() and not search.done():
                changed.clear()
                await send(": searching\n\n" if committed is sent else replies.more(sent := committed))
            await send(replies.end(await search))
        except ConnectionError:
            pass
        except Exception as error:
            if not response.prepared:
                raise
            await send(replies.failure(explain(error)[1]))
        finally:
            await cancel([search, ticks])
        return response


async def _read_body(request: web.Request) -> bytes:
    too_large = Refusal(413, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB; shorten it.")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    try:
        return await asyncio.wait_for(request.read(), _SECONDS_FOR_A_BODY)
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except web.RequestPayloadError:
        raise Refusal(400, "the body cannot be decoded; send plain JSON.") from None
    except TimeoutError:
        raise Refusal(408, "the body did not arrive in time; send it again.") from None
