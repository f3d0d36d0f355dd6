"""The routes, and the queue in front of the searches."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Coroutine
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from blackbox_mcts import Result
from blackbox_mcts.runtime.side_loops import SideLoops
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.runtime.tracing import span
from blackbox_mcts.serving.access import admit
from blackbox_mcts.serving.answers import Answerer, OnText
from blackbox_mcts.serving.calls import Call, CallReader, has_rules
from blackbox_mcts.serving.failures import Refusal, explain
from blackbox_mcts.serving.fields import Json, parsed
from blackbox_mcts.serving.records import Record, Recorder, request_id
from blackbox_mcts.serving.replies import Completions, Replies
from blackbox_mcts.serving.response_requests import as_a_chat
from blackbox_mcts.serving.responses import Responses

T = TypeVar("T")

MAX_BODY_BYTES = 20 * 2**20  # Room for a few images.
_SMALL_BODY_BYTES = 64 * 2**10
_SECONDS_FOR_A_BODY = 30
_KEEP_ALIVE_SECONDS = 10  # A proxy drops a stream that is silent for long.
_ROUTES = ("/v1/completions", "/v1/chat/completions", "/v1/responses")
_STOPPING = "the server is stopping; try again shortly."
_RECORD = web.RequestKey("record", Record)


class Service:
    def __init__(
        self, answerer: Answerer, reader: CallReader, recorder: Recorder, model: str, *, jobs: int, queue: int
    ) -> None:
        self._answerer, self._reader, self._recorder, self._model = answerer, reader, recorder, model
        self._turns = asyncio.Semaphore(jobs)
        self._places, self._callers = jobs + queue, 0
        self._side_loops = SideLoops()
        self._searches: set[asyncio.Task[list[Result]]] = set()
        self._is_stopping = self._has_given_up = False
        self._started = int(time.time())

    def application(self, key: str, hosts: Collection[str] = ()) -> web.Application:
        @web.middleware
        async def admitted(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path != "/health":
                admit(request, key, hosts)
            return await handler(request)

        app = web.Application(middlewares=[self._recorded, admitted], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(_add_the_id)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.+}", self._models)
        for route in _ROUTES:
            app.router.add_post(route, self._complete)
        return app

    async def finish_calls(self) -> None:
        """Takes no new call, and returns once those under way have ended."""
        self._is_stopping = True
        while self._callers:
            await asyncio.sleep(0.05)
        await self._side_loops.aclose()

    def give_up_calls(self) -> None:
        """Each caller gets an error."""
        self._has_given_up = True
        for search in self._searches:
            search.cancel()

    @web.middleware
    async def _recorded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        record = request[_RECORD] = Record(id=request_id(request.headers.get("x-request-id", "")), route=request.path)
        try:
            response = await handler(request)
        except Exception as error:
            failure, record.outcome = explain(error), "error"
            response = web.json_response(failure.body, status=failure.status, headers=failure.headers)
        except asyncio.CancelledError:
            self._record(record)
            raise
        record.status = response.status
        self._record(record)
        return response

    def _record(self, record: Record) -> None:
        if record.route in _ROUTES:
            self._recorder.add(record)

    async def _health(self, request: web.Request) -> web.Response:
        if self._is_stopping:
            raise Refusal(503, _STOPPING)
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self._recorder.metrics(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _models(self, request: web.Request) -> web.Response:
        model = {"id": self._model, "object": "model", "created": self._started, "owned_by": "blackbox-mcts"}
        return web.json_response(model if request.match_info else {"object": "list", "data": [model]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        """aiohttp cancels this when the caller hangs up, which stops the spending."""
        data, record = await _read_body(request), request[_RECORD]
        async with self._place_in_the_queue():
            with span("call", caller=request.headers, route=record.route, id=record.id):
                # What a caller could make slow runs on a loop of its own, so that it holds up nobody else.
                is_large = len(data) > _SMALL_BODY_BYTES
                body = await self._run(_parsed(data), aside=is_large)
                aside = is_large or has_rules(body)
                call, replies = await self._run(self._read(request.path, body), aside=aside)
                if call.streams:
                    return await self._stream(request, call, replies, aside=aside)
                search = self._start(call, record, None, aside=aside)
                return web.json_response(replies.whole(await self._results_of(search)))

    async def _run(self, work: Coroutine[Any, Any, T], *, aside: bool) -> T:
        return await (self._side_loops.run(work) if aside else work)

    async def _read(self, route: str, body: Json) -> tuple[Call, Replies]:
        if route == "/v1/responses":
            return self._reader.read(as_a_chat(body), chat=True), Responses(self._model)
        call = self._reader.read(body, chat=(chat := "/chat/" in route))
        return call, Completions(self._model, chat=chat, n=call.job.n, streams_usage=call.streams_usage)

    @contextlib.asynccontextmanager
    async def _place_in_the_queue(self) -> AsyncIterator[None]:
        if self._is_stopping:
            raise Refusal(503, _STOPPING)
        if self._callers >= self._places:
            raise Refusal(429, "the queue is full; try again shortly.")
        self._callers += 1
        try:
            yield
        finally:
            self._callers -= 1

    def _start(self, call: Call, record: Record, on_text: OnText | None, *, aside: bool) -> asyncio.Task[list[Result]]:
        async def in_its_turn() -> list[Result]:
            async with self._turns:
                return await self._run(self._answerer.results(call, record, on_text), aside=aside)

        search = asyncio.create_task(in_its_turn())
        self._searches.add(search)
        search.add_done_callback(self._searches.discard)
        return search

    async def _results_of(self, search: asyncio.Task[list[Result]]) -> list[Result]:
        try:
            return await search
        except asyncio.CancelledError:
            if self._has_given_up:
                raise Refusal(503, _STOPPING) from None
            raise

    async def _stream(self, request: web.Request, call: Call, replies: Replies, *, aside: bool) -> web.StreamResponse:
        """The status line waits for the first text, so that an early failure still gets a status of its own.

        The search never waits for the caller. What has piled up goes out as one event.
        """
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        loop, changed, passed, sent = asyncio.get_running_loop(), asyncio.Event(), "", ""

        async def send(events: str) -> None:
            await response.prepare(request)
            await response.write(events.encode())

        def on_text(text: str) -> None:
            nonlocal passed
            passed = text
            if aside:
                loop.call_soon_threadsafe(changed.set)
            else:
                changed.set()

        async def tick() -> None:
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                changed.set()

        search, ticks = self._start(call, request[_RECORD], on_text, aside=aside), asyncio.create_task(tick())
        search.add_done_callback(lambda _: changed.set())
        try:
            while await changed.wait() and not search.done():
                changed.clear()
                await send(": searching\n\n" if passed is sent else replies.more(sent := passed))
            [result] = await self._results_of(search)
            await send(replies.end(result))
        except ConnectionError:
            pass
        except Exception as error:
            if not response.prepared:
                raise
            request[_RECORD].outcome = "error"
            await send(replies.failure(explain(error).body))
        finally:
            await cancel([search, ticks])
        return response


async def _add_the_id(request: web.Request, response: web.StreamResponse) -> None:
    if record := request.get(_RECORD):
        response.headers["x-request-id"] = record.id


async def _parsed(data: bytes) -> Json:
    return parsed(data)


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
