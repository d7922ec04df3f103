"""What `fit --source` adds: a Conv-4 encoder and a trained DINOv2, on paired draws of five examples a class.

    python benchmarks/sources.py data/measured/fit-sources.csv --domains DOMAINS
    python benchmarks/sources.py data/measured/fit-sources.csv

The workspace must hold the packs. Without DOMAINS, the table is only summarised. The targets are the test
classes of four packs of symbols, and six domains on which nothing was tuned. ± is a 95% interval over draws,
for these very sets.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from draws import DRAWS, Row, domain, drawn, record
from PIL import Image

from fsl_tui import Lab
from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.core.classifier.choice import choose
from fsl_tui.core.classifier.estimate import estimate_accuracy
from fsl_tui.core.classifier.examples import Example, Examples, thumbnail
from fsl_tui.core.classifier.features import DINO, ENCODER, joined, rows
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.classifier.members import TRAINED_ON, Ensemble
from fsl_tui.core.datasets.splits import class_split
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.imagefile import open_image
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.networks.feature_cache import FeatureCache

SOURCES, PACKS = ("omniglot", "miniimagenet"), ("calligraphy", "egyptian", "greek", "homus")
DOMAINS = ("belgium_signs", "byzantine_seals", "flowers17", "neu_steel", "plankton", "trashnet")
SHOT, MOST_CLASSES, IMAGES_EACH = 5, 10, 20  # the last two of a pack
NONE, CONV4, ALWAYS, ON_GAIN, BOTH = "no source", "Conv-4", "always", "on a gain", "Conv-4, and on a gain"


def of_pack(lab: Lab, name: str) -> tuple[list[Image.Image], np.ndarray]:
    data, random = lab.data.images(lab.data.get(name)), np.random.RandomState(0)
    classes = random.permutation(class_split(data.info, 0).test)[:MOST_CLASSES]
    numbers = [random.permutation(np.flatnonzero(data.labels == label))[:IMAGES_EACH] for label in classes]
    labels = np.arange(len(classes)).repeat(list(map(len, numbers)))
    return [from_array(image) for image in data.images[np.concatenate(numbers)]], labels


def measured(
    lab: Lab, ensemble: Ensemble, images: Sequence[Image.Image], labels: np.ndarray
) -> Iterator[Row]:
    features = joined(*ensemble.batches(map(ensemble.prepare, images), FeatureCache(lab.files.embeddings)))
    records = [Example(name=str(n), label=label, fingerprint=n) for n, label in enumerate(labels.tolist())]
    everything = Examples(records, features, torch.stack([thumbnail(image) for image in images]))
    added = {member.spec.name for member in ensemble.members[2:]}
    arms = [("", NONE, set(), [])]  # the source, the method, its further members, and those that are tested
    for source in SOURCES:
        encoder, trained = ENCODER + source, DINO + TRAINED_ON + source
        arms += [(source, CONV4, {encoder}, None), (source, ALWAYS, {trained}, None)]
        arms += [(source, ON_GAIN, {trained}, [trained]), (source, BOTH, {encoder, trained}, [trained])]
    for draw in range(DRAWS):
        order = drawn(labels, draw)
        known, asked = everything.only(order[:, :SHOT].ravel().tolist()), order[:, SHOT:].ravel()
        bursts, queries = known.support().bursts, rows(features, asked)
        for source, method, members, candidates in arms:
            row: Row = {"trial": source or NONE, "shot": SHOT, "draw": draw, "method": method}
            examples = known.without(added - members)
            if candidates is not None:
                choice = choose(examples, bursts, candidates)
                examples, accuracy = choice.examples, estimate_accuracy(choice.held)[0].accuracy
                row |= accuracy.model_dump(exclude={"images"})
                row["kept"] = sum(trial.kept for trial in choice.trials)
            answers = fit_head(examples.support(bursts)).scores(queries).argmax(1)
            yield row | {"accuracy": np.mean(np.array(examples.classes)[answers] == labels[asked])}


def summarise(table: pd.DataFrame) -> None:
    def with_interval(values: pd.Series) -> str:
        by_set = values.groupby("set")
        return (
            f"{by_set.mean().mean():+.2f} ± {1.96 * np.sqrt((by_set.sem() ** 2).sum()) / by_set.ngroups:.2f}"
        )

    keys = ["side", "set", "draw"]
    plain = 100 * table[table.method == NONE].set_index(keys).accuracy
    scores = 100 * table[table.method != NONE].pivot_table("accuracy", ["trial", *keys], "method")
    gains = scores.sub(plain, axis=0).reorder_levels(["trial", *keys])
    gains = gains.assign(**{f"{arm} - {CONV4}": gains[arm] - gains[CONV4] for arm in (ALWAYS, ON_GAIN, BOTH)})
    judged = table.dropna(subset="mean")
    judged = judged.assign(
        bias=judged["mean"] - judged.accuracy, covered=judged.accuracy.between(judged.low, judged.high)
    )
    for title, figures in {
        "Accuracy without a source": plain.groupby("side").mean(),
        "Gains by set": gains.groupby(["trial", "side", "set"]).mean(),
        "Gains": gains.groupby(["side", "trial"]).agg(with_interval).T,
        "Gains over all sets and both sources": gains.groupby(keys).mean().apply(with_interval),
        "Kept": 100 * judged[judged.method != NONE].pivot_table("kept", ["side", "trial"], "method"),
        "The estimate": 100 * judged.groupby("method")[["bias", "covered"]].mean(),
    }.items():
        print(f"\n{title}\n{figures.round(1).to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("table", type=Path)
    parser.add_argument("--domains", type=Path)
    given = parser.parse_args()
    if given.domains:
        with Lab() as opened:
            members = build_ensemble(opened.files, MemberChoice(dino=True, sources=SOURCES), Feedback(print))
            for name in (*PACKS, *DOMAINS):
                if name in PACKS:
                    side, (pictures, classes) = "symbols", of_pack(opened, name)
                else:
                    _, files, classes, _ = domain(given.domains / name)
                    side, pictures = "domains", [open_image(file) for file in files]
                results = measured(opened, members, pictures, classes)
                record(given.table, ({"set": name, "side": side} | row for row in results))
    summarise(pd.read_csv(given.table))
