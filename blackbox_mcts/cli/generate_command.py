"""`blackbox-mcts generate`."""

import json
import sys
from contextlib import closing

from tqdm import tqdm

from blackbox_mcts import BlackboxError, Budget, Progress, Result, Usage, generate
from blackbox_mcts.cli import assembly
from blackbox_mcts.cli.chat_default import follow_stored, settle_chat
from blackbox_mcts.cli.dry_run import show_bills
from blackbox_mcts.cli.flags import GenerateFlags
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.cli.terminal import harmless, show, show_json, tell
from blackbox_mcts.job import Job, checked_prompt
from blackbox_mcts.provider import MAX_PROMPT_CHARACTERS
from blackbox_mcts.run import Run
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.violation import REDACTED

NOT_SATISFIED = 3


def run(flags: GenerateFlags) -> int:
    options = assembly.build_options(flags)
    options["method"] = assembly.build_method(flags)
    given = checked_prompt(_read_prompt(flags.prompt))
    steering = Steering(flags)
    scorer = steering.scorer()
    with steering.provider as provider:
        follow_stored(flags)
        settle_chat(flags, provider)
        prompt = assembly.build_prompt(given, flags)
        if flags.dry_run:
            method, *bills = run_blocking(Run(prompt, provider, scorer, Job(**options)).bills())
            budget = options["budget"] or Budget()
            show_bills(method.name, [budget.cap(bill) for bill in bills], budget, flags.json)
            return 0
        with closing(_Display(flags)) as display:
            try:
                result = generate(prompt, provider, scorer, on_progress=display.update, report=flags.report, **options)
            except (KeyboardInterrupt, BlackboxError) as error:
                partial = error.partial if isinstance(error, BlackboxError) else display.best
                if partial and (partial.text or isinstance(error, KeyboardInterrupt)):
                    display.finish(partial)
                    tell(f"Stopped early, with the best text so far: {_summary(partial.usage)}.")
                raise
            display.finish(result)
    if sys.stderr.isatty():
        score = "" if result.score is None else f"score {result.score:.3f}, "
        tell(f"{score}seed {result.seed}, {_summary(result.usage)}")
    if result.method == "vote" and result.probabilities and not flags.json:
        shares = (f"{answer} ({share:.0%})" for answer, share in result.probabilities.items())
        tell(f"Votes: {', '.join(shares)[:300]}.")
    if result.tool_calls and not flags.json:
        tell(f"The model calls a tool: {json.dumps(result.tool_calls, ensure_ascii=False)}")
    if (withheld := [record.rule for record in result.overruled if record.repair == "redact"]) and not flags.json:
        tell(f"Part of the reply is withheld ({', '.join(sorted({*withheld}))}).")
    ours = [repr(result.text[start:end]) for start, end in result.forced if result.text[start:end] != REDACTED]
    if ours and not flags.json:
        tell(f"The model did not offer these parts: {', '.join(ours)[:300]}.")
    if not result.satisfied:
        tell(f"The text is not satisfied: {result.reason}.")
    return 0 if result.satisfied else NOT_SATISFIED


class _Display:
    """A progress bar until some text is final, and from then on that text as it comes."""

    def __init__(self, flags: GenerateFlags) -> None:
        self.best: Result | None = None
        self._as_json, self._shown, self._is_over = flags.json, "", False
        self._bar = tqdm(total=flags.max_tokens, unit="token", leave=False, disable=None)

    def update(self, progress: Progress) -> None:
        self.best = progress.best
        if progress.committed and not self._as_json and not self._is_over:
            self._write(progress.best, progress.committed)
        else:
            self._bar.n = len(progress.best.tokens)
            self._bar.set_postfix_str(f"{progress.usage.requests} requests, {progress.best.text[-30:]!r}")

    def finish(self, result: Result) -> None:
        self.close()
        if self._as_json:
            show_json(result.to_dict())
            return
        for completion in (result, *result.alternatives):
            self._write(result, completion.text + "\n")
            self._shown = ""

    def close(self) -> None:
        self._is_over = True  # After Ctrl-C the search's thread may still report once.
        self._bar.close()

    def _write(self, result: Result, text: str) -> None:
        self._bar.close()
        if not self._shown and sys.stdout.isatty() and isinstance(result.prompt, str):
            print(f"\x1b[2m{harmless(result.prompt[-200:])}\x1b[0m", end="")
        show(text[len(self._shown) :], end="")
        self._shown = text


def _read_prompt(argument: str) -> str:
    if argument != "-":
        return argument
    # No character takes more than four bytes. Bytes that are no UTF-8 are refused by `checked_prompt`.
    text = sys.stdin.buffer.read(4 * MAX_PROMPT_CHARACTERS + 4).decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n")  # `echo` and editors add that last newline.


def _summary(usage: Usage) -> str:
    cost = "" if usage.cost is None else f", cost {usage.cost:.6g}"
    judged = f", {usage.scorer_requests} requests to a judge" if usage.scorer_requests else ""
    return f"{usage.requests} requests, {usage.billed_tokens:.0f} billed tokens{judged}{cost}, {usage.seconds:.1f} s"
