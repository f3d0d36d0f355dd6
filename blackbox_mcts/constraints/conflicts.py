"""Rules that plainly cannot hold together, found before anything is spent."""

from collections.abc import Sequence
from itertools import permutations

from blackbox_mcts.constraint import Constraint
from blackbox_mcts.constraints.count import Count
from blackbox_mcts.constraints.edges import EndsWith, StartsWith
from blackbox_mcts.constraints.forbid import Forbid, LetterCase
from blackbox_mcts.constraints.nth import Nth
from blackbox_mcts.constraints.words import Ban, Keywords
from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Candidate, Scorer

# Each of a unit holds at least one of these.
_HOLDS = {"sentences": {"words"}, "lines": {"words"}, "bullets": {"words", "lines"}, "paragraphs": {"words", "lines"}}


def require_compatible(scorers: Sequence[Scorer]) -> None:
    rules = [each for each in scorers if isinstance(each, Constraint)]
    for nth in (each for each in rules if isinstance(each, Nth)):
        require_compatible(nth.rules)
    for one, other in permutations(rules, 2):
        text = next((text for text in one.dictated if _rules_out(other, text)), None)
        if text and isinstance(one, Keywords) and isinstance(other, Ban):
            raise InputError(f"{text!r} is both required and banned; take it out of one list.")
        if text or _contradict(one, other):
            raise InputError(f"no text can have both {one.description} and {other.description}; change one of them.")


def require_room(scorers: Sequence[Scorer], max_tokens: int) -> None:
    for rule in scorers:
        if isinstance(rule, Constraint) and rule.least_tokens > max_tokens:
            raise InputError(
                f"{rule.description} cannot fit in {max_tokens} tokens; "
                f"raise max_tokens (--max-tokens) to about {2 * rule.least_tokens}."
            )


def _rules_out(rule: Constraint, text: str) -> bool:
    """Only rules that count wherever a thing stands can tell from a part of the text."""
    if not isinstance(rule, Ban | Forbid | Count) or getattr(rule, "looks_around", False):
        return False
    found = (rule.violation(Candidate(each, chat=True)) for each in (text, text.lower(), text.upper()))
    return all(each and each.start < len(text) for each in found)


def _contradict(one: Constraint, other: Constraint) -> bool:
    match one, other:
        case Nth(), Count():
            return _contradict(one.enough, other)
        case Nth(), Nth() if one.name == other.name:
            return any(_contradict(first, second) for first in one.rules for second in other.rules)
        case Count(), Count() if other.most is not None and one.pattern == other.pattern:
            return one.least > other.most and other.unit in {one.unit, *_HOLDS.get(one.unit, ())}
        case LetterCase(), LetterCase():
            return one.case != other.case
        case StartsWith(), StartsWith() if len(one.text) >= len(other.text):
            return bool(other.violation(Candidate(one.text)))
        case EndsWith(), EndsWith() if len(one.text) >= len(other.text):
            return bool(other.violation(Candidate(one.text)))
    return False
