"""The one place that sends HTTP. It retries, paces and meters, and knows no wire format."""

import asyncio
import contextlib
import json
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import aiohttp
import tenacity

from blackbox_adapters.remote import faults
from blackbox_adapters.remote.endpoint import Endpoint
from blackbox_adapters.remote.events import STREAM_TYPES, Events
from blackbox_adapters.remote.limiter import Limiter
from blackbox_adapters.remote.reply import PROMPT_TOKENS_HEADER, Details, Reply
from blackbox_adapters.remote.session import Session
from blackbox_adapters.remote.turnstile import Turnstile
from blackbox_mcts import Meter, ProviderError, Step
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.billing.meter import Charge
from blackbox_mcts.runtime.tracing import trace_headers

T = TypeVar("T")
# A route and a body. They are written when their turn comes, with all that earlier refusals have shown.
Request = Callable[[], tuple[str, Any]]

MAX_REPLY_BYTES = 64 * 2**20
_FIRST_CONTACT_ATTEMPTS = 3  # Before any success, a refused connection or an odd reply is most likely a wrong URL.
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=4)
_JITTER = tenacity.wait_random(0, 0.1)
# What reading a well-formed JSON value of the wrong shape raises.
_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


@dataclass(frozen=True)
class _Connection:
    session: Session
    turnstile: Turnstile


@dataclass
class Tally:
    """What a billed request may cost at most, and what its reply has shown so far."""

    meter: Meter
    most: Bill
    expected: int  # Prompt tokens, for when the server does not count them.
    prompt_tokens: int | None = None
    generated_tokens: int = 0
    details: Details = field(default_factory=Details)
    failed: list[tuple[Charge, bool]] = field(default_factory=list)  # Attempts, and whether each was answered.

    def settle(self, charge: Charge, generated: int, *, certain: bool) -> None:
        prompt_tokens = self.expected if self.prompt_tokens is None else self.prompt_tokens
        self.meter.settle(
            charge,
            prompt_tokens=prompt_tokens,
            generated_tokens=generated,
            certain=certain,
            **vars(self.details if generated else Details()),
        )

    def count(self, reply: Reply) -> None:
        self.prompt_tokens, self.generated_tokens, self.details = reply.prompt_tokens, reply.generated(), reply.details

    def close(self) -> None:
        """Failed attempts wait until now, as a later one may have counted their prompt."""
        while self.failed:
            charge, answered = self.failed.pop()
            self.settle(charge, 0, certain=answered)


class Transport:
    def __init__(
        self, endpoint: Endpoint, *, concurrency: int, requests_per_minute: float | None, timeout: float
    ) -> None:
        self.endpoint = endpoint
        self.has_generated = False
        self._limiter = Limiter(concurrency, requests_per_minute)
        self._timeout = timeout
        self._connections: dict[asyncio.AbstractEventLoop, _Connection] = {}

    async def look_up(self, route: str, body: Any = None, *, read: Callable[[Any], T]) -> T:
        """A request that is not billed, such as a list of models or a tokenisation."""

        async def attempt() -> T:
            return self.read_reply(await self._send(await self._connection(), route, body), read)

        return await self._retry(attempt, faults.ATTEMPTS)

    async def generate(self, request: Request, *, read: Callable[[Any], Reply], tally: Tally, retry: bool) -> Reply:
        """A billed request."""

        async def attempt() -> Reply:
            async with self._billed(tally) as connection:
                reply = self.read_reply(await self._send(connection, *request()), read)
                tally.count(reply)
                self._succeeded()
            await connection.turnstile.admit(id(tally.meter))
            return reply

        with contextlib.closing(tally):
            return await self._retry(attempt, faults.ATTEMPTS if retry else 1)

    async def stream(
        self,
        request: Request,
        *,
        read: Callable[[AsyncIterator[Any], bool], AsyncGenerator[Step, None]],
        tally: Tally,
    ) -> AsyncGenerator[Step, None]:
        """A billed stream, retried until its first step. `read` is told if the server sent one whole reply instead."""

        async def steps() -> AsyncGenerator[Step, None]:
            async with self._billed(tally) as connection, self._respond(connection, *request()) as response:
                is_whole = response.status != 200 or response.content_type not in STREAM_TYPES
                events = self._whole(response) if is_whole else self._events(response)
                async with contextlib.aclosing(events), contextlib.aclosing(read(events, is_whole)) as received:
                    async for step in received:
                        self._succeeded()
                        yield step

        async def attempt() -> tuple[Step | None, AsyncGenerator[Step, None]]:
            rest = steps()
            return await anext(rest, None), rest

        with contextlib.closing(tally):
            first, rest = await self._retry(attempt, faults.ATTEMPTS)
            async with contextlib.aclosing(rest):
                if first:
                    yield first
                async for step in rest:
                    yield step

    def read_reply(self, body: Any, read: Callable[[Any], T]) -> T:
        try:
            return read(body)
        except _SHAPE_ERRORS as error:
            raise faults.GarbledError(
                f"{self.endpoint.shown} sent a reply of an unexpected shape ({type(error).__name__}); "
                "check the URL and the api."
            ) from None

    async def aclose(self) -> None:
        while self._connections:
            _, connection = self._connections.popitem()
            await connection.session.aclose()

    async def _retry(self, attempt: Callable[[], Awaitable[T]], attempts: int) -> T:
        def is_last(state: tenacity.RetryCallState) -> bool:
            doubtful = isinstance(_error_of(state), faults.UnreachableError | faults.GarbledError)
            limit = min(attempts, _FIRST_CONTACT_ATTEMPTS) if doubtful and not self.has_generated else attempts
            return state.attempt_number >= limit

        def pause(state: tenacity.RetryCallState) -> float:
            asked: float | None = getattr(_error_of(state), "retry_after", None)
            return (_BACKOFF(state) if asked is None else asked) + _JITTER(state)

        passing = tenacity.retry_if_exception_type(faults.PassingError)
        return await tenacity.AsyncRetrying(retry=passing, stop=is_last, wait=pause, reraise=True)(attempt)

    @contextlib.asynccontextmanager
    async def _billed(self, tally: Tally) -> AsyncIterator[_Connection]:
        """One attempt. One that is hung up or breaks is billed for its prompt and the tokens received."""
        connection, meter = await self._connection(), tally.meter
        async with self._limiter.slot():
            charge, sent_at, tally.generated_tokens = meter.charge(tally.most), time.monotonic(), 0
            try:
                yield connection
            except faults.UnreachableError:
                meter.refund(charge)
                raise
            except BaseException as error:
                status = getattr(error, "status", None)
                if tally.generated_tokens:  # Under a cap, a prompt that was only estimated keeps its worst case.
                    is_known = tally.prompt_tokens is not None or tally.expected == tally.most.prompt_tokens
                    unsent = Bill(generated_tokens=max(0, charge.most.generated_tokens - tally.generated_tokens))
                    meter.refund(replace(charge, most=unsent))
                    charge = replace(charge, most=charge.most - unsent)
                    tally.settle(charge, tally.generated_tokens, certain=is_known or meter.budget.max_cost is None)
                else:
                    tally.failed.append((charge, status is not None))
                if status == 429:
                    self._limiter.throttled(sent_at)
                if type(error) is ProviderError:
                    meter.failure = error
                raise
            tally.settle(charge, tally.generated_tokens, certain=True)

    def _succeeded(self) -> None:
        self._limiter.succeeded()
        self.has_generated = True

    async def _send(self, connection: _Connection, route: str, body: Any) -> Any:
        started = time.monotonic()
        async with self._respond(connection, route, body) as response:
            return await self._body(response, self._timeout - (time.monotonic() - started))

    @contextlib.asynccontextmanager
    async def _respond(self, connection: _Connection, route: str, body: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving it before the body's end closes the connection, which is how a stream is hung up."""
        endpoint, headers = self.endpoint, {**trace_headers(), **await self.endpoint.current_headers()}
        with self._explained():
            async with asyncio.timeout(self._timeout):
                response = await connection.session.http.request(
                    "GET" if body is None else "POST",
                    endpoint.url(route),
                    json=body,
                    headers=headers,
                    proxy=endpoint.proxy,
                    allow_redirects=False,  # A redirect would take the key to another host.
                )
        async with response:
            yield response

    async def _body(self, response: aiohttp.ClientResponse, seconds: float) -> Any:
        with self._explained():
            async with asyncio.timeout(seconds):
                data = await self._read(response)
        body = self._checked(response, _parse(data))
        counted = response.headers.get(PROMPT_TOKENS_HEADER, "")
        return (
            body | {PROMPT_TOKENS_HEADER: int(counted[:9])} if counted.isdecimal() and isinstance(body, dict) else body
        )

    async def _whole(self, response: aiohttp.ClientResponse) -> AsyncGenerator[Any, None]:
        yield await self._body(response, self._timeout)

    async def _events(self, response: aiohttp.ClientResponse) -> AsyncGenerator[Any, None]:
        """The time limit is for each event, and comments that keep a stream alive do not renew it."""
        events, loop = Events(response.content_type), asyncio.get_running_loop()
        deadline, chunk = loop.time() + self._timeout, b"?"
        while chunk:
            with self._explained():
                async with asyncio.timeout_at(deadline):
                    chunk = await response.content.readany()
            for event in events.feed(chunk):
                yield self._checked(response, _parse(event))
                deadline = loop.time() + self._timeout
            if events.waiting > MAX_REPLY_BYTES:
                raise self._too_large()

    def _checked(self, response: aiohttp.ClientResponse, parsed: Any) -> Any:
        where = self.endpoint.shown
        if response.status != 200 or faults.error_in(parsed):
            raise faults.classify(response.status, response.headers, parsed, where, self.endpoint.redact)
        if parsed is None:
            raise faults.GarbledError(f"{where} sent a reply that is not JSON; check the URL and the api.")
        return parsed

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """No cause is chained: aiohttp's errors can show the request's headers."""
        where = self.endpoint.shown
        try:
            yield
        except aiohttp.ClientSSLError as error:
            raise ProviderError(f"TLS to {where} failed ({self._tell(error)}); check its certificate.") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise faults.UnreachableError(
                f"cannot reach {where} ({self._tell(error)}); check the URL, and that the server is running."
            ) from None
        except TimeoutError:
            raise faults.PassingError(f"{where} did not answer in {self._timeout:g} s; raise the timeout.") from None
        except aiohttp.ClientError as error:
            raise faults.PassingError(f"the connection to {where} broke ({self._tell(error)}); try again.") from None

    async def _read(self, response: aiohttp.ClientResponse) -> bytearray:
        data = bytearray()
        if (response.content_length or 0) <= MAX_REPLY_BYTES:
            async for chunk in response.content.iter_chunked(2**16):
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    break
            else:
                return data
        raise self._too_large()

    def _too_large(self) -> ProviderError:
        return ProviderError(
            f"{self.endpoint.shown} sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB; lower top_k or max_tokens."
        )

    def _tell(self, error: BaseException) -> str:
        reason = getattr(error, "strerror", None) or getattr(error, "message", None)
        return self.endpoint.redact(reason) if isinstance(reason, str) else type(error).__name__

    async def _connection(self) -> _Connection:
        loop = asyncio.get_running_loop()
        if loop not in self._connections:
            self._connections = {old: kept for old, kept in self._connections.items() if not old.is_closed()}
            session = await Session.open(self._timeout)
            self._connections[loop] = _Connection(session, Turnstile())
            weakref.finalize(self, session.close_soon).atexit = False
        return self._connections[loop]


def _parse(data: bytes | bytearray) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _error_of(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
