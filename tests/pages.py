"""The examples in a page of the manual, today's or a release's."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
SERVER = "http://127.0.0.1:8080"
GUARD = "http://127.0.0.1:8000/v1"
PAGES_WITH_A_LOCAL_MODEL = [f"docs/{page}.md" for page in ("rules", "typed-answers", "extending", "judges-and-votes")]
PAGES_THAT_RUN = ["README.md", "docs/quickstart.md", *PAGES_WITH_A_LOCAL_MODEL]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]


def arguments_of(line):
    return shlex.split(line, comments=True)[1:]


def first_command(page):
    return arguments_of(shell_lines(page)[0])
