"""Generates and measures whatever a store still lacks."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tqdm import tqdm

from blackbox_mcts import LogitProvider, Scorer
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.runner import Runner, State
from blackbox_mcts.batch.table import split_label
from blackbox_mcts.batch.worker import outcome_of
from blackbox_mcts.evaluation.store import Key, Store
from blackbox_mcts.generation import Options
from blackbox_mcts.job import Job
from blackbox_mcts.method import Method
from blackbox_mcts.provider import Prompt
from blackbox_mcts.run import Run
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


def runner_for(
    store: Store,
    wanted: Sequence[Key],
    cases: Sequence[Case],
    methods: Mapping[str, Method],
    provider: LogitProvider,
    options: Options,
    jobs: int,
    on_row: Callable[[Record], object] | None = None,
) -> Runner[Key]:
    """It generates the texts that the store lacks."""

    def run_for(name: str, row: int) -> Run:
        own = options | Options(method=methods[name], seed=derive_seed(options.get("seed") or 0, row))
        return Run(cases[row].prompt, provider, cases[row].scorer, Job(**own))

    def write(_: int, key: Key, result: Record) -> None:
        record = {"method": key[0], "row": key[1]}
        if "error" in result:
            store.failures.add(record := record | result)
        else:
            store.texts.add(record := record | {"label": cases[key[1]].label, "result": result})
        if on_row:
            on_row(record)

    def state_of(key: Key) -> State:
        if key in store.texts:
            return State.of(store.texts[key]["result"])
        return State.FAILED_BEFORE if key in store.failures else State.TO_DO

    return Runner(
        rows=wanted,
        states=bytearray(map(state_of, wanted)),
        jobs=jobs,
        perform=lambda _, key: outcome_of(lambda: run_for(*key)),
        write=write,
    )


async def measure_texts(store: Store, wanted: Sequence[Key], judge: Judge | None, fluency: Fluency | None) -> None:
    known: dict[tuple[str, str, str | None], dict[str, float | None]] = {}  # Methods often agree on a text.

    async def measure(prompt: str, text: str, label: str | None) -> dict[str, float | None]:
        whole = alone = None
        if judge and label:
            name, is_avoided = split_label(label)
            found = await gather(judge.agrees(each, name) for each in (prompt + text, text))
            whole, alone = (1 - agrees if is_avoided else agrees for agrees in found)
        loss = await asyncio.to_thread(fluency.loss, prompt, text) if fluency else None
        return {"judge_whole": whole, "judge_continuation": alone, "loss": loss}

    async def measure_one(name: str, row: int) -> None:
        record = store.texts[name, row]
        prompt = record["result"]["prompt"]
        key = prompt if isinstance(prompt, str) else "", record["result"]["text"], record["label"]
        known[key] = known.get(key) or await measure(*key)
        store.measures.add({"method": name, "row": row} | known[key])

    missing = sorted((key for key in wanted if key not in store.measures), key=lambda key: key[1])
    with tqdm(total=len(missing), desc="measuring", unit="text", leave=False, disable=None) as bar:
        for start in range(0, len(missing), _MEASURED_AT_ONCE):
            bar.update(len(await gather(measure_one(*key) for key in missing[start : start + _MEASURED_AT_ONCE])))
