"""Read CIFAR-100 in its publisher's binary form, which unlike the Python one holds no pickle."""

import numpy as np

from fsl_tui.core.datasets.items import ImageListing, Item, Layout
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import name_of
from fsl_tui.core.errors import InputError

_NAMES = "fine_label_names.txt"
_RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("planes", "u1", (3, 32, 32))])


def read_cifar(tree: FileTree) -> ImageListing | None:
    listed = [name for name in tree.others if name_of(name) == _NAMES]
    if tree.images or not listed:
        return None
    classes = tree.text(listed[0]).split()
    items = []
    for part in ("train", "test"):
        path = tree.root / (listed[0].removesuffix(_NAMES) + f"{part}.bin")
        if not path.is_file() or not (size := path.stat().st_size) or size % _RECORD.itemsize:
            raise InputError(f"CIFAR-100's {path.name} is missing or cut off.")
        records = np.asarray(np.memmap(path, _RECORD, mode="r"))
        if records["fine"].max() >= len(classes):
            raise InputError(f"{path.name} has more classes than {_NAMES} names.")
        for number, (label, planes) in enumerate(zip(records["fine"], records["planes"], strict=True)):
            items.append(Item(f"{part} image {number}", classes[label], planes.transpose(1, 2, 0)))
    return ImageListing(Layout.ARRAYS, "CIFAR-100's binary files, train and test pooled", items)
