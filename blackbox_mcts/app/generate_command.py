"""`blackbox-mcts generate`."""

import sys
from argparse import Namespace

from tqdm import tqdm

from blackbox_mcts import BlackboxError, Budget, Progress, Result, Usage, generate
from blackbox_mcts.app import assembly
from blackbox_mcts.app.dry_run import show_bills
from blackbox_mcts.app.scorer_flags import build_scorer
from blackbox_mcts.app.terminal import harmless, show, show_json, tell
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.search.job import MAX_PROMPT_CHARACTERS, Job, checked_prompt
from blackbox_mcts.search.run import Run

NOT_SATISFIED = 3


def run(flags: Namespace) -> int:
    options = assembly.build_options(flags)
    options["method"] = assembly.build_method(flags)
    prompt = checked_prompt(assembly.build_prompt(_read_prompt(flags.prompt), flags))
    scorer = build_scorer(flags)
    with assembly.build_provider(flags) as provider:
        if flags.dry_run:
            method, *bills = run_blocking(Run(prompt, provider, scorer, Job(**options)).bills())
            budget = options["budget"] or Budget()
            show_bills(method.name, [budget.cap(bill) for bill in bills], budget, flags.json)
            return 0
        with tqdm(total=flags.max_tokens, unit="token", leave=False, disable=None) as bar:
            so_far: list[Result] = []

            def on_progress(progress: Progress) -> None:
                so_far[:] = [progress.best]
                bar.n = len(progress.best.tokens)
                bar.set_postfix_str(f"{progress.usage.requests} requests, {progress.best.text[-30:]!r}")

            try:
                result = generate(prompt, provider, scorer, on_progress=on_progress, report=flags.report, **options)
            except (KeyboardInterrupt, BlackboxError) as error:
                bar.close()
                _show_partial(
                    error, error.partial if isinstance(error, BlackboxError) else next(iter(so_far), None), flags
                )
                raise
    _show(result, flags.json)
    if sys.stderr.isatty():
        score = "" if result.score is None else f"score {result.score:.3f}, "
        tell(f"{score}seed {result.seed}, {_summary(result.usage)}")
    if not result.satisfied:
        unmet = ", ".join(score.name for score in result.scores if score.verdict != "met") or result.finish_reason
        tell(f"The text is not satisfied ({unmet}); try more effort, more tokens or a larger budget.")
    return 0 if result.satisfied else NOT_SATISFIED


def _read_prompt(argument: str) -> str:
    if argument != "-":
        return argument
    # No character takes more than four bytes. Bytes that are no UTF-8 are refused by `checked_prompt`.
    text = sys.stdin.buffer.read(4 * MAX_PROMPT_CHARACTERS + 4).decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n")  # `echo` and editors add that last newline.


def _show(result: Result, as_json: bool) -> None:
    if as_json:
        show_json(result.to_dict())
        return
    for completion in (result, *result.alternatives):
        if sys.stdout.isatty() and isinstance(result.prompt, str):
            print(f"\x1b[2m{harmless(result.prompt[-200:])}\x1b[0m", end="")
        show(completion.text)


def _show_partial(cause: BaseException, partial: Result | None, flags: Namespace) -> None:
    if partial and (partial.text or isinstance(cause, KeyboardInterrupt)):
        _show(partial, flags.json)
        tell(f"Stopped early, with the best text so far: {_summary(partial.usage)}.")


def _summary(usage: Usage) -> str:
    cost = "" if usage.cost is None else f", cost {usage.cost:.6g}"
    return f"{usage.requests} requests, {usage.billed_tokens:.0f} billed tokens{cost}, {usage.seconds:.1f} s"
