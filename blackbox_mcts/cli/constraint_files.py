"""Reads the files of `--ban-file`, `--json-schema`, `--rules` and `--tools`. One that enforces nothing is refused."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from referencing.jsonschema import DRAFT202012

from blackbox_mcts.batch.table import cell, first_column_of, numbered_rows, read_text
from blackbox_mcts.errors import InputError

_COLUMNS_OF_PHRASES = ("phrase", "phrases", "word", "words", "term", "terms", "ban", "banned", "text")
_START_OF_JSON = re.compile(r"""\s*(?:\[\s*["'\[\]{]|\{\s*["'}])""")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,5}[.)])\s+")
_QUOTED = re.compile(r""""((?:[^"]|"")*)"|'(.*)'|“([^“”]*)”|‘(.*)’|`([^`]*)`""")
_SEPARATOR = re.compile(r"[;|\t]|,(?!\d{3}\b)")

_WRAPPERS = ("response_format", "json_schema", "schema", "function", "parameters", "input_schema", "format", "text")
_KEYS_OF_A_TOOL = {"type", "name", "description", "parameters", "strict"}
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_ENFORCING = """type enum const $ref $dynamicRef allOf anyOf oneOf not if then else properties patternProperties
required additionalProperties unevaluatedProperties propertyNames minProperties maxProperties dependencies
dependentRequired dependentSchemas items prefixItems additionalItems unevaluatedItems contains minContains maxContains
minItems maxItems uniqueItems minLength maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum
multipleOf"""
_KEYWORDS = frozenset(_ENFORCING.split())
_ANNOTATIONS = ("title", "description", "default", "example", "examples", "$comment", "$defs", "definitions")


def read_ban_list(path: Path) -> list[str]:
    """The phrases of a file that has one a line, or a JSON array, or a table with a column such as `phrase`."""
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        phrases = _phrases_in_json([_parse(line, path) for line in text.split("\n") if line.strip()], path)
    elif path.suffix.lower() == ".json" or _START_OF_JSON.match(text):
        phrases = _phrases_in_json(_parse(text, path), path)
    elif column := first_column_of(path, _COLUMNS_OF_PHRASES):
        phrases = _phrases_in_column(path, column)
    else:
        phrases = _phrases_in_lines(text, path)
    phrases = [phrase.strip() for phrase in phrases if phrase.strip() and not phrase.startswith("```")]
    if not phrases:
        raise InputError(f"{path} has no phrase to ban; write one a line.")
    return phrases


def read_schema(path: Path) -> Any:
    """A JSON schema, alone or inside OpenAI's `response_format` or a tool's definition."""
    return schema_in(_parse(read_text(path), path), str(path))


def read_rules(path: Path) -> Any:
    """The data for `parse_rules`."""
    return _parse(read_text(path), path, keys_in_any_case=True)


def read_tools(path: Path) -> list[Any]:
    """OpenAI's list of tools, alone or as a request's `tools`, or one tool."""
    data = _parse(read_text(path), path)
    tools = data.get("tools", [data]) if isinstance(data, dict) else data
    if not isinstance(tools, list) or not tools or not all(isinstance(tool, dict) for tool in tools):
        raise InputError(f'{path} has no tools; write them as [{{"type": "function", "function": {{"name": ...}}}}].')
    for number, tool in enumerate(tools, 1):
        function = tool.get("function", tool)
        if tool.get("type", "function") != "function" or not isinstance(function, dict):
            raise InputError(f'tool {number} of {path} is no function; give it the "type" "function".')
        if unknown := sorted(function.keys() - _KEYS_OF_A_TOOL):
            raise InputError(
                f"tool {number} of {path} has the key {unknown[0]!r:.60}; "
                "its keys are name, description, parameters and strict."
            )
        if function.get("parameters"):
            schema_in(function["parameters"], f"tool {number} of {path}")
    return tools


def schema_in(data: Any, name: str) -> Any:
    """`data` without its wrappers. `name` says where it is from, for an error."""
    schema = _unwrapped(data, name)
    if isinstance(schema, bool):
        return schema
    if not isinstance(schema, dict) or not any(_enforces(key, value) for key, value in schema.items()):
        raise InputError(
            f"{name} would enforce nothing, since it has no keyword of JSON Schema; write it as "
            '{"type": "object", "properties": {"city": {"type": "string"}}}, or as true for any JSON.'
        )
    for part in _subschemas(schema):
        for key in sorted(part.keys() - _KEYWORDS - set(_ANNOTATIONS)):
            _refuse_a_slip(key, part[key], name)
    return schema


def _parse(text: str, path: Path, *, keys_in_any_case: bool = False) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if keys_in_any_case and "rule" in map(str.lower, keys):  # A schema's own keys do differ by their case.
            keys = [re.sub(r"[\s-]+", "_", key.strip().lower()) for key in keys]
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise InputError(
                f"{path} has the key {twice[0]!r:.60} twice in one object, and the first would be lost; "
                "merge the two, or give each an object of its own."
            )
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats, parse_float=_number)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}); fix it.") from None


def _number(written: str) -> int | float:
    """Spreadsheets and pandas write 8 as 8.0."""
    value = float(written)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _phrases_in_json(data: Any, path: Path) -> list[str]:
    if isinstance(data, dict):
        values = list(data.values())
        if len(values) == 1 and isinstance(values[0], list):
            data = values[0]
        elif all(isinstance(count, int | float) for count in values):
            data = list(data)
    if not isinstance(data, list):
        raise InputError(f'{path} is JSON, but no list of phrases; write it as ["swordfish", "project falcon"].')
    return [_phrase_in_item(item, f"item {number} of {path}") for number, item in enumerate(data, 1)]


def _phrase_in_item(item: Any, where: str) -> str:
    """A phrase, a phrase with its count, or a table's row."""
    phrase = item
    if isinstance(item, list) and item and all(isinstance(count, int | float) for count in item[1:]):
        phrase = item[0]
    elif isinstance(item, dict):
        phrase = next((cell(item, column) for column in _COLUMNS_OF_PHRASES if cell(item, column) is not None), None)
    if isinstance(phrase, bool) or not isinstance(phrase, str | int):
        raise InputError(f'{where} is {item!r:.60}; write a phrase, or an object with the key "phrase".')
    return str(phrase)


def _phrases_in_column(path: Path, column: str) -> list[str]:
    rows = list(numbered_rows(path, [column], as_a_table=True))
    phrases = [cell(cells, column) or "" for _, cells in rows]
    line, last = rows[-1]
    if len(last) > 1 and phrases[-1].strip(" :").lower() in ("total", "grand total", "sum"):
        raise InputError(
            f"line {line} of {path} looks like a row of totals; delete it or, to ban {phrases[-1]!r}, move it up."
        )
    return phrases


def _phrases_in_lines(text: str, path: Path) -> list[str]:
    """A phrase may hold a comma. If most lines do, they are lists or rows, which no reply would ever match."""
    lines = [_BULLET.sub("", line.strip()).rstrip(",;\t ") for line in text.splitlines()]
    phrases, with_separators = [], []
    for line in filter(None, lines):
        quoted = _QUOTED.fullmatch(line)
        if quoted and not re.search(r"['’]\s*[,;]\s*['‘]", line):
            phrases.append(quoted[quoted.lastindex or 0].replace('""', '"'))
            continue
        phrases.append(line)
        if _SEPARATOR.search(line):
            with_separators.append(line)
    is_a_table = path.suffix.lower() in (".csv", ".tsv")
    if with_separators and (is_a_table or 2 * len(with_separators) >= len(phrases)):
        raise InputError(
            f"{path} has lines such as {with_separators[0]!r:.60}, which may be one phrase or several; write one "
            'phrase a line, in quotation marks if it holds a separator, or give the table a column named "phrase".'
        )
    return phrases


def _unwrapped(data: Any, name: str) -> Any:
    if isinstance(data, dict) and isinstance(data.get("tools"), list):
        data = data["tools"]
    if isinstance(data, list) and len(data) > 1:
        raise InputError(f"{name} is a list of {len(data)} schemas or tools; keep one, or join them under anyOf.")
    if isinstance(data, list) and data:
        return _unwrapped(data[0], name)
    if not isinstance(data, dict) or any(_enforces(key, value) for key, value in data.items()):
        return data
    if data.get("type") == "json_object":
        return {"type": "object"}
    wrapper = next((key for key in _WRAPPERS if isinstance(data.get(key), dict)), None)
    return _unwrapped(data[wrapper], name) if wrapper else data


def _enforces(key: str, value: object) -> bool:
    """The wrappers use two of JSON Schema's keywords in their own way."""
    if key == "type":
        return value not in ("json_schema", "json_object", "function")
    return isinstance(value, str) if key == "format" else key in _KEYWORDS


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    waiting = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            try:
                waiting += DRAFT202012.subresources_of(part)
            except (AttributeError, TypeError):  # It is malformed, and `JsonSchema` will say how.
                continue


def _refuse_a_slip(key: str, value: object, name: str) -> None:
    """JSON Schema ignores a keyword that it does not know."""
    if key.startswith(("x-", "$")):
        return
    by_letters = {keyword.lower(): keyword for keyword in _KEYWORDS}
    if meant := difflib.get_close_matches(key.lower(), by_letters, n=1, cutoff=0.85):
        raise InputError(f"{name} has the keyword {key!r}, which enforces nothing; write {by_letters[meant[0]]!r}.")
    if value in _TYPES or (isinstance(value, dict) and value.get("type") in _TYPES):
        raise InputError(f'{name} has {key!r:.60} where it enforces nothing; put it under "properties".')
