"""The paper's protocol: train, tune the rivals, generate and judge. A rerun resumes.

python benchmarks/paper/run.py DATA_FOLDER OUT_FOLDER [--data-set NAME ...] [--size small|full] [--stage NAME ...]
"""

import argparse
import json
from pathlib import Path

import entries
from contest import Contest
from sizes import SIZES
from workshop import Workshop

STUDIES = ("roll-out", "exploration", "alpha", "re-rankers", "on-gedi")
STAGES = ("table", *STUDIES)


def tuned_rivals(shop, out):
    """Each rival's most accurate settings, as the guide judges them on the contestants' own half."""
    contest = Contest(shop, "tuning", shop.own.test, (shop.guide, shop.generator))
    chosen, tried = {}, []
    for rival, options in entries.rivals(shop).items():
        named = {f"{rival}: {settings}": entry for settings, entry in options.items()}
        rows = contest.run(named, shop.size.tuning_texts)
        best = max(rows, key=lambda row: (row["accuracy"], -row["perplexity"]))["method"]
        chosen[best], tried = named[best], tried + rows
    report(tried, out / f"{shop.name}-tuning.json")
    return chosen


def table(shop, out, texts):
    competing = entries.ours(shop)
    if shop.size.rivals:
        competing |= tuned_rivals(shop, out)
    contest = judged_by_oracles(shop, "table")
    rows = contest.run(competing, texts or shop.size.texts)
    with (out / f"{shop.name}-texts.jsonl").open("w", encoding="utf-8") as file:
        for row in rows:
            key = row["method"]
            row["method"], _, row["settings"] = key.partition(": ")
            for index in range(row["texts"]):
                record, measures = contest.store.texts[key, index], contest.store.measures[key, index]
                line = {"method": row["method"], "label": record["label"], "correct": bool(measures["judge_whole"])}
                line |= {name: record["result"][name] for name in ("prompt", "text")}
                print(json.dumps(line, ensure_ascii=False), file=file)
    report(rows, out / f"{shop.name}.json")


def study(shop, out, name):
    rows = judged_by_oracles(shop, "studies").run(entries.studies(shop)[name], shop.size.study_texts)
    report(rows, out / f"{shop.name}-{name}.json")


def judged_by_oracles(shop, name):
    return Contest(shop, name, shop.oracles.test, (shop.oracle_classifier, shop.oracle_language_model))


def report(rows, file):
    file.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    print(f"\n{file}: accuracy, Self-BLEU-5, perplexity, billed tokens")
    for row in rows:
        figures = (row.get(name, "") for name in ("accuracy", "self_bleu", "perplexity", "billed_tokens"))
        print(f"{row['method']:45}", *(f"{figure:>8}" for figure in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data-set", nargs="+", choices=SIZES["small"], default=list(SIZES["small"]))
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--stage", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--texts", type=int, help="for each row of the table, in place of the size's own number")
    flags = parser.parse_args()
    out = flags.out / flags.size
    for name in flags.data_set:
        shop = Workshop(flags.data, name, SIZES[flags.size][name], out / name)
        for stage in flags.stage:
            if stage == "table":
                table(shop, out, flags.texts)
            elif shop.size.study_texts:
                study(shop, out, stage)


if __name__ == "__main__":
    main()
