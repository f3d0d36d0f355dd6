"""Takes a draft back to another token. The top lists that it chooses from are already paid for."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from blackbox_mcts.errors import NoLogprobsError
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.forcing import forced, offered_endings, spelt
from blackbox_mcts.search.model import TEMPERATURE_FOR_ANOTHER_TEXT, Model, Style
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.search.tree import Edge, Node, Tree, descend
from blackbox_mcts.text.units import has_words
from blackbox_mcts.text.words import respells
from blackbox_mcts.violation import Insert, Place, Rewind, Reword, Shorten

_BLIND_TRIES = 3  # Drafts from one prefix whose top list is unknown, before going further back.
_SENTENCES_BEFORE_AN_END = 4  # Rejected at one place, before the reply ends there if the model offered that.
_CLOSING_MARKS = " \t\r\n.!?…。！？\"'”’»)]*"  # With other marks after it, it would be the same sentence.


class Rewinder:
    """For one text. Its methods keep the first `floor` tokens, and return no way on at all when they are stuck."""

    def __init__(self, model: Model, checks: Checks, style: Style, seed: int) -> None:
        self._model, self._checks, self._style = model, checks, style
        self._rng = random.Random(seed)
        self._tree = Tree()
        self._tried = Counter[bytes]()
        self._rejected = Counter[bytes]()  # By the prefix before the sentence.

    def note_tried(self, ways: Iterable[Prefix]) -> None:
        self._tried.update(way.digest for way in ways)

    async def rewind(self, fault: Fault, floor: int) -> list[Prefix]:
        prefix = fault.prefix
        if prefix.size <= floor:
            return []
        format = fault.constraint.format if fault.constraint else None
        if format and fault.is_at_the_end and prefix.finish == "length":
            # A value that was closed to fit would be another value.
            endings = () if format.has_a_value else offered_endings(self._checks, prefix, floor)
            return self._first_untried(endings)
        # In place of an edited token, the model would choose another fact or value.
        if prefix.token_at(fault.start).is_edited and fault.start:
            return []
        return await self._another_token(fault, floor)

    async def go_on(self, fault: Fault, floor: int) -> list[Prefix]:
        """Where nothing of ours can be placed, the model has to write more, or something else."""
        prefix = fault.prefix
        if fault.start == prefix.characters and prefix.size > floor:
            if not prefix.finish:
                return [prefix]
            if prefix.finish == "length" and any(part.place is Place.MORE for part in self._checks.missing(prefix)):
                return []
        return await self.rewind(fault, floor)

    async def another_sentence(self, fault: Fault, floor: int) -> list[Prefix]:
        """No one token of the sentence is known to be at fault."""
        prefix = fault.prefix
        if prefix.size <= floor:
            return []
        stem = prefix.ancestor(max(floor, prefix.token_at(fault.start).size - 1))
        self._rejected[stem.digest] += 1
        other = await self.other_than([prefix.but(finish=None)], stem)
        may_end = not other or self._rejected[stem.digest] >= _SENTENCES_BEFORE_AN_END or prefix.finish == "length"
        if may_end and has_words(stem.text):
            before = stem.token_at(len(stem.text.rstrip()) - 1).size  # The end may have been offered before a break.
            offered = offered_endings(self._checks, prefix.ancestor(stem.size + 1), max(floor, before))
            if endings := self._first_untried(ending for ending in offered if ending.token.eos):
                return endings
        return [other] if other else []

    async def other_than(self, failed: Sequence[Prefix], stem: Prefix) -> Prefix | None:
        """Sample on from `stem` as if the model could say none of `failed`, until a token is new."""
        for draft in failed:
            last_word = draft if draft.finish else draft.token_at(len(draft.text.rstrip(_CLOSING_MARKS)) - 1)
            struck = draft.ancestor(max(stem.size + 1, last_word.size))
            assert struck.parent
            self._tree.strike(struck)
            self._tree.back_up(struck.parent, stem.size)
        if not await self._has_a_list(anchor := self._tree.node(stem)):
            return stem
        for edge in anchor.edges.values():
            if edge.step.token.eos and not has_words(stem.text):  # Saying nothing passes most checks.
                edge.share = 0.0
        style = replace(self._style, temperature=max(self._style.temperature, TEMPERATURE_FOR_ANOTHER_TEXT))
        return await self._listed(anchor, stem.size, style, nearest=True)

    async def _another_token(self, fault: Fault, floor: int) -> list[Prefix]:
        repair, first = fault.repair, fault.prefix.token_at(fault.start)
        stem = fault.prefix.ancestor(max(floor, first.size - 1))
        # Other faults show only that this very text is wrong: `12` may be right where `13` was not.
        is_wrong_at_once = isinstance(repair, Reword | Insert | Shorten)
        struck = fault.prefix.ancestor(stem.size + 1) if is_wrong_at_once else fault.prefix
        assert struck.parent
        if isinstance(repair, Reword) and (recased := await self._recased(struck, repair.recase)):
            return [recased]
        self._tree.strike(struck)
        anchor = self._tree.back_up(struck.parent, stem.size)
        if not await self._has_a_list(anchor):
            return [self._blindly(stem, floor)]
        words = fault.text if isinstance(repair, Reword) and fault.violation.end and len(fault.text) > 1 else ""
        space = " " if struck.piece.startswith(" ") else ""
        for edge in anchor.edges.values():
            is_nothing = edge.step.token.eos and not has_words(stem.text)  # Saying nothing passes most checks.
            if is_nothing or (isinstance(repair, Reword) and respells(edge.step.token.text, space + words)):
                edge.share = 0.0
        # A format's earlier parts are the model's own answers, and a text that is too short needs all that it has.
        stays = repair == Rewind(in_place=True) or isinstance(repair, Insert | Shorten)
        found = None
        if stays:
            found = await self._listed(anchor, stem.size, self._style, nearest=True) or await self._ours(stem, struck)
        found = found or await self._listed(anchor, floor, self._style, nearest=stays)
        return [found] if found else []

    async def _recased(self, struck: Prefix, case: Callable[[str], str] | None) -> Prefix | None:
        """Where a whole letter case is ruled out, the model's own word in the other case beats any other word."""
        if not case or not struck.parent or case(struck.piece) == struck.piece:
            return None
        steps = await spelt(self._model, case(struck.token.text), struck.step.top)
        longer = forced(self._checks, struck.parent, steps, TYPICAL_LOGPROB)
        return None if longer is None or longer.digest in self._tried else longer

    async def _listed(self, anchor: Node, floor: int, style: Style, *, nearest: bool) -> Prefix | None:
        while start := self._tree.select(anchor.prefix, floor, nearest=nearest):
            node, edge = descend(start, self._rng, style.temperature, style.top_p)
            if longer := self._take(node.prefix, edge):
                return longer
            edge.share = 0.0
            self._tree.back_up(node.prefix, start.prefix.size)
            await asyncio.sleep(0)  # Many may be illegal, and a deadline must not wait for them.
        return None

    def _take(self, prefix: Prefix, edge: Edge) -> Prefix | None:
        before = (prefix.text or prefix.opening)[-2:]
        follows_a_space = before[-1:].isspace() and (self._checks.builder.formats or before.isspace())
        if edge.step.token.data.isspace() and follows_a_space:
            return None  # Rules may allow white space without end, and it brings nothing nearer.
        longer = self._checks.advance(prefix, edge.step)
        if isinstance(longer, Fault) or (longer.finish and longer.digest in self._tried):
            return None
        if longer.is_held or len(longer.edits) > len(prefix.edits):
            return None
        if_ended = self._checks.fault(longer.but(finish="stop"))  # A banned word seldom grows into a legal one.
        return None if if_ended and if_ended.is_guarded else longer

    async def _ours(self, stem: Prefix, struck: Prefix) -> Prefix | None:
        """What the constraints suggest where the fault starts or, failing that, where it showed."""
        if struck.finish and not self._checks.builder.formats:
            return None
        for place in (struck.ancestor(stem.size + 1), struck):
            assert place.parent
            for text in self._checks.suggestions(place.parent):
                steps = await spelt(self._model, text, place.step.top)
                longer = forced(self._checks, place.parent, steps, TYPICAL_LOGPROB)
                if longer and longer.digest not in self._tried and not struck.text.startswith(longer.text or "\0"):
                    return longer
        return None

    async def _has_a_list(self, node: Node) -> bool:
        """A top list that did not come with a draft costs a request."""
        if not node.is_listed and self._model.gives_top_lists:
            try:
                if top := await self._model.top(node.prefix):
                    node.list(top)
            except NoLogprobsError:
                self._model.gives_top_lists = False
        return node.is_listed

    def _blindly(self, stem: Prefix, floor: int) -> Prefix:
        """Sample again from the text that is kept, and keep less of it each time that this fails too often."""
        back = 1
        while self._tried[stem.digest] >= _BLIND_TRIES and stem.size > floor:
            shorter = stem.ancestor(max(floor, stem.size - back)).before_an_edit()
            if shorter.size < floor:
                break
            stem, back = shorter, 2 * back
        return stem

    def _first_untried(self, ways: Iterable[Prefix]) -> list[Prefix]:
        found = next((way for way in ways if way.digest not in self._tried), None)
        return [found] if found else []
