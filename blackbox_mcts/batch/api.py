"""A batch from Python."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.ledger import Ledger
from blackbox_mcts.batch.output import Output
from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.batch.rows import Rows, Source
from blackbox_mcts.batch.runner import BatchSummary
from blackbox_mcts.batch.stored_settings import DEFAULTS_OF_FORMAT_1
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.batch.worker import Worker
from blackbox_mcts.billing.budget import Budget
from blackbox_mcts.errors import InputError, require_count
from blackbox_mcts.generation import Options
from blackbox_mcts.job import TOKENS_OF_A_CONTINUATION, Job, checked_provider
from blackbox_mcts.methods.mcts.method import MCTS
from blackbox_mcts.provider import LogitProvider
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.scorer import Product, ScorerLike, Term, name_of, terms_of

MOST_JOBS = 10_000


class BatchOptions(Options, total=False):
    column: str
    template: str | None
    row_scorer: Callable[[Mapping[str, Any]], ScorerLike | None] | None
    jobs: int
    total_budget: Budget | None
    on_row: Callable[[Record], object] | None


def generate_batch(
    rows: Source,
    out: str | PathLike[str],
    provider: LogitProvider,
    scorer: ScorerLike | None = None,
    **options: Unpack[BatchOptions],
) -> BatchSummary:
    """Generate for each row, and append its record to `out` when it finishes. The same call resumes.

    Args:
        rows: A CSV, TSV, JSONL or text file, or any iterable of prompts or of dictionaries.
        out: A JSONL file.
        column: Where a row has its prompt, as a text or as chat messages ("prompt").
        template: In place of `column`: a prompt with `{name}` where the row's cell of that name goes.
        row_scorer: From a row to a scorer of its own, which is multiplied with `scorer`. It is called twice a row.
        jobs: Rows at once (16).
        total_budget: A cap on the requests and the cost of all runs on `out`. `budget` is for each row.
        on_row: Called with each record, once it is written.
        options: Those of `generate`.
    """
    return run_blocking(agenerate_batch(rows, out, provider, scorer, **options))


async def agenerate_batch(
    rows: Source,
    out: str | PathLike[str],
    provider: LogitProvider,
    scorer: ScorerLike | None = None,
    **options: Unpack[BatchOptions],
) -> BatchSummary:
    """`generate_batch` on the caller's event loop."""
    column, row_scorer = options.pop("column", "prompt"), options.pop("row_scorer", None)
    jobs, total, on_row = options.pop("jobs", 16), options.pop("total_budget", None), options.pop("on_row", None)
    prompting = Prompting(column, template := options.pop("template", None))
    require_count("jobs", jobs, most=MOST_JOBS)
    job = Job(**options)  # type: ignore[misc]  # Only generate's options are left.
    cap = _cap(total, job.budget)

    shared = terms_of(scorer)

    def own_terms(cells: Cells) -> list[Term]:
        return terms_of(row_scorer(cells) if row_scorer else None)

    def scorer_of(cells: Cells) -> Product:
        return Product([*shared, *own_terms(cells)])

    checked_provider(provider)
    with closing(Rows(rows, prompting)) as table, closing(Output(Path(out), table)) as output:
        if output.is_of_format_1:
            options["max_tokens"] = job.max_tokens or TOKENS_OF_A_CONTINUATION
            options["temperature"] = (
                float((job.method or MCTS()).temperature) if job.temperature is None else job.temperature
            )
        worker = Worker(provider=provider, prompt_of=prompting.prompt, scorer_of=scorer_of, options=options)
        settings = {"input": table.digest, "column": column} | ({"template": template} if template else {})
        if output.is_of_format_1:
            settings["scorers"] = _digest(table, lambda cells: scorer_of(cells)._identity_in_format_1)
        else:
            settings["row_scorer"] = _digest(table, lambda cells: Product(own_terms(cells)).identity)
            settings |= _named(shared)
        output.open(settings | settings_of(job, output) | {"provider": await worker.identity()}, job.seed)
        with closing(Ledger(output.ledger_file, cap)) as ledger:
            perform = partial(worker.perform, account=ledger)
            runner = output.runner(perform, on_row, jobs=jobs, cap=cap, spent=ledger.spent)
            await runner.run()
            return runner.summary()


def _digest(table: Rows, identity_of: Callable[[Cells], str]) -> str:
    digest = hashlib.sha256()
    table.check(lambda cells: digest.update(ascii(identity_of(cells)).encode()))
    return digest.hexdigest()


def _named(terms: list[Term]) -> Record:
    """A setting for each scorer, so that a refusal can name the one that changed."""
    return {
        f"scorer {number}, {term[0].name:.60}": hashlib.sha256(ascii(Product([term]).identity).encode()).hexdigest()
        for number, term in enumerate(terms, 1)
    }


def settings_of(job: Job, output: Output) -> Record:
    """What differs from the defaults, so that an option added later does not lock an old output."""
    method = job.method or MCTS()
    settings = _changed(method) | _changed(job) | _changed(job.budget or Budget())
    if output.is_of_format_1:
        settings = {
            name: value for name, value in settings.items() if (name, value) not in [*DEFAULTS_OF_FORMAT_1.items()]
        }
    for name in ("budget", "cache", "fallback", "price_in", "price_out", "price_cached"):
        settings.pop(name, None)
    return settings | {"method": method.name, "stop": job.stops}


def _changed(settings: Any) -> Record:
    if not dataclasses.is_dataclass(settings):  # A user's own method.
        return {name: value for name, value in vars(settings).items() if isinstance(value, str | float | int)}
    values = ((field, getattr(settings, field.name)) for field in dataclasses.fields(settings))
    changed = ((field.name, value) for field, value in values if value != field.default)
    return {name: name_of(value) if callable(value) else value for name, value in changed}


def _cap(total: Budget | None, each: Budget | None) -> Budget:
    if total is None:
        return each.prices if each else Budget()
    if not isinstance(total, Budget) or (total.max_seconds, total.max_scorer_calls) != (None, None):
        raise InputError(f"total_budget is {total!r}; pass a Budget with max_requests or max_cost.")
    return total
