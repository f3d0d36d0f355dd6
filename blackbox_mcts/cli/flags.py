"""Each command's flags, and their parser. This file imports nothing heavy, so that `--help` answers at once."""

import argparse
import functools
from collections.abc import Collection
from typing import Any, NamedTuple, NoReturn

from blackbox_mcts.cli.flag_groups import (
    AnswerFlags,
    ArgumentFlags,
    CommandFlags,
    MethodFlags,
    RowFlags,
    ServerFlags,
    SteeringFlags,
    ToolFlags,
)
from blackbox_mcts.cli.flag_records import REQUIRED, add_flags, flag, record, switch
from blackbox_mcts.cli.short_help import PAGES, ShortHelp
from blackbox_mcts.errors import InputError


@record()
class GenerateFlags(SteeringFlags, MethodFlags, ToolFlags):
    prompt: str = flag(REQUIRED, "PROMPT", "a question, or a text to continue; - reads stdin", is_positional=True)
    n: int = flag(1, "N", "how many different texts to find (default: 1)")
    dry_run: bool = switch("print the expected and the largest bill; send nothing billed")
    json: bool = switch("print one JSON object with the text, its scores and the usage")
    report: str | None = flag(None, "FILE.html", "write a page that shows the tree, and why this text won")


@record()
class BatchFlags(RowFlags, MethodFlags, ToolFlags):
    file: str = flag(REQUIRED, "FILE", "one prompt a line, or CSV, TSV or JSONL", is_positional=True)
    out: str = flag(REQUIRED, "FILE.jsonl", "a JSON object a row, written as each finishes")
    jobs: int = flag(16, "ROWS", "rows at once, in each worker (default: 16)")
    max_total_cost: float | None = flag(None, "X", "a cap for the whole run, across resumes; needs both prices")
    max_total_requests: int | None = flag(None, "N", "a cap on the whole run's requests, across resumes")
    ray: str | None = flag(None, "ADDRESS", "share the rows among Ray actors (default: local)", bare_value="local")
    workers: int | None = flag(None, "N", "Ray actors (default: one a GPU, or one a node, and at least 2)")
    n: int = flag(1, "N", "how many different texts to find for each row (default: 1)")
    dry_run: bool = switch("print the expected and the largest bill of the whole file")
    json: bool = switch("print the closing summary as a JSON object")


@record()
class ServeFlags(SteeringFlags, MethodFlags, ArgumentFlags):
    port: int = flag(8000, "N", "the port; 0 takes any free one (default: 8000)")
    host: str = flag("127.0.0.1", "ADDRESS", "where to listen; any but loopback needs a key (default: 127.0.0.1)")
    server_key_env: str | None = flag(None, "VARIABLE", "holds the callers' key (default: BLACKBOX_MCTS_SERVER_KEY)")
    jobs: int = flag(256, "N", "searches at once (default: 256)")
    concurrency: int = flag(256, "N", "requests in flight; never changes the text (256)")  # One for each search.
    allowed_hosts: list[str] = flag([], "A,B", "other names to answer to without a key")
    queue: int = flag(64, "N", "callers that may wait; the next gets 429 (default: 64)")
    token_limit: int | None = flag(None, "N", "the most max_tokens a caller may ask for (default: 8192)")
    n_limit: int = flag(8, "N", "the most texts that a caller may ask for (default: 8)")
    refusal: str | None = flag(None, "TEXT", "a fixed reply, sent where the server's rules withhold one")
    log_text: bool = switch("add each call's prompt and reply to its log line")
    workers: int = flag(1, "N", "processes, each with its own --jobs and --queue (1)")


@record("measures")
class MeasureFlags:
    answer_column: str | None = flag(None, "COLUMN", "the right answers: measure accuracy, beside the three baselines")
    judge: str | None = flag(None, "NAME", "an entailment model or a classifier (default: bart-large-mnli), or none")
    judge_labels: str | None = flag(None, "A,B", "the labels that it chooses from (default: the guide's)")
    judge_template: str = flag(
        "The sentiment of this text is {}.", "TEXT", "default: The sentiment of this text is {}."
    )
    perplexity_model: str | None = flag(None, "NAME", "default: SmolLM2-135M-Instruct; or none")


@record()
class EvaluateFlags(MeasureFlags, AnswerFlags, RowFlags):
    prompts: str = flag(REQUIRED, "FILE", "one prompt a line, or CSV, TSV or JSONL", is_positional=True)
    out: str = flag(REQUIRED, "FOLDER", "for the texts, the table and the plot; a rerun resumes")
    method: list[str] = flag(
        [],
        "'NAME [FLAGS]'",
        "such as 'mcts --effort low', or once, retry or best-of; may repeat, and the first is the baseline",
    )
    every: int = flag(1, "N", "use every Nth prompt; a later run may fill in the rest")
    jobs: int = flag(1, "N", "prompts at once; seconds mean most at 1 (default: 1)")


@record()
class TrainFlags(CommandFlags):
    file: str = flag(REQUIRED, "FILE", "CSV, TSV or JSONL", is_positional=True)
    out: str = flag(REQUIRED, "FOLDER", "a new folder for the model; pass it to --classifier")
    column: str = flag("text", "COLUMN", "the column of texts (default: text)")
    label_column: str = flag("label", "COLUMN", "default: label")
    model: str = flag("distilbert/distilbert-base-uncased", "NAME", "default: distilbert/distilbert-base-uncased")
    epochs: int = flag(2, "N", "default: 2")
    batch_size: int = flag(32, "N", "default: 32")
    learning_rate: float = flag(5e-5, "X", "default: 5e-5")
    max_tokens: int = flag(128, "N", "how much of a text to learn from (default: 128)")
    seed: int = flag(0, "SEED", "default: 0")
    device: str | None = flag(None, "DEVICE", "cuda, mps or cpu (default: the best there is)")
    json: bool = switch("print one JSON object")


@record()
class ProbeFlags(ServerFlags, CommandFlags):
    url: str = flag(REQUIRED, "URL", "a server's base URL, with or without /v1")
    json: bool = switch("print one JSON object")


class Command(NamedTuple):
    flags: type[CommandFlags]
    needs: str
    summary: str
    epilog: str | None = None


COMMANDS = {
    "generate": Command(
        GenerateFlags,
        "PROMPT",
        "Get one reply that meets your rules.",
        "Exit status: 0 satisfied, 3 printed but not satisfied, 2 wrong usage, 130 interrupted, 1 other failures.",
    ),
    "batch": Command(
        BatchFlags,
        "FILE --out FILE.jsonl",
        "Generate for every row of a file. The same command resumes.",
        "Exit status: as for generate, over all rows; 1 also if a row failed or is still to do.",
    ),
    "serve": Command(ServeFlags, "[--url URL]", "Run an OpenAI-compatible server that checks a model's replies."),
    "evaluate": Command(
        EvaluateFlags, "FILE --out FOLDER", "Compare methods on your own prompts: quality against cost."
    ),
    "train": Command(TrainFlags, "FILE --out FOLDER", "Train a guide classifier on your own labelled texts."),
    "probe": Command(ProbeFlags, "--url URL", "Find out, in a few cheap requests, what an endpoint can do."),
}


class Parser(argparse.ArgumentParser):
    @functools.cached_property
    def commands(self) -> dict[str, argparse.ArgumentParser]:
        return {}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # Too slow for every other command to wait for.

        try:
            print(parser.prog, metadata.version("blackbox-mcts"))
        except metadata.PackageNotFoundError:
            raise InputError("this copy is not installed, so it has no version; run pip install . in it.") from None
        parser.exit()


def build_parser(already_given: Collection[str] = ()) -> Parser:
    """`already_given` names the flags of a config file, which need not be typed."""
    parser = Parser(prog="blackbox-mcts", description="Steer a language model that you can only reach through an API.")
    parser.epilog = "For a command's main flags and some examples: blackbox-mcts COMMAND --help"
    prints_and_exits: dict[str, Any] = {"nargs": 0, "dest": argparse.SUPPRESS}
    parser.add_argument("--version", action=_Version, help="show the version and exit", **prints_and_exits)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (flags, needs, summary, epilog) in COMMANDS.items():
        usage = f"%(prog)s {needs} [FLAGS]"
        # No abbreviations: each would be a promise that a later flag could break.
        parser.commands[name] = commands.add_parser(
            name, usage=usage, help=summary, description=summary, epilog=epilog, add_help=False, allow_abbrev=False
        )
        add = parser.commands[name].add_argument
        add("-h", "--help", action=ShortHelp, const=PAGES[name], help="show the main flags", **prints_and_exits)
        add("--help-all", action="help", dest=argparse.SUPPRESS, help="show every flag")
        add_flags(parser.commands[name], flags, already_given=already_given)
    return parser
