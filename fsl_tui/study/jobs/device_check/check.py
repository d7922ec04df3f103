"""Hold each trial on a device to the CPU's plain float32, and find the fast path to blame where one fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from fsl_tui.core.devices import Compute, device_troubles, devices_for
from fsl_tui.core.engine import verdicts
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.networks.fast_paths import known_faults
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.fast_paths import FastPath, listed, suspects
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.storage import artifacts
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs.device_check import machine, trials
from fsl_tui.study.jobs.device_check.comparing import Made, gap
from fsl_tui.study.jobs.device_check.runner import Ending, Runner
from fsl_tui.study.jobs.device_check.trials import Trial
from fsl_tui.study.jobs.kinds import kind_of
from fsl_tui.study.jobs.messages import Died, Failed, Task

Paths = frozenset[FastPath]
_ALL: Paths = frozenset(FastPath)


class State(StrEnum):
    FACT = "info"
    OK = "ok"
    GAVE_WAY = "gave way"
    SKIPPED = "skipped"
    FAULT = "fault"


@dataclass(frozen=True)
class Line:
    part: str
    state: State
    detail: str


def check(choice: DeviceChoice, notify: Callable[[str], object]) -> Iterator[Line]:
    """It keeps the fast paths that failed, and later work on such hardware does without them."""
    yield from (Line(part, State.FACT, detail) for part, detail in machine.facts().items())
    troubles = device_troubles() if choice in (DeviceChoice.AUTO, DeviceChoice.CUDA) else []
    yield from (Line("cuda", State.FAULT, trouble) for trouble in troubles)
    try:
        devices = devices_for(choice)
    except InputError:
        if troubles:
            return
        raise
    failed: dict[str, verdicts.Verdicts] = {}  # by hardware, of which there may be several
    with TemporaryDirectory(prefix="fsl-tui-check-") as folder, closing(Runner()) as runner:
        bench = _Bench(Files(Path(folder)), runner)
        every = trials.prepare(bench.files)
        for device in devices:
            hardware = device
            yield Line(device, State.FACT, machine.of_device(Compute.on(device, heed_doctor=False)))
            run = _Run(bench, device)
            lines = list(run.through(every, notify))
            yield from lines
            if any(line.state is State.FAULT for line in lines):  # what wasn't shown to work stays off
                run.failed = verdicts.read(hardware) | run.failed
            verdicts.write(hardware, failed.setdefault(hardware, {}) | run.failed)
            failed[hardware] |= run.failed
            yield from run.summary()


class _Bench:
    """Its files are the CPU's, so each trial starts from the same, whatever a device made of the last."""

    def __init__(self, files: Files, run: Callable[[Task], Ending]) -> None:
        self.files, self._run = files, run
        self._done: dict[str, Made] = {}

    def reference(self, spec: JobSpec) -> Made:
        if spec.key not in self._done:
            for needed in kind_of(spec).needs():
                self.reference(needed)
            made, _ = self._once(spec, "cpu", _ALL)
            if isinstance(made, str):
                raise JobError(made)
            self._done[spec.key] = made
        return self._done[spec.key]

    def attempt(self, spec: JobSpec, device: str, without: Paths) -> tuple[Made | str, Paths]:
        """What it made or why it failed, and the fast paths that may be to blame."""
        output = kind_of(spec).output(self.files)
        kept = output.replace(output.with_suffix(".kept")) if output else None
        found = self._once(spec, device, without)
        if output and kept:
            kept.replace(output)
        return found

    def _once(self, spec: JobSpec, device: str, without: Paths) -> tuple[Made | str, Paths]:
        root, output = str(self.files.root), kind_of(spec).output(self.files)
        task = Task(spec=spec.model_dump_json(), device=device, root=root, without=without, heed_doctor=False)
        end = self._run(task)
        self.files.progress(spec.key).unlink(missing_ok=True)
        if isinstance(end, Died):
            return _shareable(
                f"its worker died: {end.cause}", root
            ), _ALL - without if end.crashed else frozenset()
        if isinstance(end, Failed):
            return _shareable(end.cause, root), end.taken
        return Made(end.outcome, (artifacts.read(output) if output else None) or {}), end.taken


class _Run:
    """The trials on one device."""

    def __init__(self, bench: _Bench, device: str) -> None:
        self._bench, self._device = bench, device
        self.failed: verdicts.Verdicts = {}
        self._passed: set[FastPath] = set()

    def through(self, every: Sequence[Trial], notify: Callable[[str], object]) -> Iterator[Line]:
        for number, trial in enumerate(every, 1):
            notify(f"{self._device}, {number} of {len(every)}: {trial.name}")
            precision = Compute.on(self._device, self.failed, heed_doctor=False).precision
            if trial.untrained and precision != "float32":  # its rounding would hide a small error
                yield Line(f"{trial.name}, in float32", *self._judge(trial, frozenset([FastPath.BF16])))
            yield Line(trial.name, *self._judge(trial, frozenset()))

    def summary(self) -> Iterator[Line]:
        off = self.failed | known_faults(torch.device(self._device))
        if used := self._passed - off.keys():
            yield Line("fast paths", State.OK, listed(used))
        for path, why in off.items():
            yield Line("fast paths", State.GAVE_WAY, f"Work on this hardware does without {path}: {why}.")

    def _judge(self, trial: Trial, without: Paths) -> tuple[State, str]:
        try:
            self._bench.reference(trial.spec)
            if trial.untrained:
                self._bench.reference(trial.untrained)
        except JobError as error:
            if trial.optional and "DINOv2" in str(error):
                return State.SKIPPED, "DINOv2's weights aren't on this machine, or can't be loaded"
            return State.FAULT, f"it fails on the CPU: {error}"
        passed, first, taken = self._try(trial, without)
        if passed:
            return State.OK, first
        for off in suspects(taken):
            passed, detail, _ = self._try(trial, without | off)
            if passed:
                self.failed |= dict.fromkeys(off, f"it failed `fsl-tui doctor --device` ({trial.name})")
                return State.GAVE_WAY, f"{first}. Without {listed(off)}: {detail}"
        return State.FAULT, first + ". No plainer way passes either" * bool(taken)

    def _try(self, trial: Trial, off: Paths) -> tuple[bool, str, Paths]:
        made, taken = self._bench.attempt(trial.spec, self._device, off.union(self.failed))
        if isinstance(made, str):
            return False, made, taken
        untrained = self._bench.reference(trial.untrained) if trial.untrained else None
        found = gap(made, self._bench.reference(trial.spec), untrained)
        self._passed |= taken if found.is_rounding else set()
        return found.is_rounding, f"{found}, in {made.outcome.seconds:.1f} s", taken


def _shareable(cause: str, scratch: str) -> str:
    """One line, without the user's name, which folders often hold."""
    line = cause.strip().partition("\n")[0].removesuffix(".").replace(scratch, "TEMP")
    return line.replace(home, "~") if len(home := str(Path.home())) > 1 else line
