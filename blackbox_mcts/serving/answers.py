"""Runs a call's searches under its caps, and lets their results out."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from blackbox_mcts import Budget, LogitProvider, Meter, Result, Scorer
from blackbox_mcts.provider import Prompt
from blackbox_mcts.run import Run
from blackbox_mcts.scorer import terms_of
from blackbox_mcts.serving.allowance import Allowance
from blackbox_mcts.serving.begun import checks_of_the_join
from blackbox_mcts.serving.calls import Call
from blackbox_mcts.serving.outlet import WITHHELD, Outlet
from blackbox_mcts.serving.records import Record
from blackbox_mcts.tools.checks import RULE as TOOLS

OnText = Callable[[str], object]


@dataclass(frozen=True)
class Answerer:
    provider: LogitProvider
    refusal: str | None

    async def results(self, call: Call, record: Record, on_text: OnText | None) -> list[Result]:
        """One after another, so that a batch takes no more turns than any other caller."""
        allowance = Allowance(call.job.budget or Budget())
        results = [await self._result(call, prompt, allowance, record, on_text) for prompt in call.prompts]
        if any(result.reason == WITHHELD for result in results):
            record.outcome = "withheld"
        else:
            record.outcome = "satisfied" if all(result.satisfied for result in results) else "unsatisfied"
        return results

    async def _result(
        self, call: Call, prompt: Prompt, allowance: Allowance, record: Record, on_text: OnText | None
    ) -> Result:
        passed = ""

        def note(text: str) -> None:
            nonlocal passed
            if len(text) > len(passed):
                passed = text
                if on_text:
                    on_text(text)

        own = [term for scorer in call.servers_scorers for term, _ in terms_of(scorer)]
        joins, budget = checks_of_the_join(prompt, own), allowance.budget_left()
        own += joins
        scorers = [*call.servers_scorers, *joins, *call.callers_scorers]
        product = functools.reduce(operator.mul, scorers) if scorers else None
        run = Run(prompt, self.provider, product, replace(call.job, budget=budget), account=allowance, on_text=note)
        try:
            found = await run.result()
        finally:
            record.bill += run.spent
            record.cost = budget.cost(record.bill)
        allowance.count_scorer_calls(found.usage.scorer_calls)
        result = await Outlet(call, own, run, Meter(budget, allowance), self.refusal).result(found, passed)
        _note_repairs(record, found, own, run)
        record.texts.append({"prompt": prompt, "reply": result.text})
        return result


def _note_repairs(record: Record, found: Result, own: Sequence[Scorer], run: Run) -> None:
    """A caller's rule may have any name, and each name would be a metric of its own."""
    names = {TOOLS, *(scorer.name for scorer in own)}
    record.repairs.update(
        (struck.rule if struck.rule in names else "caller", struck.repair) for struck in found.overruled
    )
    record.repairs.update((own[place].name, "withhold") for place in run.failures()[0] or () if place < len(own))
