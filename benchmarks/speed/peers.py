"""What the benchmarks against transformers share."""

import torch
from common import timed

from blackbox_adapters.local.loading import thread_for


def beside_ours(model, run, *arguments):
    """The seconds that the peer takes on our models' thread. A second team of threads would slow down both."""
    return thread_for(model).submit(timed, run, *arguments).result()


def seconds_to_fetch(model):
    """The floor for one pass: the weights at 16 bits each, over the memory's bandwidth."""

    def bandwidth():
        data = torch.ones(2**27 if model.device.type == "cpu" else 2**31, device=model.device)
        return data.nbytes / min(timed(lambda: float(data.sum())) for _ in range(10))

    return 2 * model.num_parameters() / thread_for(model).submit(bandwidth).result()
