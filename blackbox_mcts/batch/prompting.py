"""Where a row's prompt comes from: one column, or a template over several."""

import json
import re
from collections.abc import Mapping
from typing import Any

from blackbox_mcts.batch.table import cell, require_column, required_text
from blackbox_mcts.errors import InputError
from blackbox_mcts.job import checked_prompt
from blackbox_mcts.provider import Prompt

_PLACE = re.compile(r"\{(\{)?(\w[\w .-]*)\}(?(1)\})")


class Prompting:
    """In a template, `{name}` is a cell and `{{name}}` is those very characters. Other braces stay as they are."""

    def __init__(self, column: str, template: str | None = None) -> None:
        self._template = template
        places = _PLACE.finditer(template) if isinstance(template, str) else ()
        names = [place[2] for place in places if not place[1]]
        self.columns = [column] if template is None else list(dict.fromkeys(names))
        if not self.columns:
            raise InputError("the template names no column; write one in braces, as in 'Summarise: {text}'.")

    def prompt(self, cells: Mapping[str, Any], where: str = "a row") -> Prompt:
        """A text, or chat messages."""
        if self._template is not None:
            for column in self.columns:
                require_column(cells, column, where)
            if all(cell(cells, column) is None for column in self.columns):
                raise InputError(f"{where} has nothing for the template; fill it in, or remove the row.")
            prompt: Prompt = _PLACE.sub(lambda found: _filled(found, cells), self._template)
        else:
            messages = cell(cells, self.columns[0])
            prompt = messages if isinstance(messages, list) else required_text(cells, self.columns[0], where)
        try:
            return checked_prompt(prompt)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None


def _filled(place: re.Match[str], cells: Mapping[str, Any]) -> str:
    """Spaces around a line are a slip, but those of a longer text may be indentation."""
    value = place[0][1:-1] if place[1] else cell(cells, place[2])
    if isinstance(value, str):
        return value if "\n" in value else value.strip()
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)
