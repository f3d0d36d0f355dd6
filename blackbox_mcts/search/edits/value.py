"""Repairs a value that is not allowed, without passing another one off as the model's."""

import math
from collections.abc import Iterator

from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.scorer import violation_from
from blackbox_mcts.search.builder import PrefixBuilder
from blackbox_mcts.search.edits.edit import edited
from blackbox_mcts.search.edits.meaning import is_copied_from
from blackbox_mcts.search.fault import REAL_PROBABILITY, Fault
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.facts import has_a_digit
from blackbox_mcts.violation import Replace

_SURE = 0.5


def is_sure_of(fault: Fault) -> bool:
    return fault.probability is None or fault.probability >= _SURE


def is_the_users_own(fault: Fault, builder: PrefixBuilder) -> bool:
    """Whether the model copied the value from the prompt, as it does an id. Asking again could only get another."""
    if isinstance(fault.repair, Replace) and fault.repair.is_mistaken:
        return False
    value, prompt = fault.text.strip('" '), builder.conversation.given
    return is_copied_from(prompt, value) or (has_a_digit(value) and len(value) > 1 and value in prompt)


def in_a_legal_form(fault: Fault, repair: Replace, builder: PrefixBuilder) -> Prefix | None:
    forms = (edited(fault, form, "replace", is_the_same_value=True) for form in repair.same)
    return next((draft for draft in forms if _allows_the_edit(fault, draft, builder)), None)


def emptied(fault: Fault, repair: Replace, builder: PrefixBuilder) -> Prefix | None:
    draft = None if repair.empty is None else edited(fault, repair.empty, "replace")
    return draft if draft and _allows_the_edit(fault, draft, builder) else None


def likely_others(fault: Fault, builder: PrefixBuilder) -> list[Prefix]:
    """The starts of legal values to which the model gave real probability, the likeliest first."""
    if is_the_users_own(fault, builder) and (has_a_digit(fault.text) or is_sure_of(fault)):
        return []
    return [start for _, start in sorted(_forks(fault, builder), key=lambda pair: -pair[0])]


def _forks(fault: Fault, builder: PrefixBuilder) -> Iterator[tuple[float, Prefix]]:
    assert fault.constraint
    prefix, so_far = fault.prefix, 1.0
    first, last = prefix.token_at(fault.start), prefix.token_at(fault.end)
    for token in prefix.between(first.size - 1, last.size):
        assert token.parent
        top = token.step.top
        for other, logprob in by_likelihood(top.logprobs if top else {}):
            if (probability := so_far * math.exp(logprob)) < REAL_PROBABILITY:
                break
            start = builder.append(token.parent, Step(other, logprob=logprob, top=top))
            if not start or other.data == token.token.data or not _differs(start, fault):
                continue
            if not violation_from(fault.constraint, builder.candidate(start.but(settled=0))):
                yield probability, start
        so_far *= math.exp(token.step.logprob or 0)


def _differs(start: Prefix, fault: Fault) -> bool:
    """Whether it begins another value, and not the same one with other spacing."""
    value, wrong = "".join(start.text.split()), "".join(fault.prefix.text[: fault.end].split())
    is_before_a_number = start.piece == " " and fault.text.startswith('"')  # Many tokenizers write that space alone.
    is_a_start = wrong.startswith(value) and not value[-1:].isalnum() and not is_before_a_number
    return start.token.eos or not (is_a_start or value.startswith(wrong))


def _allows_the_edit(fault: Fault, draft: Prefix, builder: PrefixBuilder) -> bool:
    assert fault.constraint
    record = draft.edits[-1].record
    # A number counts as whole only once something follows it, or the text ends.
    ended = draft.but(finish="stop") if record.end == draft.characters else draft
    found = violation_from(fault.constraint, builder.candidate(ended.but(settled=0)))
    return found is None or found.start >= record.end
