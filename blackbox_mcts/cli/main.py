"""The entry point: it runs a command, and turns its errors into one line and an exit status."""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from blackbox_mcts.cli.config import parse_flags
from blackbox_mcts.cli.flags import COMMANDS
from blackbox_mcts.cli.terminal import Notices, tell
from blackbox_mcts.errors import BlackboxError, InputError

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    _quiet_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A model writes any character, whatever the locale can.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    log, notices = logging.getLogger("blackbox_mcts"), Notices()
    log.addHandler(notices)
    try:
        flags = parse_flags(sys.argv[1:] if arguments is None else arguments)
        [name] = (name for name, command in COMMANDS.items() if isinstance(flags, command.flags))
        # Imported late, so that `--help` and a mistyped flag do not wait for aiohttp.
        status: int = importlib.import_module(f"blackbox_mcts.cli.{name}_command").run(flags)
        return status
    except BlackboxError as error:
        tell(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would fail too.
        return 1
    except OSError as error:
        tell(f"error: {error}; check the path, its permissions and the free space.")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        log.removeHandler(notices)


def _quiet_libraries() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
