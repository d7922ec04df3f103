"""The classifier as a scikit-learn estimator, which takes images as lists, arrays, tables or paths."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL.Image import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fsl_tui.classify import model_file
from fsl_tui.classify.ensemble import MemberChoice
from fsl_tui.classify.evaluate import evaluate
from fsl_tui.classify.examples import LAYOUT_NOTE, Images, Reader, load_images
from fsl_tui.classify.fit import fit, update
from fsl_tui.classify.predict import Predictor
from fsl_tui.classify.suggest import suggest
from fsl_tui.classify.summary import summary
from fsl_tui.core.classifier.metrics import Evaluation
from fsl_tui.core.classifier.model import Model, SuspectLabel, in_step
from fsl_tui.core.datasets.items import Item, as_text
from fsl_tui.core.datasets.readers.options import ReadOptions, as_globs
from fsl_tui.core.datasets.sort_record import unsorted_images
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import why_no_onnx
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.scale import ScaleOptions
from fsl_tui.core.specs.choices import DeviceChoice, Quality
from fsl_tui.storage.workspace import Files

Place = str | os.PathLike[str]
_PATH, _BYTES = str | os.PathLike, bytes | bytearray | memoryview
_Option = TypeVar("_Option", bound=StrEnum)


def _warn(note: str) -> None:
    """Raise a command's note as a warning. The note that only names the layout isn't worth one."""
    if not note.startswith(LAYOUT_NOTE):
        warnings.warn(note, stacklevel=2)


class _Notes(list[str]):
    """Raises each note as a warning, and keeps it for `notes_`."""

    def __call__(self, note: str) -> None:
        self.append(note)
        _warn(note)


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
        with self._reader(_warn, grouped=False) as reader:
            columns, rows = suggest(Files.locate(self.workspace), by, reader, _images(X), count)
        return pd.DataFrame(list(rows.values()), list(rows), columns)

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, unlabelled: Any = None, other: Any = None
    ) -> Self:
        """Fit on images and labels, or without `y` on a path in any layout that `fsl-tui data add` reads.

        `groups` names each image's patient, board or day. `unlabelled` is more images, or a path, and so is
        `other`: images of none of the classes.
        """
        files, choice, notes = Files.locate(self.workspace), self._member_choice(), _Notes()
        examples = self._labelled(X, y, groups, notes)
        pool, others = (None if images is None else _images(images) for images in (unlabelled, other))
        with self._reader(notes) as reader:
            return self._set_fitted(*fit(files, choice, reader, examples, pool, others), notes)

    def update(self, X: Any = None, y: Any = None, groups: Any = None, other: Any = None) -> Self:
        """Add examples or classes, or correct labels. The first images aren't needed."""
        files, model, notes = Files.locate(self.workspace), self._fitted(), _Notes()
        examples = None if X is None else self._labelled(X, y, groups, notes)
        others = None if other is None else _images(other)
        with self._reader(notes) as reader:
            return self._set_fitted(*update(files, model, reader, examples, others), notes)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities, as (images, classes). A folder means its images, sorted by path."""
        rows = [row.tolist() for row in self._fitted().probabilities(self._decoded(_items(X)))]
        return np.array(rows).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest label of each image."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def verdicts(
        self, X: Any, precision: float | None = None, top: int = 1, explain: bool = False
    ) -> pd.DataFrame:
        """Return the columns of `predict --verdict`, with a row for each image."""
        predictor, items = Predictor(self._fitted(), True, precision, top, explain), list(_items(X))
        if caveat := predictor.caveat():
            _warn(caveat)
        table = pd.DataFrame(predictor.rows(self._decoded(items)), columns=predictor.columns)
        table.insert(0, "path", [item.name for item in items])
        return table

    def evaluate(
        self, X: Any, y: Any = None, groups: Any = None, precision: float | None = None
    ) -> Evaluation:
        """Return what `fsl-tui evaluate --format json` gives. The images are given as for `fit`."""
        model = self._fitted()
        with self._reader(_warn) as reader:
            labelled = reader.labelled(self._labelled(X, y, groups, _warn), model.scale, for_testing=True)
            evaluation = evaluate(model, labelled.images, labelled.labels, precision)
        for caveat in evaluation.warnings:
            _warn(caveat)
        return evaluation

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy. As for `fit`, a labelled folder needs no `y`."""
        if y is not None:
            return float(super().score(X, y, sample_weight))
        model = self._fitted()
        with self._reader(_warn, grouped=False) as reader:
            examples = reader.labelled(Path(X), model.scale, for_testing=True).images
            answers = in_step(model.probabilities, ((example.label, example.image) for example in examples))
            return float(np.mean([str(model.classes[int(row.argmax())]) == label for label, row in answers]))

    def save(self, path: Place) -> None:
        """Write the model file and its companion, as `fsl-tui fit --out` does."""
        model_file.save(self._fitted(), Path(path))

    def export_onnx(self, path: Place) -> str:
        """Write the model as an ONNX file, and return a short program that uses it."""
        if reason := why_no_onnx():
            raise InputError(reason)
        from fsl_tui.classify.export import export_onnx

        return export_onnx(self._fitted(), Path(path))

    @classmethod
    def load(cls, path: Place, device: str = "auto", backbone: str | None = None) -> Self:
        """Read a model file, without a workspace.

        The file doesn't hold the arguments, `doubts_`, `summary_` or `notes_`.
        """
        model = model_file.load(Path(path), _one_of(DeviceChoice, "device", device), backbone, _warn)
        return cls(device=device)._set_model(model)

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _reader(self, notify: Notify, grouped: bool = True) -> Reader:
        include, exclude = as_globs(self.include), as_globs(self.exclude)
        hints = ReadOptions(include=include, exclude=exclude, keep_all=self.keep_all)
        groups = (self.group_column, self.group_pattern) if grouped else ()
        return Reader(notify, hints, ScaleOptions.of(self.channels, self.pixel_range), *groups)

    def _decoded(self, items: Iterable[Item]) -> Iterator[Image]:
        scale = self.model_.scale.overridden(ScaleOptions.of(self.channels, self.pixel_range))
        return (loaded.image for loaded in load_images(items, _warn, scale, strict=True))

    def _labelled(self, X: Any, y: Any, groups: Any, notify: Notify) -> Images:
        """Return the path of a labelled folder, or the images with their labels and groups."""
        if y is None:
            if not isinstance(X, _PATH):
                raise InputError(
                    "y is missing. Give a label for each image, or the path of a labelled folder."
                )
            if groups is not None:
                raise InputError(
                    "groups goes with y. For a labelled folder, use group_column or group_pattern."
                )
            return Path(X)
        items = list(_items(X))
        labels = _checked_labels(_one_per_image(y, len(items), "y needs that many labels"), notify)
        are_paths = all(isinstance(item.content, str) for item in items)
        if self.group_column is not None or (self.group_pattern is not None and not are_paths):
            raise InputError(
                "group_column goes with a labelled folder, and group_pattern with paths. Give groups."
            )
        groups = [None] * len(items) if groups is None else groups
        groups = _one_per_image(groups, len(items), "groups needs that many")
        return [
            item._replace(label=label, group=None if pd.isna(group) else str(group).strip() or None)
            for item, label, group in zip(items, labels, groups, strict=True)
        ]

    def _member_choice(self) -> MemberChoice:
        return MemberChoice(
            device=_one_of(DeviceChoice, "device", self.device),
            dino=self.dino,
            quality=_one_of(Quality, "quality", self.quality),
            published=_names(self.published),
            size=self.size,
            sources=_names(self.sources),
            cached_encoders=self.cached_encoders,
            exclude_sources=_names(self.exclude_sources),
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
    return [str(value)] if isinstance(value, _PATH) else list(map(str, value or ()))


def _images(X: Any) -> Images:
    return Path(X) if isinstance(X, _PATH) else list(_items(X))


def _items(X: Any) -> Iterator[Item]:
    """Yield each image, with a blank label. A folder means its images, sorted by path."""
    if isinstance(X, _PATH):
        X = unsorted_images(Path(X), _warn) if Path(X).is_dir() else [X]
    elif isinstance(X, pd.DataFrame):
        X = _image_column(X)
    is_one_colour_image = isinstance(X, np.ndarray) and X.ndim == 3 and X.shape[2] in (1, 3, 4)
    if is_one_colour_image or isinstance(X, _BYTES) or not isinstance(X, Iterable):
        raise InputError("Give a list or an array of images. One image goes in a list of its own.")
    for number, source in enumerate(X):
        if isinstance(source, _PATH):
            yield Item(as_text(os.fsdecode(source)), "", os.fsdecode(source))
            continue
        is_open_file = isinstance(source, io.IOBase) and not isinstance(source, io.TextIOBase)
        content: Any = source.read() if is_open_file else source
        content = bytes(content) if isinstance(content, _BYTES) else content
        yield Item(f"image {number}", "", content)


def _image_column(table: pd.DataFrame) -> list[Any]:
    named = [name for name in table.columns if str(name).lower() in ("path", "image", "file", "filename")]
    if len(columns := named or list(table.columns)) != 1:
        raise InputError(
            f"X is a table of {len(table.columns):,} columns. Give the one that has the images or their "
            "paths, as in table['path']. Rows of pixels need reshaping to height x width."
        )
    return list(table[columns[0]])


def _checked_labels(labels: list[Any], notify: Notify) -> list[Any]:
    if all(type(label) in (int, float) for label in labels):
        labels = np.asarray(labels).tolist()  # a mix of both becomes floats
    if len(types := set(map(type, labels))) > 1 or types - {str, int, float, bool} or pd.isna(labels).any():
        raise InputError("The labels must be all text or all numbers, with none missing.")
    if blank := sum(isinstance(label, str) and not label.strip() for label in labels):
        notify(
            f"The label is blank for {blank:,} of the images, and that counts as a class. "
            "If they have no label, leave them out."
        )
    return labels


def _one_per_image(values: Any, images: int, need: str) -> list[Any]:
    """Return the values as a list of Python's own types, or refuse them if their shape is wrong."""
    # They stay objects, since numpy would turn a NaN among texts into "nan".
    array = np.asarray(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    if array.shape != (images,):
        raise InputError(f"There are {images:,} images, so {need}, in one dimension.")
    return [value.item() if hasattr(value, "item") else value for value in array]
