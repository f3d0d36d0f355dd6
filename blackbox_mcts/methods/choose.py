"""Weighs every label of a `Choice` from top lists, and asks again only while another label could still win."""

import contextlib
import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace

from blackbox_mcts.provider import Step, Token, by_likelihood
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.fault import REAL_PROBABILITY
from blackbox_mcts.search.prefix import Odds, Prefix
from blackbox_mcts.text.facts import unlisted_id
from blackbox_mcts.text.labels import Labels, Mention, answer_among, is_denied_at
from blackbox_mcts.text.opening import is_thinking
from blackbox_mcts.text.words import is_inside_a_word

_DECORATION = " \n*_`\"'“‘([#"  # What a chat model puts before a label.
_AN_ANSWER = 0.5  # With less on labels, it is introducing its answer. The labels listed there are a poor guide.
_ARTICLES = (" a", " an", " the")  # Beside a token for the whole of `anger`, ` a` is the start of something else.
_LONGEST_INTRODUCTION = 48  # Tokens.
_LEAD_TO_THE_ANSWER = "\n\nSo the answer is:"
_FURTHER_REQUESTS = 8
_MINOR = 0.1  # Of the labels' probability. A mere quotation mark with less would share itself out much as the rest.
_SPELLINGS = 4  # Of a label's first token, each of which may lie just below a top list.
_SLACK = 0.05  # A share that is known to within this is not called bounded.


async def choose(context: SearchContext) -> list[Prefix]:
    """A text for each legal label that the model offers, the best first. With none, the reply has to be drafted."""
    texts = await _Chooser(context.changed(temperature=0)).texts()
    ratings = await context.rate(texts)
    weights = [
        (text.odds.share if text.odds else 1.0) * (rating.score or 0)
        for text, rating in zip(texts, ratings, strict=True)
    ]
    return [text for _, text in sorted(zip(weights, texts, strict=True), key=lambda pair: -pair[0])]


@dataclass(frozen=True)
class _Start:
    """Some probability that may yet go to any of `labels`."""

    prefix: Prefix
    probability: float
    labels: list[str]


@dataclass
class _Weights:
    origin: int  # Where in the reply the label starts.
    known: dict[str, float] = field(default_factory=dict)
    unlisted: dict[str, float] = field(default_factory=dict)
    starts: list[_Start] = field(default_factory=list)
    texts: dict[str, tuple[float, Prefix]] = field(default_factory=dict)

    @property
    def on_labels(self) -> float:
        """With the starts that have two letters or more."""
        begun = (start for start in self.starts if start.prefix.text[self.origin :].strip(_DECORATION)[1:])
        return sum(self.known.values()) + sum(start.probability for start in begun)

    def share(self, label: str, *, at_most: bool = False) -> float:
        """A start that only one label has counts for that label."""
        theirs = (other for other in self.starts if label in other.labels and (at_most or len(other.labels) == 1))
        return self.known.get(label, 0) + sum(other.probability for other in theirs)

    def is_only_bounded(self, label: str, total: float) -> bool:
        slack = self.share(label, at_most=True) + self.unlisted.get(label, 0) - self.known.get(label, 0)
        return slack > _SLACK * total or (bool(slack) and not self.share(label))

    def is_an_article(self, start: _Start) -> bool:
        return start.prefix.text[self.origin :] in _ARTICLES and all(label in self.known for label in start.labels)


class _Chooser:
    def __init__(self, context: SearchContext) -> None:
        self._context, self._all = context, context.setup.labels
        self._labels = Labels(self._all)
        self._has_lists = self._has_named_one = False
        self._reply = context.root  # The greedy one, as far as it was read, and without its end.

    async def texts(self) -> list[Prefix]:
        written = {label: text for label in self._all if (text := self._written(label))}
        if not written:
            return []
        weights = await self._first_weights(self._context.root)
        if weights is None and (lead := self._lead_to_the_answer()):
            weights = await self._first_weights(lead)
        if weights is None:
            cause = f"the model gave none of the labels as its answer: {self._reply.text[:200]!r}"
            return [self._context.root.but(finish="dead_end", cause=cause)]
        if not self._has_named_one and unlisted_id(self._reply.text, self._all):
            return []  # The labels' shares would only say which id is most like the model's.
        await self._settle(weights, list(written))
        shares = {label: weights.share(label) for label in written}
        if not (total := sum(shares.values())):
            return []
        ranked = {label: share / total for label, share in sorted(shares.items(), key=lambda item: -item[1])}
        texts = {
            label: self._as_label(weights.texts[label][1], written[label]) for label in ranked if label in weights.texts
        }
        if total < REAL_PROBABILITY * sum(map(weights.share, self._all)):
            return [self._context.root.but(finish="dead_end", cause="the model's own label breaks another constraint")]
        if not self._has_lists:
            return list(texts.values())
        bounded = tuple(label for label in ranked if weights.is_only_bounded(label, total))
        return [text.but(odds=Odds(ranked, ranked[label], bounded)) for label, text in texts.items()]

    async def _settle(self, weights: _Weights, labels: list[str]) -> None:
        for _ in range(_FURTHER_REQUESTS if self._context.setup.continues else 0):
            if self._context.exhausted or not (start := _most_doubtful(weights, labels)):
                break
            async with contextlib.aclosing(self._greedy(start.prefix)) as steps:
                await self._follow(weights, start, steps)

    def _written(self, label: str) -> Prefix | None:
        """The label as a whole reply, unless it breaks another constraint."""
        context = self._context
        follows_a_word = not context.setup.chat and context.setup.prompt.removesuffix(" ")[-1:].strip()
        step = Step(Token((f" {label}" if follows_a_word else label).encode()))
        text = context.extend(Prefix(is_answering=True), step, checked=False)
        ended = text and context.end(text)
        return ended if ended and ended.finish == "stop" and not ended.edits else None

    def _as_label(self, spelt: Prefix, written: Prefix) -> Prefix:
        """The model's own spelling if it is the label alone, and otherwise the label after the model's thoughts."""
        end = self._labels.end_in(spelt.text)
        if end is not None and self._labels.naming(spelt.text).label == self._labels.spelt_by(written.text):
            return spelt.but(head=spelt.text[:end], tail="", finish="stop")
        return written.but(opening=spelt.opening)

    def _extend(self, prefix: Prefix, step: Step) -> Prefix | None:
        return self._context.extend(prefix, step, checked=False)

    def _lead_to_the_answer(self) -> Prefix | None:
        step = Step(Token(_LEAD_TO_THE_ANSWER.encode()))
        lead = self._extend(self._reply, step) if self._context.setup.continues else None
        return lead if lead and not lead.finish else None

    async def _first_weights(self, root: Prefix) -> _Weights | None:
        """Where the greedy reply gives a label as its answer or, if it names none, where most of the model did.

        None if it names labels, and gives none of them as its answer.
        """
        places, mentions, prefix = list[tuple[float, _Weights]](), dict[Mention, _Weights](), root
        async with contextlib.aclosing(self._greedy(root)) as steps:
            while not prefix.finish and prefix.length - root.length <= _LONGEST_INTRODUCTION:
                weights, before = _Weights(prefix.characters), prefix
                prefix = await self._follow(weights, _Start(prefix, 1.0, list(self._all)), steps)
                self._reply = (prefix.parent or root) if prefix.token.eos else prefix.but(finish=None)
                if mention := self._mention_at(prefix.text, weights.origin):
                    mentions[mention], self._has_named_one = weights, True
                    if len(mention.label) > 1 and not weights.origin and not self._context.setup.samples:
                        return weights  # A word that opens the reply is not worth a request for what follows it.
                elif not mentions and not is_denied_at(prefix.text, weights.origin):
                    places.append((weights.on_labels, weights))
                    if weights.on_labels >= _AN_ANSWER:
                        return weights
                if plain := next((named for named in mentions if named.is_plainly_the_answer(prefix.text)), None):
                    return mentions[plain]
                if prefix is before:
                    break
        if mentions:
            answer = answer_among(list(mentions), prefix.text)
            return mentions[answer] if answer else None
        is_asked_again = root is not self._context.root
        return max(places, key=lambda pair: pair[0])[1] if places and not is_asked_again else None

    def _mention_at(self, reply: str, origin: int) -> Mention | None:
        start = len(reply) - len(reply[origin:].lstrip(_DECORATION))
        label, size = self._labels.naming(reply[start:]).label, self._labels.end_in(reply[start:])
        return Mention(label, start, start + size) if label and size and not is_inside_a_word(reply, start) else None

    async def _follow(self, weights: _Weights, start: _Start, steps: AsyncGenerator[Step, None]) -> Prefix:
        """Share out the probability of `start` along the greedy reply, for as long as that is spelling a label."""
        weights.starts = [other for other in weights.starts if other is not start]
        async for step in steps:
            reached = self._extend(start.prefix, step)
            if reached and is_thinking(start.prefix.opening) and not reached.finish:
                start = replace(start, prefix=reached)
                continue
            self._has_lists |= step.top is not None
            listed = [(token, math.exp(value)) for token, value in by_likelihood(step.top.logprobs if step.top else {})]
            beyond = min(max(0.0, 1 - sum(share for _, share in listed)), _SPELLINGS * listed[-1][1]) if listed else 0
            for label in start.labels:
                weights.unlisted[label] = weights.unlisted.get(label, 0) + start.probability * beyond
            for token, share in listed:
                other = self._extend(start.prefix, Step(token, logprob=math.log(share), top=step.top))
                if other and (token.data, token.eos) != (step.token.data, step.token.eos) and (token.data or token.eos):
                    weights.starts += filter(None, [self._count(weights, other, start.probability * share)])
            onward = reached and self._count(weights, reached, start.probability * math.exp(step.logprob or 0))
            weights.starts = [other for other in weights.starts if not weights.is_an_article(other)]
            if not onward:
                return reached or start.prefix
            start = onward
            if start.prefix.finish:
                break
        weights.starts.append(replace(start, prefix=start.prefix.but(finish=start.prefix.finish or "budget")))
        return start.prefix

    def _count(self, weights: _Weights, prefix: Prefix, probability: float) -> _Start | None:
        """Give `probability` to the label that `prefix` names, or return it as a start if that is still open."""
        text = prefix.text[weights.origin :]
        if is_inside_a_word(prefix.text, weights.origin):
            return None
        namings = self._labels.naming(text), self._labels.naming(text.lstrip(_DECORATION))
        naming = next((naming for naming in namings if naming.label or naming.longer), namings[0])
        labels = [*filter(None, [naming.label]), *(() if prefix.token.eos else naming.longer)]
        if len(labels) == 1:
            is_first_whole = naming.label and labels[0] not in weights.known  # It beats any start of the label.
            if is_first_whole or probability > weights.texts.get(labels[0], (0.0, prefix))[0]:
                weights.texts[labels[0]] = probability, prefix
        if labels == [naming.label] and naming.label:
            weights.known[naming.label] = weights.known.get(naming.label, 0) + probability
            return None
        return _Start(prefix, probability, labels) if labels else None

    async def _greedy(self, prefix: Prefix) -> AsyncGenerator[Step, None]:
        while not prefix.finish:
            before = prefix
            async with contextlib.aclosing(self._context.stream(prefix)) as steps:
                async for step in steps:
                    yield step
                    prefix = self._extend(prefix, step) or prefix.but(finish="dead_end")
            if prefix is before or not self._context.setup.continues:
                return


def _most_doubtful(weights: _Weights, labels: list[str]) -> _Start | None:
    """The likeliest start that bears on which label wins, if that is not settled."""
    least = _MINOR * sum(weights.known.values())
    worth_asking = (
        other
        for other in weights.starts
        if other.prefix.text[weights.origin :].strip(_DECORATION) or other.probability > least
    )
    weights = replace(weights, starts=list(worth_asking))
    leader = max(labels, key=weights.share)
    rivals = {
        label
        for label in labels
        if label != leader and weights.share(label, at_most=True) > weights.known.get(leader, 0)
    }
    doubtful = (
        other
        for other in weights.starts
        if rivals and not other.prefix.finish and (rivals | {leader}).intersection(other.labels)
    )
    return max(doubtful, key=lambda other: other.probability, default=None)
