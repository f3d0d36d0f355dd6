"""The flags that several commands share."""

from typing import Any, Literal, NamedTuple

from blackbox_mcts.cli.flag_records import flag, record, switch
from blackbox_mcts.constraint import ON_FAIL

APIS = ("auto", "openai", "openai-chat", "vllm", "llamacpp", "sglang", "ollama", "tgi", "logits")
METHODS = ("mcts", "ppl-mcts", "rerank", "sample", "vote")


class InlineRules(NamedTuple):
    """The `[[rules]]` tables of a config file."""

    file: str
    tables: list[dict[str, Any]]


def tokens_or_end(text: str) -> int | str:
    return text if text == "end" else int(text)


def escaped(text: str) -> str:
    """A shell makes a real newline awkward to type."""
    return text.replace("\\n", "\n")


@record()
class CommandFlags:
    config: str | None = flag(None, "FILE.toml", "read flags and rules from this file")


@record("model")
class EndpointFlags:
    url: str | None = flag(None, "URL", "a server's base URL, with or without /v1")
    model: str | None = flag(None, "NAME", "the server's model or, without --url, a local one (default: GPT-2)")
    api: str = flag("auto", None, "the wire format (default: auto)", choices=APIS)
    top_k: int | None = flag(None, "K", "the size of a top list (default: what the server allows, up to 50)")


@record("model")
class ModelFlags:
    device: str | None = flag(
        None, "DEVICE", "for local models and classifiers: cuda, mps or cpu (default: the best there is)"
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = flag("auto", None, "their precision")
    chat: bool | None = switch(
        "send the prompt as a user's message (default: for a chat model, except in serve)", default=None
    )
    system: str | None = flag(None, "TEXT", "a system message; implies --chat")


@record("connection")
class ConnectionFlags:
    api_key_env: str | None = flag(None, "VARIABLE", "the variable that holds the key (default: BLACKBOX_MCTS_API_KEY)")
    concurrency: int = flag(64, "N", "requests in flight; never changes the text (64)")
    requests_per_minute: float | None = flag(None, "N", "space the requests evenly at this rate")
    timeout: float = flag(120, "SECONDS", "for one attempt (default: 120)")
    proxy: str | None = flag(None, "URL", "an HTTP proxy (default: HTTPS_PROXY or HTTP_PROXY)")
    header: list[str] = flag([], "'NAME: VALUE'", "an extra header; may repeat")
    extra_body: str | None = flag(None, "JSON", "extra fields for each request; null removes one of ours")


@record("soft scorers", "They may repeat, and their scores are multiplied.")
class SoftScorerFlags:
    label: list[str] = flag([], "LABEL", "the class to aim for, such as positive; not:LABEL keeps one out")
    classifier: list[str] = flag([], "NAME", "a model, or a TEI or vLLM URL")
    zero_shot: list[str] = flag([], "LABEL", "any label, judged by an entailment model")
    zero_shot_model: str | None = flag(None, "NAME", "default: facebook/bart-large-mnli")
    zero_shot_template: str | None = flag(None, "TEXT", "default: 'This text is about {}.'")
    topic: list[str] = flag([], "TEXT", "stay close to this, by sentence embeddings")
    topic_model: str | None = flag(None, "NAME", "default: sentence-transformers/all-MiniLM-L6-v2")
    reads: Literal["whole", "continuation"] = flag("whole", None, "what a model reads (default: whole)")
    scorer: list[str] = flag([], "FILE.py:NAME", "your own function or Scorer")
    per_sentence: bool = switch("each sentence must pass them; one that fails is rewound")
    min_score: float = flag(0.5, "X", "what each must reach to be satisfied (0.5)")


@record("judges and scorers on a server", "They are soft scorers too.")
class RemoteScorerFlags:
    judge_question: list[str] = flag([], "TEXT", "score by a model's chance of saying yes")
    judge_url: str | None = flag(None, "URL", "the judge's server (default: that of the model)")
    judge_model: str | None = flag(None, "NAME", "the judge (default: the model itself)")
    judge_price_in: float | None = flag(None, "X", "default: --price-in")
    judge_price_out: float | None = flag(None, "X", "default: --price-out")
    reranker: str | None = flag(None, "URL", "score by relevance to the prompt, on a server with /rerank")
    reranker_model: str | None = flag(None, "NAME", "where the server needs one")
    judge_key_env: str | None = flag(None, "VARIABLE", "holds the key of the judge's own server (default: none)")
    classifier_key_env: str | None = flag(
        None, "VARIABLE", "holds the key of the classifier's own server (default: none)"
    )
    reranker_key_env: str | None = flag(None, "VARIABLE", "holds the key of the reranker's own server (default: none)")


@record("hard constraints", "They may repeat.")
class ConstraintFlags:
    rules: list[str | InlineRules] = flag([], "FILE", "counts, a start, an end and more, as JSON")
    regex: list[str] = flag([], "PATTERN", "the whole continuation must match")
    json_schema: list[str] = flag([], "FILE", "the reply must be JSON that this schema accepts")
    keywords: list[str] = flag([], "A,B", "words or phrases that must appear")
    ban: list[str] = flag([], "A,B", "words or phrases to keep out; apolog* is a stem")
    ban_file: list[str] = flag([], "FILE", "words or phrases to keep out, one a line")
    forbid: list[str] = flag([], "PATTERN", "a pattern that may match nowhere")
    private: bool = switch("redact personal data and API keys")
    private_kinds: list[str] = flag([], "A,B", "only these, such as email,phone,card")
    secrets_file: list[str] = flag([], "FILE", "texts to redact in any spelling, one a line")
    on_fail: str | None = flag(
        None, None, "for bans and private data (default: rewind wording, and redact facts)", choices=ON_FAIL
    )
    min_words: int | None = flag(None, "N", "the text has at least so many words")
    max_words: int | None = flag(None, "N", "a longer reply is asked for again, shorter")
    min_confidence: float | None = flag(None, "X", "a value, call, label or vote below it is not satisfied")
    sql: str | None = flag(None, "FILE", "the reply must be a query that runs on this SQLite file")
    choices: str | None = flag(None, "A,B", "the answer is the likeliest of these labels")
    grounded: bool = switch("the source must entail each sentence")
    grounded_model: str | None = flag(None, "NAME", "default: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli")
    source: str | None = flag(None, "FILE", "for --grounded and a schema's x-quoted fields (default: the prompt)")


@record("text")
class TextFlags:
    max_tokens: int | None = flag(None, "N", "the longest reply (default: 2048 for a chat or a schema, else 30)")
    max_thinking_tokens: int | None = flag(None, "N", "for a model's thoughts, besides that (default: 2048)")
    max_sentences: int | None = flag(None, "N", "end after this many sentences")
    stop: list[str] = flag([], "TEXT", "end before this string; may repeat")
    seed: int | None = flag(None, "SEED", "the same seed gives the same text (default: a fresh one)")


@record("cost", "The caps are for one generation, or one call to a server.")
class CostFlags:
    max_requests: int | None = flag(None, "N", "a cap on requests, with retries and a judge's")
    max_scorer_calls: int | None = flag(None, "N", "texts given to soft scorers, or sentence by sentence")
    max_seconds: float | None = flag(None, "X", "once the models are loaded")
    max_cost: float | None = flag(None, "X", "needs both prices")
    price_in: float | None = flag(None, "X", "for a million prompt tokens")
    price_out: float | None = flag(None, "X", "for a million generated tokens")
    price_cached: float | None = flag(None, "X", "for a million prompt tokens that the server had kept")
    cache: str | None = flag(None, "FILE", "keep the model's replies in this SQLite file")


@record()
class ServerFlags(EndpointFlags, ConnectionFlags):
    """All that it takes to reach a server."""


@record()
class SteeringFlags(
    ServerFlags, ModelFlags, SoftScorerFlags, RemoteScorerFlags, ConstraintFlags, TextFlags, CostFlags, CommandFlags
):
    """Those of every command that generates."""


@record("columns")
class RowFlags(SteeringFlags):
    column: str = flag("prompt", "COLUMN", "the column of prompts (default: prompt)")
    template: str | None = flag(None, "TEXT", "a prompt made from the columns, as in 'Summarise: {text}'")
    label_column: str | None = flag(None, "COLUMN", "each row's own --label")
    keywords_column: str | None = flag(None, "COLUMN", "each row's own --keywords")
    regex_column: str | None = flag(None, "COLUMN", "each row's own --regex")
    ban_column: str | None = flag(None, "COLUMN", "each row's own --ban")
    forbid_column: str | None = flag(None, "COLUMN", "each row's own --forbid")
    choices_column: str | None = flag(None, "COLUMN", "each row's own --choices")
    rules_column: str | None = flag(None, "COLUMN", "each row's own rules, as JSON")
    json_schema_column: str | None = flag(None, "COLUMN", "each row's own schema, as JSON", alias="--schema-column")
    source_column: str | None = flag(None, "COLUMN", "each row's own source text, for --grounded or a schema")


@record("tools", "Their calls are checked, and never run.")
class ArgumentFlags:
    grounded_arguments: bool = switch("a call's arguments must come from the conversation")


@record("tools", "Their calls are checked, and never run.")
class ToolFlags(ArgumentFlags):
    tools: str | None = flag(None, "FILE", "OpenAI's list of tools, as JSON; implies --chat")
    tool_choice: str | None = flag(None, "auto|none|required|NAME", "whether one must be called (default: auto)")


# The flags below are named after the fields of the methods' settings, and are None unless given.


@record("search")
class SearchFlags:
    method: str | None = flag(None, None, "default: mcts, or the method whose flags are given", choices=METHODS)
    effort: Literal["low", "medium", "high"] | None = flag(None, None, "how much mcts may spend (default: medium)")
    screen_words: bool | None = switch("mcts scores single words too (default: yes)", default=None)
    avoid_repeats: bool | None = switch("where mcts steers or lengthens (default: yes)", default=None)
    step: str | None = flag(None, "sentence|line|TEXT", "mcts asks soft scorers and branches only there", parse=escaped)
    temperature: float | None = flag(None, "X", "default: 1, or 0 for mcts under a schema, or 0.7 for vote")
    top_p: float | None = flag(None, "X", "the nucleus that samples are drawn from")
    alpha: float | None = flag(None, "X", "1 weighs the score alone; less also weighs the likelihood")


@record("ppl-mcts")
class TokenSearchFlags:
    simulations: int | None = flag(None, "N", "for each token (default: 50)")
    wave: int | None = flag(None, "N", "leaves chosen at once; 1 is the exact search (default: 16)")
    c_puct: float | None = flag(None, "X", "the weight of exploration (default: 3)")
    rollout: int | str | None = flag(
        None, "N|end", "tokens to sample before scoring a leaf (default: 0)", parse=tokens_or_end
    )
    rollout_cutoff: float | None = flag(None, "X", "end a roll-out once its score is above X or below 1 - X")
    repetition_penalty: float | None = flag(None, "X", "the paper's is 1.2; 1 is no repetition control at all")
    emit: Literal["most-visited", "best-value"] | None = flag(None, None, "which child becomes the next token")
    backup: Literal["mean", "max"] | None = flag(None, None, "how a node's values combine (default: mean)")


@record("rerank")
class RerankFlags:
    pool: int | None = flag(None, "N", "default: 50 samples, 3 beams or 10 sampled beams")
    proposals: Literal["sampling", "beam", "beam-sampling"] | None = flag(None, None, "default: sampling")
    choice: Literal["argmax", "first-true", "sampling"] | None = flag(None, None, "default: argmax")


@record("vote")
class AnswerFlags:
    answer: str | None = flag(
        None, "last-number|boxed|PATTERN", "default: a schema's or choice's value, or last-number"
    )


@record("vote")
class VoteFlags(AnswerFlags):
    samples: int | None = flag(None, "N", "the most to draw (default: 16)")
    stop_early: bool | None = switch("once an answer is safely ahead (default: yes)", default=None)


@record()
class MethodFlags(SearchFlags, TokenSearchFlags, RerankFlags, VoteFlags):
    """Those that choose and set up one method."""
