"""Serve a transformers model over the `logits` protocol: python examples/logits_server.py [PORT]

Then: blackbox-mcts generate "The hotel room was" --url http://127.0.0.1:8090 --api logits --label positive
"""

import sys

import torch
from aiohttp import web
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "openai-community/gpt2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)


@torch.inference_mode()
def likeliest(ids: list[int], top_k: int) -> dict[str, object]:
    logits = model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1]
    best = logits.topk(min(top_k, len(logits))).indices.tolist()
    # The end token decodes to "". Where two tokens read alike, the likelier is written last and so is kept.
    by_text = {tokenizer.decode([id], skip_special_tokens=True): logits[id].item() for id in reversed(best)}
    return {"logits": by_text, "logsumexp": logits.logsumexp(0).item()}


async def answer(request: web.Request) -> web.Response:
    body = await request.json()
    prompts = [tokenizer.encode(prompt) for prompt in body["prompts"]]
    if max(map(len, prompts)) > model.config.max_position_embeddings:
        return web.json_response({"error": {"message": "too long", "code": "context_length_exceeded"}}, status=400)
    results = [likeliest(ids, body["top_k"]) for ids in prompts]
    return web.json_response({"results": results, "prompt_tokens": sum(map(len, prompts))})


app = web.Application()
app.router.add_post("/logits", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8090)
