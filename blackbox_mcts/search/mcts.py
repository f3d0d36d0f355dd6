"""The default search: a tree of sampled spans that spends where the text is not yet good, and can go back."""

from __future__ import annotations

import asyncio
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, Literal

from blackbox_mcts.errors import require_between, require_choice
from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.grower import Fork, Style
from blackbox_mcts.search.insertions import insertions
from blackbox_mcts.search.method import Method
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.panel import Rating
from blackbox_mcts.search.plan import Effort, Planner, Stage
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.search.span_tree import Node, back_up, log_odds, select, select_anywhere
from blackbox_mcts.search.word_screen import WordScreen

EFFORTS = {
    "low": Effort(allowance=16, widest=6, wave=3, parents=1, branches=2, new_words=32, good_enough=4, returns=0),
    "medium": Effort(allowance=42, widest=12, wave=4, parents=2, branches=3, new_words=64, good_enough=5.5, returns=1),
    "high": Effort(allowance=70, widest=24, wave=8, parents=3, branches=4, new_words=96, good_enough=6.5, returns=3),
}

_REREAD_WEIGHT = 0.5
_COST_OF_A_CUT_SENTENCE = 1.0
_SOFTNESS = 1.2  # Log-odds over which the spending at a depth falls from most to least.


@dataclass(frozen=True, kw_only=True)
class MCTS(Method):
    """Our own search, tuned for quality per billed token."""

    name: ClassVar[str] = "mcts"

    effort: Literal["low", "medium", "high"] = "medium"
    temperature: float = 1.0
    top_p: float = 0.9
    alpha: float = 0.97  # The value is alpha * the score's log-odds + (1 - alpha) * the log-likelihood.
    screen_words: bool = True  # Score words of the top lists on their own. Turn it off for a slow scorer.
    fallback: bool = False  # Rerank, and not fail, where a prefix cannot be continued. The default method does.

    def __post_init__(self) -> None:
        require_choice("effort", self.effort, EFFORTS)
        require_between("temperature", self.temperature, 0, 100)
        require_between("top_p", self.top_p, 0.01, 1)
        require_between("alpha", self.alpha, 0, 1)

    async def _search(self, evaluator: Evaluator, seed: int, wanted: int) -> list[Rating]:
        return await SpanSearch(self, EFFORTS[self.effort], evaluator, seed).run()

    def _bills(self, model: Model, max_tokens: int, wanted: int) -> tuple[Bill, Bill]:
        effort = EFFORTS[self.effort]
        planner = Planner(model, effort, max_tokens)
        expected, descent = planner.one_descent()
        return expected * wanted, descent * (wanted * max(1, planner.allowance / descent.billed_tokens))

    @property
    def _style(self) -> Style:
        return Style(temperature=self.temperature, top_p=self.top_p, forbid_repeats=True)


class SpanSearch:
    def __init__(self, settings: MCTS, effort: Effort, evaluator: Evaluator, seed: int) -> None:
        self._settings, self._effort, self._evaluator, self._seed = settings, effort, evaluator, seed
        self._max_tokens = evaluator.rules.max_tokens
        self._planner = Planner(evaluator.model, effort, self._max_tokens)
        self._screen = WordScreen(evaluator) if settings.screen_words and evaluator.panel.has_soft_scorers else None
        self._planned = 0.0  # Billed tokens as planned, not as metered: a cache or a retry must not change the text.
        self.root = Node(rating=Rating(prefix=Prefix()))
        self._nodes: dict[bytes, Node] = {}
        self._by_depth: dict[int, list[Node]] = defaultdict(list, {0: [self.root]})
        self._best: Node | None = None  # Of the finished texts.
        self._reached_the_end = False

    async def run(self) -> list[Rating]:
        self._evaluator.follow(self.root.rating)
        await self._descend(0)
        self._reached_the_end = True
        returns = 0
        while self._should_go_back(returns) and (node := select_anywhere(self._nodes.values(), self._max_tokens)):
            planned = self._planned
            await self._descend(node.depth)
            returns += 1
            if self._planned == planned:
                break
        cut_short = self._evaluator.model.exhausted and not self._evaluator.lead.prefix.finish
        if self._best is None or (cut_short and not self._best.rating.satisfied):
            return []
        return [self._best.rating]

    def _should_go_back(self, returns: int) -> bool:
        if self._evaluator.model.exhausted or (self._best and self._best.rating.satisfied):
            return False
        return returns < self._effort.returns or not self._has_valid_text()

    def _has_valid_text(self) -> bool:
        wanted = len(self._evaluator.rules.constraints)
        return self._best is not None and self._best.rating.standing[:2] == (True, wanted)

    async def _descend(self, depth: int) -> None:
        while not self._evaluator.model.exhausted and (leaders := select(self._by_depth[depth], 1)):
            lead = leaders[0].rating
            self._evaluator.follow(self._best.rating if self._best and self._reached_the_end else lead)
            # Scorers that judge finished texts alone give the tree nothing to go on.
            blind = bool(lead.scores) and lead.score is None
            stage = self._planner.stage(depth, to_the_end=blind)
            if not await self._search_stage(depth, stage):
                return
            depth += stage.span
        if self._best and not self._evaluator.model.exhausted:
            self._evaluator.follow(self._best.rating)

    async def _search_stage(self, depth: int, stage: Stage) -> bool:
        """Waves of samples from one depth, until more would not pay. False if the allowance is used up."""
        found: list[Node] = []
        until = depth + stage.span
        for wave in range(1, stage.waves + 1):
            parents = select(self._by_depth[depth], stage.parents)
            if not parents or self._evaluator.model.exhausted:
                break
            shares, bill = self._planner.shares(stage, until, [parent.rating.prefix.length for parent in parents])
            stages_left = math.ceil((self._max_tokens - depth) / stage.span)
            if self._reached_the_end and self._planned + bill.billed_tokens * stages_left > self._planner.allowance:
                return wave > 1
            self._planned += bill.billed_tokens
            found += await self._expand(list(zip(parents, shares, strict=False)), depth, until)
            if wave + 0.5 > 1 + (stage.waves - 1) * self._need(found):
                break
        return True

    def _need(self, found: list[Node]) -> float:
        """From 0 to 1: how much this depth still has to gain."""
        if not found:
            return 1.0
        best = max(found, key=lambda node: node.value)
        alike = len({node.rating.soft_score for node in found}) == 1
        if alike and best.rating.soft_met and best.rating.hard_score in (None, 1):
            return 0.0
        return 0.5 + 0.5 * math.tanh((self._effort.good_enough - best.value) / (2 * _SOFTNESS))

    async def _expand(self, shares: list[tuple[Node, int]], depth: int, until: int) -> list[Node]:
        forks: dict[Node, list[Fork]] = {parent: [] for parent, _ in shares}
        families = await gather(self._sample(parent, n, until, forks[parent]) for parent, n in shares)
        children = [child for family in families for child in family]
        for child in children:
            self._adopt(child, until)
        for branch in await self._branch(forks):
            # A branch ends in mid-span. It grows on with the next depth or, at the last one, with this.
            self._adopt(branch, until if until < self._max_tokens else depth)
            if until < self._max_tokens or branch.rating.prefix.finish:
                children.append(branch)
        for parent, n in shares:
            parent.samples += n
            back_up(parent)
        return children

    async def _sample(self, parent: Node, n: int, until: int, forks: list[Fork]) -> list[Node]:
        """Each parent's spans are scored as they arrive, while the others' are still in flight."""
        grown = await self._evaluator.grower.grow(
            parent.rating.prefix,
            n,
            until=until,
            style=self._settings._style,
            seed=derive_seed(self._seed, parent.samples),
            forks=forks if self._screen or self._evaluator.rules.constraints else None,
        )
        children = await self._appraise([(parent, each) for each in grown if each.finish or each.length >= until])
        parent.closed = all(child.rating.prefix.finish == "dead_end" for child in children)
        return children

    async def _branch(self, forks: dict[Node, list[Fork]]) -> list[Node]:
        owners = {fork.prefix.digest: parent for parent, own in forks.items() for fork in own}
        count, branches = self._effort.branches, list[tuple[Prefix, Prefix]]()
        if self._screen:
            every = [fork for own in forks.values() for fork in own]
            branches += await self._screen.branches(every, count, new_words=self._effort.new_words)
        for parent, own in forks.items() if self._evaluator.rules.constraints else ():
            branches += await insertions(self._evaluator, parent.rating.prefix, own, count)
        return await self._appraise([(owners[stem.digest], prefix) for stem, prefix in branches])

    async def _appraise(self, offspring: list[tuple[Node, Prefix]]) -> list[Node]:
        """Nodes for the prefixes that the tree does not have yet."""
        new = {prefix.digest: (parent, prefix) for parent, prefix in offspring if prefix.digest not in self._nodes}
        prefixes, panel = [prefix for _, prefix in new.values()], self._evaluator.panel
        ratings, rereads = await asyncio.gather(panel.rate(prefixes), panel.reread(prefixes))
        return [
            Node(rating=rating, value=self._value(rating, reread), parent=parent)
            for (parent, _), rating, reread in zip(new.values(), ratings, rereads, strict=True)
        ]

    def _adopt(self, child: Node, depth: int) -> None:
        assert child.parent
        child.estimate, child.depth = child.value, depth
        child.parent.children.append(child)
        self._nodes[child.rating.prefix.digest] = child
        self._evaluator.panel.trace.watch(child.rating.prefix, lambda: (1 + child.samples, child.estimate))
        if not child.rating.prefix.finish:
            self._by_depth[depth].append(child)
        else:
            self._best = max(self._best or child, child, key=lambda node: (node.rating.standing, node.value))

    def _value(self, rating: Rating, reread: float | None) -> float:
        steering = 0.0
        if rating.soft_score is not None:
            again = rating.soft_score if reread is None else reread
            steering = (1 - _REREAD_WEIGHT) * log_odds(rating.soft_score) + _REREAD_WEIGHT * log_odds(again)
        if rating.hard_score is not None:
            steering += math.log(max(rating.hard_score, 1e-300))
        if rating.prefix.finish == "length" and self._evaluator.rules.max_sentences:
            steering -= _COST_OF_A_CUT_SENTENCE
        # Measured against an ordinary text of the same length, or ending early would always look best.
        likelihood = rating.prefix.logprob - TYPICAL_LOGPROB * rating.prefix.length
        return self._settings.alpha * steering + (1 - self._settings.alpha) * likelihood
