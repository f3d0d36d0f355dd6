"""The report: one HTML file that holds its data, style and script."""

import base64
import hashlib
import json
import os
from importlib.resources import files
from pathlib import Path

from blackbox_mcts.errors import InputError
from blackbox_mcts.result import Result
from blackbox_mcts.search.trace import Trace


def writable(path: str | os.PathLike[str]) -> Path:
    """Checked before the search, so that a wrong path costs nothing."""
    file = Path(path)
    if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise InputError(f"the report cannot be written to {file}; pass a file in a folder that you can write to.")
    return file


def write_report(file: Path, result: Result, trace: Trace) -> None:
    page, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    data = json.dumps(
        {"result": result.to_dict(), "along": trace.along, "rewinds": trace.rewinds(), "nodes": trace.nodes()}
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With no "<" in it, no text can end the element that holds the data.
    html = page.format(style=style, script=script, digest=digest, data=data.replace("<", "\\u003c"))
    try:
        file.write_text(html, encoding="utf-8", newline="\n")
    except OSError as error:
        failure = InputError(f"the report cannot be written to {file} ({error.strerror}); pass another place.")
        failure.partial = result
        raise failure from None
