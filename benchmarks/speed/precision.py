"""How far each dtype moves GPT-2's top lists and the classifier's scores from a plain float32 pass.

python benchmarks/speed/precision.py
"""

import asyncio
from statistics import mean

import transformers
from common import prompts, record

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import Candidate, Query

TEXTS = [" ".join(prompt.split()[:words]) for prompt in prompts(12) for words in (2, 4, 6, 10)]


def plain(auto_class, name):
    return {"model": auto_class.from_pretrained(name), "tokenizer": transformers.AutoTokenizer.from_pretrained(name)}


async def main():
    model = TransformersProvider(**plain(transformers.AutoModelForCausalLM, DEFAULT_MODEL))
    scorer = ClassifierScorer(
        **plain(transformers.AutoModelForSequenceClassification, DEFAULT_CLASSIFIER), label="positive"
    )
    candidates = list(map(Candidate, TEXTS))
    tops = await asyncio.gather(*(model.next_tokens(Query(text)) for text in TEXTS))
    scores = await scorer.score(candidates)
    for dtype in ("float32", "auto", "bfloat16", "int8"):
        model, scorer = TransformersProvider(dtype=dtype), ClassifierScorer(label="positive", dtype=dtype)
        queries = (Query(text, include=top.logprobs) for text, top in zip(TEXTS, tops, strict=True))
        pairs = zip(await asyncio.gather(*map(model.next_tokens, queries)), tops, strict=True)
        values = [abs(own.logprobs[token] - value) for own, top in pairs for token, value in top.logprobs.items()]
        moved = [abs(own - score) for own, score in zip(await scorer.score(candidates), scores, strict=True)]
        record(
            f"error of {dtype}",
            logprob=mean(values),
            largest_logprob=max(values),
            score=mean(moved),
            largest_score=max(moved),
        )


if __name__ == "__main__":
    asyncio.run(main())
