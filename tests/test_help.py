"""`--help`, `--help-all` and `--version`."""

import re
import shlex

import pytest

from blackbox_mcts.cli.flags import build_parser


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            build_parser().parse_args(arguments)
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("command", build_parser().commands)
def test_help_fits_a_screen_and_its_examples_parse(printed, command):
    short = printed(command, "--help")
    assert (len(short.splitlines()) <= 42, "--help-all" in short) == (True, True)
    examples = short.partition("\nexamples:\n")[2].replace("\\\n", "").splitlines()
    assert {build_parser().parse_args(shlex.split(example)[1:]).command for example in examples} == {command}


@pytest.mark.parametrize("command", build_parser().commands)
def test_help_all_has_every_flag(printed, command):
    listed = set(re.findall(r"-[\w-]+", printed(command, "--help-all")))
    assert build_parser().commands[command]._option_string_actions.keys() <= listed


def test_the_version(printed):
    assert re.fullmatch(r"blackbox-mcts \d+\.\d+\S*\n", printed("--version"))
