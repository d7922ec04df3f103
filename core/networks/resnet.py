"""The built-in ResNets, with random weights. They run in a `ModuleBackbone`, as a user's module does."""

import torch.nn.functional as F
from torch import Tensor, nn

_RESNET12_WIDTHS = (64, 160, 320, 640)
_SLOPE = 0.1


class ResNet(nn.Module):
    """torchvision's ResNet without its classifier (He et al. 2016, Deep Residual Learning).

    ImageNet's stem divides an image's side by 4, which leaves the last stage one pixel of a 32-pixel image.
    The `small_stem` is one 3 x 3 convolution and no pooling, as is usual for CIFAR and at 84 pixels.
    """

    def __init__(self, name: str, small_stem: bool) -> None:
        from torchvision.models import get_model  # seconds of imports, which ResNet-12 doesn't need

        super().__init__()
        whole = get_model(name)
        if small_stem:
            whole.conv1, whole.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
            nn.init.kaiming_normal_(whole.conv1.weight, mode="fan_out")
        self.stem = nn.Sequential(whole.conv1, whole.bn1, whole.relu, whole.maxpool)
        self.blocks = nn.Sequential(whole.layer1, whole.layer2, whole.layer3, whole.layer4)

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(self.stem(images))
        return maps.mean((2, 3))


def resnet18(*, small_stem: bool = True) -> ResNet:
    return ResNet("resnet18", small_stem)


def resnet34(*, small_stem: bool = True) -> ResNet:
    return ResNet("resnet34", small_stem)


def resnet50(*, small_stem: bool = True) -> ResNet:
    return ResNet("resnet50", small_stem)


class ResNet12(nn.Module):
    """ResNet-12 (Oreshkin et al. 2018) with the widths of Lee et al. 2019, and without their DropBlock."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*map(ResidualBlock, (3, *_RESNET12_WIDTHS), _RESNET12_WIDTHS))

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(images)
        return maps.mean((2, 3))


class ResidualBlock(nn.Module):
    """A block of ResNet-12: three 3 x 3 convolutions beside a 1 x 1 one, then a 2 x 2 max-pool."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _normalised_convolution(channels, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _normalised_convolution(width, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _normalised_convolution(width, width, 3),
        )
        self.shortcut = _normalised_convolution(channels, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        # Pooling commutes with the leaky ReLU, and leaves it a quarter of the work.
        return F.leaky_relu(F.max_pool2d(self.path(maps) + self.shortcut(maps), 2), _SLOPE)


def _normalised_convolution(channels: int, width: int, side: int) -> nn.Sequential:
    convolution = nn.Conv2d(channels, width, side, padding=side // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(convolution, nn.BatchNorm2d(width))
