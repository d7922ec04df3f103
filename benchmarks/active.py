"""How much `suggest` and the verdicts are worth, on folders of 20 images per class, with the default quality.

    python benchmarks/active.py DOMAINS [--part suggest|verdicts] [--side tuning]

suggest: of each class, 14 images are the unlabelled pool and 6 the test. Ten labels come from one call,
and the loop then asks for three at a time with the model so far. Random labels are averaged over four orders.
verdicts: two classes are left out, and the model gets five examples of each other one. It then meets all the
rest, a quarter to two fifths of which are of the classes that it doesn't know.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from draws import DRAWS, Row, domain, drawn
from sklearn.metrics import roc_auc_score

from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.examples import LabelledImage, LabelledImages
from fsl_tui.classify.fit import Fitter
from fsl_tui.classify.suggest import SAMPLE, picker_for
from fsl_tui.core.classifier.active_learning import Sketches, sketch_features
from fsl_tui.core.classifier.estimate import AccuracyEstimate
from fsl_tui.core.classifier.examples import Examples, ImagePool
from fsl_tui.core.classifier.features import rows
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.imagefile import open_image
from fsl_tui.storage.workspace import Files

POOL, FIRST, STEP, LAST, RIVAL, ORDERS = 14, 10, 3, 31, 40, 4
NO_MEMBERS = Ensemble([])


def unchecked(examples: Examples) -> Model:
    """`fit`'s model, less the cross-validation, which doesn't change its labels."""
    support = examples.support()
    return Model(
        examples.classes, NO_MEMBERS, fit_head(support), AccuracyEstimate(), examples, bursts=support.bursts
    )


def accuracy(every: Examples, known: Sequence[int], asked: np.ndarray) -> float:
    model, test = unchecked(every.only(known)), every.only(asked.tolist())
    answers = np.array(model.classes)[model.head.scores(test.features).argmax(1)]
    return float(np.mean(answers == [record.label for record in test.records]))


def suggestions(every: Examples, labels: np.ndarray) -> Iterator[Row]:
    seen = Sketches(sketch_features(every.features), every.thumbnails)
    for draw in range(DRAWS):
        order, random = drawn(labels, draw), np.random.RandomState(draw)
        pool, asked = np.sort(order[:, :POOL].ravel()), order[:, POOL:].ravel()
        known: list[int] = []
        row: Row = {}
        while len(known) < LAST:
            model = unchecked(every.only(known)) if known else None
            picker = picker_for(seen, torch.tensor(np.setdiff1d(pool, known)), model)
            known += [pick.number for pick in picker.picks(STEP if known else FIRST, SAMPLE)]
            if len(known) in (FIRST, 28, LAST):
                row[f"{len(known)} suggested"] = accuracy(every, known, asked)
        orders = [random.permutation(pool).tolist() for _ in range(ORDERS)]
        for size in (FIRST, 28, RIVAL):
            row[f"{size} random"] = np.mean([accuracy(every, shuffled[:size], asked) for shuffled in orders])
        yield row


def verdicts(every: Examples, labels: np.ndarray, shot: int = 5) -> Iterator[Row]:
    for draw in range(DRAWS):
        order = drawn(labels, draw)
        examples = every.only(order[2:, :shot].ravel().tolist())
        asked = torch.tensor(order[:, shot:].ravel())
        features, strange = rows(every.features, asked), np.isin(asked, order[:2])
        model = Model.fit(NO_MEMBERS, examples)[0]
        row: Row = {}
        for precision in (0.9, 0.95):
            probabilities, novelty, given, _ = zip(
                *model.predict_features([features], precision), strict=True
            )
            top = torch.stack(probabilities).max(1)
            right, sure = np.array(model.classes)[top.indices] == labels[asked], np.equal(given, "sure")
            row |= {f"sure {precision}": sure.mean(), f"right {precision}": (sure & right).mean()}
            if precision == 0.9:
                row |= {"known sure": sure[~strange].mean(), "known right": (sure & right)[~strange].mean()}
        unknown = np.equal(given, "unknown")
        row |= {"AUROC": roc_auc_score(strange, novelty), "top score": roc_auc_score(strange, -top.values)}
        row |= {"caught": unknown[strange].mean(), "false alarms": unknown[~strange].mean()}

        others = ImagePool(list(range(shot)), rows(every.features, torch.tensor(order[0, :shot])))
        told = Model.fit(NO_MEMBERS, Examples(**vars(examples) | {"others": others}))[0]
        _, novelty, given, _ = map(np.array, zip(*told.predict_features([features]), strict=True))
        for name, numbers in (("shown", order[0]), ("unshown", order[1])):
            which = ~strange | np.isin(asked, numbers)
            row[f"--other, {name}"] = roc_auc_score(strange[which], novelty[which])
        yield row | {"--other, caught": np.mean(given[np.isin(asked, order[0])] == "unknown")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", type=Path)
    parser.add_argument("--part", choices=["suggest", "verdicts"])
    parser.add_argument("--side", choices=["tuning", "held out"])
    given, workspace = parser.parse_args(), Files.locate()
    fitter = Fitter(workspace, build_ensemble(workspace, MemberChoice(dino=True), Feedback()), Feedback())
    for part, measure in (("suggest", suggestions), ("verdicts", verdicts)):
        results = []
        for folder in sorted(given.domains.glob("*/")) if given.part in (None, part) else ():
            common, files, labels, _ = domain(folder)
            if given.side in (None, common["side"]):
                named = map(LabelledImage, map(str, files), labels.tolist(), map(open_image, files))
                examples = fitter.embed_examples(LabelledImages(named, files))
                results += [common | row for row in measure(examples, labels)]
        if results:
            report(pd.DataFrame(results))


def report(draws: pd.DataFrame) -> None:
    """How often `sure` is right is taken over all the answers of a row."""
    sets = draws.groupby(["side", "set"]).mean()
    table = pd.concat([sets.droplevel(0), sets.groupby("side").mean(), sets.mean().to_frame("all").T])
    for name in [name for name in table.columns if "right" in name]:
        table[name] /= table[name.replace("right", "sure")]
    print((100 * table).round(1).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
