"""Does a device compute what the CPU does? A short adaptation of each network takes every fast path."""

import torch

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.adaptation import recipe_for
from fsl_tui.core.engine.cuda_graphs import WARM_UP_CALLS
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.learner import build
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import Adaptation, Network

_SIZE, _COPIES = 24, 2
_LEAST_AGREEMENT = 0.5  # a cosine. Rounding takes some of it, and unrelated updates have none


def check_device(compute: Compute) -> None:
    plain = Compute(torch.device("cpu"), torch.float32)
    for arch in Arch:
        agreement = torch.cosine_similarity(_change(arch, compute), _change(arch, plain), dim=0)
        if not agreement > _LEAST_AGREEMENT:
            raise JobError(f"it trains the {arch} network differently from float32 on the CPU")


def _change(arch: Arch, compute: Compute) -> torch.Tensor:
    model = build(Network(arch=arch, seed=0, image_size=_SIZE), compute.device)
    supports = torch.rand(_COPIES, 3, 2, _SIZE, _SIZE, 3, generator=torch.Generator().manual_seed(0))
    spec, streams = Adaptation(steps=3 * WARM_UP_CALLS, stages=1), [Stream(n) for n in range(_COPIES)]
    ((*_, adapted),) = recipe_for(spec).adapt(model, supports.to(compute.device), streams, compute, Monitor())
    pairs = zip(adapted.parameters(), model.parameters(), strict=True)
    return torch.cat([(after - before).detach().flatten() for after, before in pairs]).cpu()
