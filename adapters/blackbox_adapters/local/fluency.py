"""How surprised a language model is by a continuation: the measure of fluency."""

import torch
import transformers

from blackbox_adapters.local.loading import context_of, load_for_inference, thread_for


class Fluency:
    def __init__(self, model: str, *, device: str | None = None, dtype: str = "auto") -> None:
        self._model, self._tokenizer = load_for_inference(
            transformers.AutoModelForCausalLM, model, None, device=device, dtype=dtype
        )

    def loss(self, prompt: str, continuation: str) -> float | None:
        """Nats for each token that holds part of the continuation. None if there is none."""
        return thread_for(self._model).submit(self._loss, prompt, continuation).result()

    def _loss(self, prompt: str, continuation: str) -> float | None:
        encoded = self._tokenizer(prompt + continuation, return_offsets_mapping=True, verbose=False)
        ids = encoded["input_ids"][-(context_of(self._model) or 4096) :]
        count = min(sum(end > len(prompt) for _, end in encoded["offset_mapping"]), len(ids) - 1)
        if count < 1:
            return None
        tensor = torch.tensor([ids], device=self._model.device)
        with torch.inference_mode():
            logits = self._model(tensor, logits_to_keep=count + 1).logits[0, -count - 1 : -1]
            return float(torch.nn.functional.cross_entropy(logits.float(), tensor[0, -count:]))
