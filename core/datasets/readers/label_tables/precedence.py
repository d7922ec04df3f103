"""Decide between a table's labels and those of folders or file names, when the user hasn't chosen.

A table wins over folder names if it has a heading such as `label`, or if the folders only store images, as
`images_part_1` does. A list of only the images outside the class folders, such as Tiny ImageNet's validation
labels, is merged with the folders. A table that gives one label to all the classes is ignored, and so is a
competition's `sample_submission.csv`.

`--layout` must choose if the table labels under half as many images as the folders do, or if a `train.csv`
disagrees with folders that are named like `0a` or `1004`. It must also choose if a table moves images to
other class folders' classes and isn't named like `labels.csv` or `train.csv`, since it may hold guesses.
"""

import re
from dataclasses import replace

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import ImageListing, Layout
from fsl_tui.core.datasets.readers.folder_names import are_codes, are_storage
from fsl_tui.core.datasets.readers.label_tables.columns import LabelTable
from fsl_tui.core.datasets.readers.label_tables.matching import label_images
from fsl_tui.core.datasets.readers.label_tables.reader import (
    TABLE_SUFFIXES,
    detect_tables,
    find_tables,
    texts_naming,
)
from fsl_tui.core.datasets.readers.label_tables.table import DamagedLabels, NotLabels, UnclearLabels
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import stem_of
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count


def weigh_against_tables(by_paths: ImageListing, tree: FileTree) -> ImageListing:
    """Return the labels of the folders or file names, those of the tables beside them, or both."""
    classes, are_folders = by_paths.classes(), by_paths.layout is Layout.FOLDERS
    tables, refusals = detect_tables(tree, classes)
    tree.unused += refusals
    if are_folders and are_storage(classes):
        tables = tables or find_tables(tree, texts_naming(tree, tree.images))[0]
        if any(table.column.is_plausible for table in tables):
            return label_images(tree, tables)
        if unclear := next((refusal for refusal in refusals if isinstance(refusal, UnclearLabels)), None):
            raise InputError(
                f"{unclear} Or --layout folders takes folders such as {min(classes)} for classes."
            )
        if tree.ending_in(*TABLE_SUFFIXES):
            by_paths.notes.append(
                f"Folders such as {min(classes)} are taken as classes, since no table gives labels."
            )
    if not all(table.column.is_fallback for table in tables):
        by_tables = label_images(tree, tables)
        if label := _lone_label(by_tables, by_paths):
            tree.unused.append(f"{by_tables.description}, which are all {label}.")
            return by_paths
        if by_tables.items:
            return _merge(by_paths, by_tables) or _overrule(by_paths, by_tables, tables)
    if damaged := next((r for r in refusals if isinstance(r, DamagedLabels) and r.heads_labels), None):
        raise InputError(f"{damaged} Or --layout {by_paths.layout} ignores it.")
    if are_folders and are_codes(classes):
        _check_not_storage(by_paths, tree, tables, refusals)
    return _with_lists(by_paths, tree, tables)


def _with_lists(by_paths: ImageListing, tree: FileTree, tables: list[LabelTable]) -> ImageListing:
    """Add the images outside the class folders that a list puts into those classes, and note other tables."""
    classes = by_paths.classes()
    unused = {
        table.name: f"{table.name} has no column headed label or class. "
        f"If {table.column.heading} holds the classes, --layout csv reads it."
        for table in tables
    }
    if by_paths.layout is Layout.FOLDERS and by_paths.left_out:
        texts = texts_naming(tree, [image.name for image in by_paths.left_out])
        remedy = "Move them into class folders to use them."
        unused |= {name: f"{name} names images that are left out. {remedy}" for name in texts}
        tables = tables + find_tables(tree, texts, classes)[0]
        fitting = [t for t in tables if 2 * sum(row.label in classes for row in t.rows) > len(t.rows)]
        if fitting and (merged := _merge(by_paths, label_images(tree, fitting))):
            by_paths = merged
            for table in fitting:
                unused.pop(table.name, None)
    tree.unused += unused.values()
    return by_paths


def _lone_label(by_tables: ImageListing, by_paths: ImageListing) -> str | None:
    """Return the label that the tables give to all their images across the classes, if there is one."""
    known = by_paths.labels()
    labels, classes = by_tables.classes(), {known.get(item.name) for item in by_tables.items}
    return labels.pop() if len(labels) == 1 and len(classes - {None}) > 1 else None


def _check_not_storage(
    folders: ImageListing, tree: FileTree, tables: list[LabelTable], refusals: list[NotLabels]
) -> None:
    """Stop if a train.csv sorts the images unlike folders such as 0a or 1004, which may then be patients."""

    def is_for_labels(name: str) -> bool:
        return bool(part_named(stem_of(name)) or re.search("(?i)label|truth", stem_of(name)))

    known = folders.labels()
    causes = [str(r) for r in refusals if type(r) is UnclearLabels and is_for_labels(r.file)]
    if likely := [table for table in tables if table.column.is_plausible and is_for_labels(table.name)]:
        labels = {name: label for name, label in label_images(tree, likely).labels().items() if name in known}
        pairs = {(known[name], label) for name, label in labels.items()}
        fewest_classes = min(len({folder for folder, _ in pairs}), len(set(labels.values())))
        if 2 * len(labels) > len(known) and len(pairs) > fewest_classes:
            name, heading = likely[0].name, likely[0].column.heading
            causes.append(f"{name} may hold the labels, under {heading}. --layout csv takes those.")
    if causes:
        raise InputError(
            f"{causes[0]} Or --layout folders takes folders such as {folders.items[0].label} for classes."
        )


def _merge(by_paths: ImageListing, by_tables: ImageListing) -> ImageListing | None:
    """Return both together, if the tables put into the folders' classes only images outside them."""
    known, classes = by_paths.labels(), by_paths.classes()
    extra = [item for item in by_tables.items if item.name not in known]
    shared = [item for item in by_tables.items if item.name in known]
    agree = all(item.label == known[item.name] for item in shared) and len(shared) < len(known)
    if not agree or 2 * sum(item.label in classes for item in extra) <= len(extra):
        return None
    # These notes would say that images are left out which no longer are.
    outdated = {f"The part {folder} " for item in extra for folder in item.name.split("/")[:-1]}
    more = f"for {count(len(extra), 'more image')} {by_tables.description}"
    return replace(
        by_paths,
        description=f"{by_paths.description}, and {more}",
        items=by_paths.items + extra,
        left_out=[image for image in by_tables.left_out if image.name not in known],
        notes=[note for note in by_paths.notes if not note.startswith((*outdated, "Left out as unlabelled"))],
    )


def _overrule(by_paths: ImageListing, by_tables: ImageListing, tables: list[LabelTable]) -> ImageListing:
    """Return the tables' labels, unless they may be guesses, or a mere list of corrections."""
    known, classes, layout = by_paths.labels(), by_paths.classes(), by_paths.layout
    items = by_tables.items
    if moved := [i for i in items if i.label in classes and known.get(i.name, i.label) != i.label]:
        which = f"the class of {count(len(moved), 'image')}, such as {moved[0].name}"
        if doubtful := [table.name for table in tables if not _is_named_for_labels(table.name)]:
            raise InputError(
                f"{doubtful[0]} disagrees with {which}, and may hold a model's guesses. --layout {layout} "
                "ignores it, and --layout csv takes its labels."
            )
        by_tables.notes.append(f"The table overrules {which}. --layout {layout} ignores it.")
    if len(items) < len(by_paths.items):
        coverage = (
            f"{by_tables.description} cover {count(len(items), 'image')}, "
            f"and --layout {layout} labels {len(by_paths.items):,}."
        )
        has_other_classes = all(item.name in known and item.label not in classes for item in items)
        from_dashboard = [(table.name, table.file_heading) for table in tables] == [("labels.csv", "image")]
        if 2 * len(items) < len(by_paths.items) and not (has_other_classes or from_dashboard):
            raise InputError(f"the {coverage} Choose that or --layout csv.")
        by_tables.notes.append(f"The {coverage}")
    return by_tables


def _is_named_for_labels(name: str) -> bool:
    stem = stem_of(name).casefold()
    is_for_labels = part_named(stem) or re.search("label|truth|annot|meta|correct", stem)
    return bool(is_for_labels) and not re.search("pred|guess|result|output", stem)
