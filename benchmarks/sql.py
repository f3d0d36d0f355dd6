"""`Sql` on Spider, beside the ways to get a query that runs without it. A rerun resumes.

python benchmarks/sql.py DATA --url URL --recordings FOLDER [--tuning N] [--methods "A;B"]

Five databases are for tuning, and the first 100 questions on the others are reported. All get the same prompt and the
same first reply, and a rival gets four more requests. A query is right if it gives the gold query's rows: in the same
order if that has an ORDER BY, and with its columns in any order.
"""

import asyncio
import contextlib
import re
import sqlite3
import time
from collections import Counter
from statistics import mean

from blackbox_mcts import Budget, Redraft, Sql, Violation, Vote, agenerate, checker
from blackbox_mcts.constraints.sql.finding import find_query
from rows import Rows, parser_for, provider_for, read_jsonl, run_missing, table

FOR_TUNING = ("concert_singer", "pets_1", "employee_hire_evaluation", "dog_kennels", "tvshow")
REPORTED = 100
REQUESTS = 5
MAX_TOKENS = 160
REQUEST = (
    "SQLite tables:\n{schema}\n\nWrite one SQL query that answers the question. Reply with the query only.\n"
    "Question: {question}"
)
METHODS = ("ask once", "ask again", "resample", "checker", "Sql", "Sql, vote")


def questions(data, tuning):
    """By database, so that the server has the schema in its cache."""
    rows = [row for row in read_jsonl(data / "spider/dev.jsonl") if (row["db"] in FOR_TUNING) == bool(tuning)]
    chosen = sorted(rows[: tuning or REPORTED], key=lambda row: row["db"])
    return {row["id"]: row | {"file": data / f"spider/databases/{row['db']}.sqlite"} for row in chosen}


def connected(case):
    return contextlib.closing(sqlite3.connect(f"{case['file'].resolve().as_uri()}?mode=ro", uri=True))


def prompt_of(case):
    with connected(case) as connection:
        names = "SELECT group_concat(name, ', ') FROM pragma_table_info(tables.name)"
        tables = connection.execute(f"SELECT name, ({names}) FROM sqlite_master AS tables WHERE type = 'table'")
        schema = "\n".join(f"{name}({columns})" for name, columns in tables)
    return [{"role": "user", "content": REQUEST.format(schema=schema, question=case["question"])}]


def outcome_of(query, case):
    """Its rows, or SQLite's error."""
    deadline = time.monotonic() + 10
    with connected(case) as connection:
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        try:
            return connection.execute(query).fetchall() if query else "there is no query"
        except sqlite3.Error as error:
            return str(error)


def is_right(query, case):
    if isinstance(rows := outcome_of(query, case), str):
        return False
    ours, gold = (
        [tuple(sorted(f"{value:.9g}" if isinstance(value, float) else str(value) for value in row)) for row in given]
        for given in (rows, outcome_of(case["sql"], case))
    )
    return ours == gold if "order by" in case["sql"].lower() else Counter(ours) == Counter(gold)


def query_in(text):
    found = find_query(text, finished=True)
    return found and found.query


async def retried(model, case, method):
    prompt, results = prompt_of(case), []
    for attempt in range(1 if method == "ask once" else REQUESTS):
        temperature = 0.7 if attempt and method == "resample" else 0
        results.append(await agenerate(prompt, model, temperature=temperature, max_tokens=MAX_TOKENS, seed=attempt))
        text = results[-1].text
        if not isinstance(error := outcome_of(query_in(text), case), str):
            break
        if method == "ask again":
            told = {"role": "user", "content": f"That fails: {error}. Reply with the corrected query only."}
            prompt = [*prompt_of(case), {"role": "assistant", "content": text}, told]
        if method == "ask again" and attempt and text == results[-2].text:  # The next would be the same again.
            break
    return query_in(text), results


def error_at_its_name(case):
    """What a user would write without `Sql`. The search then forks at or before that name, best first."""

    def runs(text):
        if not isinstance(error := outcome_of(query_in(text), case), str):
            return None
        name = re.search(r'(?:column|table|name|function): (\S+)|near "(.+?)"', error)
        start = max(0, text.find(name[1] or name[2])) if name else 0
        return Violation(start, reason=error, repair=Redraft())

    return checker(runs, after="reply")


async def run(rows, model, method, case):
    options = {"max_tokens": MAX_TOKENS, "seed": case["id"]}
    if method == "checker":
        options |= {"temperature": 0, "budget": Budget(max_requests=REQUESTS)}
        results = [await agenerate(prompt_of(case), model, error_at_its_name(case), **options)]
        query = query_in(results[0].text)
    elif method.startswith("Sql"):
        options["method"] = Vote(samples=8) if "vote" in method else None
        results = [await agenerate(prompt_of(case), model, Sql(case["file"]), **options)]
        query = results[0].value if results[0].satisfied else None
    else:
        query, results = await retried(model, case, method)
    last = results[-1]
    shares = last.probabilities or last.confidence or {}
    rows.add(
        {"row": case["id"], "method": method, "text": last.text, "query": query, "reason": last.reason}
        | {"runs": not isinstance(outcome_of(query, case), str), "right": is_right(query, case)}
        | {"confidence": max(shares.values(), default=None), "struck": [struck.text for struck in last.overruled]}
        | {cost: sum(getattr(result.usage, cost) for result in results) for cost in ("requests", "billed_tokens")}
    )


def chance_of_ranking(rows):
    """That a right query has a higher confidence than a wrong one: the area under the ROC curve."""
    right, wrong = ([row["confidence"] for row in rows if row["right"] is truth] for truth in (True, False))
    if None in (*right, *wrong) or not right or not wrong:
        return ""
    return f"{mean((one > other) + (one == other) / 2 for one in right for other in wrong):.2f}"


def summary(rows, chosen, method):
    done = [row for row in rows.where(method=method) if row["row"] in chosen]
    running = [row for row in done if row["runs"]]
    made = [row for row in running if rows.where(row=row["row"], method="ask once", runs=False)]
    counts = len(running), sum(row["right"] for row in done), len(made), sum(not row["right"] for row in made)
    costs = [f"{mean(row[cost] for row in done):.1f}" for cost in ("requests", "billed_tokens")]
    return [method, *counts, *costs, chance_of_ranking(running), chance_of_ranking(made)]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N questions on the databases for tuning")
    parser.add_argument("--methods", default=";".join(METHODS), help="default: %(default)s")
    flags = parser.parse_args()
    rows = Rows(flags.out / ("sql-tuning.jsonl" if flags.tuning else "sql.jsonl"))
    model, chosen = provider_for(flags), questions(flags.data, flags.tuning)
    await run_missing(rows, model, chosen, run, flags)
    columns = [
        "",
        "run",
        "right",
        "made to run",
        "of those, wrong",
        "requests",
        "billed tokens",
        "AUC",
        "AUC, made to run",
    ]
    print(table(columns, [summary(rows, chosen, method) for method in METHODS if rows.where(method=method)]))


if __name__ == "__main__":
    asyncio.run(main())
