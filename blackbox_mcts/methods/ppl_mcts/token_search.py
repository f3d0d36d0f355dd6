"""A token search, here with remembered replies and waves."""

import asyncio
import math
import re
from collections.abc import Iterable, Sequence
from functools import partial

from blackbox_mcts.methods.ppl_mcts.priors import log_priors
from blackbox_mcts.methods.ppl_mcts.settings import ROLLOUT_STRIDE, Settings
from blackbox_mcts.methods.ppl_mcts.token_tree import Node, back_up, descend, is_decided
from blackbox_mcts.provider import Token
from blackbox_mcts.runtime.tasks import cancel, gather
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.search.repetition import Repetition

_PAPERS_PENALTY = 1.2
_LEAST_TEMPERATURE = 0.01  # Priors are divided by it.


class TokenSearch:
    """One run. The chosen subtree is kept, which is exact: a fresh search would begin with the same simulations."""

    def __init__(self, settings: Settings, context: SearchContext) -> None:
        self._settings = settings
        self._context = context
        self._repetition = Repetition(context.setup.chosen)
        # Only a search for a high score finds loops, and a format may have to repeat itself.
        own = _PAPERS_PENALTY if context.setup.has_soft_scorers and not context.setup.has_format else 1
        self._penalty = settings.repetition_penalty or own
        self._committed = 0  # Tokens.
        self.root = Node(context.root, visits=1, rating=Rating(prefix=context.root))
        self._stalled: list[Node] = []  # Simulations that wait for the children of the node that they reached.
        self._scoring: tuple[list[Node], asyncio.Task[list[float]]] | None = None
        self._dead_ends: list[Prefix] = []
        self._seen_at_root = self.root, _by_spelling(self._prompt_tokens())

    async def run(self) -> Sequence[Prefix]:
        try:
            self._context.follow(Rating(prefix=self.root.prefix))
            while not self.root.prefix.finish and not self._is_stuck():
                await self._run_wave()
                if self._context.exhausted:
                    await self._learn()
                    self._follow_most_visited()
                    return []
                await self._emit_decided()
            ended = [self.root.prefix] if self.root.prefix.finish else self._dead_ends
            return sorted(ended, key=lambda prefix: -prefix.size)[:1]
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
            if children is None and self._context.exhausted:
                continue
            node.children = children or []
            if children == []:
                ended = self._context.end(node.prefix)
                if ended.finish == "dead_end":
                    self._dead_ends.append(ended)
                else:
                    node.prefix = ended
            self._prune(node)

    async def _children_of(self, node: Node) -> list[Node] | None:
        context, temperature = self._context, max(self._context.setup.temperature, _LEAST_TEMPERATURE)
        seen = self._seen(node) if self._penalty != 1 else {}
        top = await context.top(node.prefix, include=tuple(seen.values()), temperature=temperature)
        if top is None:
            return None
        offset = top.logit_offset if self._settings.repetition_penalty else None
        priors = log_priors(
            top, seen=seen, k=context.setup.top_k, temperature=temperature, penalty=self._penalty, offset=offset
        )
        moves = await context.moves(node.prefix, top, priors=priors)
        within_text = self._penalty != 1 and offset is None
        fresh = [move for move in moves if not self._repetition.ends_in_repeat(move.to, within_text=within_text)]
        return [Node(move.to, prior=math.exp(move.logprob), parent=node) for move in fresh or moves]

    def _seen(self, node: Node) -> dict[bytes, Token]:
        """The tokens of the prompt and the text. Those up to the root are kept, so a long text is not read again."""
        known, seen = self._seen_at_root
        if known is not self.root:
            goes_on = known in self.root.path_up_to(known)
            seen = seen if goes_on else _by_spelling(self._prompt_tokens())
            seen |= _by_spelling(self.root.prefix.tokens[known.prefix.size if goes_on else 0 :])
            self._seen_at_root = self.root, seen
        return seen | _by_spelling(node.prefix.tokens[self.root.prefix.size :])

    def _prompt_tokens(self) -> list[Token]:
        if (tokens := self._context.setup.prompt_tokens) and any(token.data for token in tokens):
            return list(tokens)
        return [Token(word.encode()) for word in re.findall(r" ?\w+| ?\S", self._context.setup.prompt)]

    def _prune(self, node: Node) -> None:
        """Cut off a node that leads nowhere, and each ancestor that this leaves childless, going back if need be."""
        while node.children == [] and not node.prefix.finish and node.parent and node.prefix.size > self._committed:
            parent = node.parent
            parent.children = [child for child in parent.children or () if child is not node]
            if node is self.root:
                self.root = parent
            node = parent

    def _is_stuck(self) -> bool:
        patience = 4 * self._settings.simulations + self._context.max_tokens
        return self.root.children == [] or len(self._dead_ends) > patience * max(1, self.root.prefix.length)

    async def _evaluate(self, leaves: list[Node]) -> list[float]:
        ratings = await self._context.rate([leaf.prefix for leaf in leaves])
        for leaf, rating in zip(leaves, ratings, strict=True):
            leaf.rating = rating
            self._context.watch(leaf.prefix, partial(leaf.figures, self._settings.backup))
        if self._settings.rollout:
            ratings = await gather(map(self._roll_out, ratings))
        return [math.exp(rating.log_value(self._settings.alpha)) for rating in ratings]

    async def _roll_out(self, rating: Rating) -> Rating:
        settings, context = self._settings, self._context
        limit = context.max_tokens
        end = limit if settings.rollout == "end" else min(limit, rating.prefix.length + settings.rollout)
        cutoff = settings.rollout_cutoff
        while not rating.prefix.finish and rating.prefix.length < end:
            if cutoff and rating.score is not None and not 1 - cutoff < rating.score < cutoff:
                break
            until = min(end, rating.prefix.length + ROLLOUT_STRIDE) if cutoff else end
            grown = await context.sample(rating.prefix, 1, until=until)
            if not grown or (grown[0].size == rating.prefix.size and not grown[0].finish):
                break
            [rating] = await context.rate(grown)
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
        if child.children and self._context.commit(child.prefix):
            self._committed = child.prefix.size
            self.root.children = [child]  # There is no way back now, so let the other branches go.
        self.root = child
        self._context.follow(child.rating or Rating(prefix=child.prefix))

    def _follow_most_visited(self) -> None:
        """The tree below the root is paid for, so the text is finished from the end of its best line."""
        node = self.root
        while any(child.visits for child in node.children or ()):
            node = self._choose(node)
        self._context.follow(node.rating or Rating(prefix=node.prefix))


def _by_spelling(tokens: Iterable[Token]) -> dict[bytes, Token]:
    return {token.data: token for token in tokens if token.data}
