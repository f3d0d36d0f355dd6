"""`blackbox-mcts probe`."""

from dataclasses import asdict

from blackbox_adapters.remote.probe import Findings, probe
from blackbox_adapters.remote.suite import CAP
from blackbox_mcts.cli.assembly import build_remote_provider
from blackbox_mcts.cli.flags import ProbeFlags
from blackbox_mcts.cli.terminal import show, show_json
from blackbox_mcts.runtime.loop import run_blocking

_VERDICTS = {True: "works", False: "does not work", None: "not tried"}


def run(flags: ProbeFlags) -> int:
    with build_remote_provider(flags) as provider:
        findings = run_blocking(probe(provider))
    if flags.json:
        show_json(asdict(findings))
    else:
        for name, value in _rows(findings).items():
            show(f"{name:28}{value}")
        show("")
        for name, outcome in findings.jobs.items():
            show(f"{name:12}{_VERDICTS[outcome.works]:16}{outcome.detail}")
        show("\n" + "\n".join(findings.bill))
        show(
            f"\nThis probe took {findings.requests} requests: ${findings.cost:.4f} at ${CAP.price_in} in and "
            f"${CAP.price_out} out for a million tokens. It stops at ${CAP.max_cost}."
        )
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
    }
