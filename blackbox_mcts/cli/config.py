"""`--config FILE.toml`: a command's flags as keys. A flag on the command line overrides its key."""

import argparse
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from blackbox_mcts.cli.flags import Parser, build_parser, tokens_or_end
from blackbox_mcts.errors import InputError

MAX_CONFIG_BYTES = 10 * 2**20

_TYPES: dict[object, tuple[tuple[type, ...], str]] = {
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    tokens_or_end: ((int, str), 'a whole number or "end"'),
}


class InlineRules(NamedTuple):
    """The `[[rules]]` tables of a config file."""

    file: str
    tables: list[dict[str, Any]]


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser, finder = build_parser(), Parser(prog="blackbox-mcts", add_help=False, allow_abbrev=False)
    finder.add_argument("--config")
    file = finder.parse_known_args(arguments)[0].config
    if file is None or arguments[0] not in parser.commands:
        return parser.parse_args(arguments)
    command = parser.commands[arguments[0]]
    values = _values_in(Path(file).expanduser(), command)
    for action in values:
        action.required = False
        if not action.option_strings:
            action.nargs = "?"
    command.set_defaults(**{action.dest: None for action in values})  # So that a flag that was given shows.
    flags = parser.parse_args(arguments)
    for action, value in values.items():
        if getattr(flags, action.dest) is None:
            setattr(flags, action.dest, value)
    return flags


def _values_in(file: Path, command: argparse.ArgumentParser) -> dict[argparse.Action, Any]:
    actions = {
        _key_of(action): action for action in command._actions if action.dest not in (argparse.SUPPRESS, "config")
    }
    values = {}
    if not (keys := _read(file)):
        raise InputError(f"{file} is empty; write its keys, or leave --config out.")
    for written, value in keys.items():
        key = written.lower().replace("_", "-").lstrip("-")
        if key not in actions:
            raise InputError(f"{file} has the unknown key {written!r:.60}; the keys are {', '.join(sorted(actions))}.")
        if actions[key] in values:
            raise InputError(f"{file} has the key {key} twice; keep one.")
        try:
            values[actions[key]] = _value_for(actions[key], value, file)
        except _WrongValueError as wanted:
            raise InputError(f"in {file}, {key} has the wrong type or value; write {wanted}.") from None
    return values


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file} ({error.strerror}); check the path.") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(f"{file} is larger than {MAX_CONFIG_BYTES >> 20} MiB; move its lists into files.")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not in UTF-8; save it so.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not TOML ({error}); fix it.") from None


class _WrongValueError(Exception):
    """Says what is wanted. The value itself may be a secret."""


def _key_of(action: argparse.Action) -> str:
    return action.dest.replace("_", "-")


def _value_for(action: argparse.Action, value: Any, file: Path) -> Any:
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise _WrongValueError("true or false")
        return value
    parts = value if isinstance(value, list) else [value]
    if action.dest == "rules" and (tables := [part for part in parts if isinstance(part, dict)]):
        files = [_one_value(action, part, file) for part in parts if not isinstance(part, dict)]
        return [*files, InlineRules(str(file), tables)]
    if isinstance(action.default, list):
        return [_one_value(action, part, file) for part in parts]
    if action.metavar == "A,B":
        return ",".join(_one_value(action, part, file) for part in parts)
    if action.metavar == "JSON" and isinstance(value, dict):
        return json.dumps(value, default=str)
    return _one_value(action, value, file)


def _one_value(action: argparse.Action, value: Any, file: Path) -> Any:
    types, wanted = _TYPES.get(action.type, ((str,), "a text in quotes"))
    if action.choices is not None and value not in list(action.choices):
        raise _WrongValueError(f"one of {', '.join(action.choices)}")
    if type(value) not in types:
        raise _WrongValueError(wanted)
    if str(action.metavar).startswith(("FILE", "FOLDER")):
        return str(file.parent / Path(value).expanduser())
    try:
        return action.type(value) if callable(action.type) else value
    except (ValueError, OverflowError):
        raise _WrongValueError(wanted) from None
