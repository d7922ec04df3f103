"""Embed many images, with a few of them in memory at a time, and resume if interrupted.

Only the images of test classes are embedded, and those of validation classes under the standard protocol.
Each is embedded once for all heads, ways, shots and seeds, in later studies too.
"""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.errors import JobError
from fsl_tui.core.networks.libraries import Encoder
from fsl_tui.core.networks.soundness import TRIAL_IMAGES, why_unsound
from fsl_tui.core.randomness import Indices

# A CPU is fastest on what fits its cache, and a GPU on what keeps it busy.
IMAGES_PER_CALL = {"cpu": 8, "cuda": 64, "mps": 32}


def embed_all(
    encode: Encoder, picture: Callable[[int], Image.Image], numbers: Indices, batch: int, monitor: Monitor
) -> Tensor:
    """(len(numbers), height, width, channels)."""
    spread = numbers[np.linspace(0, len(numbers) - 1, TRIAL_IMAGES, dtype=int)]
    if fault := why_unsound(encode, [picture(number) for number in spread]):
        raise JobError(f"The network {fault}.")
    first = encode([picture(numbers[0])])
    values, done = torch.empty(len(numbers), *first.shape[1:]), 0
    if saved := monitor.resume():
        done = len(saved["values"])
        values[:done] = saved.pop("values")
    while done < len(numbers):
        features = encode([picture(number) for number in numbers[done : done + batch]])
        if not features.isfinite().all():
            raise JobError("The network gave features that aren't finite numbers, so there is no result.")
        values[done : done + batch] = features
        done += len(features)
        monitor.advance(done, len(numbers))
        # Saving a slice would write the whole tensor.
        monitor.offer(lambda done=done: {"values": values[:done].clone()})  # type: ignore[misc]
    return values
