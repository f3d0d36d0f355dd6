import pytest

from blackbox_mcts.cli.config import parse_flags
from guarded import Dictated, ask
from processes import serving


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "guard.toml").write_text(text, encoding=encoding)
        return f"--config={tmp_path / 'guard.toml'}"

    return write


def test_a_file_gives_what_its_flags_would(config, tmp_path):
    file = config(
        'prompt = "Hi"\nMax_Tokens = 9\ntemperature = 0\nban = ["a", "b"]\nforbid = "x+"\nchat = true\nn = 2\n'
        'choices = ["yes", "no"]\nban-file = "list.txt"\navoid-repeats = false\nextra-body = {top_k = 3}\n',
        "utf-8-sig",
    )
    flags = [
        "Hi",
        "--max-tokens=9",
        "--temperature=0",
        "--ban=a",
        "--ban=b",
        "--forbid=x+",
        "--chat",
        "-n",
        "2",
        "--choices=yes,no",
    ]
    flags += [f"--ban-file={tmp_path / 'list.txt'}", "--no-avoid-repeats", '--extra-body={"top_k": 3}']
    assert vars(parse_flags(["generate", file])) | {"config": None} == vars(parse_flags(["generate", *flags]))


def test_a_flag_overrides_its_key_even_with_the_default(config):
    flags = parse_flags(
        ["serve", "--port=8000", config('port = 1\nban = ["a"]\nqueue = 2\nconcurrency = 3'), "--ban=b"]
    )
    assert (flags.port, flags.ban, flags.queue, flags.concurrency) == (8000, ["b"], 2, 3)


@pytest.mark.parametrize("command", ["batch", "evaluate", "train"])
def test_a_required_flag_may_be_in_the_file(config, command):
    assert parse_flags([command, "rows.csv", config('out = "/somewhere"')]).out == "/somewhere"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('bann = "a"', "unknown key 'bann'; the keys are allowed-hosts, alpha"),
        ('port = "80"', "port has the wrong type or value; write a whole number"),
        ("port = true", "write a whole number"),
        ("private = 1", "write true or false"),
        ('effort = "most"', "write one of low, medium, high"),
        ("ban = [1]", "write a text in quotes"),
        ("max-tokens = 1\nmax_tokens = 2", "twice"),
        ("", "is empty"),
        ("port = ", "is not TOML"),
        ('[[rules]]\nrule = "rhyme"', "guard.toml: rule 1: there is no rule 'rhyme'"),
    ],
)
def test_a_mistake_is_named_before_the_port_opens(cli, config, text, cause):
    outcome = cli("serve", "--port=0", config(text))
    assert (outcome.status, cause in outcome.err, "Serving" in outcome.err) == (2, True, False)


def test_a_server_from_a_file_alone(config, tmp_path):
    (tmp_path / "secrets.txt").write_text("\nblue heron 7\r\n")
    rules = (
        '[[rules]]\nrule = "private"\nkinds = ["email"]\n[[rules]]\nrule = "ban"\nwords = ["Oslo"]\non_fail = "redact"'
    )
    with (
        Dictated() as model,
        serving(config(f'url = "{model.flags[1]}"\nsecrets-file = "secrets.txt"\n{rules}')) as url,
    ):
        answer = ask(url, model.will_say("Ask a@b.org in Oslo for Blue-Heron-7."))
    assert answer.text == "Ask [email] in [redacted] for [secret]."


def test_a_batch_does_not_resume_under_other_rules(cli, config, tmp_path):
    (tmp_path / "rows.txt").write_text("Hi\n")
    with Dictated() as model:
        command = "batch", tmp_path / "rows.txt", "--out", tmp_path / "out.jsonl", *model.flags
        assert cli(*command, config('[[rules]]\nrule = "ban"\nwords = "a"')).status == 0
        assert cli(*command, config('jobs = 2\n[[rules]]\nrule = "ban"\nwords = "a"')).status == 0
        assert cli(*command, config('[[rules]]\nrule = "ban"\nwords = "b"')).status == 2
