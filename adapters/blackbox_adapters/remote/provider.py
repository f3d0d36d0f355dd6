"""A hosted model as a `LogitProvider`."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from blackbox_adapters.model_names import names_a_chat_model
from blackbox_adapters.remote.api import TEMPLATE_FIELDS, Api
from blackbox_adapters.remote.chat import Chat
from blackbox_adapters.remote.client import Client
from blackbox_adapters.remote.detect import APIS, connect
from blackbox_adapters.remote.endpoint import Endpoint, read_key
from blackbox_adapters.remote.faults import GarbledError, NotContinuedError, RejectedError
from blackbox_adapters.remote.merger import Merger
from blackbox_adapters.remote.openai import Completions
from blackbox_adapters.remote.openai_client import OpenAIClient, endpoint_of
from blackbox_adapters.remote.transport import Transport
from blackbox_adapters.tool_prompts import PROBE_MESSAGES, PROBE_TOOLS, TOOL_FIELDS, CallFormat
from blackbox_mcts import Capabilities, InputError, LogitProvider, Meter, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.errors import require_between, require_choice, require_count
from blackbox_mcts.provider import WITH_WEIGHTS, Prompt
from blackbox_mcts.text.messages import begun_reply, media_in


@dataclass(frozen=True)
class _Route:
    client: Client
    merger: Merger


class RemoteProvider(LogitProvider):
    """A model behind HTTP. Nothing is sent until it is first used.

    Args:
        url: A base URL, with or without `/v1`. Its path and query are kept. Or a client of the `openai` package, whose
            address, key, headers and query are then used.
        model: Needed where the server has several.
        api: "auto", "openai", "openai-chat", "vllm", "llamacpp", "sglang", "ollama", "tgi" or "logits".
        top_k: The size of a top list, sent as given. By default, the most that such a server allows, up to 50.
        api_key: By default it is read from `BLACKBOX_MCTS_API_KEY`, or from the variable named by `api_key_env`.
        concurrency: The most requests in flight. It never changes the text.
        timeout: Seconds for one attempt, or between two events of a stream.
        proxy: By default, the environment's.
        extra_body: Fields for every billed request. A null removes one of ours.
    """

    def __init__(
        self,
        url: str | OpenAIClient,
        *,
        model: str | None = None,
        api: str = "auto",
        top_k: int | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        concurrency: int = 64,
        requests_per_minute: float | None = None,
        timeout: float = 120,
        proxy: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        require_choice("api", api, ("auto", *APIS))
        require_count("concurrency", concurrency, most=10_000)
        require_between("timeout", timeout, 0.001)
        if top_k is not None:
            require_count("top_k", top_k)
        if requests_per_minute is not None:
            require_between("requests_per_minute", requests_per_minute, 0.01)
        if isinstance(url, str):
            endpoint = Endpoint(url, key=read_key(api_key, api_key_env), headers=headers or {}, proxy=proxy)
        elif isinstance(url, OpenAIClient):
            # The variable that is read by default may hold another host's key.
            key = None if api_key is None and api_key_env is None else read_key(api_key, api_key_env)
            endpoint = endpoint_of(url, model=model, key=key, headers=headers or {}, proxy=proxy)
        else:
            raise InputError(f"the url is a {type(url).__name__}; pass a string, or a client of the openai package.")
        self._transport = Transport(
            endpoint, concurrency=concurrency, requests_per_minute=requests_per_minute, timeout=timeout
        )
        self._model, self._api_name, self._top_k = model, api, top_k
        self._extra_body = dict(extra_body or {})
        self._text: _Route | None = None
        self._chat: _Route | None = None
        self._call_formats: list[CallFormat | None] = []  # Empty until the server has been asked.
        self._connecting: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def __repr__(self) -> str:
        return f"RemoteProvider({self._transport.endpoint.shown!r}, model={self._model!r}, api={self._api_name!r})"

    async def next_tokens(self, query: Query, /) -> TopTokens:
        route, query = await self._route_for(query, is_for_a_top_list=True)
        if query.fields:  # One request has one set of them.
            [top] = await route.client.top_lists([query])
            if isinstance(top, Exception):
                raise top
            return top
        return await route.merger.top_list(query)

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        route, query = await self._route_for(query)
        if not route.client.api.samples:
            return await super().sample(query, how)
        return await route.client.spans(query, how)

    async def stream(self, query: Query, how: Sampling, /) -> AsyncGenerator[Step, None]:
        route, query = await self._route_for(query)
        client = route.client
        # A reply's first draft is asked for whole in any case, and may as well be shown as it comes.
        bills_in_full = query.tokens and client.api.service.bills_in_full
        streams = client.sender.streams and not bills_in_full
        steps = client.stream(query, how) if streams else super().stream(query, how)
        async with contextlib.aclosing(steps):
            async for step in steps:
                yield step

    async def capabilities(self, meter: Meter, /) -> Capabilities:
        chat = await self._route(Query([{"role": "user", "content": ""}])) if (await self._api()).samples else None
        return replace(await self.capabilities_for(Query("")), continues_chat=bool(chat and chat.client.api.continues))

    async def capabilities_for(self, query: Query, /) -> Capabilities:
        main, api = await self._api(), (await self._client_for(query)).api
        # A hash, because the URL's query or an extra field may hold a secret.
        described = [str(self._transport.endpoint.url(main.route)), main.server.model, self._top_k, self._extra_body]
        identity = f"{main.name} {_digest([*described, (main.server.details or {}).get('meta')])}"
        if main.server.path:
            identity += WITH_WEIGHTS + _digest(main.server.path)
        calls = None if api.is_chat else await self._call_format(query, api)
        return Capabilities(
            top_k=self._top_k or main.default_top_k,
            context=api.context,
            max_n=api.max_n,
            continues=api.continues,
            may_not_continue=api.may_not_continue,
            chat_route=api.is_chat,
            chat_model=api.samples and names_a_chat_model(main.server.model, main.server.path),
            samples=api.samples,
            takes_schema=api.takes_schema,
            slow_top_lists=api.slow_top_lists,
            may_think=api.may_think,
            writes_calls=calls is not None,
            begun_call=calls.opening(query.fields) if calls else "",
            charges_meter=True,
            identity=identity,
        )

    async def encode_prompt(self, prompt: Prompt, /) -> Sequence[Token] | None:
        return await self.encode_prompt_for(Query(prompt))

    async def encode_prompt_for(self, query: Query, /) -> Sequence[Token] | None:
        api = (await self._client_for(query)).api
        if api.is_chat or isinstance(query.prompt, str) or not (calls := await self._call_format(query, api)):
            return await api.encode_prompt(query.prompt)
        messages, for_the_template = calls.prompt(query.prompt, query.fields)
        return await api.encode_prompt(messages, **for_the_template)

    async def tokenize(self, text: str, /) -> Sequence[Token] | None:
        return await (await self._api()).tokenize(text)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _client_for(self, query: Query) -> Client:
        return (await self._route(query)).client

    async def _route_for(self, query: Query, *, is_for_a_top_list: bool = False) -> tuple[_Route, Query]:
        route = await self._route(query)
        api = route.client.api
        # A completions route that is chat underneath gets even the first top list wrong.
        must_continue = query.tokens or (is_for_a_top_list and not api.is_chat)
        is_begun = not isinstance(query.prompt, str) and begun_reply(query.prompt)
        if (must_continue or is_begun) and api.may_not_continue:
            async with self._lock():
                if api.may_not_continue:
                    await route.client.check_continuation(query)
        if must_continue and not api.continues:
            raise NotContinuedError("this endpoint cannot continue a text; use the default method, or rerank.")
        if query.prompt_tokens is None:
            query = replace(query, prompt_tokens=await self.encode_prompt_for(query))
        if "tools" in query.fields and not api.is_chat:  # They are part of the prompt.
            query = replace(
                query, fields={name: query.fields[name] for name in query.fields if name not in TOOL_FIELDS}
            )
        return route, query

    async def _api(self) -> Api:
        return (await self._client_for(Query(""))).api

    async def _route(self, query: Query) -> _Route:
        text = self._text or await self._text_route()
        api = text.client.api
        guessed = self._api_name == "auto" and type(api) is Completions
        if guessed and text.client.route_is_missing and not (await self._chat_route(api)).client.route_is_missing:
            return await self._chat_route(api)  # An unknown server that turned out to serve chat alone.
        if not api.is_chat and not api.continues:
            return await self._chat_route(api)  # Its completions route turned out to be chat underneath.
        if isinstance(query.prompt, str) or api.is_chat:
            return text
        if not api.samples:
            raise InputError("the logits protocol takes no chat messages; pass the prompt as a string.")
        # Only the chat route reads images, and calls in a format that we do not know.
        unhandled = query.fields.keys() - ({"tools"} if await self._call_format(query, api) else set())
        needs_chat = media_in(query.prompt) or not unhandled.isdisjoint(TEMPLATE_FIELDS)
        return text if api.applies_templates and not needs_chat else await self._chat_route(api)

    async def _call_format(self, query: Query, api: Api) -> CallFormat | None:
        """The model's, if the query offers tools whose calls we can read from its tokens."""
        tools = query.fields.get("tools")
        if not tools or isinstance(query.prompt, str) or not api.applies_templates:
            return None
        if not self._call_formats:
            try:
                self._call_formats = [CallFormat.of(await api.rendered(PROBE_MESSAGES, tools=PROBE_TOOLS))]
            except (InputError, RejectedError, GarbledError):
                self._call_formats = [None]
        [format] = self._call_formats
        are_functions = all(isinstance(tool, Mapping) and "function" in tool for tool in tools)
        # A call that we began would keep the model from thinking first.
        return format if format and are_functions and not (api.may_think and format.opening(query.fields)) else None

    async def _text_route(self) -> _Route:
        async with self._lock():
            self._text = self._text or self._new_route(
                await connect(self._transport, self._api_name, self._model, self._extra_body)
            )
        return self._text

    async def _chat_route(self, api: Api) -> _Route:
        if self._chat is None:
            chat = Chat(self._transport, api.server)
            chat.may_think = api.may_think
            await chat.meet()
            self._chat = self._chat or self._new_route(chat)
        return self._chat

    def _new_route(self, api: Api) -> _Route:
        client = Client(api, self._top_k)
        return _Route(client, Merger(client.top_lists, api.max_prompts))

    def _lock(self) -> asyncio.Lock:
        self._connecting = {loop: lock for loop, lock in self._connecting.items() if not loop.is_closed()}
        return self._connecting.setdefault(asyncio.get_running_loop(), asyncio.Lock())


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()
