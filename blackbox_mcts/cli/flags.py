"""The command line's flags. This file imports nothing heavy, so that `--help` answers at once."""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from blackbox_mcts.cli.short_help import PAGES, ShortHelp
from blackbox_mcts.constraint import ON_FAIL
from blackbox_mcts.errors import InputError

APIS = ("auto", "openai", "openai-chat", "vllm", "llamacpp", "sglang", "ollama", "tgi", "logits")
METHODS = ("mcts", "ppl-mcts", "rerank", "sample", "vote")

_STATUSES = "Exit status: 0 satisfied, 3 printed but not satisfied, 2 wrong usage, 130 interrupted, 1 other failures."
_BATCH_STATUSES = "Exit status: as for generate, over all rows; 1 also if a row failed or is still to do."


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


def build_parser() -> Parser:
    parser = Parser(prog="blackbox-mcts", description="Steer a language model that you can only reach through an API.")
    parser.epilog = "For a command's main flags and some examples: blackbox-mcts COMMAND --help"
    prints_and_exits: dict[str, Any] = {"nargs": 0, "dest": argparse.SUPPRESS}
    parser.add_argument("--version", action=_Version, help="show the version and exit", **prints_and_exits)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, needs: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        usage = f"%(prog)s {needs} [FLAGS]"
        # No abbreviations: each would be a promise that a later flag could break.
        parser.commands[name] = commands.add_parser(
            name, usage=usage, help=summary, description=summary, epilog=epilog, add_help=False, allow_abbrev=False
        )
        add = parser.commands[name].add_argument
        add("-h", "--help", action=ShortHelp, const=PAGES[name], help="show the main flags", **prints_and_exits)
        add("--help-all", action="help", dest=argparse.SUPPRESS, help="show every flag")
        add("--config", metavar="FILE.toml", help="read flags and rules from this file")
        return parser.commands[name]

    generate = command("generate", "PROMPT", "Get one reply that meets your rules.", _STATUSES)
    generate.add_argument("prompt", metavar="PROMPT", help="a question, or a text to continue; - reads stdin")
    for add in (_model, _connection, _scorers, _text, _methods, _cost):
        add(generate)
    _tools(generate)
    output = generate.add_argument_group("output").add_argument
    output("-n", type=int, default=1, help="how many different texts to find (default: 1)")
    output("--dry-run", action="store_true", help="print the expected and the largest bill; send nothing billed")
    output("--json", action="store_true", help="print one JSON object with the text, its scores and the usage")
    output("--report", metavar="FILE.html", help="write a page that shows the tree, and why this text won")

    batch = command(
        "batch", "FILE --out FILE.jsonl", "Generate for every row of a file. The same command resumes.", _BATCH_STATUSES
    )
    serve = command("serve", "[--url URL]", "Run an OpenAI-compatible server that checks a model's replies.")
    _batch(batch)
    _serving(serve)
    for add in (_model, _connection, _scorers, _text, _methods, _cost):
        add(batch)
        add(serve)
    _tools(batch)
    _grounded_arguments(serve.add_argument)
    serve.set_defaults(concurrency=256)  # One for each search.

    evaluate = command("evaluate", "FILE --out FOLDER", "Compare methods on your own prompts: quality against cost.")
    _evaluation(evaluate)
    for add in (_model, _connection, _scorers, _text, _cost):
        add(evaluate)

    _training(command("train", "FILE --out FOLDER", "Train a guide classifier on your own labelled texts."))

    probe = command("probe", "--url URL", "Find out, in a few cheap requests, what an endpoint can do.")
    _endpoint(probe.add_argument_group("model"), required=True)
    _connection(probe)
    probe.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _endpoint(group: argparse._ArgumentGroup, *, required: bool) -> None:
    add = group.add_argument
    add("--url", required=required, help="a server's base URL, with or without /v1")
    add("--model", metavar="NAME", help="the server's model or, without --url, a local one (default: GPT-2)")
    add("--api", choices=APIS, default="auto", help="the wire format (default: auto)")
    add("--top-k", type=int, metavar="K", help="the size of a top list (default: what the server allows, up to 50)")


def _model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    _endpoint(group, required=False)
    add = group.add_argument
    add("--device", help="for local models and classifiers: cuda, mps or cpu (default: the best there is)")
    add("--dtype", choices=("auto", "float32", "bfloat16", "float16", "int8"), default="auto", help="their precision")
    add(
        "--chat",
        action=argparse.BooleanOptionalAction,
        help="send the prompt as a user's message (default: for a chat model, except in serve)",
    )
    add("--system", metavar="TEXT", help="a system message; implies --chat")


def _connection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("connection").add_argument
    add("--api-key-env", metavar="VARIABLE", help="the variable that holds the key (default: BLACKBOX_MCTS_API_KEY)")
    add(
        "--concurrency",
        type=int,
        default=64,
        metavar="N",
        help="requests in flight; never changes the text (%(default)s)",
    )
    add("--requests-per-minute", type=float, metavar="N", help="space the requests evenly at this rate")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for one attempt (default: 120)")
    add("--proxy", metavar="URL", help="an HTTP proxy (default: HTTPS_PROXY or HTTP_PROXY)")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="an extra header; may repeat")
    add("--extra-body", metavar="JSON", help="extra fields for each request; null removes one of ours")


def _scorers(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("soft scorers", "They may repeat, and their scores are multiplied.").add_argument
    add("--label", action="append", default=[], help="the class to aim for, such as positive; not:LABEL avoids one")
    add("--classifier", action="append", default=[], metavar="NAME", help="a model, or a TEI or vLLM URL")
    add("--zero-shot", action="append", default=[], metavar="LABEL", help="any label, judged by an entailment model")
    add("--zero-shot-model", metavar="NAME", help="default: facebook/bart-large-mnli")
    add("--zero-shot-template", metavar="TEXT", help="default: 'This text is about {}.'")
    add("--topic", action="append", default=[], metavar="TEXT", help="stay close to this, by sentence embeddings")
    add("--topic-model", metavar="NAME", help="default: sentence-transformers/all-MiniLM-L6-v2")
    add("--reads", choices=("whole", "continuation"), default="whole", help="what a model reads (default: whole)")
    add("--scorer", action="append", default=[], metavar="FILE.py:NAME", help="your own function or Scorer")
    add("--per-sentence", action="store_true", help="each sentence must pass them; one that fails is rewound")
    add("--min-score", type=float, default=0.5, metavar="X", help="what each must reach to be satisfied (0.5)")

    add = parser.add_argument_group("judges and scorers on a server", "They are soft scorers too.").add_argument
    add("--judge-question", action="append", default=[], metavar="TEXT", help="score by a model's chance of saying yes")
    add("--judge-url", metavar="URL", help="the judge's server (default: that of the model)")
    add("--judge-model", metavar="NAME", help="the judge (default: the model itself)")
    add("--judge-price-in", type=float, metavar="X", help="default: --price-in")
    add("--judge-price-out", type=float, metavar="X", help="default: --price-out")
    add("--reranker", metavar="URL", help="score by relevance to the prompt, on a server with /rerank")
    add("--reranker-model", metavar="NAME", help="where the server needs one")
    for name in ("judge", "classifier", "reranker"):
        add(f"--{name}-key-env", metavar="VARIABLE", help=f"holds the key of the {name}'s own server (default: none)")

    add = parser.add_argument_group("hard constraints", "They may repeat.").add_argument
    add("--rules", action="append", default=[], metavar="FILE", help="counts, a start, an end and more, as JSON")
    add("--regex", action="append", default=[], metavar="PATTERN", help="the whole continuation must match")
    add(
        "--json-schema",
        action="append",
        default=[],
        metavar="FILE",
        help="the reply must be JSON that this schema accepts",
    )
    add("--keywords", action="append", default=[], metavar="A,B", help="words or phrases that must appear")
    add("--ban", action="append", default=[], metavar="A,B", help="words or phrases to keep out; apolog* is a stem")
    add("--ban-file", action="append", default=[], metavar="FILE", help="words or phrases to keep out, one a line")
    add("--forbid", action="append", default=[], metavar="PATTERN", help="a pattern that may match nowhere")
    add("--private", action="store_true", help="redact personal data and API keys")
    add("--private-kinds", action="append", default=[], metavar="A,B", help="only these, such as email,phone,card")
    add(
        "--secrets-file",
        action="append",
        default=[],
        metavar="FILE",
        help="texts to redact in any spelling, one a line",
    )
    add("--on-fail", choices=ON_FAIL, help="for bans and private data (default: rewind wording, and redact facts)")
    add("--min-words", type=int, metavar="N", help="the text has at least so many words")
    add("--max-words", type=int, metavar="N", help="a longer reply is asked for again, shorter")
    add("--min-confidence", type=float, metavar="X", help="a value, call, label or vote below it is not satisfied")
    add("--sql", metavar="FILE", help="the reply must be a query that runs on this SQLite file")
    add("--choices", metavar="A,B", help="the answer is the likeliest of these labels")
    add("--grounded", action="store_true", help="the source must entail each sentence")
    add("--grounded-model", metavar="NAME", help="default: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli")
    add("--source", metavar="FILE", help="for --grounded and a schema's x-quoted fields (default: the prompt)")


def _tools(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tools", "Their calls are checked, and never run.").add_argument
    add("--tools", metavar="FILE", help="OpenAI's list of tools, as JSON; implies --chat")
    add("--tool-choice", metavar="auto|none|required|NAME", help="whether one must be called (default: auto)")
    _grounded_arguments(add)


def _grounded_arguments(add: Callable[..., object]) -> None:
    add("--grounded-arguments", action="store_true", help="a call's arguments must come from the conversation")


def _text(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("text").add_argument
    add("--max-tokens", type=int, metavar="N", help="the longest reply (default: 2048 for a chat or a schema, else 30)")
    add("--max-thinking-tokens", type=int, metavar="N", help="for a model's thoughts, besides that (default: 2048)")
    add("--max-sentences", type=int, metavar="N", help="end after this many sentences")
    add("--stop", action="append", default=[], metavar="TEXT", help="end before this string; may repeat")
    add("--seed", type=int, help="the same seed gives the same text (default: a fresh one)")


def _methods(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("search").add_argument(
        "--method", choices=METHODS, help="default: mcts, or the method whose flags are given"
    )
    add_method_settings(parser)


def add_method_settings(parser: argparse.ArgumentParser) -> None:
    """Each flag is named after a field of the methods' settings, and is None unless given."""
    add = parser.add_argument_group("search settings").add_argument
    add("--effort", choices=("low", "medium", "high"), help="how much mcts may spend (default: medium)")
    add("--screen-words", action=argparse.BooleanOptionalAction, help="mcts scores single words too (default: yes)")
    add("--avoid-repeats", action=argparse.BooleanOptionalAction, help="where mcts steers or lengthens (default: yes)")
    add("--step", type=escaped, metavar="sentence|line|TEXT", help="mcts asks soft scorers and branches only there")
    add("--temperature", type=float, metavar="X", help="default: 1, or 0 for mcts under a schema, or 0.7 for vote")
    add("--top-p", type=float, metavar="X", help="the nucleus that samples are drawn from")
    add("--alpha", type=float, metavar="X", help="1 weighs the score alone; less also weighs the likelihood")

    add = parser.add_argument_group("ppl-mcts").add_argument
    add("--simulations", type=int, metavar="N", help="for each token (default: 50)")
    add("--wave", type=int, metavar="N", help="leaves chosen at once; 1 is the exact search (default: 16)")
    add("--c-puct", type=float, metavar="X", help="the weight of exploration (default: 3)")
    add("--rollout", type=tokens_or_end, metavar="N|end", help="tokens to sample before scoring a leaf (default: 0)")
    add("--rollout-cutoff", type=float, metavar="X", help="end a roll-out once its score is above X or below 1 - X")
    add("--repetition-penalty", type=float, metavar="X", help="the paper's is 1.2; 1 is no repetition control at all")
    add("--emit", choices=("most-visited", "best-value"), help="which child becomes the next token")
    add("--backup", choices=("mean", "max"), help="how a node's values combine (default: mean)")

    add = parser.add_argument_group("rerank").add_argument
    add("--pool", type=int, metavar="N", help="default: 50 samples, 3 beams or 10 sampled beams")
    add("--proposals", choices=("sampling", "beam", "beam-sampling"), help="default: sampling")
    add("--choice", choices=("argmax", "first-true", "sampling"), help="default: argmax")

    add = parser.add_argument_group("vote").add_argument
    add("--samples", type=int, metavar="N", help="the most to draw (default: 16)")
    add("--stop-early", action=argparse.BooleanOptionalAction, help="once an answer is safely ahead (default: yes)")
    _answer(add)


def _answer(add: Callable[..., object]) -> None:
    add("--answer", metavar="last-number|boxed|PATTERN", help="default: a schema's or choice's value, or last-number")


def _cost(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cost", "The caps are for one generation, or one call to a server.").add_argument
    add("--max-requests", type=int, metavar="N", help="a cap on requests, with retries and a judge's")
    add("--max-scorer-calls", type=int, metavar="N", help="texts given to soft scorers, or sentence by sentence")
    add("--max-seconds", type=float, metavar="X", help="once the models are loaded")
    add("--max-cost", type=float, metavar="X", help="needs both prices")
    add("--price-in", type=float, metavar="X", help="for a million prompt tokens")
    add("--price-out", type=float, metavar="X", help="for a million generated tokens")
    add("--price-cached", type=float, metavar="X", help="for a million prompt tokens that the server had kept")
    add("--cache", metavar="FILE", help="keep the model's replies in this SQLite file")


def _columns(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add("--column", default="prompt", help="the column of prompts (default: prompt)")
    add("--template", metavar="TEXT", help="a prompt made from the columns, as in 'Summarise: {text}'")
    for name in ("label", "keywords", "regex", "ban", "forbid", "choices"):
        add(f"--{name}-column", metavar="COLUMN", help=f"each row's own --{name}")
    add("--rules-column", metavar="COLUMN", help="each row's own rules, as JSON")
    add("--json-schema-column", "--schema-column", metavar="COLUMN", help="each row's own schema, as JSON")
    add("--source-column", metavar="COLUMN", help="each row's own source text, for --grounded or a schema")


def _batch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="one prompt a line, or CSV, TSV or JSONL")
    add("--out", required=True, metavar="FILE.jsonl", help="a JSON object a row, written as each finishes")
    _columns(parser)
    add("--jobs", type=int, default=16, metavar="ROWS", help="rows at once, in each worker (default: 16)")
    add("--max-total-cost", type=float, metavar="X", help="a cap for the whole run, across resumes; needs both prices")
    add("--max-total-requests", type=int, metavar="N", help="a cap on the whole run's requests, across resumes")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help="share the rows among Ray actors (default: local)")
    add("--workers", type=int, metavar="N", help="Ray actors (default: one a GPU, or one a node, and at least 2)")
    add("-n", type=int, default=1, help="how many different texts to find for each row (default: 1)")
    add("--dry-run", action="store_true", help="print the expected and the largest bill of the whole file")
    add("--json", action="store_true", help="print the closing summary as a JSON object")


def _serving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=8000, metavar="N", help="the port; 0 takes any free one (default: 8000)")
    add(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="where to listen; any but loopback needs a key (default: 127.0.0.1)",
    )
    add("--server-key-env", metavar="VARIABLE", help="holds the callers' key (default: BLACKBOX_MCTS_SERVER_KEY)")
    add("--jobs", type=int, default=256, metavar="N", help="searches at once (default: 256)")
    add("--allowed-hosts", action="append", default=[], metavar="A,B", help="other names to answer to without a key")
    add("--queue", type=int, default=64, metavar="N", help="callers that may wait; the next gets 429 (default: 64)")
    add("--token-limit", type=int, metavar="N", help="the most max_tokens a caller may ask for (default: 8192)")
    add("--n-limit", type=int, default=8, metavar="N", help="the most texts that a caller may ask for (default: 8)")
    add("--refusal", metavar="TEXT", help="a fixed reply, sent where the server's rules withhold one")
    add("--log-text", action="store_true", help="add each call's prompt and reply to its log line")
    add("--workers", type=int, default=1, metavar="N", help="processes, each with its own --jobs and --queue (1)")


def _evaluation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompts", metavar="FILE", help="one prompt a line, or CSV, TSV or JSONL")
    add("--out", required=True, metavar="FOLDER", help="for the texts, the table and the plot; a rerun resumes")
    _columns(parser)
    add(
        "--method",
        action="append",
        default=[],
        metavar="'NAME [FLAGS]'",
        help="such as 'mcts --effort low', or once, retry or best-of; may repeat, and the first is the baseline",
    )
    add("--every", type=int, default=1, metavar="N", help="use every Nth prompt; a later run may fill in the rest")
    add("--jobs", type=int, default=1, metavar="N", help="prompts at once; seconds mean most at 1 (default: 1)")
    add = parser.add_argument_group("measures").add_argument
    add("--answer-column", metavar="COLUMN", help="the right answers: measure accuracy, beside the three baselines")
    _answer(add)
    add("--judge", metavar="NAME", help="an entailment model or a classifier (default: bart-large-mnli), or none")
    add("--judge-labels", metavar="A,B", help="the labels that it chooses from (default: the guide's)")
    add("--judge-template", default="The sentiment of this text is {}.", metavar="TEXT", help="default: %(default)s")
    add("--perplexity-model", metavar="NAME", help="default: SmolLM2-135M-Instruct; or none")


def _training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV or JSONL")
    add("--out", required=True, metavar="FOLDER", help="a new folder for the model; pass it to --classifier")
    add("--column", default="text", help="the column of texts (default: text)")
    add("--label-column", default="label", metavar="COLUMN", help="default: label")
    add("--model", default="distilbert/distilbert-base-uncased", metavar="NAME", help="default: %(default)s")
    add("--epochs", type=int, default=2, metavar="N", help="default: 2")
    add("--batch-size", type=int, default=32, metavar="N", help="default: 32")
    add("--learning-rate", type=float, default=5e-5, metavar="X", help="default: 5e-5")
    add("--max-tokens", type=int, default=128, metavar="N", help="how much of a text to learn from (default: 128)")
    add("--seed", type=int, default=0, help="default: 0")
    add("--device", help="cuda, mps or cpu (default: the best there is)")
    add("--json", action="store_true", help="print one JSON object")


def tokens_or_end(text: str) -> int | str:
    return text if text == "end" else int(text)


def escaped(text: str) -> str:
    """A shell makes a real newline awkward to type."""
    return text.replace("\\n", "\n")
