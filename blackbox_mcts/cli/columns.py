"""A row's own prompt and scorer, from the flags that name columns."""

import json

import blackbox_mcts
from blackbox_mcts import Ban, Choice, Forbid, InputError, Keywords, Regex, Scorer
from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.table import Cells, cell
from blackbox_mcts.cli.assembly import build_prompt
from blackbox_mcts.cli.constraint_files import schema_in
from blackbox_mcts.cli.flag_groups import RowFlags
from blackbox_mcts.cli.scorer_flags import build_schemas, require_companions, source_in
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.provider import Prompt
from blackbox_mcts.text.words import split_words

_LISTS = {"keywords": Keywords, "ban": Ban, "choices": Choice}
_PATTERNS = {"regex": Regex, "forbid": Forbid}
OF_CONSTRAINTS = [f"{name}_column" for name in ("source", "rules", "json_schema", *_LISTS, *_PATTERNS)]


def open_rows(file: str, flags: RowFlags, *others: str | None) -> Rows:
    require_companions(flags)
    named = (flags.label_column, *(getattr(flags, name) for name in OF_CONSTRAINTS), *others)
    return Rows(file, Prompting(flags.column, flags.template), list(filter(None, named)))


def prompt_of(cells: Cells, flags: RowFlags) -> Prompt:
    return build_prompt(Prompting(flags.column, flags.template).prompt(cells), flags)


def scorer_of(cells: Cells, flags: RowFlags, steering: Steering) -> Scorer | None:
    label = cell(cells, flags.label_column) if flags.label_column else None
    return steering.scorer(None if label is None else str(label), own_constraints(cells, flags), _source(cells, flags))


def own_constraints(cells: Cells, flags: RowFlags) -> list[Scorer]:
    """An empty cell asks for nothing."""
    constraints: list[Scorer] = []
    for name, kind in (_LISTS | _PATTERNS).items():
        value = cell(cells, column) if (column := getattr(flags, f"{name}_column")) else None
        if name in _LISTS and isinstance(value, dict):
            raise InputError(f"its {name} are an object; write them as a list, or as a,b.")
        if name in _LISTS and value is not None and not isinstance(value, list):
            value = split_words([str(value)])
        if value not in (None, []):
            constraints.append(kind(value, on_fail=flags.on_fail) if kind is Ban or kind is Forbid else kind(value))
    if flags.rules_column and (rules := cell(cells, flags.rules_column)) not in (None, [], "[]"):
        constraints.append(blackbox_mcts.parse_rules(rules))
    if (source := _source(cells, flags)) is not None:
        constraints += build_schemas(flags, source)
    if flags.json_schema_column and (schema := cell(cells, flags.json_schema_column)) is not None:
        try:
            schema = json.loads(schema) if isinstance(schema, str) else schema
        except (ValueError, RecursionError) as error:
            raise InputError(f"its schema is not JSON ({error}); fix it.") from None
        constraints.append(
            blackbox_mcts.JsonSchema(
                schema_in(schema, "its schema"), source=source_in(flags) if source is None else source
            )
        )
    return constraints


def _source(cells: Cells, flags: RowFlags) -> str | None:
    """A list of documents is numbered, as a reply would cite them."""
    if not flags.source_column:
        return None
    source = cell(cells, flags.source_column) or ""
    if isinstance(source, list):
        return "\n".join(f"[{number}] {document}" for number, document in enumerate(source, 1))
    return str(source)
