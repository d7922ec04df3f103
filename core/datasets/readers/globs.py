"""`--include` and `--exclude` choose files by hand.

A pattern is a name such as `*.png` or `masks`, or a path such as `train/cat/*`. It matches at any depth and
in any letter case, and a folder stands for everything in it. `--exclude` also applies to tables.
"""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import partial

from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.datasets.readers.tree import Tree
from fsl_tui.core.errors import InputError

NOT_INCLUDED, EXCLUDED = "not matched by --include", "matched by --exclude"
_HOW = "A pattern is a file's or folder's name, such as '*.png' or 'masks', or a path, such as 'train/cat/*'."

Matcher = Callable[[str], bool]


def choose(tree: Tree, include: Sequence[str], exclude: Sequence[str]) -> None:
    """--include chooses among the images. --exclude takes tables out as well."""
    tree.why_excluded = partial(_why_excluded, list(map(matcher, include)), list(map(matcher, exclude)))
    included: set[str] = set()
    for glob in include:
        if not (matched := _matched(glob, tree, tree.images)) and not tree.allow_outside:
            raise InputError(f"--include '{glob}' matches no image, such as {tree.images[0]}. {_HOW}")
        included |= matched
    if include:
        tree.exclude({image for image in tree.images if image not in included}, NOT_INCLUDED)
    for glob in exclude:
        matched = _matched(glob, tree, [*tree.images, *tree.excluded, *tree.others, *tree.folders])
        if not matched and not tree.allow_outside:
            tree.notes[f"--exclude '{glob}' matches nothing. {_HOW}"] = ()
        tree.exclude(matched, EXCLUDED)
    if not tree.images and not tree.allow_outside:
        raise InputError("--exclude leaves no image. Give a narrower pattern.")


def _why_excluded(include: list[Matcher], exclude: list[Matcher], path: str) -> str | None:
    if include and not any(matches(path) for matches in include):
        return NOT_INCLUDED
    return EXCLUDED if any(matches(path) for matches in exclude) else None


def _matched(glob: str, tree: Tree, names: Sequence[str]) -> set[str]:
    """A shell completes a path from the current folder, so that the pattern may start above the tree."""
    glob = as_text(glob).replace("\\", "/")
    inside = f"/{glob}".partition(f"/{as_text(tree.root.name)}/")[2]
    matched = set(filter(matcher(glob), names))
    return matched or (set(filter(matcher(inside), names)) if inside else set())


def matcher(glob: str) -> Matcher:
    """Case is ignored, a folder at any depth stands for all in it, and brackets may be a name's own.

    PurePath.match has no ** before Python 3.13, and doesn't look inside a folder that it matches.
    """
    glob = re.sub(r"^(\.?/|\*\*/)+", "", glob.casefold()).rstrip("/")
    if "/" not in glob:
        name = re.compile(f"{fnmatch.translate(glob)}|{fnmatch.translate(glob.replace('[', '[[]'))}")
        return lambda path: any(map(name.match, as_text(path).casefold().split("/")))
    glob = glob.removeprefix("*/")
    spellings = {glob.replace("/**/", "/"), glob, glob.replace("[", "[[]")}
    whole = re.compile("|".join(fnmatch.translate(f"*/{spelling}/*") for spelling in spellings))
    return lambda path: whole.match(f"/{as_text(path).casefold()}/") is not None
