"""The classifier as a scikit-learn estimator."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL.Image import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fsl_tui.classify import estimator_inputs as inputs
from fsl_tui.classify import model_store
from fsl_tui.classify.ensemble import MemberChoice
from fsl_tui.classify.estimator_inputs import is_path, warn
from fsl_tui.classify.evaluate import evaluate
from fsl_tui.classify.evaluation_report import Evaluation
from fsl_tui.classify.examples import Grouping, LabelledImage, LabelledImages, open_labelled
from fsl_tui.classify.export import export_onnx
from fsl_tui.classify.fit import fit
from fsl_tui.classify.predict import Predictor
from fsl_tui.classify.suggest import suggest, suggestion_rows
from fsl_tui.classify.summary import summary
from fsl_tui.classify.update import update
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.model import Model, SuspectLabel
from fsl_tui.core.datasets.readers.options import ReadOptions, as_globs
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback, Notify
from fsl_tui.core.images.scale import PixelScale, ScaleOptions
from fsl_tui.core.specs.choices import DeviceChoice, Quality
from fsl_tui.storage.workspace import Files

Place = str | PathLike[str]
_Option = TypeVar("_Option", bound=StrEnum)


class _Notes(list[str]):
    """Raises each note as a warning, and keeps it for `notes_`."""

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
        keep_all: bool = False,
        channels: Sequence[int] | str | None = None,
        pixel_range: Sequence[float] | str | None = None,
    ) -> None:
        self.sources, self.exclude_sources, self.dino = sources, exclude_sources, dino
        self.pretrain_episodes, self.device, self.workspace = pretrain_episodes, device, workspace
        self.quality, self.published, self.size = quality, published, size
        self.cached_encoders, self.include, self.exclude = cached_encoders, include, exclude
        self.group_column, self.group_pattern = group_column, group_pattern
        self.keep_all, self.channels, self.pixel_range = keep_all, channels, pixel_range

    def suggest(self, X: Any, count: int = 10) -> pd.DataFrame:
        """Return a table of the images most worth labelling, indexed by their place in X.

        Once fitted, it prefers the images that it is unsure of.
        """
        by = getattr(self, "model_", None) or self._member_choice()
        with inputs.open_items(X, self._hints, warn) as items:
            suggestions = suggest(self._files, items, count, by, self._pixels, Feedback(warn))
        columns, rows = suggestion_rows(suggestions, items, with_guesses=isinstance(by, Model))
        return pd.DataFrame(rows, [suggestion.number for suggestion in suggestions], columns)

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, unlabelled: Any = None, other: Any = None
    ) -> Self:
        """Fit on images and labels, or without `y` on a path in any layout that `fsl-tui data add` reads.

        `groups` names each image's patient, board or day. `unlabelled` is more images, or a path, and so is
        `other`: images of none of the classes.
        """
        choice, notes = self._member_choice(), _Notes()
        with (
            self._open_labelled(X, y, groups, self._pixels, notes, skip=[unlabelled, other]) as labelled,
            inputs.open_unlabelled(unlabelled, labelled.scale, notes) as pool,
            inputs.open_unlabelled(other, labelled.scale, notes) as others,
        ):
            model, suspects = fit(self._files, labelled, choice, Feedback(notes), pool, others)
        return self._set_fitted(model, suspects, notes)

    def update(self, X: Any = None, y: Any = None, groups: Any = None, other: Any = None) -> Self:
        """Add examples or classes, or correct labels. The first images aren't needed."""
        scale, notes = self._scale(), _Notes()
        reading = (
            nullcontext() if X is None else self._open_labelled(X, y, groups, scale, notes, skip=[other])
        )
        with reading as labelled, inputs.open_unlabelled(other, scale, notes) as others:
            model, suspects = update(self._files, self.model_, labelled, Feedback(notes), others)
        return self._set_fitted(model, suspects, notes)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities, as (images, classes). A folder means its images, sorted by path."""
        images = inputs.decode(inputs.image_sources(X), self._scale(), warn)
        rows = [row.tolist() for row in self.model_.probabilities(images)]
        return np.array(rows).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest label of each image."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def verdicts(
        self, X: Any, precision: float | None = None, top: int = 1, explain: bool = False
    ) -> pd.DataFrame:
        """Return the columns of `predict --verdict`, with a row for each image."""
        scale, sources = self._scale(), list(inputs.image_sources(X))
        predictor = Predictor(self.model_, True, precision, top, explain)
        if caveat := predictor.caveat():
            warn(caveat)
        table = pd.DataFrame(predictor.rows(inputs.decode(sources, scale, warn)), columns=predictor.columns)
        table.insert(0, "path", [inputs.source_name(source, n) for n, source in enumerate(sources)])
        return table

    def evaluate(
        self, X: Any, y: Any = None, groups: Any = None, precision: float | None = None
    ) -> Evaluation:
        """Return what `fsl-tui evaluate --format json` gives. The images are given as for `fit`."""
        with self._open_labelled(X, y, groups, self._scale(), warn, for_testing=True) as labelled:
            evaluation = evaluate(self.model_, labelled.images, labelled.labels, precision)
        for caveat in evaluation.warnings:
            warn(caveat)
        return evaluation

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy. As for `fit`, a labelled folder needs no `y`."""
        if y is not None:
            return float(super().score(X, y, sample_weight))
        truth: list[Label] = []

        def images(examples: Iterable[LabelledImage]) -> Iterator[Image]:
            for example in examples:
                truth.append(example.label)
                yield example.image

        with open_labelled(
            Path(X), self._hints, Grouping(), warn, self._scale(), for_testing=True
        ) as labelled:
            best = [int(row.argmax()) for row in self.model_.probabilities(images(labelled.images))]
        return float(np.mean(self.classes_[best].astype(str) == truth))

    def save(self, path: Place) -> None:
        """Write the model file and its companion, as `fsl-tui fit --out` does."""
        check_is_fitted(self)
        model_store.save(self.model_, Path(path))

    def export_onnx(self, path: Place) -> str:
        """Write the model as an ONNX file, and return a short program that uses it."""
        check_is_fitted(self)
        return export_onnx(self.model_, Path(path))

    @classmethod
    def load(cls, path: Place, device: str = "auto", backbone: str | None = None) -> Self:
        """Read a model file, without a workspace.

        The file doesn't hold the arguments, `doubts_`, `summary_` or `notes_`.
        """
        model = model_store.load(Path(path), _one_of(DeviceChoice, "device", device), backbone, warn)
        return cls(device=device)._set_model(model)

    @property
    def _files(self) -> Files:
        return Files.locate(self.workspace)

    @property
    def _hints(self) -> ReadOptions:
        return ReadOptions(
            include=as_globs(self.include), exclude=as_globs(self.exclude), keep_all=self.keep_all
        )

    @property
    def _pixels(self) -> ScaleOptions:
        return ScaleOptions.of(self.channels, self.pixel_range)

    def _scale(self) -> PixelScale:
        """Return the scale with which the fitted model reads new images."""
        check_is_fitted(self)
        return self.model_.scale.overridden(self._pixels)

    def _open_labelled(
        self,
        X: Any,
        y: Any,
        groups: Any,
        pixels: PixelScale | ScaleOptions,
        notify: Notify,
        skip: Sequence[Any] = (),
        for_testing: bool = False,
    ) -> AbstractContextManager[LabelledImages]:
        grouping = Grouping(self.group_column, self.group_pattern)
        if y is not None:
            return nullcontext(inputs.labelled_images(X, y, groups, grouping, pixels, notify))
        if not is_path(X):
            raise InputError("y is missing. Give a label for each image, or the path of a labelled folder.")
        if groups is not None:
            raise InputError("groups goes with y. For a labelled folder, use group_column or group_pattern.")
        folders = [Path(folder) for folder in skip if is_path(folder)]
        return open_labelled(Path(X), self._hints, grouping, notify, pixels, folders, for_testing)

    def _member_choice(self) -> MemberChoice:
        return MemberChoice(
            device=_one_of(DeviceChoice, "device", self.device),
            dino=self.dino,
            quality=_one_of(Quality, "quality", self.quality),
            published=_names(self.published),
            size=self.size,
            sources=_names(self.sources),
            cached_encoders=self.cached_encoders,
            excluded=_names(self.exclude_sources),
            pretrain_episodes=self.pretrain_episodes,
        )

    def _set_fitted(self, model: Model, suspects: list[SuspectLabel], notes: Sequence[str]) -> Self:
        self.doubts_, self.notes_, self.summary_ = suspects, list(notes), "\n".join(summary(model, suspects))
        return self._set_model(model)

    def _set_model(self, model: Model) -> Self:
        self.model_, self.classes_ = model, np.array(model.classes)
        self.weights_, self.accuracy_ = model.head.weights, model.estimate.accuracy
        return self


def _one_of(options: type[_Option], name: str, value: str) -> _Option:
    if value not in list(options):
        raise InputError(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return options(value)


def _names(value: Any) -> list[str]:
    """Return one name or path, several, or None as a list of names."""
    return [str(value)] if is_path(value) else list(map(str, value or ()))
