"""Members that are pre-trained here, without labels. Supervised encoders added nothing to them."""

from collections.abc import Sequence

import torch

from fsl_tui.classify.choice import Choice
from fsl_tui.core.classifier.features import ENCODER
from fsl_tui.core.classifier.members import Kind, Member, MemberSpec
from fsl_tui.core.datasets.pool import Pool
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.specs.choices import Arch, Strategy
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.study.advice.training import Training
from fsl_tui.study.advice.wishes import Wishes
from fsl_tui.study.jobs.graph import Graph
from fsl_tui.study.jobs.workbench import Workbench
from fsl_tui.study.lab import Lab


class Encoders:
    """The choice is checked at once. `members` does the work."""

    def __init__(self, lab: Lab, choice: Choice, feedback: Feedback) -> None:
        def resolved(typed: Sequence[str]) -> list[str]:
            names = (lab.data.resolve(name, feedback.notify) for pool in typed for name in pool.split(JOIN))
            return list(dict.fromkeys(names))

        self._lab, self._choice, self._feedback = lab, choice, feedback
        self._named, self._excluded = resolved(choice.sources), resolved(choice.excluded)
        if both := [name for name in self._named if name in self._excluded]:
            raise InputError(f"{both[0]} is given both as --source and as --exclude-source. Drop one.")
        setting = Wishes(pretrain_episodes=choice.pretrain_episodes).setting()
        self._training = Training(Arch.PROTO, setting, (Strategy.CONTRASTIVE,))
        if (self._excluded or choice.pretrain_episodes) and not (self._named or choice.cached_encoders):
            feedback.notify("No encoder of a source is used. --source NAME or --cached-encoders adds some.")
        elif self._excluded and not choice.cached_encoders:
            feedback.notify("--exclude-source has no effect without --cached-encoders.")

    def members(self, compute: Compute) -> list[Member]:
        lab, notify, graph, specs = self._lab, self._feedback.notify, Graph(), {}
        for source in map(lab.data.get, self._named):
            for spec in self._training.specs(source):
                specs[source] = spec
                graph.add_pretraining(spec, Pool((source,)))
            if source not in specs:
                notify(f"{source.name} isn't used: its images are too few or too small to train on.")
        if specs:
            lab.run(graph, self._choice.device, self._feedback.wait)
        if self._choice.cached_encoders:
            others = map(lab.data.get, lab.data.candidates(without=[*self._named, *self._excluded]))
            every = {source: spec for source in others for spec in self._training.specs(source)}
            cached = {s: spec for s, spec in every.items() if lab.files.checkpoint(spec.key).exists()}
            if not cached:
                notify("The workspace has no other contrastive encoder. --source NAME pre-trains one.")
            specs |= cached
        bench = Workbench(lab.files, Compute(torch.device("cpu"), torch.float32))
        return [
            Member(
                MemberSpec(name=f"{ENCODER}{source.shown}", kind=Kind.CONV4, size=spec.network.image_size),
                bench.learner(spec.network, spec).encoder.state_dict(),
                compute,
            )
            for source, spec in specs.items()
        ]
