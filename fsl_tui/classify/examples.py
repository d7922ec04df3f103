"""The images that a classifier is fitted on, from a user's files or from Python."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.datasets.items import Found, Item, Layout, LeftOut, Origin, as_text, load_each
from fsl_tui.core.datasets.readers import Hints, list_images, open_dataset
from fsl_tui.core.datasets.readers.folder_words import means_unlabelled
from fsl_tui.core.datasets.readers.names import found_in_name
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.doubts import Doubts
from fsl_tui.core.images.imagefile import UNSCALED, UnreadableImage
from fsl_tui.core.images.scale import NO_WISHES, PixelWishes, Scale
from fsl_tui.core.images.survey import find_scale
from fsl_tui.core.quantities import count

MAX_CLASSES, MAX_IMAGES, MAX_UNLABELLED = 100, 5000, 1000
LAYOUT = "Layout: "
_MOST_NAMED = 10
_OR_NAMES = r"For labels in the file names, --label-pattern '^(\D+)[._]\d+$' reads cat from cat.1.jpg."
_PATTERN_EXAMPLE = r"Put brackets round the group: '^(p\d+)_' reads p07 from p07_left.png."


class Named(NamedTuple):
    name: str
    label: Label
    image: Image.Image
    group: str | None = None
    origin: Origin = Origin.INDEPENDENT


@dataclass(frozen=True)
class Labelled:
    images: Iterable[Named]
    labels: Sequence[Label]  # of all that were given, readable or not
    scale: Scale = UNSCALED  # with which they were read


@dataclass(frozen=True)
class Unlabelled:
    images: Iterable[Image.Image]
    count: int


@dataclass(frozen=True)
class Grouping:
    """Where to find what ties images together, such as their patient."""

    column: str | None = None
    pattern: str | None = None

    def __post_init__(self) -> None:
        if self.column is not None and self.pattern is not None:
            raise InputError("Give --group-column or --group-pattern, not both.")

    def hints(self, hints: Hints | None) -> Hints:
        return replace(hints or Hints(), group_column=self.column)

    def groups(self, items: Sequence[Item], notify: Notify) -> dict[str, str]:
        """By the item's name. The items were read with `hints`."""
        if self.column is not None:
            found = {item.name: item.group for item in items}
        elif self.pattern is not None:
            pattern = _compiled(self.pattern)
            found = {item.name: found_in_name(pattern, item.name) for item in items}
        else:
            return {}
        without = [item.name for item in items if not found.get(item.name)]
        if len(without) == len(items):
            how = _PATTERN_EXAMPLE if self.column is None else f"Check the column {self.column!r}."
            raise InputError(f"No group is found for images such as {without[0]}. {how}")
        if without:
            notify(f"These images have no group, so each counts as its own group: {_some(without)}.")
        return {name: group for name, group in found.items() if group}


@contextmanager
def of_path(
    path: Path,
    hints: Hints | None,
    grouping: Grouping,
    notify: Notify,
    pixels: Scale | PixelWishes = NO_WISHES,
    apart: Sequence[Path] = (),
    testing: bool = False,
) -> Iterator[Labelled]:
    """Any layout that `data add` reads, less the folders `apart`.

    Images for a model that exists come with its scale, and may be of one class. Those for `testing` it
    must be labelled independently.
    """
    with labelled_items(path, grouping.hints(hints), notify, apart, isinstance(pixels, Scale)) as items:
        items = _independent(items, path, notify) if testing else items
        groups, labels = grouping.groups(items, notify), [item.label for item in items if item.label]
        scale = scale_of(items, pixels, notify)
        yield Labelled(readable(items, notify, groups, scale), labels, scale)


def _independent(items: Sequence[Item], path: Path, notify: Notify) -> list[Item]:
    kept = [item for item in items if item.label and item.origin is Origin.INDEPENDENT]
    if not kept:
        raise InputError(
            f"The labels in {path} are a model's guesses or corrections of them, and none is independent, so "
            "they can't test a model. Label some images without looking at its answers."
        )
    if guessed := sum(bool(item.label) for item in items) - len(kept):
        notify(
            f"Left out {count(guessed, 'image')}: a model's guesses, corrected or not, can't test a model."
        )
    return kept


def scale_of(images: Iterable[Any], pixels: Scale | PixelWishes, notify: Notify) -> Scale:
    scale, notes = (pixels, []) if isinstance(pixels, Scale) else find_scale(images, pixels)
    for note in notes:
        notify(note)
    return scale


@contextmanager
def unlabelled_of_path(path: Path | None, notify: Notify, scale: Scale) -> Iterator[Unlabelled | None]:
    if path is None:
        yield None
        return
    with open_dataset(path, Hints(Layout.UNLABELLED)) as found:
        items = [item._replace(label="") for item in evenly_spread(found.items, notify)]
        yield Unlabelled((named.image for named in readable(items, notify, scale=scale)), len(items))


def evenly_spread(unlabelled: Sequence[Any], notify: Notify) -> list[Any]:
    if len(unlabelled) <= MAX_UNLABELLED:
        return list(unlabelled)
    notify(f"Using {MAX_UNLABELLED:,} of the {len(unlabelled):,} images without a label, evenly spread.")
    return [unlabelled[n * len(unlabelled) // MAX_UNLABELLED] for n in range(MAX_UNLABELLED)]


@contextmanager
def items_to_label(path: Path, hints: Hints, notify: Notify) -> Iterator[list[Item]]:
    """A folder's are named by their paths, and those of an archive by their places in it."""
    if path.is_dir() and (listed := list_images(path, hints)).paths:
        _tell(listed.notes, listed.left_out, notify)
        yield [Item(as_text(str(file)), None, str(file)) for file in listed.paths]
        return
    with open_dataset(path, replace(hints, layout=Layout.UNLABELLED)) as found:
        _tell(found.notes, found.left_out, notify)
        yield found.items


@contextmanager
def labelled_items(
    path: Path, hints: Hints | None, notify: Notify, apart: Sequence[Path] = (), one_class: bool = False
) -> Iterator[list[Item]]:
    inside = [own.resolve() for own in apart if path.resolve() in own.resolve().parents]
    patterns = tuple(glob.escape(own.relative_to(path.resolve()).as_posix()) for own in inside)
    hints = hints or Hints()
    hints = replace(hints, exclude=hints.exclude + patterns)
    with ExitStack() as opened:
        found = opened.enter_context(open_dataset(path, hints))
        if (
            one_class
            and found.layout is Layout.UNLABELLED
            and not hints.wanted
            and "/" in found.items[0].name
        ):
            with suppress(InputError):  # the message below suits better
                lone = opened.enter_context(open_dataset(path, replace(hints, layout=Layout.FOLDERS)))
                found = found if means_unlabelled(lone.items[0].label or "") else lone
        if not _has_labels(found):
            cause = (
                f"{path} has no labels. Give a folder that holds one folder per class, or a table of labels."
                if one_class
                else f"{path} has no labels, or only one class. Give two classes or more, one folder each."
            )
            told = any("--label-pattern" in note for note in found.notes)
            raise InputError(" ".join([cause, *found.notes, *[_OR_NAMES] * (not told)]))
        _tell([f"{LAYOUT}{found.description}.", *found.notes], found.left_out, notify)
        yield found.items


def _has_labels(found: Found) -> bool:
    return any(item.label for item in found.items)


def _tell(notes: Sequence[str], left_out: Sequence[LeftOut], notify: Notify) -> None:
    for note in notes:
        notify(note)
    by_reason = defaultdict[str, list[LeftOut]](list)
    for left in left_out:
        by_reason[left.reason].append(left)
    for reason, own in by_reason.items():
        why = f"{reason}: {own[0].detail}" if own[0].detail else reason
        names = [f"{own[0].name} ({why})", *(left.name for left in own[1:])]
        notify(f"Left out {count(len(own), 'image')}: {_some(names, 3)}.")


def readable(
    items: Sequence[Item], notify: Notify, groups: Mapping[str, str] | None = None, scale: Scale = UNSCALED
) -> Iterator[Named]:
    unreadable, doubts = [], Doubts()
    for item, image in zip(items, load_each(items, scale), strict=True):
        if isinstance(image, UnreadableImage):
            unreadable.append(f"{item.name} ({image.cause})")
        elif item.label is not None:
            group = (groups or {}).get(item.name)
            yield Named(item.name, item.label, doubts.watch(item.name, image), group, item.origin)
    name_left_out(unreadable, notify)
    for note in doubts.notes():
        notify(note)


def check_size(labels: Sequence[Label], least: int = 2) -> None:
    classes = len(set(labels))
    if not least <= classes <= MAX_CLASSES:
        raise InputError(f"The usable examples have {count(classes, 'class')}. Give 2 to {MAX_CLASSES}.")
    if len(labels) > MAX_IMAGES:
        raise InputError(f"There are {len(labels):,} examples, and the limit is {MAX_IMAGES:,}. Give fewer.")


def name_left_out(names: list[str], notify: Notify) -> None:
    if names:
        notify(f"Left out {count(len(names), 'image')}: {_some(names)}.")


def _some(names: list[str], most: int = _MOST_NAMED) -> str:
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError) as error:
        cause = f"isn't a regular expression ({error})"
    else:
        if expression.groups == 1:
            return expression
        cause = "needs one pair of brackets"
    raise InputError(f"--group-pattern '{pattern}' {cause}. {_PATTERN_EXAMPLE}")
