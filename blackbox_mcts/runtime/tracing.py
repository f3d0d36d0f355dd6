"""OpenTelemetry spans. They cost next to nothing until the application installs an SDK, and never hold text."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def span(name: str, *, caller: Mapping[str, str] | None = None, **attributes: Any) -> Iterator[dict[str, Any]]:
    """Yields its attributes, to add to. `caller` has the headers of a request whose trace it continues."""
    from opentelemetry import trace  # Imported here, because it would slow down `--help`.

    parent = None if caller is None else _propagator().extract(caller)
    # An error's message may quote a reply, so only its type is recorded.
    unrecorded: Any = {"record_exception": False, "set_status_on_exception": False}
    with _tracer().start_as_current_span(f"blackbox_mcts.{name}", parent, **unrecorded) as current:
        try:
            yield attributes
        except Exception as error:
            current.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise
        finally:
            current.set_attributes({f"blackbox_mcts.{key}": value for key, value in attributes.items()})


def trace_headers() -> dict[str, str]:
    """`traceparent` for an upstream request, if there is a trace. Baggage stays here."""
    headers: dict[str, str] = {}
    _propagator().inject(headers)
    return headers


@functools.cache
def _tracer() -> Any:
    from opentelemetry import trace

    return trace.get_tracer("blackbox_mcts")


@functools.cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
