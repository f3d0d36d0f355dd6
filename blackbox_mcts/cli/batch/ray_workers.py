"""Shares a batch's rows among Ray actors. The output and the ledger stay on this machine."""

import asyncio
import logging
import math
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from blackbox_mcts import BlackboxError, InputError
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.ledger import Ledger
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.table import Cells, cell
from blackbox_mcts.batch.worker import Outcome, Worker
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.cli.batch.from_flags import build_worker
from blackbox_mcts.cli.chat_default import settle_chat
from blackbox_mcts.cli.columns import own_constraints
from blackbox_mcts.cli.flags import BatchFlags
from blackbox_mcts.cli.progress import with_a_bar
from blackbox_mcts.errors import CapReachedError, describe
from blackbox_mcts.runtime.loop import run_blocking

_RESTARTS = 3  # Of a worker that dies on one row.


class RayWorkers:
    def __init__(self, flags: BatchFlags, defaults: Record, address: str) -> None:
        self._stack = ExitStack()
        self._ray = ray = _connect(address, self._stack)
        self._flags = flags
        resources = ray.cluster_resources()
        gpus = 0 if flags.device == "cpu" else int(resources.get("GPU", 0))
        self.size: int = flags.workers or max(2, gpus or sum(node["Alive"] for node in ray.nodes()))
        # The endpoint's limits are for all the workers together.
        rate = flags.requests_per_minute and flags.requests_per_minute / self.size
        share = replace(flags, concurrency=max(1, flags.concurrency // self.size), requests_per_minute=rate)
        cores = max(1, int(resources.get("CPU", 1)) // max(self.size, len(ray.nodes())))
        actor = ray.remote(_Actor).options(
            num_gpus=math.floor(100 / math.ceil(self.size / gpus)) / 100 if gpus else 0,
            num_cpus=0,  # So that none waits for a place. Their threads are shared out instead.
            scheduling_strategy="SPREAD",
            max_concurrency=flags.jobs + 1,
            max_restarts=-1,
            max_task_retries=_RESTARTS,
        )
        self._loads = {actor.remote(share, defaults, cores): 0 for _ in range(self.size)}
        self._ledger: Any = None

    def check(self, rows: Rows) -> None:
        """Only a worker knows the labels, so it is asked about the first row that has each."""
        known, column = set[str](), self._flags.label_column

        def check_one(cells: Cells) -> None:
            own_constraints(cells, self._flags)
            if (label := str(column and cell(cells, column))) not in known:
                known.add(label)
                with self._translating():
                    self._ray.get(next(iter(self._loads)).check.remote(cells))

        self.identity()  # A model that fails to load is no row's fault.
        rows.check(check_one, with_a_bar)

    def identity(self) -> str | None:
        with self._translating():
            identities: list[str | None] = self._ray.get([actor.identity.remote() for actor in self._loads])
        return identities[0]

    def asks_as_a_chat(self) -> bool:
        with self._translating():
            return bool(self._ray.get(next(iter(self._loads)).asks_as_a_chat.remote()))

    def open_ledger(self, file: Path, cap: Budget) -> None:
        node = self._ray.get_runtime_context().get_node_id()
        here = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        self._ledger = (
            self._ray.remote(Ledger).options(num_cpus=0, scheduling_strategy=here).remote(file.resolve(), cap)
        )

    def spent(self) -> Bill:
        with self._translating():
            spent: Bill = self._ray.get(self._ledger.spent.remote())
        return spent

    async def perform(self, cells: Cells, seed: int) -> Outcome:
        actor = min(self._loads, key=self._loads.__getitem__)
        self._loads[actor] += 1
        try:
            with self._translating():
                call: Future[Outcome] = actor.perform.remote(cells, seed, self._ledger).future()
                return await asyncio.wrap_future(call)
        except BlackboxError as error:
            return Outcome(record={"error": str(error)}, may_fail_others=True)
        finally:
            self._loads[actor] -= 1

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, BlackboxError):
                raise cause from None
            raise BlackboxError(f"a Ray worker failed ({describe(cause)}); see the cluster's logs.") from None


class _Actor:
    """Each call has a thread, which waits while the search runs on the process's one event loop."""

    def __init__(self, flags: BatchFlags, defaults: Record, cores: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(cores)
        self._flags = flags
        try:
            self._built: Worker | BlackboxError = build_worker(flags, defaults)
        except BlackboxError as error:  # Raised from here, its message would be lost in Ray's.
            self._built = error

    def identity(self) -> str | None:
        return run_blocking(self._worker().identity())

    def asks_as_a_chat(self) -> bool:
        return settle_chat(self._flags, self._worker().provider)

    def check(self, cells: Cells) -> None:
        self._worker().scorer_of(cells)

    def perform(self, cells: Cells, seed: int, ledger: Any) -> Outcome:
        self._worker().scorer_of(cells)  # It may load a model, which must not hold up the loop.
        self.asks_as_a_chat()  # Each actor settles that for itself, also after a restart.
        return run_blocking(self._worker().perform(cells, seed, _DistantLedger(ledger)))

    def _worker(self) -> Worker:
        if isinstance(self._built, BlackboxError):
            raise self._built
        return self._built


class _DistantLedger:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def hold(self, most: Bill) -> None:
        self._wait_for(self._actor.hold.remote(most))

    def release(self, unused: Bill) -> None:
        self._wait_for(self._actor.release.remote(unused))

    def _wait_for(self, call: Any) -> None:
        import ray

        try:
            ray.get(call)
        except CapReachedError:
            raise CapReachedError from None


def _connect(address: str, stack: ExitStack) -> Any:
    is_local = address == "local"
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if is_local:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this keeps Ray on loopback.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Otherwise it would go into Ray's own home.
    elif address.startswith("ray://"):
        raise InputError("--ray cannot use a ray:// address; run this on a node of the cluster, with --ray auto.")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray; install this package with its extra, as in pip install '.[ray]'.") from None
    quiet: Any = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if is_local:
            with _own_home(Path(stack.enter_context(tempfile.TemporaryDirectory()))) as users:
                ray.init(
                    address,
                    include_dashboard=False,
                    object_store_memory=2**28,
                    runtime_env={"env_vars": users},
                    **quiet,
                )
        else:
            ray.init(address, **quiet)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise BlackboxError(f"cannot reach Ray at {address} ({describe(error)}); check the address.") from None
    stack.callback(ray.shutdown)
    return ray


@contextmanager
def _own_home(folder: Path) -> Iterator[dict[str, str]]:
    """A home for Ray's own processes. It yields the user's, for the workers.

    Even with its statistics off, Ray calls the clouds' metadata addresses, unless its home describes the cluster.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())  # Ray itself may be installed there.
    name = "USERPROFILE" if os.name == "nt" else "HOME"
    users, os.environ[name] = str(Path.home()), str(folder)
    try:
        yield {name: users}
    finally:
        os.environ[name] = users
