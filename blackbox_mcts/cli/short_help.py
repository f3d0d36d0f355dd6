"""What a command's `--help` shows: its main flags and some examples, on one screen. `--help-all` has the rest."""

import argparse
import textwrap
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Page:
    flags: str  # Those to show besides the required ones, in this order.
    examples: tuple[str, ...]  # What follows the command's name.


PAGES = {
    "generate": Page(
        flags="--url --model --chat --ban --keywords --json-schema --private --sql --tools --label "
        "--max-tokens --max-requests --json",
        examples=(
            "'Describe the sea.' --url http://127.0.0.1:8080 --ban 'myster*'",
            "'Pack for Oslo.' --url http://127.0.0.1:8080 --json-schema list.json",
            "'The hotel room was' --label positive --max-tokens 20",
        ),
    ),
    "batch": Page(
        flags="--url --model --chat --column --template --ban --json-schema --label --jobs "
        "--max-total-requests --dry-run",
        examples=(
            "prompts.txt --out texts.jsonl --label positive",
            "reviews.csv --out summaries.jsonl --url http://127.0.0.1:8080 \\\n"
            "    --template 'Summarise: {text}' --max-words 50",
        ),
    ),
    "serve": Page(
        flags="--url --model --port --host --private --secrets-file --ban-file --rules --refusal --workers --config",
        examples=(
            "--url http://127.0.0.1:8080 --private --ban-file phrases.txt",
            "--config guard.toml --port 9000",
        ),
    ),
    "evaluate": Page(
        flags="--url --model --method --label --answer-column --template --judge --every --max-tokens",
        examples=(
            "prompts.txt --out comparison --label positive \\\n    --method 'rerank --pool 50' --method mcts",
            "sums.csv --out votes --url http://127.0.0.1:8080 --answer-column answer",
        ),
    ),
    "train": Page(
        flags="--column --label-column --model --epochs --device",
        examples=("reviews.csv --out my-guide", "tweets.tsv --out moods --column tweet --label-column mood"),
    ),
    "probe": Page(
        flags="--model --api --api-key-env --json",
        examples=("--url http://127.0.0.1:8080", "--url https://api.example.com/v1 --model NAME --api-key-env MY_KEY"),
    ),
}


class ShortHelp(argparse.Action):
    """`const` is the command's `Page`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        required = [action for action in parser._actions if action.required]
        shown = [parser._option_string_actions[flag] for flag in (*self.const.flags.split(), "--help-all")]
        formatter = argparse.HelpFormatter(parser.prog, max_help_position=28)
        formatter.add_usage(parser.usage, [], [])
        formatter.add_text(parser.description)
        formatter.start_section("main flags")
        formatter.add_arguments([*required, *shown])
        formatter.end_section()
        formatter.add_text(parser.epilog)
        examples = "\n".join(f"{parser.prog} {example}" for example in self.const.examples)
        print(f"{formatter.format_help()}\nexamples:\n{textwrap.indent(examples, '  ')}")
        parser.exit()
