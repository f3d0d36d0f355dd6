"""A method's only door to the model, the scorers and the budget."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.provider import Hints, Step, Token, TopTokens
from blackbox_mcts.search.draft import RETRIES, DraftOptions
from blackbox_mcts.search.drafts import Drafts
from blackbox_mcts.search.moves import Move, moves_from
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rater, Rating
from blackbox_mcts.search.repair.placing import placements
from blackbox_mcts.search.repair.rewind import Rewinder
from blackbox_mcts.search.setup import Costs, Setup
from blackbox_mcts.violation import Place


@dataclass(frozen=True)
class SearchContext:
    """For one search. Every prefix that it returns is legal so far; it has a `text`, a `length` and a `finish`.

    When the budget runs out, calls return less than was asked for and `exhausted` is set. They do not raise.
    """

    _drafts: Drafts
    _rater: Rater
    _options: DraftOptions
    setup: Setup
    wanted: int  # How many more texts the user asked for.

    @property
    def root(self) -> Prefix:
        """The empty text."""
        return self._drafts.root

    @property
    def seed(self) -> int:
        return self._options.seed

    @property
    def max_tokens(self) -> int:
        return self._drafts.checks.builder.max_tokens

    @property
    def exhausted(self) -> bool:
        return self._drafts.model.exhausted

    @property
    def costs(self) -> Costs:
        return Costs(self._drafts.model, self._drafts.checks.builder)

    def changed(self, *, temperature: float | None = None, avoids_repeats: bool | None = None) -> "SearchContext":
        """The same context, which samples otherwise.

        Args:
            avoids_repeats: Whether to take another token to get out of a loop. By default, only a text into which
                something was inserted does.
        """
        options, setup = self._options, self.setup
        if temperature is not None:
            options = replace(options, style=replace(options.style, temperature=temperature))
            setup = replace(setup, temperature=temperature)
        if avoids_repeats is not None:
            options = replace(options, avoids_repeats=avoids_repeats)
        return replace(self, _options=options, setup=setup)

    async def draft(
        self,
        prefix: Prefix,
        *,
        seed: int | None = None,
        tries: int = 1,
        retries: int = RETRIES,
        listed: bool = False,
        keep_going: Callable[[Prefix], Awaitable[bool]] | None = None,
    ) -> Prefix:
        """Stream the rest of the text, and repair it wherever it breaks a hard constraint.

        Args:
            tries: How many places to try for something that is missing, such as a keyword. Each costs a request.
            retries: How many more requests to spend on a fault that does not go away.
            listed: Keep the top lists, for `other_than`.
            keep_going: Asked after each token. False hangs up, and the unfinished text is returned.
        """
        options = replace(self._seeded(seed), places=tries, retries=retries, listed=listed, keep_going=keep_going)
        return await self._drafts.finish(prefix, prefix, options)

    async def sample(
        self, prefix: Prefix, n: int, *, until: int | None = None, seed: int | None = None, listed: bool = False
    ) -> list[Prefix]:
        """Up to `n` continuations, in one request where the provider can, each finished or `until` tokens long.

        Of those that break a rule, only enough are mended to go on with. With `listed`, each token of a result's
        `lineage()` keeps the top list that it came from, as `step.top`.
        """
        options = replace(self._seeded(seed), until=min(until or self.max_tokens, self.max_tokens), listed=listed)
        return await self._drafts.sample(prefix, n, self.wanted, options)

    async def replies(self, n: int, *, seed: int | None = None) -> list[Prefix]:
        """Up to `n` whole replies as the model gives them. They may break a rule, and are never mended."""
        return await self._drafts.replies(n, self._seeded(seed))

    async def stream(self, prefix: Prefix) -> AsyncGenerator[Step, None]:
        """One request's tokens after `prefix`, with their top lists and unchecked. Closing it hangs up."""
        how = self._options.style.sampling(1, self._drafts.checks.builder.room(prefix), self.seed)
        async with contextlib.aclosing(self._drafts.model.stream(prefix, how, Hints(), listed=True)) as steps:
            async for step in steps:
                yield step

    async def other_than(self, failed: Sequence[Prefix], *, after: Prefix, seed: int) -> Prefix | None:
        """A way on from `after` that leads to none of `failed`, from their top lists. None if those have no more."""
        rewinder = Rewinder(self._drafts.model, self._drafts.checks, self._options.style, seed)
        return await rewinder.other_than([prefix for prefix in failed if prefix.size > after.size], after)

    async def top(
        self, prefix: Prefix, *, include: Collection[Token] = (), temperature: float = 1.0
    ) -> TopTokens | None:
        """The model's top list. It costs a request, once for each prefix."""
        return await self._drafts.model.top(prefix, include, temperature)

    async def moves(self, prefix: Prefix, top: TopTokens, *, priors: Mapping[Token, float] | None = None) -> list[Move]:
        """The legal ways on, likeliest first. The constraints' suggestions step in if the list has none."""
        drafts = self._drafts
        moves = await moves_from(drafts.model, drafts.checks, prefix, top, top.logprobs if priors is None else priors)
        drafts.trace.prune_unless(prefix, top, (move.to.token for move in moves))
        return moves

    def extend(self, prefix: Prefix, step: Step, *, checked: bool = True) -> Prefix | None:
        """`prefix` and one more token. None if that makes no text or, unless it is unchecked, breaks a rule."""
        checks = self._drafts.checks
        return checks.extend(prefix, step) if checked else checks.builder.append(prefix, step)

    def end(self, prefix: Prefix) -> Prefix:
        """Finish a prefix. Its `finish` is "dead_end" unless it meets the constraints."""
        return self._drafts.checks.end(prefix)

    async def placements(self, prefix: Prefix, *, after: Prefix, count: int) -> list[Prefix]:
        """Starts of `prefix`, none shorter than `after`, each followed by a missing word where it would fit best."""
        model, checks = self._drafts.model, self._drafts.checks
        words = [part for part in checks.missing(prefix) if part.place is Place.WORD]
        if self.setup.has_format or not words:
            return []
        return [
            placed.prefix for placed in await placements(model, checks, prefix, words, floor=after.size, count=count)
        ]

    async def rate(self, prefixes: Sequence[Prefix]) -> list[Rating]:
        """Each has its `prefix`, a `score` from 0 to 1 or None, `satisfied`, and a `value` under a format."""
        return await self._rater.rate(prefixes)

    async def reread(self, texts: Sequence[Prefix | str]) -> list[float | None]:
        """The soft score in the scorers' second view. A string is read as if the answer began with it."""
        return await self._rater.reread(
            [Prefix(tail=text, size=1) if isinstance(text, str) else text for text in texts]
        )

    def follow(self, lead: Rating) -> None:
        """Name the text to return if the search ends now. The budget keeps back enough to finish it."""
        prefix, model = lead.prefix, self._drafts.model
        rest = model.greatest_bill(prefix, 1, self._drafts.checks.builder.room(prefix))
        model.meter.reserve = Bill() if prefix.finish else rest + model.greatest_bill(prefix, 1, 1)  # And one retry.
        self._drafts.best.update(lead)

    def commit(self, prefix: Prefix) -> bool:
        """Promise that the final text starts with `prefix`, so that it can be streamed. False if that is not safe."""
        is_safe = not self._drafts.checks.constraints and self.wanted == 1 and not self.setup.chosen
        if is_safe:
            self._drafts.best.committed = prefix
        return is_safe

    def watch(self, prefix: Prefix, visits_and_value: Callable[[], tuple[int, float]]) -> None:
        """Figures for the report's tree."""
        self._drafts.trace.watch(prefix, visits_and_value)

    def _seeded(self, seed: int | None) -> DraftOptions:
        return self._options if seed is None else replace(self._options, seed=seed)
