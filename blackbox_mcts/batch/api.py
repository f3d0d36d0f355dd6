"""A batch from Python."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from blackbox_mcts.batch.fingerprint import PYTHON, fingerprint
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.ledger import Ledger
from blackbox_mcts.batch.output import Output
from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.batch.rows import Rows, Source
from blackbox_mcts.batch.runner import BatchSummary
from blackbox_mcts.batch.stored_settings import Settings, with_defaults
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.batch.worker import Worker
from blackbox_mcts.billing.budget import Budget
from blackbox_mcts.errors import InputError, require_count
from blackbox_mcts.generation import Options
from blackbox_mcts.job import Job, checked_provider
from blackbox_mcts.methods.mcts.method import MCTS
from blackbox_mcts.provider import LogitProvider
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.scorer import Product, ScorerLike, Term, name_of, terms_of

MOST_JOBS = 10_000

_NOT_SETTINGS = ("budget", "cache", "price_in", "price_out", "price_cached")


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
    cap = _cap(total, Job(**options).budget)  # type: ignore[misc]  # Only generate's options are left.
    shared_terms = terms_of(scorer)

    def terms_of_row(cells: Cells) -> list[Term]:
        return terms_of(row_scorer(cells) if row_scorer else None)

    def scorer_of(cells: Cells) -> Product:
        return Product([*shared_terms, *terms_of_row(cells)])

    checked_provider(provider)
    with closing(Rows(rows, prompting)) as table, closing(Output(Path(out), table)) as output:
        filled = with_defaults(options, output.defaults())
        job = Job(**filled)
        worker = Worker(provider=provider, prompt_of=prompting.prompt, scorer_of=scorer_of, options=filled)
        identity_of_rows, code_of_rows = _digests_of_rows(table, terms_of_row)
        values = {"input": table.digest, "column": column, "template": template, "row_scorer": identity_of_rows}
        values |= _identities(shared_terms) | settings_of(job) | {"provider": await worker.identity()}
        code = _fingerprints(shared_terms, job) | {"row_scorer": code_of_rows}
        digests = {f"{name} ({PYTHON})": digest for name, digest in code.items()}
        output.open(Settings(values=values, digests=digests, scorers_of_rows=map(scorer_of, table)), job.seed)
        with closing(Ledger(output.ledger_file, cap)) as ledger:
            perform = partial(worker.perform, account=ledger)
            runner = output.runner(perform, on_row, jobs=jobs, cap=cap, spent=ledger.spent)
            await runner.run()
            return output.summary(runner)


def settings_of(job: Job) -> Record:
    """What differs from the defaults, so that an option added later does not lock an old output."""
    method = job.method or MCTS()
    changed = _changed(method) | _changed(job) | _changed(job.budget or Budget())
    settings = {name: value for name, value in changed.items() if name not in _NOT_SETTINGS}
    if job.tools and job.offer:
        settings["tools"] = job.offer.fields["tools"]
    return settings | {"method": method.name, "stop": job.stops}


def _digests_of_rows(table: Rows, terms_of_row: Callable[[Cells], list[Term]]) -> tuple[str, str]:
    """One of the identities of the rows' own scorers, and one of their functions."""
    identities, code = hashlib.sha256(), hashlib.sha256()

    def add(cells: Cells) -> None:
        terms = terms_of_row(cells)
        identities.update(ascii(Product(terms).identity).encode())
        if functions := _functions_in(terms):
            code.update(fingerprint(functions).encode())

    table.check(add)
    return identities.hexdigest(), code.hexdigest()


def _identities(terms: list[Term]) -> Record:
    return {name: hashlib.sha256(ascii(Product([term]).identity).encode()).hexdigest() for name, term in _named(terms)}


def _fingerprints(terms: list[Term], job: Job) -> dict[str, str]:
    """Of the user's functions in the scorers and in the method, such as a vote's `answer`."""
    functions = {name: _functions_in([term]) for name, term in _named(terms)}
    functions |= {name: [value] for name, value in vars(job.method or MCTS()).items() if callable(value)}
    for tool in job.offer.tools if job.offer else ():
        functions[f"tool {tool.name}"] = [tool.check] if tool.check else []
    return {name: fingerprint(found) for name, found in functions.items() if found}


def _functions_in(terms: list[Term]) -> list[object]:
    return [function for scorer, _ in terms for function in scorer.functions]


def _named(terms: list[Term]) -> Iterable[tuple[str, Term]]:
    """A name for each scorer, so that a refusal can say which one changed."""
    return ((f"scorer {number}, {term[0].name:.60}", term) for number, term in enumerate(terms, 1))


def _changed(settings: Any) -> Record:
    if not dataclasses.is_dataclass(settings):  # A user's own method.
        return {name: value for name, value in vars(settings).items() if isinstance(value, str | float | int)}
    values = ((field, getattr(settings, field.name)) for field in dataclasses.fields(settings))
    changed = ((field.name, value) for field, value in values if value != field.default)
    return {name: name_of(value) if callable(value) else value for name, value in changed}


def _cap(total: Budget | None, of_a_row: Budget | None) -> Budget:
    if total is None:
        return of_a_row.prices if of_a_row else Budget()
    if not isinstance(total, Budget) or (total.max_seconds, total.max_scorer_calls) != (None, None):
        raise InputError(f"total_budget is {total!r}; pass a Budget with max_requests or max_cost.")
    return total
