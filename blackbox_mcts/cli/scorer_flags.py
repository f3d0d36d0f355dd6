"""From parsed flags to scorers."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import blackbox_mcts
from blackbox_adapters import ClassifierScorer, Grounded, RemoteClassifier, RemoteReranker, TopicScorer, ZeroShotScorer
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts import (
    Ban,
    Choice,
    Count,
    Forbid,
    InputError,
    JudgeScorer,
    Keywords,
    LogitProvider,
    Regex,
    Scorer,
    per_sentence,
)
from blackbox_mcts.batch.table import read_text, split_label
from blackbox_mcts.cli.assembly import build_judges_provider
from blackbox_mcts.cli.constraint_files import read_ban_list, read_rules, read_schema
from blackbox_mcts.cli.flag_groups import InlineRules, RowFlags, SteeringFlags
from blackbox_mcts.errors import describe
from blackbox_mcts.scorer import as_scorer, terms_of
from blackbox_mcts.text.words import split_words

Classifier = ClassifierScorer | RemoteClassifier

# A flag, and those of which it needs one.
_NEEDS = {
    "source": ("json_schema", "json_schema_column", "grounded"),
    "source_column": ("json_schema", "json_schema_column", "grounded"),
    "on_fail": ("ban", "ban_file", "forbid", "private", "private_kinds", "secrets_file", "ban_column", "forbid_column"),
    "grounded_model": ("grounded",),
    "reranker_model": ("reranker",),
    "judge_key_env": ("judge_url",),
    **dict.fromkeys(("judge_url", "judge_model", "judge_price_in"), ("judge_question",)),
}


def require_companions(flags: SteeringFlags) -> None:
    given = {name for name, value in vars(flags).items() if value not in (None, False, [])}
    for name, needed in _NEEDS.items():
        if name in given and given.isdisjoint(needed):
            others = " or ".join(f"--{each}" for each in needed if hasattr(flags, each))
            raise InputError(f"--{name} has no effect alone; pass {others} too.".replace("_", "-"))
    if {"source", "source_column"} <= given:
        raise InputError("--source and --source-column both name the source; pass one.")


def build_cheap_scorers(flags: SteeringFlags) -> list[Scorer]:
    """Those that load no model of ours."""
    cheap = [*_constraints(flags), *map(_load, flags.scorer)]
    if flags.min_words is not None or flags.max_words is not None:
        cheap.append(Count("words", at_least=flags.min_words, at_most=flags.max_words))
    return cheap


def build_schemas(flags: SteeringFlags, source: str | None) -> list[Scorer]:
    return [blackbox_mcts.JsonSchema(read_schema(Path(file)), source=source) for file in flags.json_schema]


def build_grounded(flags: SteeringFlags, source: str | None) -> Scorer:
    model: dict[str, Any] = {"model": flags.grounded_model} if flags.grounded_model else {}
    return Grounded(source, device=flags.device, dtype=flags.dtype, **model)


def source_in(flags: SteeringFlags) -> str | None:
    return None if flags.source is None else read_text(Path(flags.source))


def _constraints(flags: SteeringFlags) -> list[Scorer]:
    constraints: list[Scorer] = [*map(Regex, flags.regex)]
    if not (isinstance(flags, RowFlags) and flags.source_column):  # Then each row has a schema of its own.
        constraints += build_schemas(flags, source_in(flags))
    if flags.sql is not None:
        constraints.append(blackbox_mcts.Sql(flags.sql))
    if flags.keywords:
        constraints.append(Keywords(split_words(flags.keywords)))
    if flags.ban or flags.ban_file:
        listed = [phrase for file in flags.ban_file for phrase in read_ban_list(Path(file))]
        constraints.append(Ban([*split_words(flags.ban), *listed], on_fail=flags.on_fail))
    if flags.choices is not None:
        constraints.append(Choice(split_words([flags.choices])))
    constraints += [Forbid(pattern, on_fail=flags.on_fail) for pattern in flags.forbid]
    if (kinds := _private_kinds(flags)) is None or kinds or flags.secrets_file:
        secrets = [secret for file in flags.secrets_file for secret in _secrets_in(file)]
        constraints.append(blackbox_mcts.Private(kinds, secrets, on_fail=flags.on_fail))
    return [*constraints, *(rule for given in flags.rules for rule in _rules_in(given))]


def _private_kinds(flags: SteeringFlags) -> list[str] | None:
    """None for all."""
    if flags.private_kinds:
        return split_words(flags.private_kinds)
    return None if flags.private else []


def _secrets_in(file: str) -> list[str]:
    lines = [line.strip() for line in read_text(Path(file)).splitlines()]
    if not any(lines):
        raise InputError(f"{file} is empty; write one secret a line.")
    return list(filter(None, lines))


def _rules_in(given: str | InlineRules) -> list[Scorer]:
    file, data = (given, read_rules(Path(given))) if isinstance(given, str) else given
    try:
        return [rule for rule, _ in terms_of(blackbox_mcts.parse_rules(data))]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def build_model_scorers(flags: SteeringFlags, own_provider: Callable[[], LogitProvider]) -> list[Scorer]:
    def given(**options: str | None) -> dict[str, Any]:
        options |= {"device": flags.device, "dtype": flags.dtype, "reads": flags.reads}
        return {name: value for name, value in options.items() if value is not None}

    zero_shot = given(model=flags.zero_shot_model, template=flags.zero_shot_template)
    reranker = {"model": flags.reranker_model, **_connection(flags, flags.reranker_key_env)}
    return [
        *(ZeroShotScorer(label, **zero_shot) for label in flags.zero_shot),
        *(TopicScorer(topic, **given(model=flags.topic_model)) for topic in flags.topic),
        *(RemoteReranker(url, **reranker) for url in filter(None, [flags.reranker])),
        *_judges(flags, own_provider),
    ]


def _judges(flags: SteeringFlags, own_provider: Callable[[], LogitProvider]) -> list[Scorer]:
    if not flags.judge_question:
        return []
    provider = build_judges_provider(flags) if flags.judge_url or flags.judge_model else own_provider()
    prices: dict[str, Any] = {"price_in": flags.judge_price_in, "price_out": flags.judge_price_out}
    return [JudgeScorer(provider, question, **prices) for question in flags.judge_question]


def _connection(flags: SteeringFlags, key_variable: str | None) -> dict[str, Any]:
    return {"api_key_env": key_variable, "timeout": flags.timeout, "proxy": flags.proxy}


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def build_classifiers(flags: SteeringFlags) -> list[Classifier]:
    """A lone one with no label may get its labels from rows or requests. Index 0 stands in until then."""
    labels: list[str | None] = [split_label(label)[0] for label in flags.label]
    names = flags.classifier or [DEFAULT_CLASSIFIER] * len(labels)
    if len(names) == 1 and labels:
        names = names * len(labels)
    if labels and len(labels) != len(names):
        raise InputError(f"there are {len(names)} classifiers and {len(labels)} labels; pass a --label for each.")
    return [
        RemoteClassifier(name, label, reads=flags.reads, **_connection(flags, flags.classifier_key_env))
        if is_url(name)
        else ClassifierScorer(
            name,
            0 if label is None and len(names) == 1 else label,
            reads=flags.reads,
            device=flags.device,
            dtype=flags.dtype,
        )
        for name, label in zip(names, labels or [None] * len(names), strict=True)
    ]


def as_wished(classifier: Classifier, label: str, name: str | None = None) -> Scorer:
    """For `label` as it was typed. `name` is its class, where that is spelt otherwise.

    A class to avoid is a rule for each sentence, so that a clean reply is left alone. The prompt is then not read,
    since no reply could make up for it.
    """
    typed, is_avoided = split_label(label)
    if is_avoided:
        return per_sentence(~classifier.for_label(name or typed, reads="continuation"))
    return classifier.for_label(name or typed)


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
