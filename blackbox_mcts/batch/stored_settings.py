"""The file that says what stored results depend on, so that a rerun never mixes in results of another kind."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.upgrades import FORMAT, defaults_in, upgraded
from blackbox_mcts.errors import InputError
from blackbox_mcts.generation import Options
from blackbox_mcts.methods.mcts.method import MCTS
from blackbox_mcts.scorer import Scorer

# The caps on one row, and the fields of its usage that count towards each.
_CAPS = {
    "max_requests": ("requests", "scorer_requests"),
    "max_seconds": ("seconds",),
    "max_cost": ("cost",),
    "max_scorer_calls": ("scorer_calls",),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the results of the run at hand depend on."""

    values: Record  # One that is missing counts as None.
    digests: dict[str, str] = field(default_factory=dict)  # Of functions and files. Compared only where both have one.
    scorers_of_rows: Iterable[Scorer] = ()  # Read only by an upgrade that needs them.


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """A run may go on with the stored results."""

    contents: Record  # For the file.
    raised_caps: dict[str, float]  # As they were before.

    def gives_another_try(self, result: Record) -> bool:
        """Whether a cap was raised, and `result` is one that ran out of budget."""
        if not self.raised_caps:
            return False
        if result["finish_reason"] == "budget" or "budget" in (result.get("reason") or ""):
            return True
        spent = {name: sum(result["usage"].get(field) or 0 for field in _CAPS[name]) for name in self.raised_caps}
        return not result["satisfied"] and any(spent[name] >= cap for name, cap in self.raised_caps.items())


class SettingsFile:
    def __init__(self, file: Path, results: Path) -> None:
        self._file, self._results = file, results

    def defaults(self) -> Record:
        """The options that the stored run keeps, though the defaults of a new run have changed since it began."""
        stored = self._read()
        return defaults_in(stored) if stored else {}

    def settings(self) -> Record | None:
        stored = self._read()
        return stored["settings"] if stored else None

    def agree(self, settings: Settings) -> Agreement:
        """Refuses other settings, but for a higher cap on each row. It writes nothing."""
        now = json.loads(json.dumps(settings.values))
        stored = self._read() or {"format": FORMAT, "settings": now, "defaults": {}, "digests": {}}
        stored = upgraded(stored, now, settings.scorers_of_rows)
        before, digests = stored["settings"], stored["digests"]
        changed = {name for name in {*before, *now} if before.get(name) != now.get(name)}
        raised = {name for name in _CAPS if now.get(name, math.inf) > before.get(name, math.inf)}
        if refused := ", ".join(sorted(changed - raised)):
            raise InputError(
                f"{self._results} was made with other settings ({refused}); restore them, or pass another --out."
            )
        if edited := [name for name, digest in settings.digests.items() if digests.get(name) not in (None, digest)]:
            raise InputError(
                f"{self._results} was made with another version of {' and of '.join(edited)}; restore it, or pass "
                f"another --out. If the change alters no result, set its digest in {self._file} to null."
            )
        contents = stored | {"settings": now, "digests": digests | settings.digests}
        return Agreement(contents=contents, raised_caps={name: before[name] for name in raised})

    def save(self, agreement: Agreement) -> None:
        if agreement.contents != self._read():
            unfinished = self._file.with_suffix(".part")
            unfinished.write_text(json.dumps(agreement.contents, indent=1), encoding="utf-8")
            unfinished.replace(self._file)

    def _read(self) -> Record | None:
        if not self._file.exists():
            return None
        try:
            stored = json.loads(self._file.read_bytes())
            if (version := int(stored["format"])) > FORMAT:
                raise InputError(f"{self._file} is from a later release; upgrade, or pass another place as --out.")
            parts = {part: dict(stored.get(part, {})) for part in ("defaults", "digests")}
            return {"format": version, "settings": dict(stored["settings"])} | parts
        except InputError:
            raise
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{self._file} is damaged, or another program's; pass another place as --out.") from None


def with_defaults(options: Options, defaults: Record) -> Options:
    """`options`, with a stored run's defaults in place of those that it leaves open."""
    filled = options.copy()
    if options.get("max_tokens") is None:
        filled["max_tokens"] = defaults.get("max_tokens")
    if options.get("temperature") is None and (options.get("method") or MCTS()).temperature is None:
        filled["temperature"] = defaults.get("temperature")
    return filled
