"""Flags as they are stored beside results."""

import hashlib
from pathlib import Path
from typing import Any

from blackbox_mcts.cli.flag_groups import SteeringFlags
from blackbox_mcts.cli.scorer_flags import is_url

_FLAGS_OF_FILES = ("json_schema", "ban_file", "rules", "source", "scorer", "secrets_file")


def storable(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are set, so that a flag added later locks nothing. A URL may hold a key, so it counts by its hash."""
    urls = {name: _hidden(settings[name]) for name in ("judge_url", "reranker") if settings[name]}
    urls["classifier"] = list(map(_hidden, settings["classifier"]))
    return {name: value for name, value in (settings | urls).items() if value}


def inline_rules_in(flags: SteeringFlags) -> str | None:
    """Those of a config file, by their hash, as they may hold secrets."""
    tables = [given.tables for given in flags.rules if not isinstance(given, str)]
    return hashlib.sha256(ascii(tables).encode()).hexdigest() if tables else None


def files_in(flags: SteeringFlags) -> dict[str, list[str]]:
    """The paths that each flag names, of the files that change what a text must be."""
    given = {name: getattr(flags, name) or [] for name in _FLAGS_OF_FILES}
    files = {name: [paths] if isinstance(paths, str) else paths for name, paths in given.items()}
    files["rules"] = [given for given in flags.rules if isinstance(given, str)]
    return files | {"scorer": [spec.rpartition(":")[0] for spec in flags.scorer]}


def digest_of(path: str) -> str:
    file = Path(path).expanduser()
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").hexdigest()


def _hidden(name: str) -> Any:
    return hashlib.sha256(ascii(name).encode()).hexdigest() if is_url(name) else name
