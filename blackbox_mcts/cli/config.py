"""`--config FILE.toml`: a command's flags as keys. A flag on the command line overrides its key."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from blackbox_mcts.cli.flag_groups import CommandFlags, InlineRules
from blackbox_mcts.cli.flag_records import Flag, flags_of
from blackbox_mcts.cli.flags import COMMANDS, Parser, build_parser
from blackbox_mcts.errors import InputError

MAX_CONFIG_BYTES = 10 * 2**20

_WANTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a text in quotes",
    int | str | None: 'a whole number or "end"',
}


def parse_flags(arguments: Sequence[str]) -> CommandFlags:
    """The record of the command that `arguments` begin with."""
    finder = Parser(prog="blackbox-mcts", add_help=False, allow_abbrev=False)
    finder.add_argument("--config")
    file, stored = finder.parse_known_args(arguments)[0].config, {}
    if file is not None and arguments[0] in COMMANDS:
        stored = _values_in(Path(file).expanduser(), COMMANDS[arguments[0]].flags)
    typed = vars(build_parser(already_given=stored).parse_args(arguments))
    return COMMANDS[typed.pop("command")].flags(**stored | typed)


def _values_in(file: Path, kind: type[CommandFlags]) -> dict[str, Any]:
    flags = {each.name.replace("_", "-"): each for each in flags_of(kind) if each.name != "config"}
    values = {}
    if not (keys := _read(file)):
        raise InputError(f"{file} is empty; write its keys, or leave --config out.")
    for written, value in keys.items():
        key = written.lower().replace("_", "-").lstrip("-")
        if not (flag := flags.get(key)):
            raise InputError(f"{file} has the unknown key {written!r:.60}; the keys are {', '.join(sorted(flags))}.")
        if flag.name in values:
            raise InputError(f"{file} has the key {key} twice; keep one.")
        try:
            values[flag.name] = _value_for(flag, value, file)
        except (msgspec.ValidationError, ValueError):  # Their messages may quote the value, which may be a secret.
            wanted = f"one of {', '.join(flag.choices)}" if flag.choices else _WANTED[flag.kind]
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


def _value_for(flag: Flag, value: Any, file: Path) -> Any:
    parts = value if isinstance(value, list) else [value]
    if flag.name == "rules" and (tables := [part for part in parts if isinstance(part, dict)]):
        files = [_one_value(flag, part, file) for part in parts if not isinstance(part, dict)]
        return [*files, InlineRules(str(file), tables)]
    if flag.repeats:
        return [_one_value(flag, part, file) for part in parts]
    if flag.metavar == "A,B":
        return ",".join(_one_value(flag, part, file) for part in parts)
    if flag.metavar == "JSON" and isinstance(value, dict):
        return json.dumps(value, default=str)
    return _one_value(flag, value, file)


def _one_value(flag: Flag, given: Any, file: Path) -> Any:
    value = msgspec.convert(given, flag.kind)
    if flag.choices and value not in flag.choices:
        raise ValueError(flag.name)
    if str(flag.metavar).startswith(("FILE", "FOLDER")):
        return str(file.parent / Path(value).expanduser())
    return flag.parse(value) if flag.parse else value
