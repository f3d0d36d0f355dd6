"""From a fault to the prefixes that are worth a new draft."""

from dataclasses import replace
from typing import assert_never

from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.edits import value
from blackbox_mcts.search.fault import REAL_PROBABILITY, Fault
from blackbox_mcts.search.model import Model, Style
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.repair.ask import Asker
from blackbox_mcts.search.repair.insert import Inserter
from blackbox_mcts.search.repair.redraft import Forks
from blackbox_mcts.search.repair.rewind import Rewinder
from blackbox_mcts.search.repair.shorten import cut_to_fit
from blackbox_mcts.search.writer import Writer
from blackbox_mcts.text.opening import thoughts_in
from blackbox_mcts.text.units import has_words
from blackbox_mcts.violation import Ask, Block, Correct, Insert, Redact, Redraft, Replace, Rewind, Reword, Shorten

_SHORTENINGS = 3  # Requests for a shorter reply, before it is cut.
_ASKS_FOR_A_VALUE = 2
_SECOND_CHOICES = 2
_CLOSE_SECOND = 0.1  # A probability.
_FORKS_BEFORE_ASKING = 2  # A fork keeps what is paid for, but only asking tells the model anything.


class Repairer:
    """For one text."""

    def __init__(self, model: Model, checks: Checks, writer: Writer, start: Prefix, style: Style, seed: int) -> None:
        """`start` is never taken back."""
        self._model, self._checks, self._writer, self._start = model, checks, writer, start
        self._tried: set[bytes] = set()
        self.inserter = Inserter(model, checks)
        self._rewinder = Rewinder(model, checks, style, seed)
        self._forks = Forks(model, checks)
        self._asker = Asker(checks.builder.conversation)
        self._has_inserted = False
        self._too_long = ""  # The last draft that was.
        self._forks_since_asking = self._asks_for_a_value = self._second_choices = 0

    async def ways_on(self, fault: Fault, floor: Prefix, places: int) -> list[Prefix]:
        """The best first, and none shorter than `floor`. With none at all, it is stuck."""
        is_first, self._writer.is_a_retry = not self._writer.is_a_retry, True
        if is_first and self._should_use_the_grammar(fault, floor):
            return [self._start]
        ways = await self._ways_on(fault, floor, places)
        self._tried.update(way.digest for way in ways)
        self._rewinder.note_tried(ways)
        return [_remembering(fault, way) for way in ways]

    async def _ways_on(self, fault: Fault, floor: Prefix, places: int) -> list[Prefix]:
        size = max(floor.size, fault.prefix.skipped)
        can_rewind = self._writer.can_continue(fault.prefix)
        match fault.repair:
            case Block() | Redact():  # A redaction that could be made is no fault.
                return []
            case Shorten():
                return await self._shorter(fault, floor)
            case Replace():
                return await self._another_value(fault, fault.repair, floor)
            case Insert():
                found = await self.inserter.ways(
                    fault, floor=size, count=places if can_rewind else 1, tried=self._tried
                )
                self._has_inserted |= bool(found)
                if can_rewind:
                    return found or await self._rewinder.go_on(fault, size)
                return [way for way in found if way.finish] or self._asked(fault, floor)  # An ending needs no request.
            case Ask() if self._checks.builder.chat:
                return self._asked(fault, floor)
            case Redraft(is_the_answer=True) if not has_words(fault.prefix.text[: fault.start]):
                return await self._second_choice(fault, floor)
            case Ask() | Redraft() | Correct():
                return await self._redrafted(fault, floor) if can_rewind else self._asked(fault, floor)
            case Reword() | Rewind():
                # Once sampling blindly has failed, the reason has more to offer than another try.
                is_blind = not self._model.gives_top_lists and self._checks.builder.chat and self._asker.has_news(fault)
                is_worth_rewinding = can_rewind and not (is_blind and fault.is_guarded)
                return await self._rewinder.rewind(fault, size) if is_worth_rewinding else self._asked(fault, floor)
            case _:
                assert_never(fault.repair)

    def _should_use_the_grammar(self, fault: Fault, floor: Prefix) -> bool:
        """The server's grammar was left out, as it might have harmed a good reply. This one has the wrong form."""
        is_of_form = fault.repair == Rewind(in_place=True) and thoughts_in(fault.prefix.opening) is None
        can_start_again = self._writer.can_continue(fault.prefix) and floor is self._start
        return is_of_form and can_start_again and self._writer.has_an_unused_grammar(self._start)

    def _asked(self, fault: Fault, floor: Prefix) -> list[Prefix]:
        """What has been streamed stays, and so do the sentences that passed if the endpoint can go on from them."""
        if not self._writer.can_continue(fault.prefix):
            return [self._asker.again(fault, self._start)] if floor is self._start else []
        if fault.sentence:
            floor = fault.prefix.ancestor(max(floor.size, fault.prefix.token_at(fault.sentence[0]).size - 1))
        self._forks_since_asking = 0
        return [self._asker.again(fault, floor.before_an_edit() if floor.is_edited else floor)]

    async def _shorter(self, fault: Fault, floor: Prefix) -> list[Prefix]:
        # Asking again would lose what has been inserted, which may be what made the reply too long.
        may_ask = self._checks.builder.chat and not floor.length and not self._has_inserted
        is_the_same, self._too_long = fault.prefix.text == self._too_long, fault.prefix.text
        if may_ask and self._asker.shortenings < _SHORTENINGS and not is_the_same:
            return self._asked(fault, floor)
        if cut := await cut_to_fit(self._model, self._checks, fault, floor.size, self._tried):
            return [cut]
        if self._writer.can_continue(fault.prefix):
            return await self._rewinder.rewind(fault, max(floor.size, fault.prefix.skipped))
        return self._asked(fault, floor)

    async def _another_value(self, fault: Fault, repair: Replace, floor: Prefix) -> list[Prefix]:
        builder, can_rewind = self._checks.builder, self._writer.can_continue(fault.prefix)
        others = value.likely_others(fault, builder) if can_rewind else []
        checked = (self._checks.examine(other) for other in others if other.digest not in self._tried)
        if other := next((way for way in checked if isinstance(way, Prefix)), None):
            return [other]
        if can_rewind and (empty := value.emptied(fault, repair, builder)):
            return [empty]
        if value.is_the_users_own(fault, builder):
            return []
        if can_rewind and not builder.chat and not value.is_sure_of(fault):  # It cannot be asked, and means nothing.
            enforced = replace(fault, repair=Rewind(in_place=True))
            return await self._rewinder.rewind(enforced, max(floor.size, fault.prefix.skipped))
        self._asks_for_a_value += 1
        return self._asked(fault, floor) if builder.chat and self._asks_for_a_value <= _ASKS_FOR_A_VALUE else []

    async def _second_choice(self, fault: Fault, floor: Prefix) -> list[Prefix]:
        """Given many tries, a model finds a sentence that passes by answering another question, or none."""
        self._second_choices += 1
        if self._second_choices > _SECOND_CHOICES:
            return []
        if not self._writer.can_continue(fault.prefix):
            return self._asked(fault, floor)
        size = max(floor.size, fault.prefix.skipped)
        if not any(token.step.top for token in fault.prefix.lineage()):
            return await self._rewinder.another_sentence(fault, size)
        self._forks.add(fault, size)
        fork = await self._forks.take(size, least=_CLOSE_SECOND)
        return [fork] if fork else []

    async def _redrafted(self, fault: Fault, floor: Prefix) -> list[Prefix]:
        """A fork or a new request with the reason: whichever has more to offer."""
        prefix, size = fault.prefix, max(floor.size, fault.prefix.skipped)
        can_tell = self._checks.builder.chat and fault.score is None and self._asker.has_news(fault)
        has_lists = any(token.step.top for token in prefix.lineage())
        is_time_to_ask = can_tell and (self._forks_since_asking >= _FORKS_BEFORE_ASKING or not has_lists)
        self._forks_since_asking += 1
        if (fault.start, fault.end) == fault.sentence:
            found = [] if is_time_to_ask else await self._rewinder.another_sentence(fault, size)
            return found or (self._asked(fault, floor) if can_tell else [])
        if fault.is_at_the_end or not (fault.start or fault.violation.end):  # It names no place.
            whole = replace(fault, violation=replace(fault.violation, start=0), repair=Rewind())
            return self._asked(fault, floor) if can_tell else await self._rewinder.rewind(whole, size)
        if fault.sentence:
            size = max(size, prefix.token_at(fault.sentence[0]).size - 1)
        self._forks.add(fault, size)
        # In a format, an unlikely token would be a value that the model never meant.
        has_suggestions = isinstance(fault.repair, Redraft) and bool(fault.repair.suggestions)
        is_a_value = bool(fault.constraint and fault.constraint.format) and not has_suggestions
        least = REAL_PROBABILITY if can_tell or is_a_value else 0.0
        if not is_time_to_ask and (fork := await self._forks.take(size, least=least)):
            return [fork]
        if can_tell:
            return self._asked(fault, floor)
        return [] if is_a_value else await self._rewinder.rewind(replace(fault, repair=Rewind()), size)


def _remembering(fault: Fault, way: Prefix) -> Prefix:
    """`way`, with all that has been struck out on the way to it, and the secrets that came to light."""
    is_asked = way.note != fault.prefix.note or not way.size
    is_an_edit = len(way.edits) > len(fault.prefix.edits)  # It has its own record.
    # A new reply is not the one that was cut.
    struck = [record for record in fault.prefix.struck if not (is_asked and record.repair == "cut")]
    if way.struck[-1:] and way.struck[-1].repair == "cut" and way.struck[-1] not in fault.prefix.struck:
        struck.append(way.struck[-1])
    elif fault.constraint and fault.text and not isinstance(fault.repair, Insert) and not is_an_edit:
        repair = "ask" if is_asked and not isinstance(fault.repair, Shorten) else type(fault.repair).__name__.lower()
        struck.append(fault.record(repair))
    secrets = tuple(dict.fromkeys((*fault.prefix.secrets, *way.secrets)))
    settled = way.secrets_settled if secrets == way.secrets else 0
    return way.but(struck=tuple(struck), secrets=secrets, secrets_settled=settled)
