"""Turns one row into one record. A batch has one worker in its own process, or several in Ray's."""

from collections.abc import Callable
from dataclasses import dataclass

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.billing.meter import Account, Meter
from blackbox_mcts.errors import BlackboxError, CacheError, CapReachedError, ProviderError
from blackbox_mcts.generation import Options
from blackbox_mcts.job import Job
from blackbox_mcts.provider import LogitProvider, Prompt
from blackbox_mcts.run import Run
from blackbox_mcts.scorer import ScorerLike


@dataclass(frozen=True, kw_only=True)
class Outcome:
    record: Record | None  # None: the run's cap stopped it.
    may_fail_others: bool = False  # The model or the cache failed, which need not be this row's fault.


@dataclass(frozen=True, kw_only=True)
class Worker:
    provider: LogitProvider
    prompt_of: Callable[[Cells], Prompt]
    scorer_of: Callable[[Cells], ScorerLike | None]
    options: Options

    async def identity(self) -> str | None:
        return (await self.provider.capabilities(Meter())).identity

    def run_for(self, cells: Cells, seed: int, account: Account | None) -> Run:
        job = Job(**self.options | Options(seed=seed))
        return Run(self.prompt_of(cells), self.provider, self.scorer_of(cells), job, account=account)

    async def perform(self, cells: Cells, seed: int, account: Account) -> Outcome:
        return await outcome_of(lambda: self.run_for(cells, seed, account))


async def outcome_of(make_run: Callable[[], Run]) -> Outcome:
    try:
        return Outcome(record=(await make_run().result()).to_dict())
    except CapReachedError:
        return Outcome(record=None)
    except BlackboxError as error:
        usage = {"usage": vars(error.partial.usage)} if error.partial else {}
        is_shared = isinstance(error, ProviderError | CacheError)
        return Outcome(record={"error": str(error)} | usage, may_fail_others=is_shared)
