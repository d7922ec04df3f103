"""Hold a dataset's images on the device, as bytes, so that a batch needs no copy from the host."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.images.pixels import from_array, resized


@dataclass(frozen=True)
class DeviceImages:
    data: ImageSet
    pixels: Tensor  # (images, size, size, 1 or 3), uint8

    @classmethod
    def load(cls, data: ImageSet, size: int, device: torch.device) -> "DeviceImages":
        """Resize all the images to `size`, and put them on the device."""
        images = data.images
        if size != data.info.image_size:
            images = np.empty((len(images), size, size, images.shape[-1]), np.uint8)
            for number, image in enumerate(data.images):
                images[number] = resized(from_array(image), size)
        return cls(data, torch.from_numpy(images).to(device))

    def take(self, numbers: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the images with these numbers, as (images, size, size, channels) in [0, 1]."""
        return self.pixels.index_select(0, numbers).to(dtype).div_(255)
