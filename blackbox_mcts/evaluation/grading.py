"""Whether a result gives the right answer."""

import contextlib
import json
import math
import re
from typing import Any

from blackbox_mcts.batch.table import label_of
from blackbox_mcts.methods.vote.method import answer_reader
from blackbox_mcts.text.answers import as_answer, last_number


def is_right(text: str, value: Any, truth: Any, answer: str | None) -> bool:
    """The answer is the result's `value`, or else what `answer` reads from the text.

    With neither, a number must be the text's last, JSON must be the whole text, and words must stand in it.
    """
    expected = _plain(truth)
    if value is None and answer is not None:
        value = answer_reader(answer)(text)
    elif value is None and isinstance(expected, str):
        return bool(re.search(rf"(?<!\w){re.escape(label_of(str(truth)))}(?!\w)", label_of(text)))
    elif value is None:
        value = last_number(text) if _is_number(expected) else text
    given = _plain(value)
    if _is_number(given) and _is_number(expected):
        return math.isclose(given, expected, rel_tol=1e-6)
    return bool(given == expected)


def _plain(value: Any) -> Any:
    """A CSV file holds numbers and JSON as text."""
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), dict | list):
            return parsed
    answer = as_answer(value)
    return answer if _is_number(answer) else label_of(str(answer or value))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
