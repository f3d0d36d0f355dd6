"""`blackbox-mcts evaluate`."""

import hashlib
import json
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from blackbox_adapters import ClassifierScorer
from blackbox_adapters.local.classifier import DEFAULT_NLI_MODEL
from blackbox_mcts import MCTS, InputError, Meter
from blackbox_mcts.batch.table import label_of, read_rows
from blackbox_mcts.cli import assembly
from blackbox_mcts.cli.flags import METHODS, Parser, add_method_settings
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.cli.terminal import show, tell
from blackbox_mcts.errors import require_count
from blackbox_mcts.evaluation.experiment import Case, generate_texts, measure_texts
from blackbox_mcts.evaluation.plot import plot
from blackbox_mcts.evaluation.store import Record, Store, has_format_1
from blackbox_mcts.evaluation.summary import summarise, tables
from blackbox_mcts.method import Method
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.scorer import terms_of

if TYPE_CHECKING:  # They import torch, which a remote run with neither does not need.
    from blackbox_adapters.local.fluency import Fluency
    from blackbox_adapters.local.judge import Judge

DEFAULT_PERPLEXITY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Flags that may change between two runs on one folder. Those of the connection may also hold secrets.
_NOT_SETTINGS = {
    "command",
    "prompts",
    "out",
    "method",
    "jobs",
    "every",
    "device",
    "cache",
    "column",
    "label_column",
    "url",
}
_CONNECTION = {"api_key_env", "concurrency", "requests_per_minute", "timeout", "proxy", "header", "extra_body"}


def run(flags: Namespace) -> int:
    return compare(flags, {" ".join(spec.split()): parse_method(spec) for spec in flags.method or ["rerank", "mcts"]})


def compare(flags: Namespace, methods: Mapping[str, Method]) -> int:
    require_count("jobs", flags.jobs, most=1000)
    require_count("every", flags.every)
    if is_old := has_format_1(Path(flags.out)):
        flags = assembly.as_in_format_1(flags)
    options = assembly.build_options(flags)
    if is_old:
        methods = {name: _at_a_stated_temperature(method) for name, method in methods.items()}
    cases = _read_cases(flags)
    rows = range(0, len(cases), flags.every)
    wanted = [(name, row) for name in methods for row in rows]
    judge, fluency = _build_judge(flags, cases), _build_fluency(flags)
    with assembly.build_provider(flags) as provider:
        identity = run_blocking(provider.capabilities(Meter())).identity
        store = Store(Path(flags.out), _settings(flags, cases, identity))
        run_blocking(generate_texts(store, wanted, cases, methods, provider, options, flags.jobs))
    run_blocking(measure_texts(store, wanted, judge, fluency))
    _report(store, summarise(store, list(methods), rows))
    return 0


def parse_method(spec: str) -> Method:
    parser = Parser(prog="blackbox-mcts generate", add_help=False, allow_abbrev=False)
    parser.add_argument("method", choices=METHODS)
    add_method_settings(parser)
    return assembly.build_method(parser.parse_args(spec.split()))


def _at_a_stated_temperature(method: Method) -> Method:
    return replace(method, temperature=float(method.temperature)) if isinstance(method, MCTS) else method


def _read_cases(flags: Namespace) -> list[Case]:
    rows = read_rows(Path(flags.prompts), [flags.column, *filter(None, [flags.label_column])])
    steering, cases = Steering(flags), []
    for row in rows:
        own = label_of(row[flags.label_column]) if flags.label_column else None
        prompt = assembly.build_prompt(row[flags.column], flags)
        cases.append(Case(prompt=prompt, label=own or next(iter(flags.label), None), scorer=steering.scorer(own)))
    if cases[0].scorer is None:
        raise InputError("there is nothing to steer towards; pass --label, --label-column or another scorer.")
    return cases


def _build_judge(flags: Namespace, cases: list[Case]) -> "Judge | None":
    if flags.judge == "none" or (flags.judge is None and cases[0].label is None):
        return None
    guides = [scorer for scorer, _ in terms_of(cases[0].scorer) if isinstance(scorer, ClassifierScorer)]
    if not guides or cases[0].label is None:
        raise InputError("the judge needs a label to look for; pass --label or --label-column, or --judge none.")
    from blackbox_adapters.local.judge import Judge

    names = flags.judge_labels.split(",") if flags.judge_labels else map(str.lower, guides[0].labels)
    labels = [name.strip() for name in names]
    judge = Judge(
        flags.judge or DEFAULT_NLI_MODEL, labels, flags.judge_template, device=flags.device, dtype=flags.dtype
    )
    for label in {case.label for case in cases if case.label}:
        judge.require(label)
    return judge


def _build_fluency(flags: Namespace) -> "Fluency | None":
    if flags.perplexity_model == "none":
        return None
    from blackbox_adapters.local.fluency import Fluency

    return Fluency(flags.perplexity_model or DEFAULT_PERPLEXITY_MODEL, device=flags.device, dtype=flags.dtype)


def _settings(flags: Namespace, cases: list[Case], identity: str | None) -> Record:
    """Flags that are not set are left out, so that a flag added later does not lock an old folder."""
    given = {name: value for name, value in vars(flags).items() if name not in _NOT_SETTINGS | _CONNECTION}
    prompts = hashlib.sha256(json.dumps([(case.prompt, case.label) for case in cases]).encode()).hexdigest()
    return {name: value for name, value in given.items() if value} | {"prompts": prompts, "provider": identity}


def _report(store: Store, summaries: list[Record]) -> None:
    written = tables(summaries)
    (store.folder / "summary.json").write_text(json.dumps(summaries, indent=1), encoding="utf-8")
    (store.folder / "table.md").write_text(written + "\n", encoding="utf-8")
    plot(summaries, store.folder / "plot.png")
    show(written)
    tell(f"The texts, this table and plot.png are in {store.folder}.")
