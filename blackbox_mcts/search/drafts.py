"""Starts the drafts and samples of one search, and keeps the best text so far up to date with them."""

import math
from collections.abc import Awaitable
from dataclasses import dataclass, replace

from blackbox_mcts.provider import Span
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.best_so_far import BestSoFar
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.draft import Drafter, DraftOptions
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.search.repetition import out_of_a_loop
from blackbox_mcts.search.slow_checks import SlowChecks
from blackbox_mcts.search.trace import Trace
from blackbox_mcts.search.writer import Writer


@dataclass(frozen=True, kw_only=True)
class Drafts:
    model: Model
    checks: Checks
    slow: SlowChecks
    trace: Trace
    best: BestSoFar
    root: Prefix

    async def finish(self, start: Prefix, outcome: Prefix | Fault, options: DraftOptions) -> Prefix:
        """With nothing soft to choose by, a draft from the root is the answer, and what is final may be streamed."""
        best, abilities = self.best, self.model.abilities
        is_the_answer = best.streams and start is best.committed and not options.keep_going

        def on_lead(lead: Prefix, final: Prefix) -> None:
            if is_the_answer:
                best.committed = final
            if is_the_answer or not best.lead.is_rated:
                best.update(Rating(prefix=lead))

        can_rewind = abilities.continues and not abilities.may_not_continue
        commits = is_the_answer and (can_rewind or (best.is_watched and not self.checks.may_rewind))
        options = replace(
            options, on_lead=on_lead if is_the_answer or not best.lead.is_rated else None, commits=commits
        )
        slow = self.slow if self.slow.memos else None
        text = await Drafter(self.model, self.checks, slow, self.trace, start, options).run(outcome)
        if start is self.root:
            best.given_up.add(text.digest)
        return text

    async def mend(self, prefix: Prefix, options: DraftOptions) -> Prefix:
        """Repair a finished text that misses a hard constraint, unless a draft has already given up on it."""
        if prefix.digest in self.best.given_up or prefix.finish in ("refusal", "content_filter"):
            return prefix
        start = prefix.but(finish=None, cause=None, failed=None) if prefix.finish == "dead_end" else prefix
        outcome = self.checks.examine(start)
        if prefix.cause and isinstance(outcome, Prefix):  # The method gave up for a reason of its own.
            return prefix
        return await self.finish(self.best.committed, outcome, options)

    async def replies(self, n: int, options: DraftOptions, start: Prefix | None = None) -> list[Prefix]:
        """`start` is the root, with any note to the model."""
        start = start or self.root
        how = options.style.sampling(n, self.checks.builder.room(start), options.seed)
        spans = await Writer(self.model, self.checks).spans(start, how, listed=n > 1, hinted=False)
        replies = [self._as_written(start, span) for span in spans]
        self.best.given_up.update(reply.digest for reply in replies)
        return replies

    async def sample(self, prefix: Prefix, n: int, wanted: int, options: DraftOptions) -> list[Prefix]:
        """Mending costs requests, so of the samples that break a rule only enough are mended to go on with."""
        checks, builder = self.checks, self.checks.builder

        def mended(row: int, outcome: Prefix | Fault) -> Awaitable[Prefix]:
            return Drafter(self.model, checks, None, self.trace, prefix, replace(options, row=row)).run(outcome)

        if not self.model.abilities.samples or prefix.half_character:
            return await gather(mended(row, prefix) for row in range(n))
        length = max(1, builder.room(prefix) - builder.max_tokens + options.until)
        how = options.style.sampling(n, length, derive_seed(options.seed, prefix.digest))
        listed = options.listed or bool(options.avoids_repeats) or checks.may_rewind
        spans = await Writer(self.model, checks).spans(prefix, how, listed=listed)
        outcomes = [self._checked(prefix, span, options) for span in spans]
        if not self.model.abilities.continues:  # The ranking sorts out the bad replies.
            return [self._read_on(outcome, span) for outcome, span in zip(outcomes, spans, strict=True)]
        sound = [
            text for text in outcomes if isinstance(text, Prefix) and (text.finish or text.length >= options.until)
        ]
        broken = sorted((outcome for outcome in outcomes if outcome not in sound), key=_clean_length, reverse=True)
        starts = list(enumerate([*sound, *broken], 1))
        first, enough = len(sound) or 1, max(math.ceil(n / 3), min(n, wanted))
        grown = await gather(mended(*start) for start in starts[:first])
        if all(text.finish and (text.cause or not checks.are_met(text)) for text in grown):
            self.best.given_up.update(text.digest for text in grown if prefix is self.root)
            return grown  # What one could not mend, a dozen more would fail at too.
        return grown + await gather(mended(*start) for start in starts[first:enough])

    def _checked(self, prefix: Prefix, span: Span, options: DraftOptions) -> Prefix | Fault:
        for step in span.steps:
            outcome = self.checks.advance(prefix, step)
            if isinstance(outcome, Fault):
                return outcome
            prefix = out_of_a_loop(self.checks, outcome) if options.avoids_repeats else outcome
            if prefix.finish or prefix is not outcome:
                break
        return prefix

    def _as_written(self, prefix: Prefix, span: Span) -> Prefix:
        """With no repair, but ended where its format ends."""
        for step in span.steps:
            longer = self.checks.builder.append(prefix, step) or prefix
            checked = self.checks.examine(longer) if self.checks.builder.formats else longer
            prefix = checked if isinstance(checked, Prefix) and not checked.edits else longer
            if prefix.finish:
                break
        return prefix.but(finish=prefix.finish or "length")

    def _read_on(self, outcome: Prefix | Fault, span: Span) -> Prefix:
        reply = outcome.prefix if isinstance(outcome, Fault) else outcome
        for step in span.steps[reply.size :]:
            reply = reply if reply.finish else self.checks.builder.append(reply, step) or reply
        return reply.but(finish=reply.finish or "length")


def _clean_length(outcome: Prefix | Fault) -> int:
    return outcome.start if isinstance(outcome, Fault) else outcome.characters
