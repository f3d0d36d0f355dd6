"""A batch's worker and settings, from the command line's flags."""

import hashlib
from argparse import Namespace
from pathlib import Path

from blackbox_mcts import InputError, Keywords, Regex, Scorer
from blackbox_mcts.app import assembly
from blackbox_mcts.app.batch.output import Record
from blackbox_mcts.app.batch.rows import prompt_in
from blackbox_mcts.app.batch.worker import Worker
from blackbox_mcts.app.scorer_flags import split_words
from blackbox_mcts.app.steering import Steering
from blackbox_mcts.app.table import Cells, cell
from blackbox_mcts.generation import Options
from blackbox_mcts.provider import Prompt

# Besides the options of `generate` and the provider's identity, these change a row's text.
_SETTINGS = """column label_column keywords_column regex_column chat system top_k dtype reads label classifier zero_shot
zero_shot_model zero_shot_template topic topic_model min_words max_words regex keywords ban"""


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
    words, pattern = (cell(cells, column) if column else None for column in (flags.keywords_column, flags.regex_column))
    if isinstance(words, dict):
        raise InputError("its keywords are an object; write them as a list, or as a,b.")
    words = words if isinstance(words, list) else split_words([] if words is None else [str(words)])
    return [*([Keywords(words)] if words else []), *([] if pattern is None else [Regex(pattern)])]


def settings_in(flags: Namespace) -> Record:
    """A file counts by what it holds."""
    files = {"json_schema": flags.json_schema, "scorer": [spec.rpartition(":")[0] for spec in flags.scorer]}
    settings = {name: getattr(flags, name) for name in _SETTINGS.split()}
    settings |= {name: list(map(_digest, paths)) for name, paths in files.items()}
    settings["scorer_name"] = [spec.rpartition(":")[2] for spec in flags.scorer]
    return {name: value for name, value in settings.items() if value}


def _digest(path: str) -> str:
    file = Path(path).expanduser()
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").hexdigest()
