"""Read a user's files: labelled examples, unlabelled images, and images that are yet to be labelled."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from PIL import Image

from fsl_tui.core.classifier.examples import Example, Label
from fsl_tui.core.datasets.items import Item, Layout, LeftOut, Origin, as_text, find_scale, load_each
from fsl_tui.core.datasets.opening import list_images, open_dataset
from fsl_tui.core.datasets.readers.folder_names import means_unlabelled
from fsl_tui.core.datasets.readers.names import found_in_name
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify, short_list
from fsl_tui.core.images.imagefile import UNSCALED, UnreadableImage
from fsl_tui.core.images.pixels import standardise
from fsl_tui.core.images.rendering import ScaleWarnings
from fsl_tui.core.images.scale import PixelScale, ScaleOptions
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE

MAX_CLASSES, MAX_IMAGES, MAX_UNLABELLED = 100, 5000, 1000
LAYOUT_NOTE = "Layout: "  # begins the note that says how a folder was read
_MOST_NAMED = 10
_LABEL_PATTERN_HINT = (
    r"For labels in the file names, --label-pattern '^(\D+)[._]\d+$' reads cat from cat.1.jpg."
)
_GROUP_PATTERN_HINT = r"Put brackets round the group: '^(p\d+)_' reads p07 from p07_left.png."

T = TypeVar("T")
Images = Path | list[Item]  # a path in any layout, or the images that a program gave


class LabelledImage(NamedTuple):
    name: str
    label: Label
    image: Image.Image
    group: str | None = None
    origin: Origin = Origin.INDEPENDENT

    def record(self) -> Example:
        """Return what a model keeps of the image, apart from its features."""
        return Example.model_construct(
            name=self.name,
            label=self.label,
            fingerprint=standardise(self.image, DEFAULT_IMAGE_SIZE).fingerprint,
            group=self.group,
            origin=self.origin,
        )


@dataclass(frozen=True)
class LabelledImages:
    """Images that are decoded one at a time, so they can be iterated only once."""

    images: Iterable[LabelledImage]
    labels: Sequence[Label]  # of all the images, including any that turn out to be unreadable
    scale: PixelScale = UNSCALED  # with which they are read


class Reader(ExitStack):
    """Opens images under a user's options. An archive stays open until the reader's block ends.

    An unreadable file below a path is left out with a note. Among a program's own items, it is an error.
    """

    def __init__(
        self,
        notify: Notify,
        hints: ReadOptions,
        pixels: ScaleOptions,
        group_column: str | None = None,
        group_pattern: str | None = None,
    ) -> None:
        super().__init__()
        if group_column is not None and group_pattern is not None:
            raise InputError("Give --group-column or --group-pattern, not both.")
        self.notify, self.pixels, self._pattern = notify, pixels, group_pattern
        self._hints = replace(hints, group_column=group_column)

    def labelled(
        self,
        given: Images,
        known: PixelScale | None = None,
        skip: Sequence[Images | None] = (),
        for_testing: bool = False,
    ) -> LabelledImages:
        """Open labelled images in any layout that `data add` reads, without the folders in `skip`.

        `known` is the scale of the model that they are for, if it exists. They may then be of a single class.
        `for_testing` leaves out the images whose labels come from a model's predictions.
        """
        if isinstance(given, Path):
            folders = [folder for folder in skip if isinstance(folder, Path)]
            items = self.enter_context(labelled_items(given, self._hints, self.notify, folders, bool(known)))
            items = _independently_labelled(items, given, self.notify) if for_testing else items
            surveyed: Sequence[Any] = items
        else:
            items, surveyed = given, [item.content for item in given]
        items = self._grouped(items)
        scale = known.overridden(self.pixels) if known else choose_scale(surveyed, self.pixels, self.notify)
        images = load_images(items, self.notify, scale, strict=not isinstance(given, Path))
        return LabelledImages(images, [item.label for item in items if item.label is not None], scale)

    def unlabelled(self, given: Images | None, scale: PixelScale) -> LabelledImages | None:
        """Open the images of `--unlabelled` or `--other`, if there are any. Their labels are blank."""
        if given is None:
            return None
        strict = not isinstance(given, Path)
        if isinstance(given, Path):
            given = self.enter_context(open_dataset(given, ReadOptions(Layout.UNLABELLED))).items
        items = [item._replace(label="") for item in limit_unlabelled(given, self.notify)]
        return LabelledImages(load_images(items, self.notify, scale, strict), [""] * len(items), scale)

    def items(self, given: Images) -> list[Item]:
        """List images to label. Those of a folder are named by their paths, others by their places inside."""
        if not isinstance(given, Path):
            return given
        if given.is_dir() and (listing := list_images(given, self._hints)).paths:
            _report_reading(listing.notes, listing.left_out, self.notify)
            return [Item(as_text(str(file)), None, str(file)) for file in listing.paths]
        dataset = self.enter_context(open_dataset(given, replace(self._hints, layout=Layout.UNLABELLED)))
        _report_reading(dataset.notes, dataset.left_out, self.notify)
        return dataset.items

    def _grouped(self, items: list[Item]) -> list[Item]:
        """Give each item its group, such as its patient. A column's groups come with the items."""
        if self._pattern is not None and not any(item.group for item in items):
            pattern = _compile_group_pattern(self._pattern)
            items = [item._replace(group=found_in_name(pattern, item.name) or None) for item in items]
            remedy = _GROUP_PATTERN_HINT
        elif self._hints.group_column is not None:
            remedy = f"Check the column {self._hints.group_column!r}."
        else:
            return items
        if ungrouped := [item.name for item in items if not item.group]:
            if len(ungrouped) == len(items):
                raise InputError(f"No group is found for images such as {ungrouped[0]}. {remedy}")
            names = short_list(ungrouped, _MOST_NAMED)
            self.notify(f"These images have no group, so each counts as its own group: {names}.")
        return items


def _compile_group_pattern(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError) as error:
        cause = f"isn't a regular expression ({error})"
    else:
        if expression.groups == 1:
            return expression
        cause = "needs one pair of brackets"
    raise InputError(f"--group-pattern '{pattern}' {cause}. {_GROUP_PATTERN_HINT}")


@contextmanager
def labelled_items(
    path: Path,
    hints: ReadOptions | None,
    notify: Notify,
    skip: Sequence[Path] = (),
    allow_one_class: bool = False,
) -> Iterator[list[Item]]:
    """List a dataset's items, and refuse one without labels. An archive stays open until the block ends."""
    root, hints = path.resolve(), hints or ReadOptions()
    skipped = (folder.resolve().relative_to(root) for folder in skip if root in folder.resolve().parents)
    hints = replace(hints, exclude=(*hints.exclude, *(glob.escape(folder.as_posix()) for folder in skipped)))
    with ExitStack() as stack:
        dataset = stack.enter_context(open_dataset(path, hints))
        if allow_one_class and dataset.layout is Layout.UNLABELLED and not hints.wanted:
            # The readers take a single subfolder for a wrapper, but here it may be a class.
            with suppress(InputError):  # the message below is more helpful
                if "/" in dataset.items[0].name:
                    as_class = stack.enter_context(open_dataset(path, replace(hints, layout=Layout.FOLDERS)))
                    dataset = dataset if means_unlabelled(as_class.items[0].label or "") else as_class
        if not any(item.label for item in dataset.items):
            cause = (
                "no labels. Give a folder that holds one folder per class, or a table of labels."
                if allow_one_class
                else "no labels, or only one class. Give two classes or more, one folder each."
            )
            hint = [] if any("--label-pattern" in note for note in dataset.notes) else [_LABEL_PATTERN_HINT]
            raise InputError(" ".join([f"{path} has {cause}", *dataset.notes, *hint]))
        _report_reading([f"{LAYOUT_NOTE}{dataset.description}.", *dataset.notes], dataset.left_out, notify)
        yield dataset.items


def _independently_labelled(items: Sequence[Item], path: Path, notify: Notify) -> list[Item]:
    independent = [item for item in items if item.label and item.origin is Origin.INDEPENDENT]
    if not independent:
        raise InputError(
            f"The labels in {path} are a model's guesses or corrections of them, and none is independent, so "
            "they can't test a model. Label some images without looking at its answers."
        )
    if guessed := sum(bool(item.label) for item in items) - len(independent):
        notify(
            f"Left out {count(guessed, 'image')}: a model's guesses, corrected or not, can't test a model."
        )
    return independent


def check_size(labels: Sequence[Label], least_classes: int = 2) -> None:
    """Refuse too few or too many classes, and too many examples."""
    classes = len(set(labels))
    if not least_classes <= classes <= MAX_CLASSES:
        raise InputError(f"The usable examples have {count(classes, 'class')}. Give 2 to {MAX_CLASSES}.")
    if len(labels) > MAX_IMAGES:
        raise InputError(f"There are {len(labels):,} examples, and the limit is {MAX_IMAGES:,}. Give fewer.")


def limit_unlabelled(images: Sequence[T], notify: Notify) -> list[T]:
    """Return at most MAX_UNLABELLED of the images, evenly spread."""
    if len(images) <= MAX_UNLABELLED:
        return list(images)
    notify(f"Using {MAX_UNLABELLED:,} of the {len(images):,} images without a label, evenly spread.")
    return [images[n * len(images) // MAX_UNLABELLED] for n in range(MAX_UNLABELLED)]


def choose_scale(images: Iterable[Any], pixels: ScaleOptions, notify: Notify) -> PixelScale:
    """Return the scale that suits these images."""
    scale, notes = find_scale(images, pixels)
    for note in notes:
        notify(note)
    return scale


def load_images(
    items: Iterable[Item], notify: Notify, scale: PixelScale = UNSCALED, strict: bool = False
) -> Iterator[LabelledImage]:
    """Yield each item that has a label. Unreadable ones are reported at the end, or raised if `strict`."""
    unreadable, doubts = [], ScaleWarnings()
    loaded: Iterable[tuple[Item, Image.Image | UnreadableImage]]
    if strict:  # the items may come from a generator
        loaded = ((item, item.load(scale)) for item in items)
    else:
        loaded = zip(items, load_each(items, scale), strict=True)
    for item, image in loaded:
        if isinstance(image, UnreadableImage):
            unreadable.append(f"{item.name} ({image.cause})")
        elif item.label is not None:
            doubts.watch(item.name, image)
            yield LabelledImage(item.name, item.label, image, item.group, item.origin)
    report_left_out(unreadable, notify)
    for note in doubts.notes():
        notify(note)


def report_left_out(names: Sequence[str], notify: Notify, most_named: int = _MOST_NAMED) -> None:
    if names:
        notify(f"Left out {count(len(names), 'image')}: {short_list(names, most_named)}.")


def _report_reading(notes: Sequence[str], left_out: Sequence[LeftOut], notify: Notify) -> None:
    """Pass on a reader's notes, with one more for each reason why it left files out."""
    for note in notes:
        notify(note)
    by_reason = defaultdict[str, list[LeftOut]](list)
    for file in left_out:
        by_reason[file.reason].append(file)
    for reason, (first, *rest) in by_reason.items():
        why = f"{reason}: {first.detail}" if first.detail else reason
        report_left_out([f"{first.name} ({why})", *(file.name for file in rest)], notify, most_named=3)
