"""The entry points: one async core, as a blocking call, a coroutine and a stream."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict, Unpack

from blackbox_mcts.billing.budget import Budget
from blackbox_mcts.job import Job
from blackbox_mcts.method import Method
from blackbox_mcts.provider import LogitProvider, Prompt
from blackbox_mcts.report.page import writable, write_report
from blackbox_mcts.result import Progress, Result
from blackbox_mcts.run import Run
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.scorer import ScorerLike
from blackbox_mcts.search.trace import Trace
from blackbox_mcts.tools.offer import ToolChoice, ToolLike


class Options(TypedDict, total=False):
    """The keyword arguments that the entry points share. `generate` describes them."""

    method: Method | None
    max_tokens: int | None
    max_thinking_tokens: int
    temperature: float | None
    top_p: float | None
    max_sentences: int | None
    stop: str | Sequence[str]
    n: int
    seed: int | None
    min_score: float
    min_confidence: float | None
    budget: Budget | None
    cache: str | PathLike[str] | None
    request_fields: Mapping[str, Any] | None
    logprobs: int | None
    tools: Sequence[ToolLike] | None
    tool_choice: ToolChoice | None
    grounded_arguments: bool


def generate(
    prompt: Prompt,
    provider: LogitProvider,
    scorer: ScorerLike | None = None,
    *,
    on_progress: Callable[[Progress], object] | None = None,
    report: str | PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Result:
    """Continue `prompt` with a text that `scorer` likes. It blocks, and works in a notebook and from any thread.

    Args:
        prompt: A string to continue, or chat messages to answer.
        provider: The model.
        scorer: A `Scorer`, or a function from the continuation to a score between 0 and 1.
        on_progress: Called, on the search's own thread, whenever the best text changes.
        report: An HTML file to write, which shows the tree and why this text won.
        method: `MCTS()` (the default), `PPLMCTS()`, `Rerank()`, `Sample()` or your own `Method`.
        max_tokens: The longest answer: 2,048 for a chat or a schema, and otherwise 30.
        max_thinking_tokens: The longest that a thinking model may think before it (2,048).
        temperature: In place of the method's.
        top_p: In place of the method's.
        max_sentences: End the text after this many sentences, and keep the final mark.
        stop: Strings that end the text, and are left out of it.
        n: How many different texts to find (1). The runners-up are in `Result.alternatives`.
        seed: The same seed gives the same text. By default a fresh one, reported in the result.
        min_score: What each soft scorer must reach for the text to be `satisfied` (0.5).
        min_confidence: The same for each value under a format, each part of a call, and a label's or a vote's share.
        budget: Caps on requests, seconds and money.
        cache: An SQLite file that keeps the model's replies.
        request_fields: Fields of OpenAI's API for this generation's requests, such as `top_k`. An endpoint that
            lacks one goes without.
        logprobs: Fill `Result.logprobs`, with so many alternatives for each token.
        tools: Typed functions, OpenAI's dictionaries or `Tool`s. Calls to them are checked, and never run.
        tool_choice: "auto", "none", "required", or the name of one.
        grounded_arguments: Each argument of a call must come from the conversation.
    """
    return run_blocking(agenerate(prompt, provider, scorer, on_progress=on_progress, report=report, **options))


async def agenerate(
    prompt: Prompt,
    provider: LogitProvider,
    scorer: ScorerLike | None = None,
    *,
    on_progress: Callable[[Progress], object] | None = None,
    report: str | PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Result:
    """`generate` on the caller's event loop. Many may share one provider and one scorer."""
    if report is None:
        return await Run(prompt, provider, scorer, Job(**options), on_progress).result()
    file, trace = writable(report), Trace()
    result = await Run(prompt, provider, scorer, Job(**options), on_progress, trace=trace).result()
    write_report(file, result, trace)
    return result


async def astream(
    prompt: Prompt, provider: LogitProvider, scorer: ScorerLike | None = None, **options: Unpack[Options]
) -> AsyncIterator[Progress | Result]:
    """Yield `Progress` as the search goes, and the `Result` last. Closing the stream stops the spending."""
    updates: asyncio.Queue[Progress | None] = asyncio.Queue()
    search = asyncio.create_task(agenerate(prompt, provider, scorer, on_progress=updates.put_nowait, **options))
    search.add_done_callback(lambda _: updates.put_nowait(None))
    try:
        while update := await updates.get():
            yield update
        yield await search
    finally:
        await cancel([search])
