"""`blackbox-mcts batch`."""

import dataclasses
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from blackbox_mcts import BatchSummary, Budget, InputError
from blackbox_mcts.batch.api import MOST_JOBS, settings_of
from blackbox_mcts.batch.output import Output
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.worker import Worker
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.cli import assembly
from blackbox_mcts.cli.batch.from_flags import options_in, settings_in
from blackbox_mcts.cli.batch.local_workers import LocalWorkers
from blackbox_mcts.cli.batch.ray_workers import RayWorkers
from blackbox_mcts.cli.columns import open_rows
from blackbox_mcts.cli.dry_run import show_bills
from blackbox_mcts.cli.generate_command import NOT_SATISFIED
from blackbox_mcts.cli.progress import RowBar, tell_what_is_left, with_a_bar
from blackbox_mcts.cli.terminal import show_json, tell
from blackbox_mcts.errors import require_count
from blackbox_mcts.job import Job
from blackbox_mcts.runtime.loop import run_blocking


def run(flags: Namespace) -> int:
    job, cap = Job(**options_in(flags)), _checked_cap(flags)
    with ExitStack() as stack:
        rows = stack.enter_context(closing(open_rows(flags.file, flags)))
        if flags.dry_run:
            worker = stack.enter_context(closing(LocalWorkers(flags))).worker
            method, bills = run_blocking(_bills(worker, rows, job.budget or Budget()))
            show_bills(method, [cap.cap(bill) for bill in bills], cap, flags.json)
            return 0
        output = stack.enter_context(closing(Output(Path(flags.out), rows)))
        if output.is_of_format_1:
            flags = assembly.as_in_format_1(flags)
            job = Job(**options_in(flags))
        workers = stack.enter_context(closing(RayWorkers(flags) if flags.ray else LocalWorkers(flags)))
        workers.check(rows)
        settings = (
            {"input": rows.digest, "provider": workers.identity()} | settings_of(job, output) | settings_in(flags)
        )
        output.open(settings, flags.seed)
        workers.open_ledger(output.ledger_file, cap)
        bar = RowBar()
        runner = output.runner(workers.perform, bar.count, jobs=flags.jobs * workers.size, cap=cap, spent=workers.spent)
        bar.start(runner.summary())
        try:
            run_blocking(runner.run())
        finally:
            bar.close()
            summary = runner.summary()
            _show(summary, flags)
    return 1 if summary.failed or summary.remaining else NOT_SATISFIED if summary.unsatisfied else 0


def _checked_cap(flags: Namespace) -> Budget:
    require_count("jobs", flags.jobs, most=MOST_JOBS)
    if flags.workers is not None:
        require_count("workers", flags.workers, most=MOST_JOBS)
        if not flags.ray:
            raise InputError("--workers counts Ray's actors; pass --ray too, or use --jobs.")
    if flags.max_cost is not None and flags.max_total_cost is None:
        tell("--max-cost caps each row. To cap the whole run, pass --max-total-cost.")
    prices = {"price_in": flags.price_in, "price_out": flags.price_out, "price_cached": flags.price_cached}
    return Budget(max_requests=flags.max_total_requests, max_cost=flags.max_total_cost, **prices)


async def _bills(worker: Worker, rows: Rows, budget: Budget) -> tuple[str, list[Bill]]:
    totals = [Bill(), Bill()]
    for cells in with_a_bar(rows, "planning", rows.count):
        method, *bills = await worker.run_for(cells, 0, None).bills()
        totals = [total + budget.cap(bill) for total, bill in zip(totals, bills, strict=True)]
    return method.name, totals


def _show(summary: BatchSummary, flags: Namespace) -> None:
    if flags.json:
        show_json(dataclasses.asdict(summary))
    others = {"not satisfied": summary.unsatisfied, "failed": summary.failed, "to do": summary.remaining}
    counts = "".join(f", {count} {name}" for name, count in others.items() if count)
    cost = "" if summary.cost is None else f", cost {summary.cost:.6g}"
    tell(
        f"{flags.out}: {summary.satisfied} of {summary.rows} rows satisfied{counts}. "
        f"In all, {summary.requests} requests, {summary.billed_tokens:.0f} billed tokens{cost}."
    )
    tell_what_is_left(summary)
