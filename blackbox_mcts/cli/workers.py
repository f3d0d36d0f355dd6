"""Runs a server as several processes, which take callers from the same sockets."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait

from blackbox_mcts.cli.terminal import Notices
from blackbox_mcts.errors import BlackboxError, InputError
from blackbox_mcts.serving.records import METRICS_FOLDER

Work = Callable[[Callable[[], object]], None]  # It calls its argument once it is ready, and ends after SIGTERM.


def run_workers(work: Work, count: int, on_ready: Callable[[], object], sockets: Sequence[socket.socket]) -> None:
    """If one ends, all do, so that whatever started the server can start it again."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe(duplex=False) for _ in range(count)]
    workers = [context.Process(target=_as_a_worker, args=(work, sending)) for _, sending in pipes]
    signals = 0

    def stop(*_: object) -> None:
        nonlocal signals
        signals += 1
        for worker in filter(lambda worker: worker.pid, workers):
            worker.terminate()

    with tempfile.TemporaryDirectory() as folder:
        try:
            os.environ[METRICS_FOLDER] = folder  # A worker reads it as it imports the library.
            for worker in workers:
                worker.start()
            signal.signal(signal.SIGTERM, stop)
            for bound in sockets:
                bound.close()
            for _, sending in pipes:
                sending.close()
            for receiving, _ in pipes:
                _wait_until_ready(receiving)
            on_ready()
            wait([worker.sentinel for worker in workers])
            if not signals:
                raise BlackboxError("a worker has ended, perhaps for lack of memory; start the server again.")
        finally:
            del os.environ[METRICS_FOLDER]
            if not signals:
                stop()
            for worker in filter(lambda worker: worker.pid, workers):
                worker.join()


def _wait_until_ready(receiving: Connection) -> None:
    try:
        error = receiving.recv()
    except EOFError:
        error = BlackboxError("a worker ended before it was ready; try --workers 1 to see why.")
    if error:
        raise error


def _as_a_worker(work: Work, sending: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops us.
    logging.getLogger("blackbox_mcts").addHandler(Notices())
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    try:
        work(lambda: sending.send(None))
    except (BlackboxError, OSError) as error:
        sending.send((InputError if isinstance(error, InputError) else BlackboxError)(str(error)))


def _stop_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
