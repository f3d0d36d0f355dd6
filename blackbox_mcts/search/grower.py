"""Grows prefixes by sampling, and mends a sample where it breaks a rule."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from blackbox_mcts.provider import Sampling, Span, Token, TopTokens, by_likelihood, draw
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorers.guard import blaming
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix, Rules
from blackbox_mcts.search.repetition import Repetition
from blackbox_mcts.search.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Style:
    temperature: float = 1.0
    top_p: float = 1.0
    forbid_repeats: bool = False
    needs_logprobs: bool = True


@dataclass(frozen=True, kw_only=True)
class Move:
    """A way on from a prefix."""

    to: Prefix
    logprob: float  # The method's prior, which need not be the model's own value.


@dataclass(frozen=True, kw_only=True)
class Fork:
    """A position that a sample passed, and what else could have come there."""

    prefix: Prefix
    top: TopTokens


@dataclass(frozen=True, kw_only=True)
class _Walk:
    """A span, followed to its end or to its first illegal token."""

    reached: Prefix
    sound: bool
    top: TopTokens | None = None


class Grower:
    def __init__(self, model: Model, rules: Rules, repetition: Repetition, trace: Trace) -> None:
        self._trace = trace
        self._model = model
        self._rules = rules
        self._repetition = repetition

    async def grow(
        self, prefix: Prefix, n: int, *, until: int, style: Style, seed: int, forks: list[Fork] | None = None
    ) -> list[Prefix]:
        """Up to `n` continuations of `until` tokens. One is shorter if it finished, was lost or ran out of budget.

        If `forks` is given, the top lists met on the way are added to it.
        """
        grown: list[Prefix] = []
        growing = [prefix] * n
        while growing:
            grown += [each for each in growing if each.finish or each.length >= until]
            unfinished = {each.digest: each for each in growing if not each.finish and each.length < until}
            counts = Counter(each.digest for each in growing)
            batches = await gather(
                self._advance(each, counts[digest], until, style, seed, forks) for digest, each in unfinished.items()
            )
            growing = []
            for parent, children in zip(unfinished.values(), batches, strict=True):
                for child in children:
                    (grown if child is parent else growing).append(child)
        return grown

    async def moves(
        self, prefix: Prefix, top: TopTokens, *, forbid_repeats: bool, priors: Mapping[Token, float] | None = None
    ) -> list[Move]:
        """The legal ways on, likeliest first. Repetition control gives way, then suggestions step in, if none is."""
        moves = [
            Move(to=longer, logprob=prior)
            for token, prior in by_likelihood(top.logprobs if priors is None else priors)
            if (token.data or token.eos) and (longer := self._rules.extend(prefix, token, top.logprobs[token]))
        ]
        self._trace.prune_unless(prefix, top, (move.to.token for move in moves))
        fresh = [move for move in moves if not self._repetition.ends_in_repeat(move.to, within_text=forbid_repeats)]
        if not any(
            move.to.text != prefix.text or move.to.finish for move in moves
        ):  # Half characters may lead nowhere.
            suggested = await self.suggested_moves(prefix)
            return sorted([*moves, *suggested], key=lambda move: -move.logprob)
        return fresh or moves

    def suggestions(self, prefix: Prefix) -> list[str]:
        candidate, texts = self._rules.candidate(prefix), list[str]()
        for constraint in self._rules.constraints:
            with blaming(constraint):
                texts += constraint.suggest(candidate)
        if self._rules.owes_space and prefix.length == 0:
            texts = [" " + text for text in texts or [""]]
        return [text for text in dict.fromkeys(texts) if text]

    async def suggested_moves(self, prefix: Prefix) -> list[Move]:
        spellings = await gather(map(self._model.spell, self.suggestions(prefix)))
        reached = (self._rules.extend_all(prefix, tokens) for tokens in spellings)
        return [Move(to=longer, logprob=longer.logprob - prefix.logprob) for longer in reached if longer]

    async def _advance(
        self, prefix: Prefix, n: int, until: int, style: Style, seed: int, forks: list[Fork] | None
    ) -> list[Prefix]:
        """One request's worth of growth. A row that could not grow comes back as `prefix` itself."""
        how = Sampling(
            n,
            length=until - prefix.length,
            seed=derive_seed(seed, prefix.digest),
            temperature=style.temperature,
            top_p=style.top_p,
            needs_logprobs=style.needs_logprobs,
        )
        # Servers fail on a sample that starts in mid-character, so that one is finished from top lists.
        if not self._model.abilities.samples or prefix.half_character:
            top = await self._model.top(prefix)
            if top and forks is not None:
                forks.append(Fork(prefix=prefix, top=top))
            return await self._draw(prefix, top, style, [derive_seed(how.seed, row) for row in range(n)])
        constrained = bool(self._rules.constraints)
        listed = constrained or forks is not None
        spans = await self._model.sample(prefix, how, with_top_lists=listed)
        if not spans:
            return [prefix] * n
        if not self._model.abilities.continues:
            return [self._whole_reply(prefix, span) for span in spans]
        walks = [self._walk(prefix, span, style, [] if forks is None else forks) for span in spans]
        # Mending costs requests, so only enough samples are mended to go on with: those that got furthest.
        enough = max(math.ceil(n / 3) if constrained else 1, sum(walk.sound for walk in walks))
        walks = sorted(walks, key=lambda walk: (not walk.sound, 0 if walk.sound else -walk.reached.length))[:enough]

        async def mend(walk: _Walk, row: int) -> Prefix:
            if walk.sound:
                return walk.reached
            [mended] = await self._draw(walk.reached, walk.top if listed else None, style, [how.seed + row])
            return mended

        return await gather(mend(walk, row) for row, walk in enumerate(walks))

    def _walk(self, prefix: Prefix, span: Span, style: Style, forks: list[Fork]) -> _Walk:
        fork = _Walk(reached=prefix, sound=False)
        for index, step in enumerate(span.steps):
            if index == 0 or prefix.token.data:  # A token without bytes may be half a character.
                fork = _Walk(reached=prefix, sound=False, top=step.top)
                forks += [Fork(prefix=prefix, top=step.top)] if step.top else []
            longer = self._rules.extend(prefix, step.token, step.logprob)
            if longer is None or self._repetition.ends_in_repeat(longer, within_text=style.forbid_repeats):
                self._trace.prune(prefix, step.token, "breaks a rule" if longer is None else "repeats")
                return fork
            prefix = longer
            if prefix.finish:
                break
        return _Walk(reached=prefix, sound=bool(span.steps))

    def _whole_reply(self, prefix: Prefix, span: Span) -> Prefix:
        """Nothing can be mended where a prefix cannot be continued: the ranking sorts out the bad replies."""
        for step in span.steps:
            if not prefix.finish:
                prefix = self._rules.append(prefix, step.token, step.logprob) or prefix
        return replace(prefix, finish=prefix.finish or "length")

    async def _draw(self, prefix: Prefix, top: TopTokens | None, style: Style, seeds: Sequence[int]) -> list[Prefix]:
        top = top or await self._model.top(prefix)
        if top is None:
            return [prefix] * len(seeds)
        moves = await self.moves(prefix, top, forbid_repeats=style.forbid_repeats)
        if not moves:
            return [self._rules.end(prefix)] * len(seeds)
        logprobs = [move.logprob for move in moves]
        return [moves[draw(logprobs, random.Random(seed), style.temperature, style.top_p)].to for seed in seeds]
