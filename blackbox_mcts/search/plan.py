"""How the default search divides its bill: the length of a span, and the requests and samples at each depth."""

import math
from dataclasses import dataclass

from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.search.model import Model


@dataclass(frozen=True, kw_only=True)
class Effort:
    allowance: int  # It never plans to spend more than the best of this many would.
    widest: int  # Samples at one depth, where the text is far from good.
    wave: int  # Samples between two decisions.
    parents: int  # Nodes that share a wave.
    branches: int  # Words from the top lists that are tried after each wave.
    new_words: int  # Words that may be screened for that, in a wave.
    good_enough: float  # The log-odds at which a depth gets half of `widest`.
    returns: int  # How often it may go back, when the best finished text is not satisfied.
    span: int = 4
    usual_share: float = 0.7  # Of `widest`, as measured: for the expected bill.


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The plan for one depth."""

    span: int
    parents: int
    wave: int
    waves: int


class Planner:
    """Every request sends the prompt again, so a long prompt or a tight budget calls for fewer, wider requests."""

    def __init__(self, model: Model, effort: Effort, max_tokens: int) -> None:
        self._model, self._effort, self._max_tokens = model, effort, max_tokens
        self.allowance = model.bill(0, effort.allowance, max_tokens).billed_tokens

    def stage(self, start: int, *, to_the_end: bool = False) -> Stage:
        effort, left = self._effort, self._max_tokens - start
        even_spans = (math.ceil(left / stages) for stages in range(round(left / effort.span), 1, -1))
        span = left if to_the_end else next((span for span in even_spans if self._is_long_enough(start, span)), left)
        widths = range(2 * effort.widest if to_the_end else effort.widest, 1, -1)
        width = next(
            (width for width in widths if self._budget_covers(start, span, self.bill(start, span, 1, width))), 1
        )
        most_waves = max(1, width // effort.wave)
        options = [(effort.parents, waves) for waves in range(most_waves, 0, -1) if width >= effort.parents]
        parents, waves = next((option for option in options if self._fits(start, span, width, *option)), (1, 1))
        if parents == waves == 1:  # With one request only, more samples in it are the cheapest search there is.
            wider = range(effort.allowance, width, -1)
            width = next((n for n in wider if self._fits(start, span, n, 1, 1)), width)
        return Stage(span=span, parents=parents, wave=width // waves, waves=waves)

    def shares(self, stage: Stage, until: int, starts: list[int]) -> tuple[list[int], Bill]:
        """One wave's samples for parents of these lengths. A short parent's are longer, and may have to be fewer."""
        planned = self.bill(until - stage.span, stage.span, len(starts), stage.wave).billed_tokens
        limit = max(planned, self.allowance * stage.span / self._max_tokens / stage.waves)
        for samples in range(stage.wave, 0, -1):
            shares = share_out(samples, len(starts))
            pairs = zip(starts, shares, strict=False)
            bill = sum((self._model.bill(start, n, until - start) for start, n in pairs), Bill())
            if bill.billed_tokens <= limit:
                break
        return shares, bill

    def bill(self, start: int, span: int, parents: int, samples: int) -> Bill:
        return sum((self._model.bill(start, n, span) for n in share_out(samples, parents)), Bill())

    def one_descent(self) -> tuple[Bill, Bill]:
        """The expected and the largest bill of going from the prompt to the end once."""
        expected, largest, start = Bill(), Bill(), 0
        while start < self._max_tokens:
            stage = self.stage(start)
            wave = self.bill(start, stage.span, stage.parents if start else 1, stage.wave)
            expected += wave * max(1, stage.waves * self._effort.usual_share)
            largest += wave * stage.waves
            start += stage.span
        return expected, largest

    def _is_long_enough(self, start: int, span: int) -> bool:
        if not self._model.abilities.samples:  # Then each token resends the prompt, whatever the span.
            return True
        affordable = self._budget_covers(start, span, self.bill(start, span, 1, self._effort.wave))
        return affordable and self._allowance_covers(span, self.bill(start, span, 1, self._effort.widest))

    def _fits(self, start: int, span: int, width: int, parents: int, waves: int) -> bool:
        bill = self.bill(start, span, parents, width // waves) * waves
        within = self._allowance_covers(span, bill) or not self._model.abilities.samples
        return within and self._budget_covers(start, span, bill)

    def _allowance_covers(self, span: int, bill: Bill) -> bool:
        return bill.billed_tokens <= self.allowance * span / self._max_tokens

    def _budget_covers(self, start: int, span: int, bill: Bill) -> bool:
        """Whether as much could be spent at every depth that is left."""
        return self._model.meter.affords(bill * math.ceil((self._max_tokens - start) / span))


def share_out(samples: int, parents: int) -> list[int]:
    return [samples // parents + (index < samples % parents) for index in range(min(parents, samples))]
