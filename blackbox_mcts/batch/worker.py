"""Turns one row into one record. A batch has one worker in its own process, or several in Ray's."""

from collections.abc import Callable
from dataclasses import dataclass

from blackbox_mcts.batch.output import Record
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.billing.meter import Account, Meter
from blackbox_mcts.errors import BlackboxError, CapReachedError, ProviderError
from blackbox_mcts.generation import Options
from blackbox_mcts.job import Job
from blackbox_mcts.provider import LogitProvider, Prompt
from blackbox_mcts.run import Run
from blackbox_mcts.scorer import ScorerLike


@dataclass(frozen=True, kw_only=True)
class Outcome:
    record: Record | None  # None: the run's cap stopped it.
    blames_the_model: bool = False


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
        try:
            return Outcome(record=(await self.run_for(cells, seed, account).result()).to_dict())
        except CapReachedError:
            return Outcome(record=None)
        except BlackboxError as error:
            usage = {"usage": vars(error.partial.usage)} if error.partial else {}
            return Outcome(record={"error": str(error)} | usage, blames_the_model=isinstance(error, ProviderError))
