"""The classifier in scikit-learn's manner."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL.Image import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fsl_tui.classify import arguments, evaluating, examples, exporting, files, fitting, suggesting, updating
from fsl_tui.classify.arguments import one_of, warn
from fsl_tui.classify.choice import Choice
from fsl_tui.classify.evaluation import Evaluation
from fsl_tui.classify.predicting import Predictor
from fsl_tui.classify.summary import promise_note, summary
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.readers.hints import Hints, as_globs
from fsl_tui.core.feedback import Feedback, Notify
from fsl_tui.core.images.scale import PixelWishes, Scale
from fsl_tui.core.specs.choices import DeviceChoice, Quality
from fsl_tui.study.lab import Lab

Place = str | PathLike[str]


class _Notes(list[str]):
    def __call__(self, note: str) -> None:
        self.append(note)
        warn(note)


class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The classifier's commands as a scikit-learn classifier. Its arguments are named like their options.

        from fsl_tui import FewShotClassifier

        model = FewShotClassifier().fit("examples/")  # or .fit(images, labels)
        print(model.classes_, model.weights_, model.accuracy_, model.doubts_, model.summary_)
        model.save("mine.model")
        print(FewShotClassifier.load("mine.model").predict(["a.png", "b.png"]))
        print(model.suggest("photos/", 3), model.verdicts("new/", precision=0.9))

    An image is a path, a Pillow image, a file's bytes, or an array of height x width, with or without
    channels. A table gives its column `path`. The commands' notes come as warnings. Unreadable files are
    skipped in a labelled folder and in `suggest`. Anywhere else they raise an error, so that answers stay in
    step with the images.

    After `fit`: `classes_`; `weights_`, each member's share; `accuracy_`, the cross-validated estimate with
    its interval, or None if no example can be held out; `doubts_`, the examples that look mislabelled;
    `summary_`, what the command would have printed; and `notes_`, what it would have said on the way.
    """

    def __init__(
        self,
        sources: Sequence[str] = (),
        exclude_sources: Sequence[str] = (),
        dino: bool | None = None,
        pretrain_episodes: int | None = None,
        device: str = "auto",
        workspace: str | Path | None = None,
        *,
        quality: str = "fast",
        published: Sequence[str] = (),
        size: int | None = None,
        cached_encoders: bool = False,
        group_column: str | None = None,
        group_pattern: str | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        channels: Sequence[int] | str | None = None,
        pixel_range: Sequence[float] | str | None = None,
    ) -> None:
        self.sources, self.exclude_sources, self.dino = sources, exclude_sources, dino
        self.pretrain_episodes, self.device, self.workspace = pretrain_episodes, device, workspace
        self.quality, self.published, self.size = quality, published, size
        self.cached_encoders, self.include, self.exclude = cached_encoders, include, exclude
        self.group_column, self.group_pattern = group_column, group_pattern
        self.channels, self.pixel_range = channels, pixel_range

    def suggest(self, X: Any, count: int = 10) -> pd.DataFrame:
        """A table of the images most worth labelling, indexed by their place in X.

        Once fitted, it prefers the images that it is unsure of.
        """
        by = getattr(self, "model_", None) or self._choice()
        with arguments.to_label(X, self._hints, warn) as items, Lab(self.workspace) as lab:
            found = suggesting.suggest(lab, items, count, by, self._pixels, Feedback(lab.wait, warn))
        columns, rows = suggesting.as_rows(found, items, isinstance(by, Model))
        return pd.DataFrame(rows, [own.number for own in found], columns)

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, unlabelled: Any = None, other: Any = None
    ) -> Self:
        """Images with their labels, or without `y` a path in any layout that `fsl-tui data add` reads.

        `groups` names each image's patient, board or day. `unlabelled` is more images, or a path, and so is
        `other`: images of none of the classes.
        """
        choice, notes = self._choice(), _Notes()
        with (
            self._labelled(X, y, groups, self._pixels, notes, [unlabelled, other]) as given,
            arguments.unlabelled(unlabelled, given.scale, notes) as pool,
            arguments.unlabelled(other, given.scale, notes) as others,
            Lab(self.workspace) as lab,
        ):
            return self._made(
                *fitting.fit(lab, given, choice, Feedback(lab.wait, notes), pool, others), notes
            )

    def update(self, X: Any = None, y: Any = None, groups: Any = None, other: Any = None) -> Self:
        """Add examples or classes, or correct labels. The first images aren't needed."""
        scale, notes = self._scale(), _Notes()
        with (
            nullcontext() if X is None else self._labelled(X, y, groups, scale, notes, [other]) as given,
            arguments.unlabelled(other, scale, notes) as others,
            Lab(self.workspace) as lab,
        ):
            return self._made(
                *updating.update(lab, self.model_, given, Feedback(lab.wait, notes), others), notes
            )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probabilities, as (images, classes). A folder means its images, in the order of their paths."""
        images = arguments.images(arguments.sources(X), self._scale(), warn)
        found = self.model_.probabilities(images)
        return np.array([row.tolist() for row in found]).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each image."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def verdicts(
        self, X: Any, precision: float | None = None, top: int = 1, explain: bool = False
    ) -> pd.DataFrame:
        """The columns of `predict --verdict`, with a row for each image."""
        scale, given = self._scale(), list(arguments.sources(X))
        predictor = Predictor(self.model_, True, precision, top, explain)
        if caveat := promise_note(self.model_, precision):
            warn(caveat)
        rows = pd.DataFrame(predictor.rows(arguments.images(given, scale, warn)), columns=predictor.columns)
        rows.insert(0, "path", [arguments.name_of(source, n) for n, source in enumerate(given)])
        return rows

    def evaluate(
        self, X: Any, y: Any = None, groups: Any = None, precision: float | None = None
    ) -> Evaluation:
        """What `fsl-tui evaluate --format json` gives. The images are given as for `fit`."""
        with self._labelled(X, y, groups, self._scale(), warn, testing=True) as given:
            found = evaluating.evaluate(self.model_, given.images, given.labels, precision)
        for caveat in found.warnings:
            warn(caveat)
        return found

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. As for `fit`, a labelled folder needs no `y`."""
        if y is not None:
            return float(super().score(X, y, sample_weight))
        truth: list[Label] = []

        def images(named: Iterable[examples.Named]) -> Iterator[Image]:
            for own in named:
                truth.append(own.label)
                yield own.image

        with examples.of_path(
            Path(X), self._hints, examples.Grouping(), warn, self._scale(), testing=True
        ) as given:
            best = [int(row.argmax()) for row in self.model_.probabilities(images(given.images))]
        predicted = self.classes_[best]
        return float(np.mean(predicted.astype(str) == truth))

    def save(self, path: Place) -> None:
        """Write the model file and its companion, as `fsl-tui fit --out` does."""
        check_is_fitted(self)
        files.save(self.model_, Path(path))

    def export_onnx(self, path: Place) -> str:
        """Write the model as an ONNX file, and return a short program that uses it."""
        check_is_fitted(self)
        return exporting.export_onnx(self.model_, Path(path))

    @classmethod
    def load(cls, path: Place, device: str = "auto", backbone: str | None = None) -> Self:
        """Read a model file, without a workspace.

        The file doesn't hold the arguments, `doubts_`, `summary_` or `notes_`.
        """
        return cls(device=device)._holding(
            files.load(Path(path), one_of(DeviceChoice, "device", device), backbone, warn)
        )

    @property
    def _hints(self) -> Hints:
        return Hints(include=as_globs(self.include), exclude=as_globs(self.exclude))

    @property
    def _pixels(self) -> PixelWishes:
        return PixelWishes.of(self.channels, self.pixel_range)

    def _scale(self) -> Scale:
        """For images other than the examples."""
        check_is_fitted(self)
        return self.model_.scale.overridden(self._pixels)

    def _labelled(
        self,
        X: Any,
        y: Any,
        groups: Any,
        pixels: Scale | PixelWishes,
        notify: Notify,
        apart: Sequence[Any] = (),
        testing: bool = False,
    ) -> AbstractContextManager[examples.Labelled]:
        grouping = examples.Grouping(self.group_column, self.group_pattern)
        return arguments.labelled(X, y, groups, self._hints, grouping, pixels, notify, apart, testing)

    def _choice(self) -> Choice:
        sources, excluded, published = (
            [str(own)] if isinstance(own, str | PathLike) else list(map(str, own or ()))
            for own in (self.sources, self.exclude_sources, self.published)
        )
        device, quality = (
            one_of(DeviceChoice, "device", self.device),
            one_of(Quality, "quality", self.quality),
        )
        return Choice(
            sources,
            excluded,
            self.dino,
            self.pretrain_episodes,
            device,
            quality,
            published,
            self.size,
            self.cached_encoders,
        )

    def _made(self, model: Model, doubts: list[fitting.Doubt], notes: Sequence[str]) -> Self:
        self.doubts_, self.notes_, self.summary_ = doubts, list(notes), "\n".join(summary(model, doubts))
        return self._holding(model)

    def _holding(self, model: Model) -> Self:
        self.model_, self.classes_ = model, np.array(model.classes)
        self.weights_, self.accuracy_ = model.head.weights, model.estimate.accuracy
        return self
