"""From a fault to the prefixes that are worth a new draft. The top lists that it chooses from are already paid for."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from blackbox_mcts.constraints.base import Wording
from blackbox_mcts.constraints.debt import Overdue, Place
from blackbox_mcts.constraints.format import Format
from blackbox_mcts.constraints.per_sentence import Rejected
from blackbox_mcts.errors import NoLogprobsError
from blackbox_mcts.search.forcing import forced, offered_endings, spelt
from blackbox_mcts.search.model import TEMPERATURE_FOR_ANOTHER_TEXT, Model, Style
from blackbox_mcts.search.pacing import Pacer
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.search.rules import Fault, Rules
from blackbox_mcts.search.tree import Node, Tree, Way, descend
from blackbox_mcts.text.units import has_words
from blackbox_mcts.text.words import respells

_BLIND_TRIES = 3  # Drafts from one prefix whose top list is unknown, before going further back.
_SENTENCES_BEFORE_AN_END = 4  # Rejected at one place, before the reply ends there if the model offered that.
_CLOSING_MARKS = " \t\r\n.!?…。！？\"'”’»)]*"  # With other marks after it, it would be the same sentence.


class Rewinder:
    """For one text."""

    def __init__(self, model: Model, rules: Rules, pacer: Pacer, style: Style, seed: int) -> None:
        self._model, self._rules, self._style = model, rules, style
        self._rng = random.Random(seed)
        self._tree = Tree()
        self._pacer = pacer
        self._tried = Counter[bytes]()
        self._rejected = Counter[bytes]()  # By the prefix before the sentence.

    async def rewind(self, fault: Fault, floor: int, count: int) -> list[Prefix]:
        """Up to `count` ways on, best first, that keep the first `floor` tokens. None at all means that it is stuck."""
        prefix = fault.prefix
        floor = max(floor, prefix.skipped)
        if prefix.size <= floor:
            return []
        if isinstance(fault.violation, Rejected):
            found = await self._another_sentence(prefix, fault.violation.start, floor)
        elif fault.is_owed and not fault.is_of_a_format:
            found = await self._pacer.ways(fault, floor=floor, count=count, tried=self._tried)
            found = found or await self._going_on(fault, floor)
        elif fault.is_owed and prefix.finish == "length":
            assert isinstance(fault.constraint, Format)
            endings = offered_endings(self._rules, prefix, floor) if fault.constraint.may_end_early else iter(())
            found = list(filter(None, [next((each for each in endings if each.digest not in self._tried), None)]))
        else:
            found = await self._replacement(fault, floor)
        self._tried.update(each.digest for each in found)
        return found

    async def other_than(self, failed: Sequence[Prefix], stem: Prefix) -> Prefix | None:
        """Sample on from `stem` as if the model could say none of `failed`, until a token is new."""
        for each in failed:
            last_word = each if each.finish else each.token_at(len(each.text.rstrip(_CLOSING_MARKS)) - 1)
            struck = each.ancestor(max(stem.size + 1, last_word.size))
            assert struck.parent
            self._tree.strike(struck)
            self._tree.back_up(struck.parent, stem.size)
        if not await self._list(anchor := self._tree.node(stem)):
            return stem
        for way in anchor.ways.values():
            way.share *= has_words(stem.text) or not way.step.token.eos  # Saying nothing passes most checks.
        style = replace(self._style, temperature=max(self._style.temperature, TEMPERATURE_FOR_ANOTHER_TEXT))
        return await self._listed(anchor, stem.size, True, style)

    async def _another_sentence(self, prefix: Prefix, start: int, floor: int) -> list[Prefix]:
        stem = prefix.ancestor(max(floor, prefix.token_at(start).size - 1))
        self._rejected[stem.digest] += 1
        other = await self.other_than([prefix.but(finish=None)], stem)
        may_end = not other or self._rejected[stem.digest] >= _SENTENCES_BEFORE_AN_END or prefix.finish == "length"
        if may_end and has_words(stem.text):
            before = stem.token_at(len(stem.text.rstrip()) - 1).size  # The end may have been offered before a break.
            offered = offered_endings(self._rules, prefix.ancestor(stem.size + 1), max(floor, before))
            other = next((each for each in offered if each.token.eos and each.digest not in self._tried), other)
        return [other] if other else []

    async def _going_on(self, fault: Fault, floor: int) -> list[Prefix]:
        """Where nothing of ours can be placed, the model has to write more, or something else."""
        prefix = fault.prefix
        if fault.violation.start < prefix.characters or prefix.finish not in (None, "length"):
            return await self._replacement(fault, floor)
        needs_room = any(debt.place is Place.MORE for debt in self._rules.debts(prefix))
        return [prefix] if not prefix.finish else [] if needs_room else await self._replacement(fault, floor)

    async def _replacement(self, fault: Fault, floor: int) -> list[Prefix]:
        first = fault.prefix.token_at(fault.violation.start)
        stem = fault.prefix.ancestor(max(floor, first.size - 1))
        # Other faults show only that this very text is wrong: `12` may be right where `13` was not.
        is_wrong_at_once = isinstance(fault.violation, Wording | Overdue)
        struck = fault.prefix.ancestor(stem.size + 1) if is_wrong_at_once else fault.prefix
        assert struck.parent
        if isinstance(fault.violation, Wording) and (recased := await self._recased(struck, fault.violation.recase)):
            return [recased]
        self._tree.strike(struck)
        anchor = self._tree.back_up(struck.parent, stem.size)
        if not await self._list(anchor):
            return self._blindly(stem, floor)
        if isinstance(fault.violation, Wording):
            words = " " * struck.piece.startswith(" ") + fault.violation.words
            for way in anchor.ways.values():
                way.share *= not respells(way.step.token.text, words)
        # A format's earlier parts are the model's own answers, and a text that is too short needs all that it has.
        stays = fault.is_of_a_format or fault.constraint is None or fault.is_owed
        if stays and (found := await self._listed(anchor, stem.size, stays) or await self._ours(stem, struck)):
            return [found]
        return list(filter(None, [await self._listed(anchor, floor, stays)]))

    async def _recased(self, struck: Prefix, case: Callable[[str], str] | None) -> Prefix | None:
        """Where a whole letter case is ruled out, the model's own word in the other case beats any other word."""
        if not case or not struck.parent or case(struck.piece) == struck.piece:
            return None
        steps = await spelt(self._model, case(struck.token.text), struck.step.top)
        longer = forced(self._rules, struck.parent, steps, TYPICAL_LOGPROB)
        return None if longer is None or longer.digest in self._tried else longer

    async def _listed(self, anchor: Node, floor: int, nearest: bool, style: Style | None = None) -> Prefix | None:
        style = style or self._style
        while start := self._tree.select(anchor.prefix, floor, nearest=nearest):
            node, way = descend(start, self._rng, style.temperature, style.top_p)
            if longer := self._take(node.prefix, way):
                return longer
            way.share = 0.0
            self._tree.back_up(node.prefix, start.prefix.size)
            await asyncio.sleep(0)  # Many may be illegal, and a deadline must not wait for them.
        return None

    def _take(self, prefix: Prefix, way: Way) -> Prefix | None:
        token = way.step.token
        before = (prefix.text or prefix.opening)[-2:]
        if token.data.isspace() and before[-1:].isspace() and (self._rules.formats or before.isspace()):
            return None  # Rules may allow white space without end, and it brings nothing nearer.
        longer = self._rules.advance(prefix, way.step)
        if isinstance(longer, Fault) or (longer.finish and longer.digest in self._tried):
            return None
        if_ended = self._rules.fault(longer.but(finish="stop"))  # A banned word seldom grows into a legal one.
        return None if if_ended and isinstance(if_ended.violation, Wording) else longer

    async def _ours(self, stem: Prefix, struck: Prefix) -> Prefix | None:
        """What the constraints suggest where the fault starts or, failing that, where it showed."""
        for place in (struck.ancestor(stem.size + 1), struck) if self._rules.formats or not struck.finish else ():
            assert place.parent
            for text in self._rules.suggestions(place.parent):
                steps = await spelt(self._model, text, place.step.top)
                longer = forced(self._rules, place.parent, steps, TYPICAL_LOGPROB)
                if longer and longer.digest not in self._tried and not struck.text.startswith(longer.text or "\0"):
                    return longer
        return None

    async def _list(self, node: Node) -> bool:
        """Whether the node has a top list. One that did not come with a draft costs a request."""
        if not node.is_listed and self._model.gives_top_lists:
            try:
                if top := await self._model.top(node.prefix):
                    node.list(top)
            except NoLogprobsError:
                self._model.gives_top_lists = False
        return node.is_listed

    def _blindly(self, stem: Prefix, floor: int) -> list[Prefix]:
        """Sample again from the text that is kept, and keep less of it each time that this fails too often."""
        back = 1
        while self._tried[stem.digest] >= _BLIND_TRIES and stem.size > floor:
            stem, back = stem.ancestor(max(floor, stem.size - back)), 2 * back
        return [stem]
