"""Runs `vllm` from its makers' wheel, with plain torch in place of the CPU kernels that the wheel lacks.

The HTTP layer, validation, scheduler, tokeniser, grammars and log-probabilities are vLLM's own. Seeded draws and speed
are not, and `logit_bias` has no stand-in. The kernels' names are private, so this suits one version of vLLM.

The stand-ins are installed on import, because vLLM's worker process imports this file and does not run it.
"""

import os

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    OMP_NUM_THREADS="1",
    TORCHDYNAMO_DISABLE="1",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)

import torch
from vllm.platforms import CpuArchEnum, Platform

# An unknown processor gets the one runner that needs no Triton.
Platform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)

from vllm import _cpu_ops  # noqa: E402


def kernel(function):
    setattr(_cpu_ops, function.__name__, function)
    setattr(torch.ops._C, function.__name__, function)
    return function


def batch(values, starts):
    """For each request of a batch: its row, its entry in `values`, and where its tokens start and end."""
    return [(row, value, int(starts[row]), int(starts[row + 1])) for row, value in enumerate(values.tolist())]


@kernel
def init_cpu_memory_env(*_):
    pass


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    pass


@kernel
def gather_block_table_cpu(table, gathered, requests, *_):
    gathered[: len(requests)] = table[requests]


@kernel
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block_size, _, padding):
    slots.fill_(padding)
    for _, request, start, end in batch(requests, starts):
        places = positions[start:end]
        slots[start:end] = table[request, places // block_size] * block_size + places % block_size


@kernel
def compute_slot_mapping_kernel_impl(starts, positions, table, slots, block_size):
    compute_slot_mapping_cpu(table, slots, torch.arange(len(starts) - 1), starts, positions, block_size, True, -1)


@kernel
def prepare_prefill_inputs_cpu(input_ids, _, requests, starts, known_ids, prompt_lengths, computed):
    for _, request, start, end in batch(requests, starts):
        done = computed[request]
        if done < prompt_lengths[request]:
            input_ids[start:end] = known_ids[request, done : done + end - start]


@kernel
def prepare_pos_seq_lens_cpu(requests, starts, computed, positions, lengths):
    lengths.zero_()
    for row, request, start, end in batch(requests, starts):
        lengths[row] = computed[request] + end - start
        positions[start:end] = computed[request] + torch.arange(end - start)


@kernel
def combine_sampled_and_draft_tokens_cpu(input_ids, requests, last_ids, starts, lengths, prompt_lengths, *_):
    for row, request, _, end in batch(requests, starts):
        if lengths[row] > prompt_lengths[request]:
            input_ids[end - 1] = int(last_ids[request])
    return starts[1 : len(requests) + 1].long() - 1


@kernel
def post_update_cpu(requests, computed, last_ids, _, sampled_ids, sampled_counts, __, starts, known_ids, totals):
    for row, request, start, end in batch(requests, starts):
        if request < 0:
            continue
        if sampled_counts[row]:
            last_ids[request] = known_ids[request, totals[request]] = int(sampled_ids[row, 0])
            totals[request] += 1
        computed[request] += end - start


@kernel
def gumbel_sample_cpu(logits, requests, temperatures, seeds, positions, applies_temperature, *_):
    def draw(row, request):
        temperature = float(temperatures[request])
        if not temperature:
            return logits[row].argmax()
        generator = torch.Generator().manual_seed(hash((int(seeds[request]), int(positions[row]))) % 2**63)
        tempered = logits[row] / temperature if applies_temperature else logits[row]
        return torch.multinomial(tempered.softmax(0), 1, generator=generator)[0]

    return torch.stack([draw(row, request) for row, request in enumerate(requests)])


@kernel
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    used, block_size = (slots >= 0).nonzero()[:, 0], key_cache.shape[2]
    for new, cache in ((keys, key_cache), (values, value_cache)):
        cache[slots[used] // block_size, :, slots[used] % block_size] = new[used]


@kernel
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, causal, **_
):
    block_size = key_cache.shape[2]
    for row, length, start, end in batch(seq_lens, query_start_loc):
        blocks = block_table[row, : (length + block_size - 1) // block_size]
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        mask = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start) if causal else length)
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, mask, scale=scale, enable_gqa=True
        ).transpose(0, 1)


if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
