"""From parsed flags to a provider, a method and options."""

import dataclasses
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blackbox_adapters import RemoteProvider, TransformersProvider
from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import MCTS, PPLMCTS, Budget, InputError, LogitProvider, Rerank, Sample, Vote
from blackbox_mcts.cli.constraint_files import read_tools
from blackbox_mcts.cli.flag_groups import ArgumentFlags, MethodFlags, ServerFlags, SteeringFlags, ToolFlags
from blackbox_mcts.cli.flag_records import spelling_of
from blackbox_mcts.cli.flags import BatchFlags, GenerateFlags
from blackbox_mcts.generation import Options
from blackbox_mcts.job import Job
from blackbox_mcts.method import Method
from blackbox_mcts.provider import Prompt

_METHODS: dict[str, Any] = {method.name: method for method in (MCTS, PPLMCTS, Rerank, Sample, Vote)}

log = logging.getLogger("blackbox_mcts")


def build_prompt(given: Prompt, flags: SteeringFlags) -> Prompt:
    if isinstance(given, str) and not flags.chat and flags.system is None:
        return given
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if flags.system is None or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": flags.system}, *messages]


def build_method(flags: MethodFlags, others: Mapping[str, Any] | None = None) -> Method:
    kinds = _METHODS | dict(others or {})
    fields = {name: {field.name for field in dataclasses.fields(kind)} for name, kind in kinds.items()}
    known = set().union(*fields.values())
    given = {name: value for name, value in vars(flags).items() if name in known and value is not None}
    name = flags.method or next((name for name, own in fields.items() if own.issuperset(given)), None)
    if name is None:
        raise InputError(f"no method takes all of {', '.join(map(spelling_of, given))}; choose one with --method.")
    settings = {setting: value for setting, value in given.items() if setting in fields[name]}
    method: Method = kinds[name](**settings)
    for setting in sorted(given.keys() - settings):
        log.warning("%s has no effect on %s.", spelling_of(setting), name)
    return method


def build_options(flags: SteeringFlags) -> Options:
    """Checked here, so that a wrong flag is reported before any model is loaded."""
    budget = Budget(**{field.name: getattr(flags, field.name) for field in dataclasses.fields(Budget)})
    options = Options(
        max_tokens=flags.max_tokens,
        max_sentences=flags.max_sentences,
        stop=flags.stop,
        n=flags.n if isinstance(flags, GenerateFlags | BatchFlags) else 1,
        seed=flags.seed,
        min_score=flags.min_score,
        min_confidence=flags.min_confidence,
        budget=budget,
        cache=flags.cache,
    )
    if flags.max_thinking_tokens is not None:
        options["max_thinking_tokens"] = flags.max_thinking_tokens
    if isinstance(flags, ToolFlags) and flags.tools:
        options["tools"] = read_tools(Path(flags.tools))
    if isinstance(flags, ToolFlags) and flags.tool_choice:
        options["tool_choice"] = flags.tool_choice
    if isinstance(flags, ArgumentFlags) and flags.grounded_arguments:
        options["grounded_arguments"] = True
    Job(**options)
    return options


def build_provider(flags: SteeringFlags) -> LogitProvider:
    if flags.url is not None:
        return build_remote_provider(flags)
    if flags.api != "auto":
        raise InputError(f"--api {flags.api} needs a server; pass --url.")
    top_k = 50 if flags.top_k is None else flags.top_k
    return TransformersProvider(flags.model or DEFAULT_MODEL, device=flags.device, dtype=flags.dtype, top_k=top_k)


def build_remote_provider(flags: ServerFlags) -> RemoteProvider:
    assert flags.url is not None
    if not all(":" in header for header in flags.header):
        raise InputError("a --header has no colon; write it as 'Name: value'.")
    pairs = (header.split(":", 1) for header in flags.header)
    return RemoteProvider(
        flags.url,
        model=flags.model,
        api=flags.api,
        top_k=flags.top_k,
        api_key_env=flags.api_key_env,
        concurrency=flags.concurrency,
        requests_per_minute=flags.requests_per_minute,
        timeout=flags.timeout,
        proxy=flags.proxy,
        headers={name.strip(): value.strip() for name, value in pairs},
        extra_body=_json_object(flags.extra_body or "{}"),
    )


def build_judges_provider(flags: SteeringFlags) -> LogitProvider:
    """Another server gets neither the model's key nor its headers."""
    if flags.judge_url is None:
        return build_provider(dataclasses.replace(flags, model=flags.judge_model))
    key: dict[str, Any] = {"api_key_env": flags.judge_key_env} if flags.judge_key_env else {"api_key": ""}
    return RemoteProvider(
        flags.judge_url,
        model=flags.judge_model,
        timeout=flags.timeout,
        proxy=flags.proxy,
        concurrency=flags.concurrency,
        **key,
    )


def _json_object(text: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError("""--extra-body is no JSON object; write it as '{"name": "value"}'.""")
    return parsed
