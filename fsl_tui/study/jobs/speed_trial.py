"""How fast this machine's CPU trains, for an estimate in a workspace where no job has run yet."""

import os
import subprocess
import sys
import time

from fsl_tui.core.specs.choices import Arch, DeviceChoice
from fsl_tui.core.specs.jobs import Network, Optimiser
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.process import WORKER_ENVIRONMENT

_WAY, _SHOT, _WARM_UP, _SECONDS = 5, 5, 2, 1.5


def slowness(device: DeviceChoice, workers: int) -> float | None:
    """Real seconds for a second of modelled work. None if a GPU would do the work, or the trial fails.

    As many processes train as there will be workers, since they may share a core's arithmetic units.
    """
    command = [sys.executable, "-P", "-m", __name__, device]
    quiet, environment = subprocess.DEVNULL, os.environ | WORKER_ENVIRONMENT
    trials = [
        subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, env=environment)
        for _ in range(workers)
    ]
    answers = [trial.communicate()[0] for trial in trials]
    try:
        return sum(map(float, answers)) / workers
    except ValueError:
        return None


def _train(choice: DeviceChoice) -> float | None:
    import torch

    from fsl_tui.core.engine.devices import Compute, devices_for
    from fsl_tui.core.engine.training import Batch, Trainer
    from fsl_tui.core.learners.learner import build

    if devices_for(choice) != ["cpu"]:
        return None
    compute, network = Compute.on("cpu"), Network(arch=Arch.PROTO, seed=0)
    torch.set_flush_denormal(True)
    with compute.in_force():
        trainer = Trainer(build(network, compute.device), Optimiser())
        shape = _WAY * (_SHOT + 1), network.image_size, network.image_size
        grey_and_colour = [Batch.by_class(torch.rand(*shape, n, dtype=compute.dtype), 1, _WAY, _SHOT) for n in (1, 3)]
        times = list[float]()
        while len(times) <= _WARM_UP + 1 or times[-1] - times[_WARM_UP] < _SECONDS:
            trainer.update(grey_and_colour[len(times) % 2])
            times.append(time.perf_counter())
    each = (times[-1] - times[_WARM_UP]) / (len(times) - 1 - _WARM_UP)
    return each / costs.update(network, shape[0], _WAY**2)


if __name__ == "__main__":
    print(_train(DeviceChoice(sys.argv[1])))
