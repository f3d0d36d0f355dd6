"""How widening divides its bill: the length of each step, and the requests and samples in it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.methods.mcts.tuning import Tuning
from blackbox_mcts.search.context import SearchContext

_GROWTHS = (0.25, 0.5, 1, 2, 4)  # A step's length, as a share of the text before it. The first words decide most.


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The plan for one step."""

    start: int
    until: int
    parents: int
    wave: int
    waves: int
    wave_bill: Bill


@dataclass(frozen=True, kw_only=True)
class Plan:
    stages: list[Stage]
    allowance: float
    limit: float  # With what it may spend on going back, while no text is satisfied.
    first_draft: Bill | None  # None: the model's own reply is not tried alone first.

    def bill(self, share: float = 1.0) -> Bill:
        return sum((stage.wave_bill * max(1, stage.waves * share) for stage in self.stages), Bill())


def make_plan(context: SearchContext, tuning: Tuning, *, in_one_step: bool = False) -> Plan:
    """Every request sends the prompt again, so a long prompt or a tight budget calls for fewer, wider requests."""
    for plan in _plans(context, tuning, in_one_step):
        if context.costs.affords(plan.bill() + (plan.first_draft or Bill()) + context.costs.bill(0, 1, 1)):
            break
    return plan


def share_out(samples: int, parents: int) -> list[int]:
    return [samples // parents + (index < samples % parents) for index in range(min(parents, samples))]


def _plans(context: SearchContext, tuning: Tuning, in_one_step: bool) -> Iterator[Plan]:
    """The best first, and then ever cheaper ones."""
    length = context.setup.expected_tokens
    replies = min(max(round(tuning.tokens / length), tuning.fewest_replies), tuning.most_replies)
    resend = context.costs.price(context.costs.bill(0, 1, 0))
    shortest = max(tuning.span, math.ceil(resend / tuning.widest))  # Its samples cost as much as its prompt.
    while replies:
        allowance = context.costs.price(context.costs.bill(0, replies, length))
        twice = context.costs.bill(0, min(2 * replies, tuning.most_replies), length)
        limit = context.costs.price(twice) if context.costs.affords(twice) else allowance
        draft = (
            context.costs.bill(0, 1, length) if resend <= tuning.first_draft_share * allowance and replies > 2 else None
        )
        for edges in [] if in_one_step or replies == 1 else (_edges(length, shortest, growth) for growth in _GROWTHS):
            if resend * (len(edges) - 1) <= tuning.prompt_share * allowance:
                share = (allowance - resend if draft else allowance) / (len(edges) - 1)
                for splits in (True, False):
                    stages = [_stage(context, tuning, *step, share, tuning.widest, splits) for step in pairwise(edges)]
                    yield Plan(stages=stages, allowance=allowance, limit=limit, first_draft=draft)
        for first, splits in ((draft, True), (None, False)):
            share = allowance - context.costs.price(first or Bill())
            stage = _stage(context, tuning, 0, length, share, replies, splits)
            yield Plan(stages=[stage], allowance=allowance, limit=limit, first_draft=first)
        replies //= 2


def _edges(length: int, shortest: int, growth: float) -> list[int]:
    edges = [0]
    while edges[-1] < length:
        span = max(shortest, round(growth * edges[-1]))
        edges.append(length if edges[-1] + 1.5 * span > length else edges[-1] + span)
    return edges


def _stage(
    context: SearchContext, tuning: Tuning, start: int, until: int, share: float, widest: int, splits: bool
) -> Stage:
    """As many samples as `share` covers, in as many requests as it covers after that."""

    def wave_bill(parents: int, samples: int) -> Bill:
        return sum((context.costs.bill(start, n, until - start) for n in share_out(samples, parents)), Bill())

    width = next((n for n in range(widest, 1, -1) if context.costs.price(wave_bill(1, n)) <= share), 1)
    most_parents = min(tuning.parents, width) if start else 1
    options = [
        (parents, waves) for parents in (most_parents, 1) for waves in range(max(1, width // tuning.wave), 0, -1)
    ]
    fitting = ((p, w) for p, w in options if splits and context.costs.price(wave_bill(p, width // w)) * w <= share)
    parents, waves = next(fitting, (1, 1))
    bill = wave_bill(parents, width // waves)
    return Stage(start=start, until=until, parents=parents, wave=width // waves, waves=waves, wave_bill=bill)
