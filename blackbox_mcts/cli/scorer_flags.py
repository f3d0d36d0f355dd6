"""From parsed flags to a scorer."""

import functools
import json
import operator
import runpy
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import blackbox_mcts
from blackbox_adapters import ClassifierScorer, TopicScorer, ZeroShotScorer
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts import Ban, Choice, Forbid, InputError, Keywords, Length, Regex, Scorer
from blackbox_mcts.batch.table import read_text
from blackbox_mcts.constraints.conflicts import require_compatible
from blackbox_mcts.errors import describe
from blackbox_mcts.scorer import as_scorer, terms_of
from blackbox_mcts.text.words import split_words


def build_scorer(flags: Namespace) -> Scorer | None:
    """The cheap ones are built first, so that a mistake in them is reported before any model is loaded."""
    cheap = [*_constraints(flags), *map(_load, flags.scorer)]
    if flags.min_words is not None or flags.max_words is not None:
        cheap.append(Length(min_words=flags.min_words or 0, max_words=flags.max_words))
    require_compatible(cheap)
    scorers = [*_classifiers(flags), *_model_scorers(flags), *cheap]
    return functools.reduce(operator.mul, scorers) if scorers else None


def build_schemas(flags: Namespace, source: str | None) -> list[Scorer]:
    return [blackbox_mcts.JsonSchema(_read_json(file), source=source) for file in flags.json_schema]


def _constraints(flags: Namespace) -> list[Scorer]:
    constraints: list[Scorer] = [*map(Regex, flags.regex)]
    if flags.source is not None and not flags.json_schema:
        raise InputError("--source is for a schema's x-quoted fields; pass --json-schema too.")
    if not getattr(flags, "source_column", None):  # Then each row has a schema of its own.
        constraints += build_schemas(flags, None if flags.source is None else read_text(Path(flags.source)))
    if flags.keywords:
        constraints.append(Keywords(split_words(flags.keywords)))
    if flags.ban or flags.ban_file:
        listed = [line for file in flags.ban_file for line in read_text(Path(file)).splitlines() if line.strip()]
        constraints.append(Ban([*split_words(flags.ban), *listed]))
    if flags.choices is not None:
        constraints.append(Choice(split_words([flags.choices])))
    return [*constraints, *map(Forbid, flags.forbid), *(rule for file in flags.rules for rule in _read_rules(file))]


def _read_rules(file: str) -> list[Scorer]:
    data = _read_json(file)
    try:
        return [rule for rule, _ in terms_of(blackbox_mcts.parse_rules(data))]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _read_json(file: str) -> Any:
    text = read_text(Path(file))
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON ({error}); fix it.") from None


def _model_scorers(flags: Namespace) -> list[Scorer]:
    def given(**options: str | None) -> dict[str, Any]:
        options |= {"device": flags.device, "dtype": flags.dtype, "reads": flags.reads}
        return {name: value for name, value in options.items() if value is not None}

    zero_shot = given(model=flags.zero_shot_model, template=flags.zero_shot_template)
    return [
        *(ZeroShotScorer(label, **zero_shot) for label in flags.zero_shot),
        *(TopicScorer(topic, **given(model=flags.topic_model)) for topic in flags.topic),
    ]


def _classifiers(flags: Namespace) -> list[ClassifierScorer]:
    names, labels = flags.classifier or [DEFAULT_CLASSIFIER] * len(flags.label), flags.label
    if len(names) == 1 and labels:
        names = names * len(labels)
    if labels and len(labels) != len(names):
        raise InputError(f"there are {len(names)} classifiers and {len(labels)} labels; pass a --label for each.")
    return [
        ClassifierScorer(name, label, reads=flags.reads, device=flags.device, dtype=flags.dtype)
        for name, label in zip(names, labels or [None] * len(names), strict=True)
    ]


def _load(spec: str) -> Scorer:
    file, _, name = spec.rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f"--scorer {spec} names no function; write it as FILE.py:NAME.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"the scorer's file {file} does not exist; check the path.")
    sys.path.append(str(path.resolve().parent))  # So that it can import its neighbours, as a script can.
    try:
        found = runpy.run_path(str(path), run_name=path.stem).get(name)
        scorer = found() if isinstance(found, type) else found
    except Exception as error:
        raise InputError(f"loading {spec} raised {describe(error)}; fix that file.") from error
    if scorer is None:
        raise InputError(f"{file} defines no {name}; pass the name of a function or a Scorer in it.")
    return as_scorer(scorer)
