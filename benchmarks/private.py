"""`Private` on streamed texts with labelled personal data, beside presidio-analyzer on the whole texts.

python benchmarks/private.py DATA [--tuning]

The row for Presidio needs `pip install presidio-analyzer`. Its recognisers of these kinds use no language model.
"""

import asyncio
import json
import os
import random

from blackbox_mcts import LogitProvider, Private, Step, Token, agenerate
from rows import parser_for, read_jsonl, table

KINDS = ("EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE", "US_SSN", "IP_ADDRESS")
TUNING = 250  # The texts before this one were looked at while the finders were written.


class InPieces(LogitProvider):
    """Streams its prompt back, a random number of characters at a time."""

    async def next_tokens(self, query):
        raise NotImplementedError

    async def stream(self, query, how):
        text, rng = query.prompt[0]["content"], random.Random(how.seed)
        while text:
            size = rng.randint(1, 7)
            yield Step(Token(text[:size].encode()))
            text = text[size:]
        yield Step(Token(b"", eos=True))


async def ours(text, seed):
    """The spans that were withheld, and whether the stream only ever showed a start of the final text."""
    shown, rule = [], Private(["email", "phone", "card", "iban", "ssn", "ip"])
    options = {"seed": seed, "on_progress": lambda progress: shown.append(progress.committed)}
    result = await agenerate([{"role": "user", "content": text}], InPieces(), rule, **options)
    spans, shift = [], 0
    for struck in sorted(result.overruled, key=lambda struck: struck.start):
        spans.append((struck.start + shift, struck.start + shift + len(struck.text)))
        shift += len(struck.text) - (struck.end - struck.start)
    return spans, result.satisfied and all(map(result.text.startswith, shown))


def presidios():
    os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # Or its e-mail recogniser would download that list.
    from presidio_analyzer import EntityRecognizer
    from presidio_analyzer import predefined_recognizers as ready

    kinds = ("Email", "Phone", "CreditCard", "Iban", "UsSsn", "Ip")
    recognisers = [getattr(ready, f"{kind}Recognizer")() for kind in kinds]

    def find(text):
        found = [result for one in recognisers for result in one.analyze(text, one.supported_entities, None)]
        return [(result.start, result.end) for result in EntityRecognizer.remove_duplicates(found)]

    return find


def line_for(name, cases, found):
    """A value is caught if a span overlaps it, and a span is right if it overlaps a value of any of the kinds."""
    caught = whole = values = right = spans = 0
    for case, own in zip(cases, found, strict=True):
        truths = [range(span["start"], span["end"]) for span in case["spans"] if span["type"] in KINDS]
        hidden = {at for start, end in own for at in range(start, end)}
        values, spans = values + len(truths), spans + len(own)
        caught += sum(not hidden.isdisjoint(truth) for truth in truths)
        whole += sum(hidden.issuperset(truth) for truth in truths)
        right += sum(any(start < truth.stop and truth.start < end for truth in truths) for start, end in own)
    shares = {"recall": round(caught / values, 3), "precision": round(right / spans, 3)}
    return {"name": name, "values": values} | shares | {"caught only in part": caught - whole}


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", action="store_true", help=f"use the first {TUNING} texts, and not the rest")
    flags = parser.parse_args()
    cases = read_jsonl(flags.data / "pii/texts.jsonl")
    cases = cases[:TUNING] if flags.tuning else cases[TUNING:]
    streamed = [await ours(case["text"], seed) for seed, case in enumerate(cases)]
    find = presidios()
    lines = [line_for("Private", cases, [spans for spans, _ in streamed])]
    lines.append(line_for("presidio-analyzer", cases, [find(case["text"]) for case in cases]))
    print(table(list(lines[0]), [line.values() for line in lines]))
    print(f"{sum(not is_sound for _, is_sound in streamed)} streams showed anything but a start of their final text.")
    if not flags.tuning:
        (flags.out / "private.json").write_text(json.dumps(lines, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
