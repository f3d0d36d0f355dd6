"""Every built-in constraint as JSON. A rule names no code, no file and no address."""

import functools
import inspect
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

from blackbox_mcts.constraints.choice import Choice
from blackbox_mcts.constraints.conflicts import require_compatible
from blackbox_mcts.constraints.count import Count
from blackbox_mcts.constraints.edges import EndsWith, StartsWith
from blackbox_mcts.constraints.forbid import Forbid, LetterCase
from blackbox_mcts.constraints.json.schema import JsonSchema
from blackbox_mcts.constraints.nth import Nth
from blackbox_mcts.constraints.pattern import Regex
from blackbox_mcts.constraints.private.constraint import Private
from blackbox_mcts.constraints.words import Ban, Keywords
from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Scorer
from blackbox_mcts.text.words import split_words

MAX_RULES = 100


def _nth(unit: str, n: int, rules: object) -> Scorer:
    return Nth(unit, n, parse_rules(rules))


_KINDS: dict[str, Callable[..., Scorer]] = {
    "count": Count,
    "starts_with": StartsWith,
    "ends_with": EndsWith,
    "letter_case": LetterCase,
    "nth": _nth,
    "keywords": Keywords,
    "ban": Ban,
    "forbid": Forbid,
    "private": Private,
    "regex": Regex,
    "choice": Choice,
    "json_schema": JsonSchema,
}


def parse_rules(data: object) -> Scorer:
    """The product of a list of rules, such as `[{"rule": "count", "unit": "words", "at_most": 100}]`, or of its JSON.

    A rule's other fields are the arguments of its class.
    """
    try:
        data = json.loads(data) if isinstance(data, str) else data
        size = json.dumps(data, default=str).count('"rule"')
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the rules are not JSON ({error}); fix them.") from None
    if isinstance(data, Mapping) and list(map(_name, data)) == ["rules"]:
        [data] = data.values()
    entries = list(data) if isinstance(data, list | tuple) else [data]
    if not entries:
        raise InputError("the list of rules is empty; pass at least one, or no list.")
    if max(size, len(entries)) > MAX_RULES:
        raise InputError(f"there are more than {MAX_RULES} rules; put words into one list, and patterns into one.")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(_rule(entry))
        except InputError as error:
            raise InputError(f"rule {number}: {error}") from None
    require_compatible(rules)
    return functools.reduce(operator.mul, rules)


def _rule(entry: object) -> Scorer:
    fields = {_name(key): value for key, value in entry.items()} if isinstance(entry, Mapping) else {}
    kind = fields.pop("rule", None)
    if _name(kind) not in _KINDS:
        cause = "it names no kind" if kind is None else f"there is no rule {kind!r:.60}"
        raise InputError(f'{cause}; write an object whose "rule" is one of {", ".join(_KINDS)}.')
    build = _KINDS[_name(kind)]
    known = inspect.signature(build).parameters
    if unknown := sorted(fields.keys() - known):
        raise InputError(f"{_name(kind)} has no field {unknown[0]!r:.60}; its fields are {', '.join(known)}.")
    if missing := [name for name, each in known.items() if each.default is each.empty and fields.get(name) is None]:
        raise InputError(f"{_name(kind)} lacks the field {missing[0]!r}; add it.")
    return build(**{name: _argument(name, value) for name, value in fields.items() if value is not None})


def _argument(name: str, value: Any) -> Any:
    if name in ("kinds", "secrets") and not isinstance(value, list | tuple | str):
        raise InputError(f"{name} is no list; pass a list of texts.")
    if name in ("at_least", "at_most", "exactly", "n") and isinstance(value, float) and value.is_integer():
        return int(value)  # As a spreadsheet or JavaScript may write it.
    if name in ("words", "labels") and not isinstance(value, list | tuple):
        if not isinstance(value, str):
            raise InputError(f"{name} is {value!r:.60}; pass a list of texts.")
        return split_words([value])
    return value


def _name(key: object) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())
