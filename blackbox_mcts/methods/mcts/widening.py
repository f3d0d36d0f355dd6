"""The search under a soft scorer: one draft while the text is good, and several short ones where it is not."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.methods.mcts.plan import Stage, make_plan, share_out
from blackbox_mcts.methods.mcts.span_tree import Node, back_up, log_odds, select, select_anywhere
from blackbox_mcts.methods.mcts.tuning import Tuning
from blackbox_mcts.methods.mcts.word_screen import WordScreen
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.search.repetition import Repetition
from blackbox_mcts.text.opening import thoughts_in

Offspring = list[tuple[Node, Prefix]]  # Prefixes, each with the node that it grew from.


class Widening:
    def __init__(
        self, context: SearchContext, tuning: Tuning, *, alpha: float, screen_words: bool, avoid_repeats: bool
    ) -> None:
        avoid_repeats = avoid_repeats and not context.setup.has_format
        self._context, self._alpha = context.changed(avoids_repeats=avoid_repeats), alpha
        self._plan = make_plan(context, tuning)
        self._tuning = tuning.for_waves_at(context.costs.price(self._plan.stages[0].wave_bill))
        self._screen = WordScreen(context) if screen_words else None
        self._repetition = Repetition(context.setup.chosen) if avoid_repeats else None
        self._planned = 0.0  # Billed tokens as planned, not as metered: a cache or a retry must not change the text.
        self._allowance = self._plan.allowance
        self._root = Node(rating=Rating(prefix=context.root))
        self._nodes: dict[bytes, Node] = {}
        self._by_depth: dict[int, list[Node]] = defaultdict(list, {0: [self._root]})
        self._best: Node | None = None  # Of the finished texts.

    async def run(self) -> Sequence[Prefix]:
        context = self._context
        context.follow(self._root.rating)
        depth = await self._draft(self._root) if self._plan.first_draft else 0
        if self._best and self._best.rating.prefix.step.ending:
            return [self._best.rating.prefix]
        if not self._is_good(self._best):
            await self._descend(depth)
        returns, length, self._allowance = 0, context.setup.expected_tokens, self._plan.limit
        while self._should_go_back(returns) and (node := select_anywhere(self._nodes.values(), length)):
            if not self._can_pay(context.costs.bill(node.rating.prefix.size, 1, length - node.depth)):
                break
            planned, returns = self._planned, returns + 1
            await self._descend(node.depth)
            if self._planned == planned:
                break
        return [self._best.rating.prefix] if self._best else []

    def _should_go_back(self, returns: int) -> bool:
        if self._context.exhausted or (self._best and self._best.rating.satisfied):
            return False
        return returns < self._tuning.returns or not (self._best and self._best.rating.is_valid)

    def _is_good(self, node: Node | None) -> bool:
        if node is None or node.value < self._tuning.good_enough + self._tuning.margin:
            return False
        return node.rating.satisfied if node.rating.prefix.finish else node.rating.hard_score in (None, 1)

    async def _descend(self, depth: int) -> None:
        context = self._context
        while not context.exhausted and (leaders := select(self._by_depth[depth], 1)):
            lead = leaders[0]
            context.follow((self._best if self._best and self._best.rating.satisfied else lead).rating)
            if self._is_good(lead) and not lead.samples and self._plan.first_draft and self._can_pay(Bill()):
                depth = await self._draft(lead)
                if self._is_good(self._best):
                    break
                continue
            stage = self._stage_at(depth, lead)
            if not await self._widen(stage):
                if self._best is None or lead.value > self._best.value:
                    await self._draft(lead, to_the_end=True)
                break
            depth = stage.until
        if self._best and not context.exhausted:
            context.follow(self._best.rating)

    def _stage_at(self, depth: int, lead: Node) -> Stage:
        """Scorers that judge finished texts alone give the tree nothing to go on, so then one step goes to the end."""
        seen = next(iter(self._nodes.values()), lead)
        if seen.rating.is_rated and seen.rating.soft_score is None:
            return make_plan(self._context, self._tuning, in_one_step=True).stages[0]
        return next(stage for stage in self._plan.stages if stage.start == depth)

    def _can_pay(self, bill: Bill) -> bool:
        return self._planned + self._context.costs.price(bill) <= self._allowance + 1e-6

    async def _draft(self, start: Node, *, to_the_end: bool = False) -> int:
        """One draft of the rest, hung up if its value falls. Returns the depth to go on from."""
        context, tuning = self._context, self._tuning
        edges = [stage.start for stage in self._plan.stages if stage.start > start.depth]

        async def keep_going(prefix: Prefix) -> bool:
            if to_the_end or prefix.length not in edges or prefix.length < tuning.tokens_before_judging:
                return True
            nodes = await self._appraise([(start, prefix)])
            return all(
                each.rating.soft_score is None or each.value >= max(0, start.value - tuning.fall) for each in nodes
            )

        seed = derive_seed(context.seed, start.samples) if self._planned else context.seed
        draft = await context.draft(
            start.rating.prefix, seed=seed, listed=self._screen is not None, keep_going=keep_going
        )
        self._planned += context.costs.price(
            context.costs.bill(start.rating.prefix.size, 1, draft.size - start.rating.prefix.size)
        )
        start.samples += 1
        if start is self._root and thoughts_in(draft.opening) is not None:  # The thoughts are paid for once.
            start.rating = Rating(prefix=draft.ancestor(draft.skipped))
        steps = [
            (edge, draft.ancestor(draft.skipped + edge)) for edge in edges if edge < draft.length + (not draft.finish)
        ]
        node, last_good, was_good = start, start, True
        if draft.finish:
            steps.append((context.max_tokens, draft))
        for depth, prefix in steps:
            for child in await self._appraise([(node, prefix)]):
                self._adopt(child, depth)
            node = self._nodes.get(prefix.digest, node)
            node.samples += 1
            if was_good := was_good and self._is_good(node) and not prefix.finish:
                last_good = node
        back_up(node)
        if to_the_end or draft.step.ending or self._is_good(self._best):
            return last_good.depth
        return await self._turn(last_good, draft, edges) or last_good.depth

    async def _turn(self, parent: Node, draft: Prefix, edges: list[int]) -> int | None:
        """The depth of a good branch from the draft's next step, if it has one. That spares a wave."""
        edge = next((edge for edge in edges if edge > parent.depth), None)
        if edge is None:
            return None
        step = draft.ancestor(min(draft.size, draft.skipped + edge))
        branches = await self._appraise(await self._branches([(parent, step)]))
        for branch in branches:
            self._adopt(branch, edge)
        return edge if any(map(self._is_good, branches)) else None

    async def _widen(self, stage: Stage) -> bool:
        """Waves of samples from one depth, until more would not pay. False if the allowance is used up."""
        found: list[Node] = []
        for wave in range(1, stage.waves + 1):
            parents = select(self._by_depth[stage.start], stage.parents)
            if not parents or self._context.exhausted:
                break
            shares, bill = self._shares(stage, parents)
            if not self._can_pay(bill):
                return wave > 1
            self._planned += self._context.costs.price(bill)
            found += await self._expand(list(zip(parents, shares, strict=False)), stage)
            if wave + 0.5 > 1 + (stage.waves - 1) * self._need(found):
                break
        return True

    def _shares(self, stage: Stage, parents: list[Node]) -> tuple[list[int], Bill]:
        """One wave's samples for each parent. Those of a short parent are longer, and may have to be fewer."""
        context = self._context
        limit = max(context.costs.price(stage.wave_bill), self._plan.allowance / len(self._plan.stages) / stage.waves)
        for samples in range(stage.wave, 0, -1):
            shares = share_out(samples, len(parents))
            pairs = zip((parent.rating.prefix for parent in parents), shares, strict=False)
            bill = sum((context.costs.bill(prefix.size, n, stage.until - prefix.length) for prefix, n in pairs), Bill())
            if context.costs.price(bill) <= limit and self._can_pay(bill):
                break
        return shares, bill

    def _need(self, found: list[Node]) -> float:
        """From 0 to 1: how much this depth still has to gain."""
        if not found:
            return 1.0
        best = max(found, key=lambda node: node.value)
        alike = len({node.rating.soft_score for node in found}) == 1
        if alike and best.rating.soft_met and best.rating.hard_score in (None, 1):
            return 0.0
        return 0.5 + 0.5 * math.tanh((self._tuning.good_enough - best.value) / (2 * self._tuning.softness))

    async def _expand(self, shares: list[tuple[Node, int]], stage: Stage) -> list[Node]:
        is_last = stage.until == self._context.setup.expected_tokens
        until = self._context.max_tokens if is_last else stage.until  # A reply may be longer than was planned for.
        families = await gather(self._sample(parent, n, until) for parent, n in shares)
        children = [child for _, family in families for child in family]
        for child in children:
            self._adopt(child, stage.until)
        for branch in await self._appraise(await self._branches([pair for grown, _ in families for pair in grown])):
            # A branch ends in mid-span. It grows on with the next step or, at the last one, with this.
            self._adopt(branch, stage.start if is_last else stage.until)
            if not is_last or branch.rating.prefix.finish:
                children.append(branch)
        for parent, n in shares:
            parent.samples += n
            back_up(parent)
        return children

    async def _sample(self, parent: Node, n: int, until: int) -> tuple[Offspring, list[Node]]:
        """Each parent's spans are scored as they arrive, while the others' are still in flight."""
        seed = derive_seed(self._context.seed, parent.samples)
        listed = self._screen is not None
        grown = await self._context.sample(parent.rating.prefix, n, until=until, seed=seed, listed=listed)
        offspring = [(parent, each) for each in grown if each.finish or each.length >= until]
        children = await self._appraise(offspring)
        parent.closed = all(child.rating.prefix.finish == "dead_end" for child in children)
        return offspring, children

    async def _branches(self, samples: Offspring) -> Offspring:
        """Prefixes that cost no request: a good word from a top list, or a keyword in a likely place."""
        count, branches = self._tuning.branches, Offspring()
        forks = [(parent, each) for parent, sample in samples for each in _added(parent, sample)]
        if self._screen:
            branches += await self._screen.branches(forks, count, new_words=self._tuning.new_words)
        for parent, sample in samples:
            if parent.rating.hard_score != 1:
                places = await self._context.placements(sample, after=parent.rating.prefix, count=1)
                branches += [(parent, place) for place in places]
        return branches

    async def _appraise(self, offspring: Offspring) -> list[Node]:
        """Nodes for the prefixes that the tree does not have yet."""
        new = {prefix.digest: (parent, prefix) for parent, prefix in offspring if prefix.digest not in self._nodes}
        ratings = await self._context.rate([prefix for _, prefix in new.values()])
        gain, nodes = await self._gain_on_rereading(ratings), []
        for (parent, prefix), rating in zip(new.values(), ratings, strict=True):
            repeats = parent.repeats + (
                sum(map(self._repetition.ends_in_repeat, _added(parent, prefix))) if self._repetition else 0
            )
            value = self._value(rating, gain) - self._tuning.cost_of_a_repeat * repeats
            nodes.append(Node(rating=rating, value=value, parent=parent, repeats=repeats))
        return nodes

    async def _gain_on_rereading(self, ratings: list[Rating]) -> float:
        """In log-odds. The second view seldom ranks siblings otherwise, so the best one stands for them all."""
        scored = [(rating.soft_score, rating.prefix) for rating in ratings if rating.soft_score is not None]
        if not scored:
            return 0.0
        score, best = max(scored, key=lambda pair: pair[0])
        [again] = await self._context.reread([best])
        return 0.0 if again is None else log_odds(again) - log_odds(score)

    def _adopt(self, child: Node, depth: int) -> None:
        assert child.parent
        prefix = child.rating.prefix
        child.estimate, child.depth = child.value, depth
        child.parent.children.append(child)
        self._nodes[prefix.digest] = child
        self._context.watch(prefix, lambda: (1 + child.samples, child.estimate))
        if not prefix.finish:
            self._by_depth[depth].append(child)
        elif all(prefix.text != other.text for other in self._context.setup.chosen):
            self._best = max(self._best or child, child, key=lambda node: (node.rating.rank, node.value))

    def _value(self, rating: Rating, gain_on_rereading: float) -> float:
        steering = 0.0
        if rating.soft_score is not None:
            steering = log_odds(rating.soft_score) + self._tuning.reread_weight * gain_on_rereading
        if rating.hard_score is not None:
            steering += math.log(max(rating.hard_score, 1e-300))
        if rating.prefix.finish == "length" and self._context.setup.max_sentences:
            steering -= self._tuning.cost_of_a_cut_sentence
        # Measured against an ordinary text of the same length, or ending early would always look best.
        start, prefix = self._root.rating.prefix, rating.prefix
        likelihood = prefix.logprob - start.logprob - TYPICAL_LOGPROB * (prefix.size - start.size)
        return self._alpha * steering + (1 - self._alpha) * likelihood


def _added(parent: Node, prefix: Prefix) -> Iterator[Prefix]:
    return islice(prefix.lineage(), max(0, prefix.size - max(prefix.skipped, parent.rating.prefix.size)))
