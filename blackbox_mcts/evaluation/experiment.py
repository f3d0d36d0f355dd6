"""Generates and measures whatever a store still lacks."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tqdm import tqdm

from blackbox_mcts import LogitProvider, Scorer, agenerate
from blackbox_mcts.evaluation.store import Key, Store
from blackbox_mcts.generation import Options
from blackbox_mcts.method import Method
from blackbox_mcts.provider import Prompt
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather

_MEASURED_AT_ONCE = 16


class Judge(Protocol):
    async def agrees(self, text: str, label: str) -> int: ...


class Fluency(Protocol):
    def loss(self, prompt: str, continuation: str) -> float | None: ...


@dataclass(frozen=True, kw_only=True)
class Case:
    prompt: Prompt
    label: str | None  # What the judge should find.
    scorer: Scorer | None
    truth: Any = None  # The right answer.


async def generate_texts(
    store: Store,
    wanted: Sequence[Key],
    cases: Sequence[Case],
    methods: Mapping[str, Method],
    provider: LogitProvider,
    options: Options,
    jobs: int,
) -> None:
    async def generate_one(name: str, row: int) -> None:
        case = cases[row]
        own = options | Options(method=methods[name], seed=derive_seed(options.get("seed") or 0, row))
        result = await agenerate(case.prompt, provider, case.scorer, **own)
        store.add_text({"method": name, "row": row, "label": case.label, "result": result.to_dict()})

    missing = [key for key in wanted if key not in store.texts]
    await _work_through(missing, generate_one, jobs, "generating")


async def measure_texts(store: Store, wanted: Sequence[Key], judge: Judge | None, fluency: Fluency | None) -> None:
    known: dict[tuple[str, str, str | None], dict[str, float | None]] = {}  # Methods often agree on a text.

    async def measure(prompt: str, text: str, label: str | None) -> dict[str, float | None]:
        whole = alone = None
        if judge and label:
            whole, alone = await gather(judge.agrees(each, label) for each in (prompt + text, text))
        loss = await asyncio.to_thread(fluency.loss, prompt, text) if fluency else None
        return {"judge_whole": whole, "judge_continuation": alone, "loss": loss}

    async def measure_one(name: str, row: int) -> None:
        record = store.texts[name, row]
        prompt = record["result"]["prompt"]
        key = prompt if isinstance(prompt, str) else "", record["result"]["text"], record["label"]
        known[key] = known.get(key) or await measure(*key)
        store.add_measures({"method": name, "row": row} | known[key])

    missing = sorted((key for key in wanted if key not in store.measures), key=lambda key: key[1])
    await _work_through(missing, measure_one, _MEASURED_AT_ONCE, "measuring")


async def _work_through(
    keys: Sequence[Key], work: Callable[[str, int], Awaitable[None]], jobs: int, title: str
) -> None:
    waiting = iter(keys)

    async def worker() -> None:
        for key in waiting:
            await work(*key)
            bar.update()

    with tqdm(total=len(keys), desc=title, unit="text", leave=False, disable=None) as bar:
        await gather(worker() for _ in range(jobs))
