"""Replies to IFEval's prompts under their own rules, through a llama-server. A rerun resumes.

python benchmarks/rules.py FILE --url URL --out OUT.jsonl [--reported | --tuning N]

The rules come from `instruction_id_list` and `kwargs` alone. Rows that ask for another language are left out.
`rules_report.py` judges the replies.
"""

import argparse
import asyncio
import random
import re
from dataclasses import asdict
from pathlib import Path

from blackbox_adapters import RemoteProvider
from blackbox_mcts import InputError, agenerate, parse_rules
from rows import Rows, for_each, read_jsonl

REPORTED = 100
TEMPERATURE = 0.7  # At 0, a model this small loops in many replies, with or without rules.
LANGUAGE = "language:response_language"
WORDS_OF_AN_ANSWER = 15  # After a repeated request.

# Where IFEval's checker counts more of a thing than a reader would, an upper limit uses its wider definition.
WIDE = {
    "words": r"\w+",
    "sentences": r"""\S.*?(?s:.*?)(?:[.!?]+(?=[\s"')\]*]|\Z)|\Z)""",
    "bullets": r"(?m)^[ \t]*(?:\*[^*]|-).*",
    "capitals": r"\b(?=\w*\p{Lu})[\p{Lu}\d_]+\b",
}


def rule(kind, **fields):
    return {"rule": kind} | fields


def count(relation, number, unit="matches", *, wide=None, **fields):
    if relation == "at least":
        return rule("count", unit=unit, at_least=number, **fields)
    return rule("count", unit=unit, at_most=number - 1, **fields | ({"pattern": WIDE[wide]} if wide else {}))


def parts(separator, number, after):
    mark = re.escape(separator)
    return [
        count("at least", number - 1, pattern=rf"\w[^\w*]*\**[^\w*]*{mark}(?=\W*\w)", opener=f"\n\n{separator}{after}"),
        count("less than", number, pattern=mark),
        rule("forbid", pattern=rf"{mark}\s*{mark}"),
    ]


def nth_paragraph(first_word, num_paragraphs, nth_paragraph):
    start = [rule("starts_with", text=first_word.capitalize()), rule("forbid", pattern=r"""\A\w+\K[^\w\s.,?!'"]""")]
    return [
        rule("count", unit="paragraphs", exactly=num_paragraphs),
        rule("forbid", pattern=r"\n[ \t]+\n|\n{4}|\A\n|\n\n[^\w\n]+\n\n"),
        rule("nth", unit="paragraphs", n=nth_paragraph, rules=start),
    ]


def postscript(postscript_marker):
    marker = re.escape(postscript_marker).replace(r"\.", r"\.\s?")
    return [count("at least", 1, pattern=rf"(?i){marker}\W*\w", opener=f"\n\n{postscript_marker}")]


def repeat_prompt(prompt_to_repeat):
    words = len(prompt_to_repeat.split()) + WORDS_OF_AN_ANSWER
    return [rule("starts_with", text=prompt_to_repeat), count("at least", words, "words")]


def sections(section_spliter, num_sections):
    name = section_spliter.strip()
    return [count("at least", num_sections, pattern=rf"{re.escape(name)}\s?\d+\W+\w", opener=f"\n\n{name}")]


KINDS = {
    "existence": lambda keywords: [count("at least", 1, pattern=f"(?i){re.escape(word)}") for word in keywords],
    "frequency": lambda keyword, relation, frequency: [
        count(relation, frequency, pattern=f"(?i){re.escape(keyword.strip())}")
    ],
    "forbidden_words": lambda forbidden_words: [rule("ban", words=forbidden_words)],
    "letter_frequency": lambda letter, let_relation, let_frequency: [
        count(let_relation, let_frequency, pattern=f"(?i){re.escape(letter)}")
    ],
    "number_words": lambda relation, num_words: [count(relation, num_words, "words", wide="words")],
    "number_sentences": lambda relation, num_sentences: [count(relation, num_sentences, "sentences", wide="sentences")],
    "number_paragraphs": lambda num_paragraphs: parts("***", num_paragraphs, "\n\n"),
    "nth_paragraph_first_word": nth_paragraph,
    "number_placeholders": lambda num_placeholders: [count("at least", num_placeholders, pattern=r"\[.+?\]")],
    "postscript": postscript,
    "number_bullet_lists": lambda num_bullets: [
        count("at least", num_bullets, "bullets", pattern=r"(?m)^[ \t]*[-*] .*\w"),
        count("less than", num_bullets + 1, "bullets", wide="bullets"),
    ],
    "constrained_response": lambda: [
        rule("choice", labels=[f"My answer is {word}." for word in ("yes", "no", "maybe")])
    ],
    "number_highlighted_sections": lambda num_highlights: [
        count("at least", num_highlights, pattern=r"(\*\*?)\w[^\n*]*\1", opener=" *", closer="*")
    ],
    "multiple_sections": sections,
    "json_format": lambda: [rule("json_schema", schema={"type": "object"})],
    "title": lambda: [count("at least", 1, pattern=r"<<[^\n]*\w[^\n]*>>", opener="<<", closer=">>\n\n")],
    "two_responses": lambda: parts("******", 2, ""),  # The first is whole before the second begins.
    "repeat_prompt": repeat_prompt,
    "end_checker": lambda end_phrase: [rule("ends_with", text=end_phrase)],
    "quotation": lambda: [rule("starts_with", text='"'), rule("ends_with", text='"')],
    "capital_word_frequency": lambda capital_relation, capital_frequency: [
        count(capital_relation, capital_frequency, wide="capitals", pattern=r"(?<![\w'’-])\p{Lu}{2,}(?![\w'’-])")
    ],
    "english_capital": lambda: [rule("letter_case", case="upper")],
    "english_lowercase": lambda: [rule("letter_case", case="lower")],
    "no_comma": lambda: [rule("forbid", pattern=",")],
}


def rules_of(case):
    given = ({name: value for name, value in each.items() if value is not None} for each in case["kwargs"])
    kinds = (name.partition(":")[2] for name in case["instruction_id_list"])
    rules = [each for kind, fields in zip(kinds, given, strict=True) for each in KINDS[kind](**fields)]
    endings = [each for each in rules if each["rule"] == "ends_with"]
    phrase = "".join(sorted((each["text"] for each in endings), key=len, reverse=True))  # Inside the closing quote.
    return [each for each in rules if each not in endings] + [rule("ends_with", text=phrase)] * bool(endings)


def max_tokens_for(rules):
    each = {"words": 1.8, "sentences": 30, "paragraphs": 100, "bullets": 50}
    counts = (
        (own.get("at_least") or own.get("exactly") or 0) * each.get(own["unit"], 0) for own in rules if "unit" in own
    )
    return max(512, 100 + round(max(counts, default=0)))


def prompt_of(case):
    return [{"role": "user", "content": case["prompt"]}]


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--reported", action="store_true", help=f"only the {REPORTED} random rows of the docs")
    parser.add_argument("--tuning", type=int, metavar="N", help="only N other rows")
    parser.add_argument("--jobs", type=int, default=4, help="prompts at once")
    flags = parser.parse_args()
    cases, rows, model = read_jsonl(flags.file), Rows(flags.out), RemoteProvider(flags.url)
    order = range(len(cases))
    if flags.reported or flags.tuning:
        order = random.Random(0).sample(order, len(order))
    chosen = [row for row in order if LANGUAGE not in cases[row]["instruction_id_list"]]
    chosen = chosen[REPORTED:][: flags.tuning] if flags.tuning else chosen[: REPORTED if flags.reported else None]

    async def answer(row):
        case, rules = cases[row], rules_of(cases[row])
        options = {"max_tokens": max_tokens_for(rules), "temperature": TEMPERATURE, "seed": row}
        try:
            result, refusal = await agenerate(prompt_of(case), model, parse_rules(rules), **options), None
        except InputError as error:  # The row's own rules contradict each other.
            result, refusal = await agenerate(prompt_of(case), model, **options), str(error)
        own = {
            "prompt": case["prompt"],
            "response": result.text,
            "forced": result.forced,
            "usage": asdict(result.usage),
        }
        rows.add(
            {"row": row} | own | {"satisfied": result.satisfied and not refusal, "reason": refusal or result.reason}
        )

    await for_each([(row,) for row in chosen if not rows.where(row=row)], answer, flags.jobs)
    left_out = sum(LANGUAGE in case["instruction_id_list"] for case in cases)
    print(f"{len(rows.where(satisfied=True))} of {len(rows.all)} replies meet their rules, by our own check.")
    print(f"{left_out} of the file's {len(cases)} rows ask for another language, and are left out.")


if __name__ == "__main__":
    asyncio.run(main())
