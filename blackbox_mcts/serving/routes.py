"""The routes, and the queue in front of the searches."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Iterable

from aiohttp import web

from blackbox_mcts import LogitProvider, Progress, Result, agenerate
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.serving.calls import Call, CallReader
from blackbox_mcts.serving.guard import Refusal, explain, guard
from blackbox_mcts.serving.replies import Json, Replies

MAX_BODY_BYTES = 2**20
_SECONDS_FOR_A_BODY = 30
_KEEP_ALIVE_SECONDS = 10  # A proxy drops a stream that is silent for long.


class Service:
    def __init__(self, provider: LogitProvider, reader: CallReader, model: str, *, jobs: int, queue: int) -> None:
        self._provider, self._reader, self._model = provider, reader, model
        self._turns = asyncio.Semaphore(jobs)
        self._places = jobs + queue
        self._started = int(time.time())

    def application(self, key: str) -> web.Application:
        app = web.Application(middlewares=[guard(key)], client_max_size=MAX_BODY_BYTES)
        app.router.add_get("/health", self._health)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.+}", self._models)
        app.router.add_post("/v1/completions", self._complete)
        app.router.add_post("/v1/chat/completions", self._complete)
        return app

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _models(self, request: web.Request) -> web.Response:
        model = {"id": self._model, "object": "model", "created": self._started, "owned_by": "blackbox-mcts"}
        return web.json_response(model if request.match_info else {"object": "list", "data": [model]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        """aiohttp cancels this when the caller hangs up, which stops the spending."""
        chat, body = "/chat/" in request.path, await _read_body(request)
        async with self._place_in_the_queue():
            call = await asyncio.to_thread(self._reader.read, body, chat=chat)
            replies = Replies(self._model, chat=chat, n=call.options["n"])
            if call.streams:
                return await self._stream(request, call, replies)
            return web.json_response(replies.whole(await self._search(call)))

    @contextlib.asynccontextmanager
    async def _place_in_the_queue(self) -> AsyncIterator[None]:
        if not self._places:
            raise Refusal(429, "the queue is full; try again shortly.")
        self._places -= 1
        try:
            yield
        finally:
            self._places += 1

    async def _search(self, call: Call, on_progress: Callable[[Progress], object] | None = None) -> Result:
        async with self._turns:
            return await agenerate(call.prompt, self._provider, call.scorer, on_progress=on_progress, **call.options)

    async def _stream(self, request: web.Request, call: Call, replies: Replies) -> web.StreamResponse:
        """The status line waits for the first text, so that an early failure still gets a status of its own."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        waiting: asyncio.Queue[Json | None] = asyncio.Queue()

        async def send(chunks: Iterable[Json], last: str = "") -> None:
            await response.prepare(request)
            await response.write(("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + last).encode())

        def on_progress(progress: Progress) -> None:
            for chunk in replies.chunks_so_far(progress.committed):
                waiting.put_nowait(chunk)

        search = asyncio.create_task(self._search(call, on_progress))
        search.add_done_callback(lambda _: waiting.put_nowait(None))
        try:
            while True:
                try:
                    chunk = await asyncio.wait_for(waiting.get(), _KEEP_ALIVE_SECONDS)
                except TimeoutError:
                    await send([], ": searching\n\n")
                    continue
                if chunk is None:
                    break
                await send([chunk])
            await send(replies.last_chunks(await search, with_usage=call.streams_usage), "data: [DONE]\n\n")
        except ConnectionError:
            pass
        except Exception as error:
            if not response.prepared:
                raise
            await send([explain(error)[1]])
        finally:
            await cancel([search])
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
