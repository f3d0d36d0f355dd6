"""What an endpoint can do, found with at most a handful of one-token requests."""

import time
from dataclasses import dataclass, replace

from blackbox_adapters.remote.provider import RemoteProvider
from blackbox_mcts import Meter, ProviderError, Query, Sampling, Span
from blackbox_mcts.runtime.tasks import gather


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


async def probe(provider: RemoteProvider) -> Findings:
    meter = Meter()
    before = await provider.capabilities(meter)
    query = Query("The weather today is", top_k=before.top_k, meter=meter)
    how = Sampling(1, length=1, seed=1, needs_logprobs=False)
    try:
        await provider.sample(query, how)  # This one may also wait for the model to load.
    except ProviderError:
        if (await provider.capabilities(meter)).continues == before.continues:
            raise
    abilities = await provider.capabilities(meter)

    started, sent = time.monotonic(), meter.spent.requests
    spans = await provider.sample(query, replace(how, n=2))
    sampling_requests = meter.spent.requests - sent
    latency = (time.monotonic() - started) / sampling_requests
    steps = [step for span in spans for step in span.steps]
    logprobs = any(step.logprob is not None for step in steps)
    top_k = min(abilities.top_k, max(map(_top_size, spans)))

    many_prompts = False
    if top_k and abilities.continues:
        sent = meter.spent.requests
        encoded = {prompt: await provider.encode_prompt(prompt) for prompt in ("One, two,", "Red, green,")}
        await gather(provider.next_tokens(replace(query, prompt=p, prompt_tokens=ids)) for p, ids in encoded.items())
        many_prompts = meter.spent.requests == sent + 1

    api = await provider._api()
    trees = ["mcts"] * logprobs + ["ppl-mcts"] * bool(top_k) if abilities.continues else []
    return Findings(
        api=api.name,
        model=api.server.model,
        logprobs=logprobs,
        top_k=top_k,
        continues=abilities.continues,
        many_samples=abilities.samples is True and sampling_requests == 1,
        many_prompts=many_prompts,
        context=abilities.context,
        latency_seconds=round(latency, 4),
        methods=[*trees, "rerank", "sample"],
        requests=meter.spent.requests,
    )


def _top_size(span: Span) -> int:
    return max((len(step.top.logprobs) for step in span.steps if step.top), default=0)
