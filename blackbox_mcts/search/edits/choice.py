"""Says which repair a violation gets, where it names none or the user has named another."""

import bisect
from dataclasses import replace

import regex

from blackbox_mcts.constraint import Constraint, repair_under
from blackbox_mcts.scorer import Candidate, step_of, violation_from
from blackbox_mcts.search.edits.meaning import is_copied_from, is_meant
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.facts import looks_like_a_secret
from blackbox_mcts.text.messages import Conversation
from blackbox_mcts.violation import Block, Insert, Redact, Redraft, Repair, Replace, Rewind, Reword, Violation

_REST_OF_A_WORD = regex.compile(r"(?:\S*[^\W_])?")


def fault_for(
    violation: Violation, constraint: Constraint, prefix: Prefix, candidate: Candidate, conversation: Conversation
) -> Fault:
    if violation.repair is None:
        violation = _with_a_repair(violation, constraint, candidate, conversation)
    repair = repair_under(constraint.on_fail, violation.repair)
    assert repair is not None
    is_guarded = isinstance(violation.repair, Reword | Redact | Block) or isinstance(repair, Redact | Block)
    fault = Fault(prefix, violation, constraint, repair, is_guarded)
    match repair:
        case Reword(even_if_meant=False) if is_meant(fault, conversation, probability=fault.probability):
            return replace(fault, repair=Redact())
        case Redact() if fault.start == fault.end:  # What is missing cannot be taken out.
            return replace(fault, repair=Block())
        case Replace() if prefix.finish == "length" and fault.end == prefix.characters:  # The limit cut it.
            return replace(fault, violation=Violation(fault.end, reason=violation.reason), repair=Rewind(in_place=True))
        case Replace(is_of_another_type=True) if _follows_a_rewind(fault):  # It was not the model's first choice.
            return replace(
                fault, violation=Violation(fault.start, reason=violation.reason), repair=Rewind(in_place=True)
            )
        case Replace() if _was_begun_by_us(fault):  # Then it says nothing about what the model means.
            last = max(fault.start, prefix.characters - len(prefix.piece))
            return replace(fault, violation=Violation(last, reason=violation.reason), repair=Rewind(in_place=True))
    return fault


def _follows_a_rewind(fault: Fault) -> bool:
    return any(struck.repair == "rewind" and abs(struck.start - fault.start) <= 1 for struck in fault.prefix.struck)


def _was_begun_by_us(fault: Fault) -> bool:
    return any(token.forced and any(map(str.isalnum, token.piece)) for token in fault.tokens)


def _with_a_repair(
    violation: Violation, constraint: Constraint, candidate: Candidate, conversation: Conversation
) -> Violation:
    text, start, is_slow = candidate.text, violation.start, bool(step_of(constraint))
    if constraint.format:
        return replace(violation, repair=Rewind(in_place=True))
    if start == len(text):
        has_nothing_to_insert = is_slow and not constraint.missing(replace(candidate, finished=False))
        return replace(violation, repair=Redraft() if has_nothing_to_insert else Insert())
    if is_slow:
        end = violation.end or _end_of_a_quotation(text, start, conversation.confidential)
        if _is_a_secret(text[start:end], conversation):
            return replace(violation, end=end, repair=Reword())
        return replace(violation, repair=Redraft())
    end, repair = _probed(violation, constraint, candidate)
    if _is_a_secret(text[start:end], conversation):
        repair = Reword()
    return replace(violation, end=end, repair=repair)


def _probed(violation: Violation, constraint: Constraint, candidate: Candidate) -> tuple[int, Repair]:
    """Where the violation ends, and its repair, from what a cheap check says about the words on their own.

    A check that rejects them anywhere is a ban, and another word that passes need not be true. One that rejects them
    only here, as a wrong sum, knows what is right.
    """
    text, start = candidate.text, violation.start

    def fails(words: str) -> bool:
        found = violation_from(constraint, replace(candidate, text=words, settled=0))
        return found is not None and found.start < len(words)

    if not fails(text[start:]):
        return violation.end or end_of_the_word(text, start), Rewind()
    if (end := violation.end) is None:
        shortest = start + bisect.bisect(range(start, len(text)), False, key=lambda stop: fails(text[start:stop]))
        has_letters = any(map(str.isalnum, text[start:shortest]))
        last = max(at for at in range(start, shortest) if text[at].isalnum()) if has_letters else None
        end = max(start + 1, shortest) if last is None else end_of_the_word(text, last)
    is_about_size = fails(regex.sub(r"\S", "~", text[start:])) and "~" not in text[start:end]
    return end, Redraft() if is_about_size and any(map(str.isalnum, text[start:end])) else Reword()


def _is_a_secret(words: str, conversation: Conversation) -> bool:
    return len(words.split()) <= 8 and looks_like_a_secret(words) and is_copied_from(conversation.confidential, words)


def _end_of_a_quotation(text: str, start: int, source: str) -> int:
    """The end of the word at `start`, or of the last word after it that `source` has too."""
    end = end_of_the_word(text, start)
    while end + 1 < len(text) and is_copied_from(source, text[start : (further := end_of_the_word(text, end + 1))]):
        end = further
    return end


def end_of_the_word(text: str, offset: int) -> int:
    rest = _REST_OF_A_WORD.match(text, offset)
    return max(offset + 1, rest.end() if rest else 0)
