"""What the operator is told about each call: one line of JSON, and metrics."""

import contextlib
import json
import os
import queue
import re
import sys
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.serving.fields import Json

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # The variable that makes workers add their metrics up.

_AN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_WAITING_LINES = 10_000
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600)


def request_id(given: str) -> str:
    return given if _AN_ID.fullmatch(given) else f"req_{uuid.uuid4().hex}"


@dataclass(kw_only=True)
class Record:
    """One call. It is filled in as the call goes on."""

    id: str
    route: str
    status: int = 499  # As proxies log a caller who hung up.
    outcome: str = "hung_up"  # Or "satisfied", "unsatisfied", "withheld" or "error".
    bill: Bill = field(default_factory=Bill)
    cost: float | None = None
    repairs: Counter[tuple[str, str]] = field(default_factory=Counter)  # By rule and repair.
    texts: list[Json] = field(default_factory=list)  # Each prompt, and its reply as it was sent.
    started: float = field(default_factory=time.monotonic)


class Recorder:
    def __init__(self, *, logs_text: bool) -> None:
        self._logs_text = logs_text
        self._lines: queue.Queue[str | None] = queue.Queue(_WAITING_LINES)
        self._writer = threading.Thread(target=self._write, name="blackbox-mcts-log", daemon=True)
        self._writer.start()
        self._registry = registry = prometheus.CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, meaning, labels, namespace="blackbox_mcts", registry=registry)

        self._calls = counter("calls", "Calls that have ended.", "route", "status", "outcome")
        self._requests = counter("upstream_requests", "Requests to the model, retries included.")
        self._tokens = counter("upstream_tokens", "Tokens of those requests.", "kind")
        self._repairs = counter("repairs", "Times that a rule struck something out.", "rule", "repair")
        self._lost_lines = counter("lost_log_lines", "Lines dropped because the output was not being read.")
        self._seconds = prometheus.Histogram(
            "blackbox_mcts_call_seconds", "How long calls took.", ["route"], buckets=_SECONDS, registry=registry
        )

    def add(self, record: Record) -> None:
        seconds, bill = time.monotonic() - record.started, record.bill
        self._calls.labels(record.route, record.status, record.outcome).inc()
        self._seconds.labels(record.route).observe(seconds)
        self._requests.inc(bill.requests)
        self._tokens.labels("prompt").inc(bill.prompt_tokens)
        self._tokens.labels("generated").inc(bill.generated_tokens)
        for (rule, repair), count in record.repairs.items():
            self._repairs.labels(rule, repair).inc(count)
        try:
            self._lines.put_nowait(json.dumps(self._line(record, seconds)) + "\n")
        except queue.Full:
            self._lost_lines.inc()

    def metrics(self) -> bytes:
        if METRICS_FOLDER not in os.environ:
            return prometheus.generate_latest(self._registry)
        MultiProcessCollector(registry := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]
        return prometheus.generate_latest(registry)

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(None)
        self._writer.join(timeout=2)

    def _line(self, record: Record, seconds: float) -> Json:
        bill = {name: getattr(record.bill, name) for name in ("requests", "prompt_tokens", "generated_tokens")}
        repairs = [{"rule": rule, "repair": repair, "count": count} for (rule, repair), count in record.repairs.items()]
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "id": record.id,
            "route": record.route,
            "status": record.status,
            "outcome": record.outcome,
            "seconds": round(seconds, 3),
            **bill,
            "cost": record.cost,
            "repairs": repairs,
        }
        return line | {"texts": record.texts} if self._logs_text else line

    def _write(self) -> None:
        """On a thread, so that a full pipe holds up no caller. A line is one write, as workers share the output."""
        with contextlib.suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
            while line := self._lines.get():
                output.write(line.encode())
                output.flush()
