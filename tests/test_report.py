"""The report, in a real Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from blackbox_mcts import PPLMCTS, Ban, InputError, generate
from fake_server import FakeServer
from fakes import Says, Script, Table, chat, each_method, toy_score

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def file(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def page(browser, file):
    """Offline. A test fails if its page has an error or asks for anything but itself."""
    with browser.new_context(offline=True) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        yield page
    assert problems == []


@each_method
def test_it_shows_the_winner_its_line_its_scores_and_the_bill(page, file, method):
    result = generate("red", Table(), toy_score, method=method, max_tokens=6, seed=0, report=file)
    page.goto(file.as_uri())
    assert page.locator("#winner b").text_content() == result.text
    assert "".join(page.locator("#tree .won .text").all_text_contents()[1:]) == result.text
    assert "".join(page.locator("#along .text").all_text_contents()) == result.text
    assert page.locator("#along small").last.text_content() == f"{result.score:.2f}"
    expect(page.locator("#bill")).to_contain_text(f"requests{result.usage.requests}")
    unwatched = generate("red", Table(), toy_score, method=method, max_tokens=6, seed=0)
    assert (unwatched.text, unwatched.usage.requests) == (result.text, result.usage.requests)


def test_the_tree_unfolds_to_its_pruned_branches_and_folds_again(page, file):
    generate("red", Table(), Ban(["lamp", "bird"]) * toy_score, max_tokens=8, seed=0, n=2, report=file)
    page.goto(file.as_uri())
    page.click("#unfold")
    expect(page.locator(".pruned:visible").first).to_contain_text("pruned")
    expect(page.locator("#alternatives .row")).to_have_count(1)
    page.click("#fold")
    expect(page.locator(".branches .row:visible")).to_have_count(0)


def test_other_texts_end_where_they_were_stopped(page, file):
    generate("red", Table(), toy_score, max_tokens=30, stop=[" lamp", " bird"], seed=0, report=file)
    page.goto(file.as_uri())
    others = page.locator("#alternatives .text").all_text_contents()
    assert others
    assert not [text for text in others if "lamp" in text or "bird" in text]


def test_a_tree_of_5000_nodes_builds_only_what_is_opened(page, file):
    generate("red", Table(), toy_score, method=PPLMCTS(simulations=400), max_tokens=40, seed=0, report=file)
    page.goto(file.as_uri())
    assert int(page.locator("#size").text_content().split()[0]) >= 5000
    page.click("#unfold")
    page.locator(".branches summary").first.click()
    expect(page.locator(".branches .branches .row").first).to_be_visible()
    assert page.locator(".row").count() < 1000


def test_markup_stays_text_in_the_report_and_in_a_notebook(page, file):
    result = generate(MARKUP, Script(MARKUP, "<!--", "{data}"), lambda text: 0.9, report=file)
    page.goto(file.as_uri())
    assert page.locator("#winner .text").text_content() == MARKUP + result.text
    assert page.locator("img").count() == 0
    page.set_content(result._repr_html_())
    assert (page.locator("b").text_content(), page.locator("img").count()) == (result.text, 0)


def test_the_flag(cli, page, file, toy_scorer_flag):
    with FakeServer() as server:
        text = cli("generate", "red", "--url", server.url, toy_scorer_flag, "--report", file, "--json").json["text"]
    page.goto(file.as_uri())
    assert page.locator("#winner b").text_content() == text


def test_a_place_that_cannot_be_written_costs_nothing(tmp_path):
    table = Table()
    with pytest.raises(InputError, match="report"):
        generate("red", table, report=tmp_path / "missing" / "report.html")
    assert table.queries == []


def test_each_rewind_shows_what_was_struck_out_why_and_what_took_its_place(page, file):
    model = Says({f"It was a testament to {MARKUP}.": 0.99, f"It was a b{MARKUP} day.": 0.01})
    generate(chat(), model, Ban(["testament to"]), seed=0, report=file)
    page.goto(file.as_uri())
    [rewind] = page.locator("#rewinds li").all()
    assert rewind.locator(".prompt").text_content() == "It was a"
    assert rewind.locator("del").text_content().startswith(" testament to")
    assert rewind.locator("ins").text_content().startswith(" b</script>")
    assert rewind.locator("small").text_content() == "ban: 'testament to' is banned"


def test_it_shows_what_was_struck_out_and_how_sure_the_model_was(page, file):
    generate(chat("Where is it?"), Says({"In Paris.": 0.97, "In Lyon.": 0.03}), Ban(["Paris"]), seed=0, report=file)
    page.goto(file.as_uri())
    assert page.locator("#overruled del").text_content() == "Paris"
    expect(page.locator("#overruled")).to_contain_text(
        "ban: redact at character 3, which the model gave a probability of 0.97"
    )
