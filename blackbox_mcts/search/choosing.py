"""Weighs every label of a `Choice` from top lists, and asks again only while another label could still win."""

import contextlib
import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace

from blackbox_mcts.constraints.choice import Choice
from blackbox_mcts.provider import Hints, Sampling, Step, by_likelihood
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.text.opening import is_thinking
from blackbox_mcts.text.words import is_inside_a_word

_DECORATION = " \n*_`\"'“‘([#"  # What a chat model puts before a label.
_AN_ANSWER = 0.5  # With less on labels, it is introducing its answer. The labels listed there are a poor guide.
_ARTICLES = (" a", " an", " the")  # Beside a token for the whole of `anger`, ` a` is the start of something else.
_LONGEST_INTRODUCTION = 48  # Tokens.
_FURTHER_REQUESTS = 8
_MINOR = 0.1  # Of the labels' probability. A mere quotation mark with less would share itself out much as the rest.
_SPELLINGS = 4  # Of a label's first token, each of which may lie just below a top list.
_SLACK = 0.05  # A share that is known to within this is not called bounded.


@dataclass(frozen=True)
class Odds:
    shares: dict[str, float] | None  # The greatest first. None where the model gave no probabilities.
    bounded: tuple[str, ...]
    texts: dict[str, Prefix]  # For each label that the model offered, its likeliest spelling.


@dataclass(frozen=True)
class _Start:
    """Some probability that may yet go to any of `labels`."""

    prefix: Prefix
    probability: float
    labels: list[str]


@dataclass
class _Tally:
    origin: int  # Where in the reply the label starts.
    known: dict[str, float] = field(default_factory=dict)
    unlisted: dict[str, float] = field(default_factory=dict)
    starts: list[_Start] = field(default_factory=list)
    texts: dict[str, tuple[float, Prefix]] = field(default_factory=dict)

    def share(self, label: str, *, at_most: bool = False) -> float:
        """A start that only one label has counts for that label."""
        own = (each for each in self.starts if label in each.labels and (at_most or len(each.labels) == 1))
        return self.known.get(label, 0) + sum(each.probability for each in own)

    def is_an_article(self, start: _Start) -> bool:
        return start.prefix.text[self.origin :] in _ARTICLES and all(label in self.known for label in start.labels)


class Chooser:
    def __init__(self, model: Model, rules: Rules, choice: Choice, seed: int) -> None:
        self._model, self._choice, self._seed = model, choice, seed
        self._rules = replace(rules, stops=(), max_sentences=None)
        self._has_lists = False

    async def odds(self, root: Prefix, labels: list[str]) -> Odds | None:
        """Among `labels`. None if the model offers none of them."""
        tally = await self._first_tally(root)
        for _ in range(_FURTHER_REQUESTS * self._model.abilities.continues):
            if self._model.exhausted or not (start := _most_doubtful(tally, labels)):
                break
            async with contextlib.aclosing(self._greedy(start.prefix)) as steps:
                await self._follow(tally, start, steps)
        shares = {label: tally.share(label) for label in labels}
        if not (total := sum(shares.values())):
            return None
        slack = {
            label: tally.share(label, at_most=True) + tally.unlisted.get(label, 0) - tally.known.get(label, 0)
            for label in labels
        }
        ranked = {label: share / total for label, share in sorted(shares.items(), key=lambda item: -item[1])}
        bounded = tuple(
            label for label in ranked if slack[label] > _SLACK * total or (slack[label] and not shares[label])
        )
        texts = {label: tally.texts[label][1] for label in ranked if label in tally.texts}
        return Odds(ranked, bounded, texts) if self._has_lists else Odds(None, (), texts)

    async def _first_tally(self, root: Prefix) -> _Tally:
        """Where the greedy reply first names a label or most of the model does or, failing that, where most did."""
        tallies, prefix = list[tuple[float, _Tally]](), root
        async with contextlib.aclosing(self._greedy(root)) as steps:
            while not prefix.finish and prefix.length <= _LONGEST_INTRODUCTION:
                tally, before = _Tally(prefix.characters), prefix
                prefix = await self._follow(tally, _Start(prefix, 1.0, list(self._choice.labels)), steps)
                found = sum(tally.known.values()) + sum(
                    each.probability for each in tally.starts if each.prefix.text[tally.origin :].strip(_DECORATION)[1:]
                )
                if found >= _AN_ANSWER or self._choice.naming(prefix.text[tally.origin :].lstrip(_DECORATION)).label:
                    return tally
                tallies.append((found, tally))
                if prefix is before:
                    break
        return max(tallies, key=lambda pair: pair[0])[1]

    async def _follow(self, tally: _Tally, start: _Start, steps: AsyncGenerator[Step, None]) -> Prefix:
        """Share out the probability of `start` along the greedy reply, for as long as that is spelling a label."""
        tally.starts = [each for each in tally.starts if each is not start]
        async for step in steps:
            reached = self._rules.append(start.prefix, step)
            if reached and is_thinking(start.prefix.opening) and not reached.finish:
                start = replace(start, prefix=reached)
                continue
            self._has_lists |= step.top is not None
            listed = [(token, math.exp(value)) for token, value in by_likelihood(step.top.logprobs if step.top else {})]
            beyond = min(max(0.0, 1 - sum(share for _, share in listed)), _SPELLINGS * listed[-1][1]) if listed else 0
            for label in start.labels:
                tally.unlisted[label] = tally.unlisted.get(label, 0) + start.probability * beyond
            for token, share in listed:
                other = self._rules.append(start.prefix, Step(token, logprob=math.log(share), top=step.top))
                if other and (token.data, token.eos) != (step.token.data, step.token.eos) and (token.data or token.eos):
                    tally.starts += filter(None, [self._count(tally, other, start.probability * share)])
            onward = reached and self._count(tally, reached, start.probability * math.exp(step.logprob or 0))
            tally.starts = [each for each in tally.starts if not tally.is_an_article(each)]
            if not onward:
                return reached or start.prefix
            start = onward
            if start.prefix.finish:
                break
        tally.starts.append(replace(start, prefix=start.prefix.but(finish=start.prefix.finish or "budget")))
        return start.prefix

    def _count(self, tally: _Tally, prefix: Prefix, probability: float) -> _Start | None:
        """Give `probability` to the label that `prefix` names, or return it as a start if that is still open."""
        text = prefix.text[tally.origin :]
        if is_inside_a_word(prefix.text, tally.origin):
            return None
        namings = self._choice.naming(text), self._choice.naming(text.lstrip(_DECORATION))
        naming = next((each for each in namings if each.label or each.longer), namings[0])
        labels = [*filter(None, [naming.label]), *(() if prefix.token.eos else naming.longer)]
        if len(labels) == 1 and probability > tally.texts.get(labels[0], (0.0, prefix))[0] * (
            not naming.label or labels[0] in tally.known
        ):
            tally.texts[labels[0]] = probability, prefix
        if labels == [naming.label] and naming.label:
            tally.known[naming.label] = tally.known.get(naming.label, 0) + probability
            return None
        return _Start(prefix, probability, labels) if labels else None

    async def _greedy(self, prefix: Prefix) -> AsyncGenerator[Step, None]:
        while not prefix.finish:
            how = Sampling(1, length=self._rules.room(prefix), seed=self._seed, temperature=0, needs_logprobs=False)
            before = prefix
            async with contextlib.aclosing(self._model.stream(prefix, how, Hints(), listed=True)) as steps:
                async for step in steps:
                    yield step
                    prefix = self._rules.append(prefix, step) or prefix.but(finish="dead_end")
            if prefix is before or not self._model.abilities.continues:
                return


def _most_doubtful(tally: _Tally, labels: list[str]) -> _Start | None:
    """The likeliest start that bears on which label wins, if that is not settled."""
    least = _MINOR * sum(tally.known.values())
    worth_asking = (
        each for each in tally.starts if each.prefix.text[tally.origin :].strip(_DECORATION) or each.probability > least
    )
    tally = replace(tally, starts=list(worth_asking))
    leader = max(labels, key=tally.share)
    rivals = {
        label for label in labels if label != leader and tally.share(label, at_most=True) > tally.known.get(leader, 0)
    }
    doubtful = (
        each
        for each in tally.starts
        if rivals and not each.prefix.finish and (rivals | {leader}).intersection(each.labels)
    )
    return max(doubtful, key=lambda each: each.probability, default=None)
