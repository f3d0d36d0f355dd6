"""A batch's worker and settings, from the command line's flags."""

import hashlib
from argparse import Namespace
from pathlib import Path

import blackbox_mcts
from blackbox_mcts import Ban, Choice, Forbid, InputError, Keywords, Regex, Scorer
from blackbox_mcts.batch.output import Record
from blackbox_mcts.batch.rows import prompt_in
from blackbox_mcts.batch.table import Cells, cell
from blackbox_mcts.batch.worker import Worker
from blackbox_mcts.cli import assembly
from blackbox_mcts.cli.scorer_flags import build_schemas
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.generation import Options
from blackbox_mcts.provider import Prompt
from blackbox_mcts.text.words import split_words

# Besides the options of `generate` and the provider's identity, these change a row's text.
_SETTINGS = """column label_column keywords_column regex_column chat system top_k dtype reads label classifier zero_shot
zero_shot_model zero_shot_template topic topic_model min_words max_words regex keywords ban forbid choices ban_column
forbid_column choices_column source_column rules_column"""
_LISTS = {"keywords": Keywords, "ban": Ban, "choices": Choice}
_PATTERNS = {"regex": Regex, "forbid": Forbid}


def build_worker(flags: Namespace) -> Worker:
    steering = Steering(flags)

    def prompt_of(cells: Cells) -> Prompt:
        return assembly.build_prompt(prompt_in(cells, flags.column), flags)

    def scorer_of(cells: Cells) -> Scorer | None:
        label = cell(cells, flags.label_column) if flags.label_column else None
        return steering.scorer(None if label is None else str(label), own_constraints(cells, flags))

    provider = assembly.build_provider(flags)
    return Worker(provider=provider, prompt_of=prompt_of, scorer_of=scorer_of, options=options_in(flags))


def options_in(flags: Namespace) -> Options:
    return assembly.build_options(flags) | Options(method=assembly.build_method(flags))


def own_constraints(cells: Cells, flags: Namespace) -> list[Scorer]:
    """An empty cell asks for nothing."""
    constraints: list[Scorer] = []
    for name, kind in (_LISTS | _PATTERNS).items():
        value = cell(cells, column) if (column := getattr(flags, f"{name}_column")) else None
        if name in _LISTS and isinstance(value, dict):
            raise InputError(f"its {name} are an object; write them as a list, or as a,b.")
        if name in _LISTS and value is not None and not isinstance(value, list):
            value = split_words([str(value)])
        constraints += [] if value in (None, []) else [kind(value)]
    if flags.rules_column and (rules := cell(cells, flags.rules_column)) not in (None, [], "[]"):
        constraints.append(blackbox_mcts.parse_rules(rules))
    if flags.source_column:
        constraints += build_schemas(flags, str(cell(cells, flags.source_column) or ""))
    return constraints


def columns_in(flags: Namespace) -> list[str]:
    if flags.source_column and (flags.source or not flags.json_schema):
        raise InputError("--source-column is for a schema's x-quoted fields; pass --json-schema, and no --source.")
    own = (getattr(flags, f"{name}_column") for name in ("label", "source", "rules", *_LISTS, *_PATTERNS))
    return [flags.column, *filter(None, own)]


def settings_in(flags: Namespace) -> Record:
    """A file counts by what it holds."""
    files = {"json_schema": flags.json_schema, "scorer": [spec.rpartition(":")[0] for spec in flags.scorer]}
    files |= {"ban_file": flags.ban_file, "rules": flags.rules, "source": list(filter(None, [flags.source]))}
    settings = {name: getattr(flags, name) for name in _SETTINGS.split()}
    settings |= {name: list(map(_digest, paths)) for name, paths in files.items()}
    settings["scorer_name"] = [spec.rpartition(":")[2] for spec in flags.scorer]
    return {name: value for name, value in settings.items() if value}


def _digest(path: str) -> str:
    file = Path(path).expanduser()
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").hexdigest()
