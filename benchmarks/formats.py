"""Patterns and schemas through a top list of 5: how many texts pass an independent check, and for how many requests.

python benchmarks/formats.py URL
"""

import json
import re
import statistics
import sys

import jsonschema

from blackbox_adapters import RemoteProvider
from blackbox_mcts import JsonSchema, Regex, generate

SEEDS = 2


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TEXT, WHOLE = {"type": "string", "maxLength": 20}, {"type": "integer", "minimum": 0, "maximum": 120}
PATTERNS = {
    "date": ("The meeting is on", r"(19|20)\d\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"),
    "code": ("Your booking code is", r"[A-Z]{3}-\d{4}"),
    "colour": ("The colour of the car was", r"red|green|blue|#[0-9a-f]{6}"),
    "small JSON": ("The user as JSON:", r'\{"name": "[A-Z][a-z]{1,10}", "age": \d{1,2}\}'),
    "emoji": ("Today's weather:", "[🌧🌞⛄]"),
    "Japanese": ("In Japanese, hello is", "[ぁ-ん]{3,5}。"),
}
SCHEMAS = {
    "person": ("The user as JSON:", record(name=TEXT, age=WHOLE)),
    "enum and boolean": ("The review as JSON:", record(mood={"enum": ["good", "bad"]}, spam={"type": "boolean"})),
    "array": ("A list of fruit as JSON:", {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 3}),
    "nested": ("The order as JSON:", record(item=record(name={"type": "string"}), price={"type": "number"})),
    "formats": (
        "The event as JSON:",
        record(day={"type": "string", "format": "date"}, note={"type": ["string", "null"]}),
    ),
}


def matches(pattern, text):
    return bool(re.fullmatch(pattern, text.removeprefix(" ")))


def validates(schema, text):
    try:
        return jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).is_valid(
            json.loads(text)
        )
    except ValueError:
        return False


def main():
    print("| format | pass | requests | example |\n|---|---|---|---|")
    with RemoteProvider(sys.argv[1], top_k=5) as model:
        for cases, constraint, passes in ((PATTERNS, Regex, matches), (SCHEMAS, JsonSchema, validates)):
            for name, (prompt, spec) in cases.items():
                results = [generate(prompt, model, constraint(spec), max_tokens=32, seed=seed) for seed in range(SEEDS)]
                passed = sum(passes(spec, result.text) for result in results)
                requests = statistics.mean(result.usage.requests for result in results)
                print(
                    f"| {name} | {passed}/{SEEDS} | {requests:.0f} | `{' '.join(results[0].text.split())}` |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
