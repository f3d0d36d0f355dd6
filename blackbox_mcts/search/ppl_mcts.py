"""PPL-MCTS (Chaffin, Claveau and Kijak, 2022): a token search, here with remembered replies and waves."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from blackbox_mcts.errors import require_between, require_choice, require_count
from blackbox_mcts.provider import Token
from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.runtime.tasks import cancel, gather
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.grower import Style
from blackbox_mcts.search.method import Method
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.panel import Rating
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.priors import log_priors
from blackbox_mcts.search.token_tree import Node, back_up, descend, is_decided

_PAPERS_PENALTY = 1.2
_ROLLOUT_STRIDE = 4  # Tokens between two looks at the score of a roll-out that may end early.
_REQUESTS_PER_SIMULATION = 0.14  # Measured: see docs/benchmarks.md.
_LEAVES_PER_SIMULATION = 0.3


@dataclass(frozen=True, kw_only=True)
class PPLMCTS(Method):
    """The paper's search. It is exact at `wave=1`; larger waves wait less and give another text."""

    name: ClassVar[str] = "ppl-mcts"

    simulations: int = 50
    wave: int = 16
    c_puct: float = 3.0
    temperature: float = 1.0
    alpha: float = 1.0
    rollout: int | Literal["end"] = 0
    rollout_cutoff: float | None = None  # End a roll-out once its score is above this, or below 1 minus this.
    repetition_penalty: float | None = None  # None: control that ignores the logits' offset. 1: no control at all.
    emit: Literal["most-visited", "best-value"] = "most-visited"
    backup: Literal["mean", "max"] = "mean"
    early_stop: bool = True  # At `wave=1` it never changes the text.

    def __post_init__(self) -> None:
        require_count("simulations", self.simulations)
        require_count("wave", self.wave)
        require_between("c_puct", self.c_puct, 0)
        require_between("temperature", self.temperature, 0.01, 100)
        require_between("alpha", self.alpha, 0, 1)
        require_choice("emit", self.emit, ("most-visited", "best-value"))
        require_choice("backup", self.backup, ("mean", "max"))
        if self.rollout != "end":
            require_count("rollout", self.rollout, least=0)
        if self.rollout_cutoff is not None:
            require_between("rollout_cutoff", self.rollout_cutoff, 0.5, 1)
        if self.repetition_penalty is not None:
            require_between("repetition_penalty", self.repetition_penalty, 1, 100)

    async def _search(self, evaluator: Evaluator, seed: int, wanted: int) -> list[Rating]:
        return await TokenSearch(self, evaluator, seed).run()

    def _bills(self, model: Model, max_tokens: int, wanted: int) -> tuple[Bill, Bill]:
        middle = max_tokens // 2
        rollout = middle if self.rollout == "end" else min(self.rollout, max_tokens)
        simulations = wanted * max_tokens * self.simulations
        expected = model.bill(middle, 1, 1) * (simulations * _REQUESTS_PER_SIMULATION)
        largest = model.bill(max_tokens, 1, 1) * simulations
        if rollout:
            stride = min(rollout, _ROLLOUT_STRIDE) if self.rollout_cutoff else rollout
            expected += model.bill(middle, 1, stride) * (simulations * _LEAVES_PER_SIMULATION)
            largest += model.bill(max_tokens, 1, stride) * (simulations * math.ceil(rollout / stride))
        return expected, largest

    @property
    def _style(self) -> Style:
        return Style(temperature=self.temperature, top_p=0.9, forbid_repeats=self.repetition_penalty != 1)


class TokenSearch:
    """One run. The chosen subtree is kept, which is exact: a fresh search would begin with the same simulations."""

    def __init__(self, settings: PPLMCTS, evaluator: Evaluator, seed: int) -> None:
        self._settings = settings
        self._evaluator = evaluator
        self._seed = seed
        self.root = Node(Prefix(), visits=1, rating=Rating(prefix=Prefix()))
        self._stalled: list[Node] = []  # Simulations that wait for the children of the node that they reached.
        self._scoring: tuple[list[Node], asyncio.Task[list[float]]] | None = None
        self._dead_ends: list[Prefix] = []
        self._seen_at_root = self.root, _by_spelling(self._prompt_tokens())

    async def run(self) -> list[Rating]:
        try:
            self._evaluator.follow(Rating(prefix=Prefix()))
            while not self.root.prefix.finish and not self._is_stuck():
                await self._run_wave()
                if self._evaluator.model.exhausted:
                    await self._learn()
                    self._follow_most_visited()
                    return []
                await self._emit_decided()
            ended = [self.root.prefix] if self.root.prefix.finish else self._dead_ends
            return await self._evaluator.panel.rate(sorted(ended, key=lambda prefix: -prefix.length)[:1])
        finally:
            if self._scoring:
                await cancel([self._scoring[1]])

    async def _run_wave(self) -> None:
        """The previous wave is scored while this one waits for the model. The order of events is fixed all the same."""
        leaves: list[Node] = []
        while len(leaves) + len(self._stalled) < self._settings.wave and not self._is_decided():
            self.root.visits += 1
            self._descend(self.root, leaves)
            # Counts decide, not values, so the rest of the wave can already serve the next token.
            while self._settings.wave > 1 and self._settings.emit == "most-visited" and self._is_decided():
                if not self._choose(self.root).children:
                    break
                self._emit(self._choose(self.root))
        stalled, self._stalled = self._stalled, []
        await self._expand(list(dict.fromkeys(stalled)))
        await self._learn()
        for node in stalled:
            if node.children or node.prefix.finish:
                self._descend(node, leaves)
            else:
                self._withdraw(node)
        self._scoring = leaves, asyncio.create_task(self._evaluate(leaves))
        if self._settings.wave == 1:
            await self._learn()

    def _descend(self, node: Node, leaves: list[Node]) -> None:
        node = descend(node, self._settings.c_puct, self._settings.backup)
        (leaves if node.visits == 1 or node.prefix.finish else self._stalled).append(node)

    def _withdraw(self, node: Node) -> None:
        for ancestor in node.path_up_to(self.root):
            ancestor.visits -= 1

    async def _expand(self, nodes: list[Node]) -> None:
        for node, children in zip(nodes, await gather(map(self._children_of, nodes)), strict=True):
            if children is None and self._evaluator.model.exhausted:
                continue
            node.children = children or []
            if children == []:
                ended = self._evaluator.rules.end(node.prefix)
                if ended.finish == "dead_end":
                    self._dead_ends.append(ended)
                else:
                    node.prefix = ended
            self._prune(node)

    async def _children_of(self, node: Node) -> list[Node] | None:
        settings, model = self._settings, self._evaluator.model
        seen = self._seen(node) if settings.repetition_penalty != 1 else {}
        top = await model.top(node.prefix, tuple(seen.values()), settings.temperature)
        if top is None:
            return None
        offset = top.logit_offset if settings.repetition_penalty else None
        priors = log_priors(
            top,
            seen=seen,
            k=model.root.top_k,
            temperature=settings.temperature,
            penalty=settings.repetition_penalty or _PAPERS_PENALTY,
            offset=offset,
        )
        forbid_repeats = settings.repetition_penalty != 1 and offset is None
        moves = await self._evaluator.grower.moves(node.prefix, top, priors=priors, forbid_repeats=forbid_repeats)
        return [Node(move.to, prior=math.exp(move.logprob), parent=node) for move in moves]

    def _seen(self, node: Node) -> dict[bytes, Token]:
        """The tokens of the prompt and the text. Those up to the root are kept, so a long text is not read again."""
        known, seen = self._seen_at_root
        if known is not self.root:
            goes_on = known in self.root.path_up_to(known)
            seen = seen if goes_on else _by_spelling(self._prompt_tokens())
            seen |= _by_spelling(self.root.prefix.tokens[known.prefix.length if goes_on else 0 :])
            self._seen_at_root = self.root, seen
        return seen | _by_spelling(node.prefix.tokens[self.root.prefix.length :])

    def _prompt_tokens(self) -> list[Token]:
        root = self._evaluator.model.root
        if root.prompt_tokens and any(token.data for token in root.prompt_tokens):
            return list(root.prompt_tokens)
        return [Token(word.encode()) for word in re.findall(r" ?\w+| ?\S", self._evaluator.rules.prompt)]

    def _prune(self, node: Node) -> None:
        """Cut off a node that leads nowhere, and each ancestor that this leaves childless, going back if need be."""
        floor = self._evaluator.committed.length
        while node.children == [] and not node.prefix.finish and node.parent and node.prefix.length > floor:
            parent = node.parent
            parent.children = [child for child in parent.children or () if child is not node]
            if node is self.root:
                self.root = parent
            node = parent

    def _is_stuck(self) -> bool:
        patience = 4 * self._settings.simulations + self._evaluator.rules.max_tokens
        return self.root.children == [] or len(self._dead_ends) > patience * max(1, self.root.prefix.length)

    async def _evaluate(self, leaves: list[Node]) -> list[float]:
        ratings = await self._evaluator.panel.rate([leaf.prefix for leaf in leaves])
        for leaf, rating in zip(leaves, ratings, strict=True):
            leaf.rating = rating
            self._evaluator.panel.trace.watch(leaf.prefix, partial(leaf.figures, self._settings.backup))
        if self._settings.rollout:
            ratings = await gather(map(self._roll_out, ratings))
        return [math.exp(rating.log_value(self._settings.alpha)) for rating in ratings]

    async def _roll_out(self, rating: Rating) -> Rating:
        settings, evaluator = self._settings, self._evaluator
        limit = evaluator.rules.max_tokens
        end = limit if settings.rollout == "end" else min(limit, rating.prefix.length + settings.rollout)
        cutoff = settings.rollout_cutoff
        while not rating.prefix.finish and rating.prefix.length < end:
            if cutoff and rating.score is not None and not 1 - cutoff < rating.score < cutoff:
                break
            until = min(end, rating.prefix.length + _ROLLOUT_STRIDE) if cutoff else end
            style = Style(temperature=settings.temperature)
            [longer] = await evaluator.grower.grow(rating.prefix, 1, until=until, style=style, seed=self._seed)
            if longer is rating.prefix:
                break
            [rating] = await evaluator.panel.rate([longer])
        return rating

    async def _learn(self) -> None:
        if self._scoring:
            leaves, values = self._scoring
            for leaf, value in zip(leaves, await values, strict=True):
                back_up(leaf, self.root, value)
            self._scoring = None

    def _is_decided(self) -> bool:
        early_stop = self._settings.early_stop and self._settings.emit == "most-visited"
        return is_decided(self.root, self._settings.simulations, early_stop=early_stop)

    async def _emit_decided(self) -> None:
        while self._is_decided():
            if self._settings.emit == "best-value":
                await self._learn()
            self._emit(self._choose(self.root))

    def _choose(self, node: Node) -> Node:
        visited = [child for child in node.children or () if child.visits]
        if self._settings.emit == "best-value":
            return max(visited, key=lambda child: child.value(self._settings.backup))
        return max(visited, key=lambda child: child.visits)

    def _emit(self, child: Node) -> None:
        for node in self._stalled:
            if child not in node.path_up_to(child):
                self._withdraw(node)
        self._stalled = [node for node in self._stalled if child in node.path_up_to(child)]
        if self._evaluator.may_commit and child.children:
            self._evaluator.commit(child.prefix)
            self.root.children = [child]  # There is no way back now, so let the other branches go.
        self.root = child
        self._evaluator.follow(child.rating or Rating(prefix=child.prefix))

    def _follow_most_visited(self) -> None:
        """The tree below the root is paid for, so the text is finished from the end of its best line."""
        node = self.root
        while any(child.visits for child in node.children or ()):
            node = self._choose(node)
        self._evaluator.follow(node.rating or Rating(prefix=node.prefix))


def _by_spelling(tokens: Iterable[Token]) -> dict[bytes, Token]:
    return {token.data: token for token in tokens if token.data}
