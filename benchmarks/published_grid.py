"""Time the grid of every pack as source and target on DINOv2-small, against plain PyTorch loops.

    python benchmarks/published_grid.py SEED

The workspace must hold the packs, and no run of this seed. Its cache is cleared. No-PT is timed apart.
The rivals train the last four blocks of transformers' model on the same episodes, by the same loss and rate,
under the same autocast, and answer by the same ridge regression. Every source costs them the same, so they
run one source for each of our workers, side by side, on all the targets. Their time is projected from those.

- The *careful* loop embeds each test image once for each source.
- The *usual* loop runs the network on the images of each test episode, as easyfsl's `evaluate` does. It is
  projected from the first episodes of each pair.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fsl_tui import Lab, Study
from fsl_tui.core.datasets.splits import training_classes
from fsl_tui.core.devices import Compute
from fsl_tui.core.episodes import ClassPool, target_episodes
from fsl_tui.core.extras import DINO_MODEL
from fsl_tui.core.learners.heads.ridge import ridge
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.processes import cpu_workers
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import PretrainSpec, TargetEpisodes
from fsl_tui.study.jobs.kinds import parse_job

GRID = {"all_targets": True, "all_sources": True, "backbones": "dinov2-small", "heads": "ridge"}
BUDGET = {"test_episodes": 100, "adapt_episodes": 3}
BATCH, USUAL_EPISODES = 25, 3


def wait(lab: Lab, job_ids: list[int]) -> tuple[float, int]:
    """Return the seconds until these jobs are done, and the most bytes that all our processes held."""
    start, peak = time.perf_counter(), 0

    def watch(_: object) -> None:
        nonlocal peak
        with suppress(psutil.NoSuchProcess):
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]  # with the supervisor
            peak = max(peak, sum(process.memory_info().rss for process in processes))

    lab.wait(job_ids, watch)
    return time.perf_counter() - start, peak


def rival(
    spec: PretrainSpec, names: dict[str, str], tests: list[TargetEpisodes]
) -> tuple[float, float, float, float]:
    """Return the seconds of training and of the careful and the usual test, and the mean accuracy."""
    from transformers import AutoImageProcessor, AutoModel

    torch.set_num_threads(1)
    start, bfloat16 = time.perf_counter(), Compute.on("cpu").dtype is torch.bfloat16
    model = AutoModel.from_pretrained(DINO_MODEL).requires_grad_(False).eval()
    processor = AutoImageProcessor.from_pretrained(DINO_MODEL, size={"shortest_edge": 128}, crop_size=112)
    with Lab() as lab:
        datasets = {content: lab.data.images(lab.data.get(name)) for content, name in names.items()}

    def embed(content: str, numbers: np.ndarray) -> Tensor:
        pictures = [
            Image.fromarray(image.squeeze()).convert("RGB")
            for image in datasets[content].images[numbers.ravel()]
        ]
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return model(**processor(pictures, return_tensors="pt")).pooler_output.float()

    source = datasets[spec.sources[0]]
    pool = ClassPool(source.labels, training_classes(source.info, spec.seed), spec.shot + spec.queries)
    episodes = pool.draw(
        Stream.named("pretrain", spec.seed), range(spec.episodes), spec.way, spec.shot, spec.queries
    )
    optimiser = torch.optim.Adam(
        model.encoder.layer[-4:].requires_grad_().parameters(), spec.optimiser.rate, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, spec.episodes)
    for images in np.concatenate([episodes.support, episodes.query], axis=2):
        features = F.normalize(embed(spec.sources[0], images)).view(*images.shape, -1)
        distances = torch.cdist(features[:, -1], features[:, :-1].mean(1)).square()
        optimiser.zero_grad()
        F.cross_entropy(-5 * distances, torch.arange(spec.way)).backward()
        optimiser.step()
        schedule.step()
    trained, usual, careful, accuracies = time.perf_counter() - start, 0.0, 0.0, []
    for test in tests:
        episodes, start = target_episodes(datasets[test.target], test), time.perf_counter()
        labels = torch.arange(test.way).repeat_interleave(test.shot)
        with torch.inference_mode():
            used = np.union1d(episodes.support, episodes.query)
            features = torch.cat(
                [embed(test.target, used[n : n + BATCH]) for n in range(0, len(used), BATCH)]
            )
            answers = [
                ridge(
                    features[used.searchsorted(support.ravel())],
                    labels,
                    features[used.searchsorted(query.ravel())],
                )
                for support, query in zip(episodes.support, episodes.query, strict=True)
            ]
            accuracies.append(
                episodes.accuracy(torch.stack(answers).argmax(-1).view(episodes.query.shape).numpy()).mean()
            )
            careful, start = careful + time.perf_counter() - start, time.perf_counter()
            for support, query in zip(episodes.support[:USUAL_EPISODES], episodes.query, strict=False):
                ridge(embed(test.target, support), labels, embed(test.target, query))
            usual += (time.perf_counter() - start) * test.count / USUAL_EPISODES
    return trained, careful, usual, float(np.mean(accuracies))


def main() -> None:
    with Lab() as lab:
        FeatureCache(lab.files.embeddings).clear()
        lab.pause()
        receipt = lab.enqueue(Study(seed=int(sys.argv[1]), **GRID, **BUDGET))
        jobs = lab.status(receipt.job_ids).jobs
        no_pt = [job.id for job in jobs if job.kind == "adapt"]
        lab.cancel(no_pt)
        lab.resume()
        ours, peak = wait(lab, [job.id for job in jobs if job.id not in no_pt])
        print(
            f"Ours: {ours:.0f} s, {peak / 1e9:.1f} GB. Estimated, with No-PT: {receipt.plan.seconds:.0f} s."
        )
        lab.retry(no_pt)
        seconds, peak = wait(lab, no_pt)
        print(
            f"No-PT on {BUDGET['adapt_episodes']} episodes: {seconds:.0f} s, {peak / 1e9:.1f} GB.", flush=True
        )
        specs, workers = {job.id: parse_job(job.spec) for job in jobs}, cpu_workers()
        trainings = [spec for spec in specs.values() if isinstance(spec, PretrainSpec)]
        scored = {number: spec for number, spec in specs.items() if spec.kind == "evaluate"}
        same = lab.reader.accuracies(n for n, spec in scored.items() if spec.pretrain in trainings[:workers])

    tests = list(dict.fromkeys(spec.episodes for spec in scored.values()))
    names = {dataset.info.content: dataset.name for dataset in receipt.plan.targets}
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        results = list(pool.map(partial(rival, names=names, tests=tests), trainings[:workers]))
    training, careful, usual, accuracy = np.mean(results, axis=0)
    for name, testing in (("careful", careful), ("usual", usual)):
        seconds = (len(trainings) * (training + testing) + testing) / workers  # Frozen is tested too
        print(f"The {name} loop: {seconds:.0f} s, so ours is {seconds / ours:.1f} times as fast.")
    print(f"From those sources, they score {accuracy:.1%}, and we {np.mean(list(same.values())):.1%}.")


if __name__ == "__main__":
    main()
