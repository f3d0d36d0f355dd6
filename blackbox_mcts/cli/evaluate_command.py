"""`blackbox-mcts evaluate`."""

import hashlib
import importlib.util
import json
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from blackbox_adapters.local.classifier import DEFAULT_NLI_MODEL
from blackbox_mcts import MCTS, InputError, Meter, Vote
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.batch.table import Cells, cell, label_of, required_text, split_label
from blackbox_mcts.cli import assembly, columns
from blackbox_mcts.cli.chat_default import follow_stored, settle_chat
from blackbox_mcts.cli.flag_groups import METHODS, MethodFlags
from blackbox_mcts.cli.flag_records import REQUIRED, add_flags, flag, record
from blackbox_mcts.cli.flags import EvaluateFlags, Parser
from blackbox_mcts.cli.progress import RowBar, tell_what_is_left, with_a_bar
from blackbox_mcts.cli.settings import digest_of, files_in, inline_rules_in, storable
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.cli.terminal import show, tell
from blackbox_mcts.errors import require_count
from blackbox_mcts.evaluation import HOW_TO_ADD_THE_EXTRA
from blackbox_mcts.evaluation.baselines import BestOf, Once, Retry
from blackbox_mcts.evaluation.experiment import Case, measure_texts, runner_for
from blackbox_mcts.evaluation.grading import is_right
from blackbox_mcts.evaluation.store import Store, stored_defaults, stored_settings
from blackbox_mcts.evaluation.summary import summarise, tables
from blackbox_mcts.method import Method
from blackbox_mcts.methods.vote.method import answer_reader
from blackbox_mcts.runtime.loop import run_blocking

if TYPE_CHECKING:  # They import torch, which a remote run with neither does not need.
    from blackbox_adapters.local.fluency import Fluency
    from blackbox_adapters.local.judge import Judge

DEFAULT_PERPLEXITY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Flags that may change between two runs on one folder. Those of the connection may also hold secrets.
_NOT_SETTINGS = {
    "config",
    "prompts",
    "out",
    "method",
    "jobs",
    "every",
    "device",
    "cache",
    "column",
    "label_column",
    "answer_column",
    "url",
}
_CONNECTION = {"api_key_env", "concurrency", "requests_per_minute", "timeout", "proxy", "header", "extra_body"}
_CONNECTION |= {"judge_key_env", "classifier_key_env", "reranker_key_env"}
_BASELINES = {baseline.name: baseline for baseline in (Once, Retry, BestOf)}


@record()
class _NamedMethod(MethodFlags):
    """What one `--method` holds."""

    method: str = flag(REQUIRED, None, "its name", choices=[*METHODS, *_BASELINES], is_positional=True)


def run(flags: EvaluateFlags) -> int:
    return compare(flags, {" ".join(spec.split()): parse_method(spec) for spec in flags.method})


def compare(flags: EvaluateFlags, methods: Mapping[str, Method]) -> int:
    require_count("jobs", flags.jobs, most=1000)
    require_count("every", flags.every)
    defaults = stored_defaults(Path(flags.out))
    if flags.max_tokens is None:
        flags = replace(flags, max_tokens=defaults.get("max_tokens"))
    options = assembly.build_options(flags)
    answer_reader(flags.answer)
    with closing(columns.open_rows(flags.prompts, flags, flags.answer_column)) as table:
        steering, cases, constraints = Steering(flags), list[Case](), hashlib.sha256()

        def add_case(cells: Cells) -> None:
            cases.append(_case(cells, flags, steering))
            wishes = [cell(cells, column) for name in columns.OF_CONSTRAINTS if (column := getattr(flags, name))]
            constraints.update(ascii(wishes).encode())

        table.check(add_case, with_a_bar)
    methods = methods or {spec: parse_method(spec) for spec in _usual_methods(flags, cases)}
    methods = {name: _fitted(method, flags, defaults) for name, method in methods.items()}
    rows = range(0, len(cases), flags.every)
    wanted = [(name, row) for name in methods for row in rows]
    judge, fluency = _build_judge(flags, cases, steering), _build_fluency(flags)

    def grade(row: int, result: Record) -> bool:
        return is_right(result["text"], result.get("value"), cases[row].truth, flags.answer)

    with ExitStack() as stack:
        with steering.provider as provider, closing(RowBar()) as bar:
            follow_stored(flags, stored_settings(Path(flags.out)))
            settle_chat(flags, provider)
            cases = [replace(case, prompt=assembly.build_prompt(case.prompt, flags)) for case in cases]
            settings = _settings(
                flags, cases, run_blocking(provider.capabilities(Meter())).identity, constraints.hexdigest()
            )
            digests = {path: digest_of(path) for paths in files_in(flags).values() for path in paths}
            store = stack.enter_context(closing(Store(Path(flags.out), settings, digests)))
            runner = runner_for(store, wanted, cases, methods, provider, options, flags.jobs, bar.count)
            bar.start(runner.summary())
            run_blocking(runner.run())
        whole = [row for row in rows if all((name, row) in store.texts for name in methods)]
        run_blocking(measure_texts(store, [(name, row) for name in methods for row in whole], judge, fluency))
        if whole:
            _report(store, summarise(store, list(methods), whole, grade if flags.answer_column else None))
    if len(whole) < len(rows):
        tell(f"{len(rows) - len(whole)} of {len(rows)} prompts lack a text, and are left out for every method.")
    tell_what_is_left(runner.summary())
    return int(len(whole) < len(rows))


def parse_method(spec: str) -> Method:
    parser = Parser(prog="blackbox-mcts generate", add_help=False, allow_abbrev=False)
    add_flags(parser, _NamedMethod)
    return assembly.build_method(_NamedMethod(**vars(parser.parse_args(spec.split()))), _BASELINES)


def _usual_methods(flags: EvaluateFlags, cases: list[Case]) -> list[str]:
    if not flags.answer_column:
        return ["rerank", "mcts"]
    names = [*_BASELINES, "mcts"] if any(case.scorer for case in cases) else list(_BASELINES)
    # All at a vote's temperature, so that the baselines are not the noisier.
    return [f"{name} --temperature 0.7" for name in names] + ["vote"]


def _fitted(method: Method, flags: EvaluateFlags, defaults: Record) -> Method:
    if isinstance(method, Vote) and method.answer is None:
        return replace(method, answer=flags.answer)
    if isinstance(method, MCTS) and method.temperature is None and "temperature" in defaults:
        return replace(method, temperature=defaults["temperature"])
    return method


def _case(cells: Cells, flags: EvaluateFlags, steering: Steering) -> Case:
    label = label_of(required_text(cells, flags.label_column, "it")) if flags.label_column else None
    truth = cell(cells, flags.answer_column) if flags.answer_column else None
    if flags.answer_column and truth is None:
        raise InputError(f"it has no answer in {flags.answer_column!r}; fill it in, or remove the row.")
    scorer = columns.scorer_of(cells, flags, steering)
    if not (scorer or flags.answer_column or any(getattr(flags, name) for name in columns.OF_CONSTRAINTS)):
        raise InputError("there is nothing to steer towards; pass --label, another scorer, or --answer-column.")
    prompt = Prompting(flags.column, flags.template).prompt(cells)
    return Case(prompt=prompt, label=label or next(iter(flags.label), None), scorer=scorer, truth=truth)


def _build_judge(flags: EvaluateFlags, cases: list[Case], steering: Steering) -> "Judge | None":
    if flags.judge == "none" or (flags.judge is None and cases[0].label is None):
        return None
    if cases[0].label is None:
        raise InputError("the judge needs a label to look for; pass --label or --label-column, or --judge none.")
    from blackbox_adapters.local.judge import Judge

    names = flags.judge_labels.split(",") if flags.judge_labels else map(str.lower, steering.labels)
    labels = [name.strip() for name in names]
    judge = Judge(
        flags.judge or DEFAULT_NLI_MODEL, labels, flags.judge_template, device=flags.device, dtype=flags.dtype
    )
    for label in {case.label for case in cases if case.label}:
        judge.require(split_label(label)[0])
    return judge


def _build_fluency(flags: EvaluateFlags) -> "Fluency | None":
    if flags.perplexity_model == "none":
        return None
    from blackbox_adapters.local.fluency import Fluency

    return Fluency(flags.perplexity_model or DEFAULT_PERPLEXITY_MODEL, device=flags.device, dtype=flags.dtype)


def _settings(flags: EvaluateFlags, cases: list[Case], identity: str | None, constraints: str) -> Record:
    given = {name: value for name, value in vars(flags).items() if name not in _NOT_SETTINGS | _CONNECTION}
    prompts = hashlib.sha256(json.dumps([(case.prompt, case.label) for case in cases]).encode()).hexdigest()
    given["own_constraints"] = any(map(given.get, columns.OF_CONSTRAINTS)) and constraints
    given |= {"rules": files_in(flags)["rules"], "inline_rules": inline_rules_in(flags)}
    return storable(given) | {"prompts": prompts, "provider": identity}


def _report(store: Store, summaries: list[Record]) -> None:
    written = tables(summaries)
    (store.folder / "summary.json").write_text(json.dumps(summaries, indent=1), encoding="utf-8")
    (store.folder / "table.md").write_text(written + "\n", encoding="utf-8")
    show(written)
    if importlib.util.find_spec("matplotlib"):
        from blackbox_mcts.evaluation.plot import plot

        plot(summaries, store.folder / "plot.png")
        tell(f"The texts, this table and plot.png are in {store.folder}.")
    else:
        tell(f"The texts and this table are in {store.folder}. A plot needs matplotlib; {HOW_TO_ADD_THE_EXTRA}.")
