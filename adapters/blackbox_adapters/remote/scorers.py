"""Soft scorers that a server computes. They need no torch."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from blackbox_adapters.remote.detect import listed_models
from blackbox_adapters.remote.endpoint import Endpoint, read_key
from blackbox_adapters.remote.faults import RejectedError
from blackbox_adapters.remote.transport import Transport
from blackbox_mcts import Candidate, InputError, ProviderError, Scorer, ScorerError
from blackbox_mcts.errors import require_between, require_choice
from blackbox_mcts.runtime.tasks import gather

T = TypeVar("T")

_BATCH = 32  # TEI's default limit.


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

    def for_label(self, label: str | int) -> Self:
        """A scorer for another label, on the same connection."""
        other = copy.copy(self)
        other._label = label
        return other

    @property
    def name(self) -> str:
        return "classifier" if self._label is None else f"classifier({self._label})"

    def reread(self, candidate: Candidate, /) -> Candidate | None:
        is_cheap = not (self.asked_after or self.price_per_text)
        return replace(candidate, prompt="") if is_cheap and self._text(candidate) != candidate.text else None

    def _text(self, candidate: Candidate) -> str:
        return candidate.prompt + candidate.text if self._reads == "whole" and not candidate.chat else candidate.text

    async def _score(self, candidates: Sequence[Candidate]) -> list[float]:
        rows, label = (
            await self._classify([self._text(each) or " " for each in candidates]),
            str(self._label).casefold(),
        )
        if self._label is None and len(rows[0]) == 1:
            return [next(iter(row.values())) for row in rows]
        if self._route == "/classify" and self._label is not None and label not in (*rows[0], *self._indices):
            await self._classify([label])  # A label's own name mostly wins it.
        key = str(self._indices.get(label, label))
        if key not in rows[0]:
            cause = "it needs a label" if self._label is None else f"it shows no label {self._label!r}"
            raise InputError(f"{cause}; pass one of {', '.join([*self._indices, *rows[0]])}.")
        return [row[key] for row in rows]

    async def _classify(self, texts: list[str]) -> list[dict[str, float]]:
        def read(body: Any) -> list[dict[str, float]]:
            if isinstance(body, list):
                rows = [{str(each["label"]).casefold(): float(each["score"]) for each in row} for row in body]
            else:
                data = sorted(body["data"], key=lambda each: each["index"])
                rows = [{str(at): float(share) for at, share in enumerate(each["probs"])} for each in data]
                for each in (each for each in data if each.get("label")):
                    self._indices[str(each["label"]).casefold()] = each["probs"].index(max(each["probs"]))
            return [row for row, _ in zip(rows, texts, strict=True)]

        # To TEI, a flat list of two texts is one pair.
        tei = {"inputs": [[text] for text in texts], "truncate": True, "truncation_direction": "Left"}
        return await self._ask({"/predict": tei, "/classify": {"input": texts} | self._model}, read)


class RemoteReranker(_ServerScorer):
    """How relevant the text is to `query`, by the `/rerank` route of llama.cpp, vLLM, TEI or a hosted service.

    Args:
        query: By default the prompt or, in a chat, the last user message.
        logits: Whether the server gives raw logits, which then pass through a sigmoid. By default, on llama.cpp.
        options: As for `RemoteClassifier`. It is asked after a sentence, unless another step is named.
    """

    asked_after = "sentence"

    def __init__(self, url: str, query: str | None = None, *, logits: bool | None = None, **options: Any) -> None:
        super().__init__(url, **options)
        self._query, self._logits = query, logits

    @property
    def name(self) -> str:
        return "reranker" if self._query is None else f"reranker({self._query:.60})"

    async def _score(self, candidates: Sequence[Candidate]) -> list[float]:
        if self._logits is None:
            self._logits = any(each.owner in ("llamacpp", "sglang") for each in await listed_models(self._transport))
        scores = await gather(self._relevance(self._query or each.prompt, each.text or " ") for each in candidates)
        return [0.5 + 0.5 * math.tanh(score / 2) for score in scores] if self._logits else scores

    async def _relevance(self, query: str, text: str) -> float:
        def read(body: Any) -> float:
            [result] = body if isinstance(body, list) else body["results"]
            return float(result["relevance_score"] if "relevance_score" in result else result["score"])

        usual, tei = {"query": query, "documents": [text]} | self._model, {"query": query, "texts": [text]}
        return await self._ask({"rerank": usual, "/rerank": tei | {"truncate": True}}, read)
