"""Self-consistency: the answer that most samples reach."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.constraints.expressions import all_matches, compile_pattern
from blackbox_mcts.errors import InputError, ScorerError, describe, require_between, require_count
from blackbox_mcts.method import Method
from blackbox_mcts.methods.vote.lockstep import shortest_first
from blackbox_mcts.methods.vote.tally import TUNING, Tally
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.scorer import name_of
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Odds, Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.text.answers import as_answer, boxed, last_number

Answer = Callable[[str], Hashable | None]

_NAMED: dict[str, Answer] = {"last-number": last_number, "last_number": last_number, "boxed": boxed}


@dataclass(frozen=True)
class Vote(Method):
    """Samples until one answer is safely ahead. `Result.value` is that answer, and `Result.probabilities` has all.

    Args:
        answer: From a reply to its answer, or to None if it has none. A pattern stands for its last match, or that
            match's first group. By default the value under a schema or a `Choice`, and otherwise the last number.
        samples: The most to draw.
        stop_early: False draws them all.
    """

    name = "vote"

    answer: Answer | str | None = None
    _: KW_ONLY
    samples: int = 16
    stop_early: bool = True
    temperature: float = 0.7
    top_p: float = 0.9

    def __post_init__(self) -> None:
        require_count("samples", self.samples, most=10_000)
        require_between("temperature", self.temperature, 0, 100)
        require_between("top_p", self.top_p, 0.01, 1)
        answer_reader(self.answer)

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        tally, drawn = Tally(self.samples), 0
        voters: list[tuple[Hashable, Rating]] = []
        others: list[Rating] = []
        while (needed := self._needed(tally, drawn, context.wanted)) and not context.exhausted:
            size = context.costs.affordable_samples(context.root, min(max(needed, TUNING.wave), self.samples - drawn))
            end = drawn + size
            async with contextlib.aclosing(_wave(context, drawn, size)) as ratings:
                async for rating in ratings:
                    drawn += 1
                    if (voter := self._voter(rating, voters)) is None:
                        others.append(rating)
                        continue
                    voters.append(voter)
                    tally.add(voter[0], _weight(rating))
                    context.follow(_ranked(voters, tally)[0])
                    if not self._needed(tally, drawn, context.wanted):
                        return [each.prefix for each in _ranked(voters, tally)]
            drawn = end
        return [each.prefix for each in _ranked(voters, tally)] or self._without_an_answer(others)

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        lengths = context.setup.expected_tokens, context.max_tokens
        usual, largest = (context.costs.bill(0, 1, length) * self.samples for length in lengths)
        return usual * (max(0.6, min(1, TUNING.wave / self.samples)) if self.stop_early else 1), largest

    @property
    def needs_prefixes(self) -> bool:
        return False

    def _needed(self, tally: Tally, drawn: int, wanted: int) -> int:
        left = self.samples - drawn
        return min(left, max(tally.needed(drawn), wanted - drawn)) if self.stop_early else left

    def _voter(self, rating: Rating, earlier: list[tuple[Hashable, Rating]]) -> tuple[Hashable, Rating] | None:
        """A sample's answer, and the sample with its value. None if it breaks a constraint or has no answer."""
        if not rating.is_valid:
            return None
        text = rating.prefix.text
        if self.answer is None and (value := rating.value) is not None:
            # Values that come to the same are all counted under the first of them.
            alike = (name for name, other in earlier if rating.answer is not None and other.answer == rating.answer)
            return next(alike, value if isinstance(value, str | int | float) else _canonical(text)), rating
        try:
            answer = answer_reader(self.answer)(text)
            hash(answer)
        except ScorerError:
            raise
        except Exception as error:
            raise ScorerError(
                f"the vote's answer {name_of(self.answer)} failed ({describe(error)}); "
                "make it return a hashable value, or None, for any text."
            ) from error
        return (
            None if answer is None else (answer, replace(rating, prefix=rating.prefix.but(value=answer), value=answer))
        )

    def _without_an_answer(self, samples: list[Rating]) -> list[Prefix]:
        how = repr(self.answer) if isinstance(self.answer, str) else name_of(self.answer or last_number)
        cause = (
            f"none of {len(samples)} samples has an answer by {how}; ask for one in the prompt, or read it otherwise"
        )
        best = sorted(samples, key=lambda each: each.rank, reverse=True)
        return [each.prefix.but(cause=cause) if each.is_valid else each.prefix for each in best]


def answer_reader(answer: Answer | str | None) -> Answer:
    if answer is None or callable(answer):
        return answer or last_number
    if not isinstance(answer, str) or not answer:
        raise InputError(f"answer is {answer!r}; pass last_number, boxed, a pattern as a string, or a function.")
    if answer in _NAMED:
        return _NAMED[answer]
    pattern = compile_pattern(answer)

    def last_match(text: str) -> Hashable | None:
        *_, found = None, *all_matches(pattern, text)
        return as_answer(found[min(1, pattern.groups)] or "") if found else None

    return last_match


async def _wave(context: SearchContext, first: int, size: int) -> AsyncGenerator[Rating, None]:
    seeds = [derive_seed(context.seed, first + index) for index in range(size)]
    prompt = context.costs.price(context.costs.bill(0, 1, 0))
    if (
        prompt > TUNING.dear_prompt * context.setup.expected_tokens
        and context.costs.price(context.costs.bill(0, size, 0)) < size * prompt
    ):
        samples = await context.sample(context.root, size, seed=seeds[0])
        for rating in await context.rate([each for each in samples if each.finish]):
            yield rating
        return
    async with contextlib.aclosing(shortest_first(context, seeds)) as drafts:
        async for draft in drafts:
            for rating in await context.rate([draft] if draft.finish else []):
                yield rating


def _weight(rating: Rating) -> float:
    own = 1.0 if rating.soft_score is None and rating.soft_met else rating.soft_score or 0.0
    return own * (TUNING.weight_if_cut_off if rating.prefix.finish == "length" else 1)


def _ranked(voters: list[tuple[Hashable, Rating]], tally: Tally) -> list[Rating]:
    """The best sample of each answer, in the order of their shares, and then the others."""
    places = {answer: place for place, answer in enumerate(tally.shares)}
    best_first = sorted(voters, key=lambda voter: (voter[1].prefix.finish == "length", -(voter[1].soft_score or 0)))
    best = dict(reversed(best_first))
    ranked = sorted(best_first, key=lambda voter: (voter[1] is not best[voter[0]], places[voter[0]]))
    shares = tally.shares
    return [replace(rating, prefix=rating.prefix.but(odds=Odds(shares, shares[answer]))) for answer, rating in ranked]


def _canonical(text: str) -> str:
    return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
