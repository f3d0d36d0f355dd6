"""Runs SGLang from its makers' wheel without its compiled kernels, so that torch's own paths do the work.

Only seeded draws and speed differ from a real installation. The kernels' names are private, so this suits one version
of SGLang. The stand-ins are installed on import, because SGLang's worker processes import this file and do not run it.
"""

import os
import sys
import types

os.environ.update(
    SGLANG_USE_CPU_ENGINE="1",
    OMP_NUM_THREADS="1",
    TORCHDYNAMO_DISABLE="1",
    DO_NOT_TRACK="1",
    SGLANG_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)

import torch


def absent_kernel(name):
    """It can be imported, and fails if it is called."""
    if name.startswith("__"):
        raise AttributeError(name)

    def fail(*_, **__):
        raise NotImplementedError(name)

    return fail


def seeded_noise(seeds, positions, columns):
    rows = []
    for seed_and_position in zip(seeds.tolist(), positions.tolist(), strict=True):
        generator = torch.Generator().manual_seed(hash(seed_and_position) % 2**63)
        rows.append(torch.randint(2**32, columns.shape, generator=generator))
    return torch.stack(rows)


for name in ("nms", "qnms"):  # torchvision's wheel is for CUDA, and only has to import.
    torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
for name in ("sgl_kernel", "sgl_kernel.kvcacheio"):
    module = sys.modules[name] = types.ModuleType(name)
    module.__getattr__, module.__path__, module.__spec__ = absent_kernel, [], torch.__spec__
torch.ops.sgl_kernel.murmur_hash32_cpu = types.SimpleNamespace(default=seeded_noise)

if __name__ == "__main__":
    from sglang.launch_server import run_server
    from sglang.srt.server_args import prepare_server_args

    run_server(prepare_server_args(sys.argv[1:]))
