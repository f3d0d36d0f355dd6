"""How a result shows itself in a notebook. It has no script, since notebooks strip those."""

from html import escape
from typing import Any

from blackbox_mcts.text.messages import text_of

_PROMPT_SHOWN = 300  # Characters.
_PLAIN = "tex2jax_ignore mathjax_ignore"  # Or text between two dollar signs would be set as a formula.


def summary_html(result: dict[str, Any]) -> str:
    prompt, usage = result["prompt"], result["usage"]
    prompt = prompt if isinstance(prompt, str) else text_of(prompt[-1]) + "\n"
    prompt = prompt if len(prompt) <= _PROMPT_SHOWN else "…" + prompt[-_PROMPT_SHOWN:]
    cost = "" if usage["cost"] is None else f", cost {usage['cost']:.6g}"
    bill = f"{usage['requests']} requests, {usage['billed_tokens']:.0f} billed tokens{cost}, {usage['seconds']:.1f} s"
    texts = "".join(_text(prompt, completion) for completion in (result, *result["alternatives"]))
    footer = f'<small style="opacity:.7">{escape(result["method"])}, seed {result["seed"]}: {bill}</small>'
    return f'<div class="{_PLAIN}">{texts}{footer}</div>'


def _text(prompt: str, completion: dict[str, Any]) -> str:
    colour, verdict = ("#2e8b57", "satisfied") if completion["satisfied"] else ("#c9772b", "not satisfied")
    scores = "".join(f" · {_score(**each)}" for each in completion["scores"])
    return (
        f'<div style="border-left:4px solid {colour};padding:.2em .8em;margin:.4em 0">'
        f'<div style="white-space:pre-wrap"><span style="opacity:.6">{escape(prompt)}</span>'
        f"<b>{escape(completion['text'])}</b></div><small>{verdict}{scores}</small></div>"
    )


def _score(name: str, score: float | None, verdict: str) -> str:
    return f"{escape(name)} {'' if score is None else f'{score:.3f}'} {verdict}"
