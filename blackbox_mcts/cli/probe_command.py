"""`blackbox-mcts probe`."""

from argparse import Namespace
from dataclasses import asdict

from blackbox_adapters.remote.probe import Findings, probe
from blackbox_mcts.cli.assembly import build_remote_provider
from blackbox_mcts.cli.terminal import show, show_json
from blackbox_mcts.runtime.loop import run_blocking


def run(flags: Namespace) -> int:
    with build_remote_provider(flags) as provider:
        findings = run_blocking(probe(provider))
    if flags.json:
        show_json(asdict(findings))
    else:
        for name, value in _rows(findings).items():
            show(f"{name:28}{value}")
        show("\n" + "\n".join(findings.bill))
    return 0


def _rows(findings: Findings) -> dict[str, object]:
    def yes(answer: bool) -> str:
        return "yes" if answer else "no"

    chat = vars(findings.chat) if findings.chat else {}
    return {
        "api": findings.api,
        "model": findings.model or "not named",
        "log-probabilities": yes(findings.logprobs),
        "top list": f"{findings.top_k} tokens" if findings.top_k else "none",
        "continues a prefix": yes(findings.continues),
        "many samples (n)": yes(findings.many_samples),
        "many prompts": yes(findings.many_prompts),
        **({f"chat {name.replace('_', ' ')}": yes(answer) for name, answer in chat.items()} or {"chat": "no"}),
        "refused fields": ", ".join(findings.refused_fields) or "none",
        "context": f"{findings.context} tokens" if findings.context else "not reported",
        "latency": f"{findings.latency_seconds * 1000:.0f} ms",
        "methods that work": ", ".join(findings.methods),
        "this probe took": f"{findings.requests} requests",
    }
