"""ResNet-12 (Oreshkin et al. 2018) with the widths of Lee et al. 2019, and without their DropBlock.
`checkpoint export` prints all that follows the first blank line for users, so it may import only torch.
"""

import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (64, 160, 320, 640)
_SLOPE = 0.1


def _normalised_convolution(given: int, width: int, side: int) -> nn.Sequential:
    convolution = nn.Conv2d(given, width, side, padding=side // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(convolution, nn.BatchNorm2d(width))


class ResidualBlock(nn.Module):
    """Three 3 x 3 convolutions beside a 1 x 1 one, then a 2 x 2 max-pool."""

    def __init__(self, given: int, width: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _normalised_convolution(given, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _normalised_convolution(width, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _normalised_convolution(width, width, 3),
        )
        self.shortcut = _normalised_convolution(given, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        """Pooling commutes with the leaky ReLU, and leaves it a quarter of the work."""
        return F.leaky_relu(F.max_pool2d(self.path(maps) + self.shortcut(maps), 2), _SLOPE)


class ResNet12(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*map(ResidualBlock, (3, *WIDTHS), WIDTHS))

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(images)
        return maps.mean((2, 3))
