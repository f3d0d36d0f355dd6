"""`blackbox-mcts batch`."""

import dataclasses
from contextlib import ExitStack, closing
from pathlib import Path

from blackbox_mcts import BatchSummary, Budget, InputError
from blackbox_mcts.batch.api import MOST_JOBS, settings_of
from blackbox_mcts.batch.doubts import Doubt
from blackbox_mcts.batch.output import Output
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.stored_settings import Settings
from blackbox_mcts.cli.batch.from_flags import options_in, settings_in
from blackbox_mcts.cli.batch.local_workers import LocalWorkers
from blackbox_mcts.cli.batch.planning import checked_sample, plan
from blackbox_mcts.cli.batch.ray_workers import RayWorkers
from blackbox_mcts.cli.chat_default import follow_stored
from blackbox_mcts.cli.columns import open_rows
from blackbox_mcts.cli.dry_run import show_bills
from blackbox_mcts.cli.flags import BatchFlags
from blackbox_mcts.cli.generate_command import NOT_SATISFIED
from blackbox_mcts.cli.progress import RowBar, tell_what_is_left
from blackbox_mcts.cli.terminal import show_json, tell
from blackbox_mcts.errors import require_count
from blackbox_mcts.job import Job
from blackbox_mcts.runtime.loop import run_blocking


def run(flags: BatchFlags) -> int:
    budget, cap = Job(**options_in(flags, {})).budget, _checked_cap(flags)
    with ExitStack() as stack:
        rows = stack.enter_context(closing(open_rows(flags.file, flags)))
        if flags.dry_run:
            _show_plan(flags, rows, budget or Budget(), cap)
            return 0
        output = stack.enter_context(closing(Output(Path(flags.out), rows)))
        defaults = output.defaults()
        follow_stored(flags, output.settings())
        workers = RayWorkers(flags, defaults, flags.ray) if flags.ray else LocalWorkers(flags, defaults)
        stack.callback(workers.close)
        workers.check(rows)
        flags.chat = workers.asks_as_a_chat()
        values = {"input": rows.digest, "provider": workers.identity()}
        values |= settings_of(Job(**options_in(flags, defaults))) | settings_in(flags)
        output.open(Settings(values=values), flags.seed)
        workers.open_ledger(output.ledger_file, cap)
        bar = RowBar()
        runner = output.runner(workers.perform, bar.count, jobs=flags.jobs * workers.size, cap=cap, spent=workers.spent)
        bar.start(runner.summary())
        try:
            run_blocking(runner.run())
        finally:
            bar.close()
            summary = output.summary(runner)
            _show(summary, flags)
    return 1 if summary.failed or summary.remaining else NOT_SATISFIED if summary.unsatisfied else 0


def _checked_cap(flags: BatchFlags) -> Budget:
    require_count("jobs", flags.jobs, most=MOST_JOBS)
    if flags.workers is not None:
        require_count("workers", flags.workers, most=MOST_JOBS)
        if not flags.ray:
            raise InputError("--workers counts Ray's actors; pass --ray too, or use --jobs.")
    if flags.max_cost is not None and flags.max_total_cost is None:
        tell("--max-cost caps each row. To cap the whole run, pass --max-total-cost.")
    return Budget(
        max_requests=flags.max_total_requests,
        max_cost=flags.max_total_cost,
        price_in=flags.price_in,
        price_out=flags.price_out,
        price_cached=flags.price_cached,
    )


def _show_plan(flags: BatchFlags, rows: Rows, budget: Budget, cap: Budget) -> None:
    follow_stored(flags)
    with closing(LocalWorkers(flags, {})) as workers:
        sample = checked_sample(workers.worker, rows, flags)
        flags.chat = workers.asks_as_a_chat()
        method, bills = run_blocking(plan(workers.worker, sample, budget))
    show_bills(method, [cap.cap(bill) for bill in bills], cap, flags.json)
    if len(sample) < rows.count:
        tell(f"These bills are scaled up from a sample of the {rows.count:,} rows.")


def _show(summary: BatchSummary, flags: BatchFlags) -> None:
    if flags.json:
        show_json(dataclasses.asdict(summary))
    others = {"not satisfied": summary.unsatisfied, "failed": summary.failed, "to do": summary.remaining}
    counts = "".join(f", {count} {name}" for name, count in others.items() if count)
    cost = "" if summary.cost is None else f", cost {summary.cost:.6g}"
    tell(
        f"{flags.out}: {summary.satisfied} of {summary.rows} rows satisfied{counts}. "
        f"In all, {summary.requests} requests, {summary.billed_tokens:.0f} billed tokens{cost}."
    )
    if summary.least_confident:
        tell(f"Least confident: {'; '.join(map(_described, summary.least_confident))}.")
    tell_what_is_left(summary)


def _described(doubt: Doubt) -> str:
    place = f" at {doubt.pointer}" if doubt.pointer else ""
    verdict = "" if doubt.satisfied else ", not satisfied"
    return f"row {doubt.row} ({doubt.confidence:.2f}{place}{verdict})"
