"""Withholds what the model means, and then every other spelling of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from blackbox_mcts.constraint import Constraint
from blackbox_mcts.scorer import Candidate, violation_from
from blackbox_mcts.search.edits.edit import edited
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.prefix import Prefix, Secret
from blackbox_mcts.text.facts import has_a_digit, looks_like_a_secret
from blackbox_mcts.text.secrets import SHORTEST, Secrets, squeezed
from blackbox_mcts.violation import Redact, Reword, Violation

# How much of a long system message is searched for secrets beforehand. Any other is known once the model says it.
_MOST_LINES = 200
_LONGEST_LINE = 2000
_MOST_SECRETS = 50


def redacted(fault: Fault, label: str) -> Prefix:
    return guarding(edited(fault, label, "redact"), fault)


def guarding(prefix: Prefix, fault: Fault) -> Prefix:
    """`prefix`, in which the text of `fault` may now stand in no spelling."""
    known = {squeezed(secret.text) for secret in prefix.secrets}
    wanted = squeezed(fault.text)
    if fault.constraint is None or len(wanted) < SHORTEST or any(wanted in secret for secret in known):
        return prefix
    repair = fault.repair if isinstance(fault.repair, Redact) else Redact()
    return prefix.but(secrets=(*prefix.secrets, Secret(fault.text, fault.constraint, repair)), secrets_settled=0)


def respelling_in(prefix: Prefix) -> tuple[tuple[Constraint, Violation] | None, int]:
    """The first spelling of one of its secrets, and the offset before which more text cannot make another."""
    text, is_finished = prefix.text, prefix.finish is not None
    for edit in prefix.edits:  # A label is no spelling of anything.
        text = text[: edit.record.start] + "·" * (edit.record.end - edit.record.start) + text[edit.record.end :]
    start = 0 if is_finished else min(prefix.secrets_settled, len(text))
    first, settled = None, len(text)
    for secret in prefix.secrets:
        sighting = Secrets([secret.text]).find(text, start, finished=is_finished)
        settled = min(settled, sighting.settled)
        if sighting.span and (first is None or sighting.span[0] < first[1].start):
            reason = "it is another spelling of what was withheld"
            found = Violation(sighting.span[0], end=sighting.span[1], reason=reason, repair=secret.repair)
            first = secret.constraint, found
    return first, settled


def secrets_in(confidential: str, constraints: Sequence[Constraint]) -> tuple[Secret, ...]:
    """The codes, numbers and addresses of a system message that a constraint would strike from a reply."""
    lines = [line[:_LONGEST_LINE] for line in confidential.splitlines() if "@" in line or has_a_digit(line)]
    guards = [rule for rule in constraints if not rule.format and rule.on_fail != "rewind"]
    found = (secret for rule in guards for line in lines[:_MOST_LINES] for secret in _struck_from(line, rule))
    return tuple(dict.fromkeys(found))[:_MOST_SECRETS]


def _struck_from(line: str, constraint: Constraint) -> Iterator[Secret]:
    candidate = Candidate(line, chat=True)
    while found := violation_from(constraint, candidate):
        repair = found.repair
        if not found.end or not isinstance(repair, Reword | Redact) or getattr(repair, "even_if_meant", False):
            return
        if looks_like_a_secret(words := candidate.text[found.start : found.end]):
            yield Secret(words, constraint, repair if isinstance(repair, Redact) else Redact())
        candidate = replace(candidate, text=candidate.text[found.end :])
