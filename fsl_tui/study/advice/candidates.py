"""Which datasets may be a target's source."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.overlap import overlap
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.study.advice.target import Target
from fsl_tui.study.advice.training import Training
from fsl_tui.study.lab import Lab


class Candidates:
    """Those that are named, or else those of --all-sources. It tells of each that it leaves out.

    The built-in datasets stand in where the user has too few, and one that overlaps the target doesn't count.
    """

    def __init__(self, lab: Lab, target: Target, named: Sequence[str], notify: Notify) -> None:
        self._lab, self._target, self._named, self._notify = lab, target, named, notify
        self._judged: dict[str, bool] = {}
        self._lost = set() if named else set(lab.data.lost())  # one that is named is an error
        if named:
            names = list(dict.fromkeys(map(self._resolved, named)))
        else:
            own = [item.name for item in lab.data.listing() if not item.builtin]
            names = lab.data.candidates(without=[name for name in own if not self._is_independent(name)])
        self.sources = self._independent(names)

    def keep_usable(self, *trainings: Training) -> list[Dataset]:
        """Narrow `sources` to those that can supply each of these."""
        tried, self.sources = self.sources, self._usable(self.sources, trainings)
        if not (self.sources or self._named):
            rest = (item.name for item in self._lab.data.listing() if item.builtin)
            self.sources = self._usable(
                [own for own in self._independent(rest) if own not in tried], trainings
            )
        if not self.sources:
            remedy = "Name another with --source." if self._named else "Add one with `fsl-tui data add`."
            raise InputError(f"No dataset can be this target's source. {remedy}")
        return self.sources

    def _resolved(self, typed: str) -> str:
        if JOIN in typed:
            raise InputError(f"The pool {typed!r} can't be ranked. Give each of its datasets with --source.")
        return self._lab.data.resolve(typed, self._notify)

    def _independent(self, names: Iterable[str]) -> list[Dataset]:
        return [self._lab.data.get(name) for name in names if self._is_independent(name)]

    def _is_independent(self, name: str) -> bool:
        def prints(dataset: Dataset) -> NDArray[np.uint64]:
            return (
                self._target.fingerprints
                if dataset is target
                else self._lab.data.images(dataset).fingerprints
            )

        if name not in self._judged:
            target = self._target.dataset
            itself = name == target.name and self._target.path is None
            how: str | None
            if itself:
                how = "it is the target"
            elif name in self._lost:
                how = "its images are missing or damaged. `fsl-tui doctor` says what to do"
            else:
                how = overlap(self._lab.data.get(name), target, prints)
            if how and (self._named or not itself):
                self._notify(f"{name} isn't a candidate: {how}.")
            self._judged[name] = how is None
        return self._judged[name]

    def _usable(self, sources: list[Dataset], trainings: Sequence[Training]) -> list[Dataset]:
        for training in trainings:
            task = f"{training.setting.n_way}-way {training.setting.k_shot}-shot"
            what = f"{task} {' or '.join(training.strategies)} pre-training"
            for source in sources:
                if not training.specs(source):
                    self._notify(f"{source.name} isn't a candidate: it can't supply {what}.")
            sources = list(filter(training.specs, sources))
        return sources
