"""The few labelled images of a target that source selection may look at."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.engine.augmentation import augment
from fsl_tui.core.engine.device_images import DeviceImages
from fsl_tui.core.learners.adaptations.recipes import AUGMENTED_VIEWS
from fsl_tui.core.randomness import Stream

_VIEWS_OF_A_LONE_IMAGE = 4


@dataclass(frozen=True)
class Support:
    images: Tensor  # (images, size, size, channels), float32 in [0, 1]
    labels: Tensor  # (images,): every class from 0 up has one or more

    @classmethod
    def of(cls, images: DeviceImages) -> "Support":
        pixels = images.pixels
        return cls(pixels / 255, torch.from_numpy(images.data.labels.astype(np.int64)).to(pixels.device))

    def by_class(self) -> Tensor:
        """(way, shot, size, size, channels). A class smaller than the largest repeats its images."""
        members = [(self.labels == c).nonzero()[:, 0] for c in range(int(self.labels.max()) + 1)]
        shots = torch.arange(max(map(len, members)), device=self.labels.device)
        return self.images[torch.stack([own[shots % len(own)] for own in members])]

    def with_company(self) -> "Support":
        """Add augmented views of each image that is alone in its class, so that one can be left out."""
        alone = (self.labels.bincount()[self.labels] == 1).nonzero()[:, 0].repeat(_VIEWS_OF_A_LONE_IMAGE)
        if len(alone) == 0:
            return self
        views = augment(self.images[alone], AUGMENTED_VIEWS, Stream.named("company"))
        return Support(torch.cat([self.images, views]), torch.cat([self.labels, self.labels[alone]]))
