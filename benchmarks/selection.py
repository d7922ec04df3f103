"""How far `recommend` falls short on domains that no calibration has seen.

    python benchmarks/selection.py DOMAINS WORKSPACE FILE.csv

DOMAINS has a folder per domain, and in each a folder per class. WORKSPACE has the sources. What it lacks is
computed and kept there. Nothing is fitted: the calibrations are those that ship.

A draw takes five classes of a domain, and gives `recommend` a folder with five images of each. A candidate's
true accuracy is that of the nearest class mean in 5-shot episodes on the other images of those classes, which
`recommend` never saw. FILE.csv gets every candidate's accuracy and scores, and the gaps are printed.

The published networks are most of the work. So each embeds an image once for all draws, in bfloat16 where the
processor has it, and the probe is run here on those features.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from fsl_tui import Lab, Wishes, recommend
from fsl_tui.core.devices import Compute
from fsl_tui.core.episodes import ClassPool
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.images.imagefile import open_image
from fsl_tui.core.images.pixels import resized
from fsl_tui.core.networks import dinov2, siglip2
from fsl_tui.core.networks.features import OutputExtractor, embed_all
from fsl_tui.core.networks.finding import find
from fsl_tui.core.networks.hub import fetch
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.selection.probe import probe
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.published import REPOSITORIES, OnHub
from fsl_tui.study.advice.ranking import Advice
from fsl_tui.study.jobs.running import JobContext

WAY, SHOT, QUERIES, EPISODES, DRAWS = 5, 5, 10, 600, 3
CPU = Compute(torch.device("cpu"), torch.float32)
WISHES = Wishes(strategy=Strategy.SUPERVISED, way=WAY, shot=SHOT)
METHODS = {
    "probe": ("probe", False),
    "factor": ("factor", True),
    "factor without DINOv2": ("factor", False),
    "brightness": ("brightness", False),
}


@dataclass(frozen=True)
class Draw:
    classes: Indices
    support: Indices  # (way, shot)


@dataclass(frozen=True)
class Domain:
    name: str
    files: list[Path]
    labels: Indices

    @classmethod
    def at(cls, folder: Path) -> "Domain":
        files = sorted(folder.glob("*/*"))
        return cls(
            folder.name, files, np.unique([file.parent.name for file in files], return_inverse=True)[1]
        )

    def draws(self) -> list[Draw]:
        pool = ClassPool(self.labels, np.unique(self.labels), 2 * SHOT + 1)
        drawn = pool.draw(Stream.named("selection", self.name), np.arange(DRAWS), WAY, SHOT, 1)
        return list(map(Draw, drawn.classes, drawn.support))


def published_features(lab: Lab, name: str, domain: Domain) -> Tensor:
    """Of the classes that are drawn."""
    network = find(OnHub(name, REPOSITORIES[name]), str).network
    used = np.flatnonzero(np.isin(domain.labels, [draw.classes for draw in domain.draws()]))
    kept = lab.files.root / "selection-benchmark" / f"{network.digest}-{domain.name}-{DRAWS}.npy"
    if not kept.exists():
        folder, compute = fetch(network, lab.files.weights), Compute.on("cpu")  # in bfloat16, if it can
        module, kind = (dinov2, dinov2.Dinov2) if name == "dinov2-small" else (siglip2, siglip2.Siglip2)
        extractor = OutputExtractor(kind(module.load_weights(224, folder), compute), name, compute)
        values = embed_all(extractor, lambda number: open_image(domain.files[number]), used, Monitor())
        kept.parent.mkdir(exist_ok=True)
        np.save(kept, values.flatten(1).numpy())
    values = torch.from_numpy(np.load(kept))
    return values.new_full((len(domain.files), values.shape[1]), torch.nan).index_put_(
        (torch.from_numpy(used),), values
    )


@torch.no_grad()
def source_features(lab: Lab, advice: Advice, domain: Domain) -> dict[str, Tensor]:
    """Of the encoders that the probe looked at."""
    shape = (DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE, 3)
    pictures = [np.broadcast_to(resized(open_image(file), shape[0]), shape) for file in domain.files]
    images, bench = torch.from_numpy(np.stack(pictures)) / 255, JobContext(lab.files, CPU)
    specs = {own.source.name: advice.training.specs(own.source)[0] for own in advice.ranking}
    return {name: bench.learner(s.network, s).eval().embed(images).flatten(1) for name, s in specs.items()}


def true_accuracy(features: Tensor, domain: Domain, draw: Draw) -> float:
    unseen = domain.labels.copy()
    unseen[draw.support] = -1
    pool = ClassPool(unseen, draw.classes, SHOT + 1)
    episodes = pool.draw(Stream.named("truth", domain.name), np.arange(EPISODES), WAY, SHOT, QUERIES)
    means = features[torch.from_numpy(episodes.support)].mean(2)
    nearest = torch.cdist(features[torch.from_numpy(episodes.query)].flatten(1, 2), means).argmin(2)
    return 100 * float(episodes.accuracy(nearest.numpy().reshape(episodes.query.shape)).mean())


def advised(lab: Lab, domain: Domain, draw: Draw) -> dict[str, Advice]:
    with tempfile.TemporaryDirectory() as folder:
        for file in (domain.files[number] for number in draw.support.ravel()):
            Path(folder, file.parent.name).mkdir(exist_ok=True)
            shutil.copy(file, Path(folder, file.parent.name))
        return {
            name: recommend(lab, Path(folder), method, WISHES, dino=dino, all_published=False)
            for name, (method, dino) in METHODS.items()
        }


def measure(lab: Lab, domain: Domain) -> Iterator[dict[str, object]]:
    networks, sources = {name: published_features(lab, name, domain) for name in REPOSITORIES}, {}
    for number, draw in enumerate(domain.draws()):
        advice = advised(lab, domain, draw)
        sources = sources or source_features(lab, advice["probe"], domain)
        scores = {own.source.name: {} for own in advice["probe"].ranking}
        for method, found in advice.items():
            for own in found.ranking:
                scores[own.source.name][method] = own.score
        for name, features in networks.items():
            support = features[torch.from_numpy(draw.support.ravel())]
            scores[name] = {"probe": probe(support, torch.arange(WAY).repeat_interleave(SHOT))}
        for name, features in (sources | networks).items():
            accuracy = true_accuracy(features, domain, draw)
            yield {"domain": domain.name, "draw": number, "candidate": name, "accuracy": accuracy} | scores[
                name
            ]


def gaps(draw: pd.DataFrame) -> pd.Series:
    """From each rule's first choice to the best candidate: among the datasets, then among all."""
    draw = draw.set_index("candidate")
    datasets = draw.drop(list(REPOSITORIES))
    among_datasets = {method: datasets.accuracy[datasets[method].idxmax()] for method in METHODS}
    among_datasets["a random dataset"] = datasets.accuracy.mean()
    finalists = draw.loc[[datasets.factor.idxmax(), *REPOSITORIES]]
    among_all = {
        "probe": draw.accuracy[draw.probe.idxmax()],
        "factor, then the probe": draw.accuracy[finalists.probe.idxmax()],
        **{f"always {name}": draw.accuracy[name] for name in REPOSITORIES},
        "the best dataset": datasets.accuracy.max(),
    }
    return pd.concat(
        {
            "datasets": datasets.accuracy.max() - pd.Series(among_datasets),
            "all": draw.accuracy.max() - pd.Series(among_all),
        }
    )


def report(table: pd.DataFrame) -> None:
    """The intervals are over domains, since a domain's draws share their images."""
    found = table.groupby(["domain", "draw"]).apply(gaps)
    by_domain = found.groupby("domain").mean()
    reach = stats.t.ppf(0.975, len(by_domain) - 1)
    behind = by_domain[["datasets"]].sub(by_domain["datasets", "brightness"], axis=0)
    summary = {"median": found.median(), "mean": found.mean(), "±": reach * by_domain.sem()}
    summary |= {"less brightness's": behind.mean(), "± paired": reach * behind.sem()}
    print(pd.DataFrame(summary).loc[found.columns].round(1).to_string(na_rep=""), end="\n\n")
    print(by_domain.T.round(1).to_string())


def main(domains: str, workspace: str, out: str) -> None:
    folders = sorted(folder for folder in Path(domains).iterdir() if folder.is_dir())
    with Lab(workspace) as lab:
        table = pd.DataFrame(row for folder in folders for row in measure(lab, Domain.at(folder)))
    table.round(4).to_csv(out, index=False)
    report(table)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
