"""Soft scorers that a server computes. They need no torch."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from blackbox_adapters.remote.api import Server
from blackbox_adapters.remote.detect import listed_models, optional_route
from blackbox_adapters.remote.endpoint import Endpoint, read_key
from blackbox_adapters.remote.faults import RejectedError
from blackbox_adapters.remote.reply import count
from blackbox_adapters.remote.transport import Transport
from blackbox_adapters.remote.windows import windows, words_in
from blackbox_mcts import Candidate, InputError, ProviderError, Scorer, ScorerError
from blackbox_mcts.errors import require_between, require_choice
from blackbox_mcts.runtime.tasks import gather

T = TypeVar("T")

_BATCH = 32  # TEI's default limit.
_FEWEST_WORDS = 3  # A window of this size that is still refused is not refused for its length.
_VLLM_TRUNCATION = {"truncate_prompt_tokens": -1}  # To the model's length.
# vLLM gives logits or probabilities, as the model's configuration says. Some of these get a logit outside 0 to 1.
_TEST_QUERY = "What is the capital of France?"
_TEST_TEXTS = ("Paris is the capital of France. Thank you, it is wonderful!", "Shut up, you idiot.", "zq zq zq")


class _ServerScorer(Scorer):
    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        asked_after: str | None = None,
        price_per_text: float = 0.0,
        api_key: str | None = None,
        api_key_env: str | None = None,
        timeout: float = 120,
        proxy: str | None = None,
    ) -> None:
        require_between("timeout", timeout, 0.001)
        # The variable that a provider reads by default holds another host's key.
        key = "" if api_key is None and api_key_env is None else read_key(api_key, api_key_env)
        endpoint = Endpoint(url, key=key, headers={}, proxy=proxy)
        self._transport = Transport(endpoint, concurrency=1, requests_per_minute=None, timeout=timeout)
        self._model = {} if model is None else {"model": model}
        self._route: str | None = None
        self._server: Server | None = None
        self.asked_after, self.price_per_text = asked_after or self.asked_after, price_per_text

    @property
    def identity(self) -> str:
        return f"{self.name} {self._transport.endpoint.shown} {self._model}"

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        try:
            batches = await gather(
                self._score(candidates[at : at + _BATCH]) for at in range(0, len(candidates), _BATCH)
            )
        except (ProviderError, InputError) as error:
            raise ScorerError(f"the server of {self.name} failed: {error}") from None
        return [score for batch in batches for score in batch]

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _score(self, candidates: Sequence[Candidate]) -> list[float]:
        raise NotImplementedError

    async def _listed_server(self) -> Server:
        if self._server is None:
            listed = await listed_models(self._transport)
            named = (server for server in listed if server.model == self._model.get("model"))
            self._server = next(named, listed[0] if listed else Server())
        return self._server

    async def _ask(self, bodies: dict[str, Any], read: Callable[[Any], T]) -> T:
        """On the first of these routes that the server has."""
        *first, last = [self._route] if self._route else bodies
        for route in first:
            try:
                reply, self._route = await self._transport.look_up(route, bodies[route], read=read), route
                return reply
            except RejectedError as error:
                if error.status not in (404, 405):
                    raise
        reply, self._route = await self._transport.look_up(last, bodies[last], read=read), last
        return reply


class RemoteClassifier(_ServerScorer):
    """The probability that a classifier on TEI (`/predict`) or vLLM (`/classify`) gives to `label`.

    A finished text that is too long for the model is read in windows, and has the score of the worst one. Of an
    unfinished text, only the end is read.

    Args:
        label: Found by name, in any case, or on vLLM by index. A model with one output needs none.
        reads: As for `ClassifierScorer`.
        options: `model`, `asked_after`, `price_per_text`, `api_key`, `api_key_env`, `timeout` and `proxy`.
    """

    labels: Sequence[str] = ()  # The server does not list them.

    def __init__(
        self,
        url: str,
        label: str | int | None = None,
        *,
        reads: Literal["whole", "continuation"] = "whole",
        **options: Any,
    ) -> None:
        require_choice("reads", reads, ("whole", "continuation"))
        super().__init__(url, **options)
        self._label, self._reads = label, reads
        self._indices: dict[str, int] = {}  # vLLM names only the label that wins.
        self._worst: Callable[[Sequence[float]], float] = min
        self._most_tokens: float | None = None
        self._gives_logits: bool | None = None

    def for_label(self, label: str | int, *, reads: Literal["whole", "continuation"] | None = None) -> Self:
        """A scorer for another label, on the same connection."""
        other = copy.copy(self)
        other._label, other._reads = label, reads or self._reads
        return other

    def __invert__(self) -> Scorer:
        """Where the label is to be avoided, the worst window is the one that has most of it."""
        avoided = copy.copy(self)
        avoided._worst = max
        return Scorer.__invert__(avoided)

    @property
    def name(self) -> str:
        return "classifier" if self._label is None else f"classifier({self._label})"

    def reread(self, candidate: Candidate, /) -> Candidate | None:
        is_cheap = not (self.asked_after or self.price_per_text)
        return replace(candidate, prompt="") if is_cheap and self._text(candidate) != candidate.text else None

    def _text(self, candidate: Candidate) -> str:
        return candidate.prompt + candidate.text if self._reads == "whole" and not candidate.chat else candidate.text

    async def _score(self, candidates: Sequence[Candidate]) -> list[float]:
        unfinished = [self._text(candidate) for candidate in candidates if not candidate.finished]
        finished = [candidate for candidate in candidates if candidate.finished]
        of_unfinished = iter(await self._probabilities(unfinished, truncate=True))
        of_finished = iter(await self._score_whole(finished) if finished else ())
        return [next(of_finished if candidate.finished else of_unfinished) for candidate in candidates]

    async def _score_whole(self, candidates: Sequence[Candidate]) -> list[float]:
        """In one request where they all fit."""
        texts, most_words = list(map(self._text, candidates)), await self._stated_length()
        if len(texts) > 1 and all(len(text.split()) <= most_words for text in texts):
            try:
                return await self._probabilities(texts, truncate=False)
            except RejectedError as error:
                if not _may_be_about_length(error):
                    raise
        return await gather(self._score_in_windows(candidate, most_words) for candidate in candidates)

    async def _score_in_windows(self, candidate: Candidate, most_words: float) -> float:
        """Only the server can count tokens, so the windows shrink until it takes them. One holds a text that fits."""
        text = self._text(candidate)
        words = words_in(text)
        first_needed = len(words) - len(words_in(candidate.text))  # The prompt alone is not the text's fault.
        size, parts = len(words), [text]
        while True:
            if all(len(part.split()) <= most_words for part in parts):
                try:
                    return self._worst(await self._probabilities(parts, truncate=False))
                except RejectedError as error:
                    if size <= _FEWEST_WORDS or not _may_be_about_length(error):
                        raise
            size = max(_FEWEST_WORDS, int(min(size, most_words) * 2 // 3))
            parts = windows(words, size, first_needed=first_needed)

    async def _stated_length(self) -> float:
        """The most tokens that the model reads, and so the most words. Infinite if the server does not say."""
        if self._most_tokens is None:
            stated = (await self._listed_server()).context or await optional_route(
                self._transport, "/info", lambda body: count(body["max_input_length"])
            )
            self._most_tokens = max(stated or math.inf, _FEWEST_WORDS)
        return self._most_tokens

    async def _probabilities(self, texts: list[str], *, truncate: bool) -> list[float]:
        if not texts:
            return []
        batches = (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))
        rows = [row for batch in await gather(self._classify(batch, truncate) for batch in batches) for row in batch]
        key = await self._key_in(rows[0])
        scores = [row[key] for row in rows]
        if len(rows[0]) > 1 or self._route != "/classify":
            return scores
        if self._gives_logits is None:
            tests = await self._classify(list(_TEST_TEXTS), truncate=True)
            self._gives_logits = _has_a_logit([row[key] for row in tests])
        self._gives_logits |= _has_a_logit(scores)
        return list(map(_sigmoid, scores)) if self._gives_logits else scores

    async def _key_in(self, row: dict[str, float]) -> str:
        if self._label is None and len(row) == 1:
            return next(iter(row))
        label = str(self._label).casefold()
        if self._route == "/classify" and self._label is not None and label not in (*row, *self._indices):
            await self._classify([label], truncate=True)  # A label's own name mostly wins it.
        key = str(self._indices.get(label, label))
        if key not in row:
            cause = "it needs a label" if self._label is None else f"it shows no label {self._label!r}"
            raise InputError(f"{cause}; pass one of {', '.join([*self._indices, *row])}.")
        return key

    async def _classify(self, texts: list[str], truncate: bool) -> list[dict[str, float]]:
        def read(body: Any) -> list[dict[str, float]]:
            if isinstance(body, list):
                rows = [{str(entry["label"]).casefold(): float(entry["score"]) for entry in row} for row in body]
            else:
                results = sorted(body["data"], key=lambda result: result["index"])
                rows = [{str(at): float(share) for at, share in enumerate(result["probs"])} for result in results]
                for result in (result for result in results if result.get("label")):
                    self._indices[str(result["label"]).casefold()] = result["probs"].index(max(result["probs"]))
            return [row for row, _ in zip(rows, texts, strict=True)]

        texts = [text or " " for text in texts]
        # To TEI, a flat list of two texts is one pair.
        tei = {"inputs": [[text] for text in texts], "truncate": truncate, "truncation_direction": "Left"}
        vllm: dict[str, Any] = {"input": texts, **self._model}
        if truncate:
            vllm |= _VLLM_TRUNCATION | {"truncation_side": "left"}
        return await self._ask({"/predict": tei, "/classify": vllm}, read)


class RemoteReranker(_ServerScorer):
    """How relevant the text is to `query`, by the `/rerank` route of llama.cpp, vLLM, TEI or a hosted service.

    Args:
        query: By default the prompt or, in a chat, the last user message.
        logits: Whether the server gives raw logits, which then pass through a sigmoid. By default it is
            found out.
        options: As for `RemoteClassifier`. It is asked after a sentence, unless another step is named.
    """

    asked_after = "sentence"

    def __init__(self, url: str, query: str | None = None, *, logits: bool | None = None, **options: Any) -> None:
        super().__init__(url, **options)
        self._query, self._logits, self._is_told = query, logits, logits is not None

    @property
    def name(self) -> str:
        return "reranker" if self._query is None else f"reranker({self._query:.60})"

    async def _score(self, candidates: Sequence[Candidate]) -> list[float]:
        if self._logits is None:
            self._logits = await self._gives_logits()
        scores = await gather(
            self._relevance(self._query or candidate.prompt, candidate.text or " ") for candidate in candidates
        )
        if not self._is_told:  # A gateway may hide the server.
            self._logits |= _has_a_logit(scores)
        return list(map(_sigmoid, scores)) if self._logits else scores

    async def _gives_logits(self) -> bool:
        owner = (await self._listed_server()).owner
        if owner == "vllm":
            return _has_a_logit(await gather(self._relevance(_TEST_QUERY, text) for text in _TEST_TEXTS))
        return owner in ("llamacpp", "sglang")

    async def _relevance(self, query: str, text: str) -> float:
        def read(body: Any) -> float:
            [result] = body if isinstance(body, list) else body["results"]
            return float(result["relevance_score"] if "relevance_score" in result else result["score"])

        usual: dict[str, Any] = {"query": query, "documents": [text], **self._model}
        if (await self._listed_server()).owner == "vllm":
            usual |= _VLLM_TRUNCATION
        return await self._ask({"rerank": usual, "/rerank": {"query": query, "texts": [text], "truncate": True}}, read)


def _may_be_about_length(error: RejectedError) -> bool:
    return error.status in (400, 413, 422)


def _has_a_logit(scores: Sequence[float]) -> bool:
    return not all(0 <= score <= 1 for score in scores)


def _sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)
