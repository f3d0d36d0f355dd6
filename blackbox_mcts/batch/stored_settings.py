"""The file that says what stored results depend on, so that a rerun never mixes in results of another kind."""

import json
from pathlib import Path
from typing import Any

from blackbox_mcts.errors import InputError

# Format 2 differs in these alone: there, a default depends on the prompt and the scorers.
DEFAULTS_OF_FORMAT_1 = {"max_tokens": 30, "temperature": 1.0}


def is_of_format_1(file: Path, version: int) -> bool:
    return _stored(file, version)[0] == 1


def stored_settings(file: Path, version: int) -> dict[str, Any]:
    return _stored(file, version)[1]


def _stored(file: Path, version: int) -> tuple[int, dict[str, Any]]:
    if not file.exists():
        return version, {}
    try:
        stored = json.loads(file.read_bytes())
        found, settings = int(stored["format"]), dict(stored["settings"])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{file} is damaged, or another program's; pass another place as --out.") from None
    if found > version:
        raise InputError(f"{file} is from a later release; upgrade, or pass another place as --out.")
    return found, settings


def agree_on_settings(file: Path, version: int, settings: dict[str, Any], results: Path) -> None:
    """Writes the file if there is none. A setting that is missing from it counts as None."""
    if not file.exists():
        unfinished = file.with_suffix(".part")
        unfinished.write_text(json.dumps({"format": version, "settings": settings}, indent=1), encoding="utf-8")
        unfinished.replace(file)
    old, new = stored_settings(file, version), json.loads(json.dumps(settings))
    if changed := sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
        names = ", ".join(changed)
        raise InputError(f"{results} was made with other settings ({names}); restore them, or pass another --out.")
