"""Brings the `settings.json` of an earlier release up to today's format. No other file knows the earlier ones.

Format 1 had fixed defaults for the length and the temperature, and one digest for all the scorers of a Python batch.
Format 2 chose those defaults by the prompt and the scorers, and had a setting for each scorer.
Format 3 adds `defaults`, the `digests` of functions and files, the weights behind a served name, and a temperature
of 1 where `MCTS` was given one.
"""

import hashlib
import re
from collections.abc import Iterable

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.provider import WITH_WEIGHTS
from blackbox_mcts.scorer import Scorer, terms_of

FORMAT = 3

DEFAULTS_OF_FORMAT_1 = {"max_tokens": 30, "temperature": 1.0}
_SETTINGS_OF_A_CLASSIFIER = re.compile(r"( whole| continuation) (?:\[.*?\]|[-\d.e]*)(?= \*\* |$)")


def defaults_in(stored: Record) -> Record:
    """They are needed before `upgraded` can be called, since the settings of the run depend on them."""
    return dict(DEFAULTS_OF_FORMAT_1 if stored["format"] == 1 else stored.get("defaults", {}))


def upgraded(stored: Record, settings_now: Record, scorers_of_rows: Iterable[Scorer]) -> Record:
    """`stored` in today's format. What its own format did not record is taken from the run that resumes it."""
    if stored["format"] == 1:
        stored = _to_format_2(stored, settings_now, scorers_of_rows)
    if stored["format"] == 2:
        stored = _to_format_3(stored, settings_now)
    return stored


def _to_format_2(stored: Record, settings_now: Record, scorers_of_rows: Iterable[Scorer]) -> Record:
    settings = {"max_tokens": DEFAULTS_OF_FORMAT_1["max_tokens"]} | stored["settings"]
    if "scorers" in settings:
        # If the digest differs it stays, and the run is refused under that name.
        if settings["scorers"] == _digest_in_format_1(scorers_of_rows):
            del settings["scorers"]
        settings |= {name: value for name, value in settings_now.items() if name.startswith(("scorer ", "row_scorer"))}
    return {"format": 2, "settings": settings, "defaults": defaults_in(stored)}


def _to_format_3(stored: Record, settings_now: Record) -> Record:
    settings = dict(stored["settings"])
    if settings.get("provider") == str(settings_now.get("provider")).partition(WITH_WEIGHTS)[0]:
        settings["provider"] = settings_now["provider"]
    if settings_now.get("temperature") == 1:
        settings.setdefault("temperature", 1.0)
    return {"format": 3, "settings": settings, "defaults": defaults_in(stored), "digests": {}}


def _digest_in_format_1(scorers_of_rows: Iterable[Scorer]) -> str:
    digest = hashlib.sha256()
    for product in scorers_of_rows:
        terms = (f"{_shortened(scorer.identity, scorer.name)} ** {weight:g}" for scorer, weight in terms_of(product))
        digest.update(ascii(" * ".join(terms)).encode())
    return digest.hexdigest()


def _shortened(identity: str, name: str) -> str:
    """An identity as format 1 had it, where it said less."""
    if identity.startswith("~("):
        return f"~({_shortened(identity[2:-1], name[2:-1])})"
    if identity.startswith("when_finished("):
        return name
    return _SETTINGS_OF_A_CLASSIFIER.sub(r"\1", identity)
