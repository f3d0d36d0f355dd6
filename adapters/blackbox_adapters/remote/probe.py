"""What an endpoint can do, found with a handful of tiny requests and then with the suite of jobs."""

import contextlib
import time
from dataclasses import dataclass, replace

from blackbox_adapters.remote.faults import NotContinuedError
from blackbox_adapters.remote.provider import RemoteProvider
from blackbox_adapters.remote.suite import CAP, JOBS, Outcome, Trial, run_job
from blackbox_mcts import InputError, Meter, PrefixError, ProviderError, Query, Sampling, Span, Token
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.text.opening import is_thinking

_TOKENS_OF_A_CHAT = 16


@dataclass(frozen=True, kw_only=True)
class Findings:
    api: str
    model: str | None
    logprobs: bool
    top_k: int  # Tokens in the list that came back.
    continues: bool
    many_samples: bool
    many_prompts: bool
    context: int | None
    latency_seconds: float
    methods: list[str]
    requests: int
    chat: "ChatFindings | None"  # None if it takes no messages.
    refused_fields: list[str]
    bill: list[str]  # What the findings mean for it.
    jobs: dict[str, Outcome]
    cost: float  # At the prices of `suite.CAP`.


@dataclass(frozen=True, kw_only=True)
class ChatFindings:
    continues: bool
    logprobs: bool
    streams: bool
    thinks: bool
    reports_cached_tokens: bool


async def probe(provider: RemoteProvider) -> Findings:
    meter = Meter(CAP)
    before = await provider.capabilities_for(Query(""))
    query = Query("The weather today is", top_k=before.top_k, meter=meter)
    how = Sampling(1, length=1, seed=1, needs_logprobs=False)
    try:
        await provider.sample(query, how)  # This one may also wait for the model to load.
        if before.may_not_continue and not before.chat_route:  # Its completions route may be chat underneath.
            await provider.sample(replace(query, tokens=[Token(b" fine")]), how)
    except ProviderError:
        if (await provider.capabilities_for(query)).chat_route == before.chat_route:
            raise
    abilities = await provider.capabilities_for(query)

    started, sent = time.monotonic(), meter.spent.requests
    spans = await provider.sample(query, replace(how, n=2))
    sampling_requests = meter.spent.requests - sent
    latency = (time.monotonic() - started) / sampling_requests
    steps = [step for span in spans for step in span.steps]
    logprobs = any(step.logprob is not None for step in steps)
    top_k = min(abilities.top_k, max(map(_top_size, spans)))

    many_prompts = False
    if top_k and not abilities.chat_route:
        sent = meter.spent.requests
        encoded = {prompt: await provider.encode_prompt(prompt) for prompt in ("One, two,", "Red, green,")}
        await gather(provider.next_tokens(replace(query, prompt=p, prompt_tokens=ids)) for p, ids in encoded.items())
        many_prompts = meter.spent.requests == sent + 1

    chat, api = await _probe_chat(provider, meter), await provider._api()
    continues = chat.continues if abilities.chat_route and chat else abilities.continues
    methods = ["rerank", "sample", "vote"]
    if continues:
        methods = ["mcts", "ppl-mcts", *methods] if top_k else ["mcts", *methods]
    routes = filter(None, [provider._text, provider._chat])
    refused_fields = sorted({name for route in routes for name in route.client.sender.refusals.fields})

    trial = Trial(provider, takes_messages=chat is not None, context=abilities.context)
    trial.count(meter)
    jobs = {name: await run_job(name, trial) for name in JOBS}
    return Findings(
        api=api.name,
        model=api.server.model,
        logprobs=logprobs,
        top_k=top_k,
        continues=continues,
        many_samples=abilities.samples is True and sampling_requests == 1,
        many_prompts=many_prompts,
        context=abilities.context,
        latency_seconds=round(latency, 4),
        methods=methods,
        requests=trial.requests,
        chat=chat,
        refused_fields=refused_fields,
        bill=_bill(chat, continues, api.service.bills_in_full),
        jobs=jobs,
        cost=round(trial.cost, 6),
    )


async def _probe_chat(provider: RemoteProvider, meter: Meter) -> ChatFindings | None:
    query = Query([{"role": "user", "content": "Count to ten."}], top_k=1, meter=meter)
    how = Sampling(1, length=_TOKENS_OF_A_CHAT, seed=1, temperature=0, needs_logprobs=False)
    try:
        steps = [step async for step in provider.stream(query, how)]
        client, thinks = await provider._client_for(query), is_thinking("".join(step.token.text for step in steps))
        if client.api.continues and not thinks:
            with contextlib.suppress(NotContinuedError, PrefixError):
                await provider.sample(replace(query, tokens=[Token(b"One, two, three,")]), replace(how, length=8))
    except (InputError, ProviderError):
        return None
    return ChatFindings(
        continues=client.api.continues,
        logprobs=any(step.logprob is not None for step in steps),
        streams=client.sender.streams,
        thinks=thinks or client.api.may_think,
        reports_cached_tokens=meter.spent.cached_tokens > 0,
    )


def _bill(chat: ChatFindings | None, continues: bool, bills_in_full: bool) -> list[str]:
    continues = chat.continues if chat else continues
    meanings = {
        "A good reply costs one request.": True,
        "A violation costs one more: the prompt again, and the tokens after it.": continues,
        "A violation costs the reply up to it, and then a whole new one.": not continues,
        "With no top lists, a rewind may repeat the violation.": continues and chat and not chat.logprobs,
        "Hanging up does not stop its bill.": bills_in_full or (chat and not chat.streams),
        "Thoughts are billed too, up to --max-thinking-tokens a reply.": chat and chat.thinks,
        "It caches prompts; pass --price-cached, and the search plans with that.": chat and chat.reports_cached_tokens,
    }
    return [meaning for meaning, holds in meanings.items() if holds]


def _top_size(span: Span) -> int:
    return max((len(step.top.logprobs) for step in span.steps if step.top), default=0)
