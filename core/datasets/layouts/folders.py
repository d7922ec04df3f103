"""A folder a class, at any depth, perhaps within train, validation and test parts."""

from collections import Counter, defaultdict
from collections.abc import Collection

from core.datasets.items import NO_CLASS, Found, Layout, LeftOut, as_label, as_text
from core.datasets.layouts.tree import Tree, shared_start
from core.datasets.parts import part_named, with_parts
from core.words import count

Steps = tuple[str, ...]  # a folder's path


def read_folders(tree: Tree, insist: bool = False) -> Found | None:
    """None when the folders tell no classes apart. With `insist`, any folder will do as a class."""
    sizes = Counter(image.rpartition("/")[0] for image in tree.images)
    paths = {folder: tuple(map(as_label, folder.split("/"))) if folder else () for folder in sizes}
    parts, below_parts = _without_parts(paths)
    classes = _classes(below_parts, sizes)
    if not classes and insist:
        parts, classes = {}, {folder: path[-1:] for folder, path in paths.items() if path}
    if not classes:
        return None

    nested = any(len(path) > 1 for path in classes.values())
    found = Found(Layout.FOLDERS, "nested class folders" if nested else "a folder a class", [])
    labels = {folder: "/".join(path) for folder, path in classes.items()}
    for image in tree.images:
        if label := labels.get(image.rpartition("/")[0]):
            found.items.append(tree.item(image, label))
        else:
            found.left_out.append(LeftOut(as_text(image), NO_CLASS, "it is in no class folder"))
    if inner := [f for f, path in classes.items() if below_parts[f][-len(path) :] != path and not insist]:
        found.notes.append(
            f"The images of {count(len(inner), 'folder')} inside a class folder, such as "
            f"{as_text(inner[0])}, belong to that class."
        )
    of_part = defaultdict[str, set[str]](set)
    for folder, label in labels.items():
        of_part[parts.get(folder, "")].add(label)
    return with_parts(found, of_part)


def _without_parts(paths: dict[str, Steps]) -> tuple[dict[str, str], dict[str, Steps]]:
    """Each folder's part, and its path with the levels of parts taken out."""
    parts: dict[str, str] = {}
    level = 0
    while reaching := {folder: path for folder, path in paths.items() if len(path) > level}:
        if _are_parts(reaching.values(), level):
            if len({path[level] for path in reaching.values()}) > 1:
                parts = {folder: path[level] for folder, path in reaching.items()} | parts
            paths = paths | {folder: path[:level] + path[level + 1 :] for folder, path in reaching.items()}
        else:
            level += 1
    return parts, paths


def _are_parts(paths: Collection[Steps], level: int) -> bool:
    """`train` is also a vehicle. It is a part among parts only, or when it and another hold classes."""
    kinds = {name: part_named(name) for name in {path[level] for path in paths}}
    if None in kinds.values():
        return len({kinds[path[level]] for path in paths if len(path) > level + 1} - {None}) >= 2
    # train1 and train2 are parts; freight_train and steam_train are classes.
    return len(set(kinds.values())) >= 2 or len({name.lower().rstrip("0123456789") for name in kinds}) == 1


def _classes(paths: dict[str, Steps], sizes: Counter[str]) -> dict[str, Steps]:
    """Each class folder's label. Classes lie at the depth of most images; images above them are strays."""
    at_depth = Counter[int]()
    for folder, path in paths.items():
        at_depth[len(path)] += sizes[folder]
    for depth in sorted(at_depth, key=lambda depth: (-at_depth[depth], depth)):
        cut = {folder: path[:depth] for folder, path in paths.items()}
        ancestors = {path[:n] for path in cut.values() for n in range(len(path))}
        classes = {folder: path for folder, path in cut.items() if path not in ancestors}
        if len(set(classes.values())) > 1:
            wrappers = shared_start(min(classes.values()), max(classes.values()))
            return {folder: path[wrappers:] for folder, path in classes.items()}
    return {}
