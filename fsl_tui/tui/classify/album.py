"""The images that are about to be shown, read ahead in a thread."""

from collections.abc import Sequence

from PIL import Image

from fsl_tui.core.datasets.items import Item
from fsl_tui.core.errors import OutOfMemory
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.images.scale import Scale

_SIDE, _KEPT = 1024, 32


class Album:
    def __init__(self, items: Sequence[Item], scale: Scale) -> None:
        self._items, self._scale = items, scale
        self.images: dict[int, Image.Image] = {}
        self.unreadable: dict[int, str] = {}

    def missing(self, wanted: Sequence[int]) -> list[int]:
        return [n for n in wanted if n not in self.images and n not in self.unreadable]

    def read(self, number: int) -> Image.Image | str:
        """The image, or why there is none. It changes nothing, so any thread may call it."""
        try:
            image = self._items[number].load(self._scale)
        except UnreadableImage as error:
            return error.cause
        except OutOfMemory:
            return "the machine ran out of memory while reading it"
        image.thumbnail((_SIDE, _SIDE))
        return image

    def keep(self, number: int, read: Image.Image | str, wanted: Sequence[int]) -> None:
        if isinstance(read, str):
            self.unreadable[number] = read
            return
        for old in [n for n in self.images if n not in wanted][: max(0, len(self.images) - _KEPT)]:
            del self.images[old]
        self.images[number] = read
