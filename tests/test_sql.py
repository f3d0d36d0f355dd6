"""`Sql` on a real SQLite file, and on a real PostgreSQL."""

import contextlib
import functools
import runpy
import sqlite3
import sys

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

import real_servers
from blackbox_mcts import Candidate, InputError, Sql, Vote, generate
from fakes import Listens, Says, chat, each_endpoint, each_method
from guarded import Dictated, ask
from pages import ROOT
from processes import serving

TABLES = """
CREATE TABLE singer (singer_id INTEGER PRIMARY KEY, name TEXT, country TEXT, first_hit_year INTEGER);
CREATE TABLE concert (concert_id INTEGER PRIMARY KEY, singer_id INTEGER REFERENCES singer, city TEXT);
INSERT INTO singer VALUES (1, 'Ann', 'France', 1999), (2, 'Bo', 'Peru', 2004);
INSERT INTO concert VALUES (1, 1, 'Oslo');
"""
ENDLESS = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT {} FROM c"
GOOD = [
    "SELECT name FROM singer WHERE country = 'a; -- b' ORDER BY 1;",
    'SELECT "name", count(*) AS n FROM singer s JOIN concert c USING (singer_id) GROUP BY 1 HAVING n > 0',
    'SELECT name FROM singer WHERE country = "France" OR country IN ("Peru", "New Zealand")',
    "SELECT total FROM (SELECT count(*) AS total FROM concert WHERE city LIKE 'O%') WHERE total > 0",
    "WITH a AS (SELECT x FROM b WHERE x > 0), b(x) AS (VALUES (1)) SELECT x FROM a",
    "SELECT (SELECT count(*) FROM concert c WHERE c.singer_id = s.singer_id LIMIT 1), rowid FROM main.singer AS s",
    "SELECT value, rank() OVER w FROM json_each('[1]') WHERE key IS NOT NULL WINDOW w AS (ORDER BY key)",
    "SELECT body FROM notes WHERE notes MATCH 'hello'",
    f"{ENDLESS.format('x')} LIMIT 3",
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("a #folder?") / "music.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"{TABLES}; CREATE VIRTUAL TABLE notes USING fts5(body);")
    return path


@pytest.fixture(scope="module")
def sql(file):
    return Sql(file)


def rows_of(file, query):
    with contextlib.closing(sqlite3.connect(file)) as connection:
        return connection.execute(query).fetchall()


@given(st.sampled_from(GOOD), st.integers(1, 7))
def test_a_query_that_runs_comes_back_unchanged_from_one_request(sql, query, size):
    model = Says(tuple(query[at : at + size] for at in range(0, len(query), size)))
    result = generate(chat(), model, sql)
    assert (result.satisfied, result.text, result.value, len(model.requests)) == (True, query, query, 1)


@pytest.mark.parametrize(
    "reply",
    [
        "Sure, here's the query:\n\n```sql\n{}\n```\n\nIt's simple. Or:\n```sql\nSELECT 2\n```",
        "```\n-- The names\n{}```",
        "Select the names with this:\n{}\n\nThis lists them; I hope it's right.",
        "{}\nThis query lists them.",
        "You can use `{}` for that.",
        "SQL: {}",
    ],
)
def test_the_query_is_found_in_a_reply(sql, reply):
    query = "SELECT name\nFROM singer"
    result = generate(chat(), Says(reply.format(query)), sql)
    assert (result.satisfied, result.text, result.value) == (True, reply.format(query), query)


@pytest.mark.parametrize(
    ("so_far", "name"),
    [
        ("SELECT name FROM bands WHERE ", "bands"),
        ("SELECT salary FROM singer WHERE ", "salary"),
        ('SELECT "salary" FROM singer;', '"salary"'),
        ('SELECT name FROM singer WHERE "salary" > 3 AND ', '"salary"'),
        ('SELECT name FROM singer WHERE name = "stage_title";', '"stage_title"'),
        ("SELECT city FROM concert UNION SELECT name FROM singer AS s WHERE s.pay > 1 AND ", "s.pay"),
        ("SELECT name FROM singer WHERE 1 ORDER ORDER;", "ORDER"),
    ],
)
def test_a_wrong_name_is_a_violation_at_its_own_place_before_the_reply_ends(sql, so_far, name):
    found = sql.violation(Candidate(so_far, finished=False))
    assert so_far[found.start : found.end] == name


def test_of_two_uses_of_a_name_the_wrong_one_is_blamed(sql):
    query = "SELECT city FROM concert UNION SELECT city FROM singer"
    assert sql.violation(Candidate(query)).start == query.rindex("city")


@each_endpoint
@pytest.mark.parametrize(
    ("said", "rows"),
    [
        ("SELECT name FROM singer WHERE city = 'Oslo'", [("Ann",)]),
        ("SELECT name FROM singer WHERE concert_id IS NULL", [("Bo",)]),
        ("SELECT c.name FROM singer s JOIN concert c ON s.singer_id = c.singer_id", [("Ann",)]),
        ("SELECT max(hit_year) FROM singers", [(2004,)]),
        ("SELECT count(city) FROM singer", [(1,)]),
    ],
)
def test_what_the_schema_shows_was_meant_is_corrected_for_no_request(file, sql, endpoint, said, rows):
    result = generate(chat(), model := Says(said, **endpoint), sql)
    assert (result.satisfied, rows_of(file, result.value), len(model.requests)) == (True, rows, 1)
    assert result.forced and "no such" in result.overruled[0].reason


@each_method
def test_every_method_finds_the_query_that_runs(sql, method):
    model = Says({"SELECT salary FROM singer": 0.6, "SELECT name FROM singer": 0.4})
    result = generate(chat(), model, sql, method=method, seed=0)
    assert (result.satisfied, result.value) == (True, "SELECT name FROM singer")


def test_the_schemas_names_are_offered_but_not_for_what_the_user_asked_for(sql):
    assert generate(chat("List them."), Says("SELECT * FROM bands"), sql).value == "SELECT * FROM singer"
    result = generate(chat("What is each one's salary?"), model := Says("SELECT salary FROM singer"), sql)
    assert (result.satisfied, result.value, len(model.requests)) == (False, None, 2)
    assert result.reason == "sql: no such column: salary"


@each_endpoint
def test_the_model_is_told_what_is_wrong(sql, endpoint):
    model = Listens("DELETE FROM singer", "does more than read", "SELECT 1", **endpoint)
    assert generate(chat(), model, sql).value == "SELECT 1"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("DROP TABLE singer", "more than read"),
        ("drop table singer", "more than read"),
        ("WITH x AS (SELECT 1) DELETE FROM singer", "more than read"),
        ("ATTACH 'other.db' AS other", "more than read"),
        ("VACUUM INTO 'other.db'", "more than read"),
        ("PRAGMA user_version = 3", "more than read"),
        ("SELECT load_extension('x')", "not authorized"),
        ("SELECT 1; DROP TABLE singer", "second statement"),
        ("```sql\nSELECT 1; /* and */ SELECT 2\n```", "second statement"),
        ("```sql\nSELECT 1\n```\nThen:\n```sql\ndelete from singer\n```", "second statement"),
        (ENDLESS.format("x"), "has not ended"),
        (ENDLESS.format("count(*)"), "has not ended"),
        ("SELECT length(zeroblob(900000000))", "too big"),
        ("SELECT name FROM singer WHERE singer_id = ?", "placeholder"),
        ("I cannot say.", "no SQL query"),
    ],
)
def test_it_never_changes_the_database_or_hangs(file, monkeypatch, reply, cause):
    monkeypatch.chdir(file.parent)
    before, sql = file.read_bytes(), Sql(file, max_seconds=0.1)
    assert cause in sql.violation(Candidate(reply)).reason
    assert not generate(chat(), Says(reply), sql).satisfied
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])


def test_a_cut_query_is_not_satisfied_and_cut_words_after_it_are_no_fault(sql):
    assert not generate(chat(), Says("SELECT name FROM singer WHERE singer_id = 1"), sql, max_tokens=4).satisfied
    assert generate(chat(), Says("SELECT name FROM singer; It lists all of them."), sql, max_tokens=7).satisfied


def test_a_vote_counts_queries_with_the_same_rows_as_one_answer(sql):
    same = [f"SELECT {counted} FROM singer" for counted in ("count(*)", "count(name)", "max(singer_id) * 1.0")]
    model = Says(dict.fromkeys(same, 0.22) | {"SELECT 7": 0.34})
    options = {"method": Vote(samples=60, stop_early=False, temperature=1, top_p=1), "seed": 0}
    result = generate(chat(), model, sql, **options)
    assert (result.value in same, list(result.probabilities)) == (True, [result.value, "SELECT 7"])
    assert not generate(chat(), model, sql, min_confidence=0.9, **options).satisfied


def test_a_function_may_open_sqlite_too(file):
    sql = Sql(lambda: sqlite3.connect(file))
    assert generate(chat(), Says("SELECT name FROM singers"), sql).value == "SELECT name FROM singer"
    assert sql.violation(Candidate("WITH x AS (SELECT 1) DELETE FROM singer"))
    with contextlib.closing(sqlite3.connect(file)) as shared:
        for given_instead in (shared, lambda: shared):
            with pytest.raises(InputError, match=r"opens? a"):
                Sql(given_instead)
        assert shared.execute("SELECT count(*) FROM singer").fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("missing", "is no file"), ("text", "not a database"), ("empty", "no tables"), ("held", "locked")],
)
def test_a_bad_database_is_exit_2_before_any_request(cli, tmp_path, monkeypatch, kind, cause):
    monkeypatch.setattr("blackbox_mcts.constraints.sql.sqlite._SECONDS_FOR_A_LOCK", 0)
    (tmp_path / "text").write_text("name,age\n" * 50)
    (tmp_path / "empty").touch()
    with contextlib.closing(sqlite3.connect(tmp_path / "held")) as other, Dictated() as model:
        other.executescript(f"{TABLES}; BEGIN EXCLUSIVE;")
        before = set(tmp_path.iterdir())
        outcome = cli("generate", "Who?", *model.flags, "--sql", tmp_path / kind)
        assert (outcome.status, cause in outcome.err, model.requests, set(tmp_path.iterdir())) == (2, True, 0, before)


def test_the_flag_and_only_the_operator_names_a_database(cli, file):
    with Dictated() as model:
        outcome = cli("generate", model.will_say("SELECT name FROM singers"), *model.flags, "--sql", file, "--json")
        assert (outcome.status, outcome.json["value"]) == (0, "SELECT name FROM singer")
        with serving(*model.flags, "--sql", file) as url:
            assert ask(url, model.will_say("SELECT 1")).choice["value"] == "SELECT 1"
            dropping = ask(url, model.will_say("DROP TABLE singer"))
            assert (dropping.choice["finish_reason"], "DROP" in dropping.raw) == ("content_filter", False)
            for fields in ({"sql": str(file)}, {"rules": [{"rule": "sql", "database": str(file)}]}):
                assert ask(url, "Who?", **fields).status == 400


@pytest.fixture(scope="module")
def postgres():
    with real_servers.postgres() as address:
        with psycopg.connect(**address) as connection:
            connection.execute(f"{TABLES}; CREATE SEQUENCE tickets")
        yield functools.partial(psycopg.connect, **address)


@pytest.mark.slow
@pytest.mark.parametrize("autocommit", [False, True])
def test_postgresql_is_only_asked_for_a_plan(postgres, autocommit):
    sql = Sql(functools.partial(postgres, autocommit=autocommit), max_seconds=0.3)
    for query in ("SELECT string_agg(name, '; ') FROM singer WHERE name ILIKE 'a%';", "SELECT pg_sleep(600)"):
        assert generate(chat(), Says(query), sql).value == query
    model = Says({"SELECT name, salary FROM singer": 0.7, "SELECT name, country FROM singer": 0.3})
    mended = generate(chat(), model, sql)
    assert (mended.value, mended.overruled[0].start) == ("SELECT name, country FROM singer", len("SELECT name, "))
    for query in (
        "WITH gone AS (DELETE FROM concert RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copied FROM singer",
        "SELECT * FROM singer FOR UPDATE",
        "SELECT $$'$$; COMMIT; DROP TABLE concert; --'",
        "SELECT E'\\''; COMMIT; DROP TABLE concert; --'",
    ):
        assert sql.violation(Candidate(query)), query
    sql.violation(Candidate("SELECT nextval('tickets')"))
    with postgres() as other:
        assert other.execute("SELECT city, is_called FROM concert, tickets").fetchall() == [("Oslo", False)]
        other.execute("LOCK TABLE singer")
        assert "timeout" in sql.violation(Candidate("SELECT name FROM singer")).reason


@pytest.mark.skipif(sys.platform != "linux", reason="the example's limits are those of Linux")
@pytest.mark.parametrize("body", ["return n +", "return 1 // 0", "return n", "while n: n += 1", "return [0] * 2**40"])
def test_the_example_for_code_names_the_failing_line(body):
    example = runpy.run_path(str(ROOT / "examples/tested_function.py"))["passing"].__globals__
    example["SECONDS"] = 1
    start = "Here:\n```python\ndef double(n):\n    print('{')\n    "
    model = Says({f"{start}{body}\n```": 0.9, f"{start}twice = 2 * n; return twice\n```": 0.1})
    result = generate(chat(), model, example["passing"](["assert double(2) == 4"]), temperature=0)
    assert (result.satisfied, result.overruled[0].text.strip()) == (True, body)
