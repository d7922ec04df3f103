"""What a pre-training strategy takes for the classes of a dataset (the paper's Figures 2 and 3)."""

import torch

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.splits import SourcePool
from fsl_tui.core.devices import Compute
from fsl_tui.core.errors import InputError
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.sampling import TrainingEpisodes
from fsl_tui.core.specs.choices import Arch, Strategy
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.study import Study
from fsl_tui.study.jobs.running import JobContext
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.queue_control import Wait
from fsl_tui.tables.thumbnails import Strip

# What a row is, and the captions of its support and query images.
_WORDS = {
    Strategy.SUPERVISED: ("Class", "support", "query"),
    Strategy.UCKM: ("Cluster", "support", "query"),
    Strategy.UIAUG: ("Image", "support: a view", "query: original"),
    Strategy.CONTRASTIVE: ("Image", "support: original", "query: a view"),
}


def strips(lab: Lab, dataset: Dataset, study: Study, rows: int, wait: Wait) -> list[Strip]:
    """Return a row of images for each class of the first episodes that `study` would pre-train on."""
    (variant,), pool = study.variants(), SourcePool((dataset,))
    spec = recipes.pretraining(study.settings()[0], Network(arch=Arch.PROTO, seed=0), variant, pool)
    if reason := recipes.why_no_pretraining(spec, pool):
        raise InputError(reason)
    graph = JobGraph()
    graph.add_clusterings(spec, pool)
    lab.run(graph, study.device, wait)

    compute = Compute(torch.device("cpu"), torch.float32)
    episodes = TrainingEpisodes(spec, JobContext(lab.files, compute).sources(spec), compute)
    noun, of_support, of_query = _WORDS[spec.strategy]
    drawn: list[Strip] = []
    for batch in episodes.batches(range(rows // spec.way + 1)):
        pixels = (batch.images * 255).round().byte().numpy()
        for support, query in zip(batch.support[0].tolist(), batch.query[0].tolist(), strict=True):
            captions = dict.fromkeys(query, of_query) | dict.fromkeys(support, of_support)
            drawn.append(
                Strip(f"{noun} {len(drawn) + 1}", list(pixels[list(captions)]), list(captions.values()))
            )
    return drawn[:rows]
