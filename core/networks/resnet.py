"""He et al. 2016, Deep Residual Learning for Image Recognition: torchvision's, with random weights."""

from torch import Tensor, nn
from torchvision import models


class ResNet(nn.Module):
    """Without its classifier.

    ImageNet's stem divides an image's side by 4, which leaves the last stage one pixel of a 32-pixel image.
    The `small_stem` is one 3 x 3 convolution and no pooling, as is usual for CIFAR and at 84 pixels.
    """

    def __init__(self, whole: models.ResNet, small_stem: bool) -> None:
        super().__init__()
        if small_stem:
            whole.conv1, whole.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
            nn.init.kaiming_normal_(whole.conv1.weight, mode="fan_out")
        self.stem = nn.Sequential(whole.conv1, whole.bn1, whole.relu, whole.maxpool)
        self.blocks = nn.Sequential(whole.layer1, whole.layer2, whole.layer3, whole.layer4)

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(self.stem(images))
        return maps.mean((2, 3))


def resnet18(*, small_stem: bool = True) -> ResNet:
    return ResNet(models.resnet18(), small_stem)


def resnet34(*, small_stem: bool = True) -> ResNet:
    return ResNet(models.resnet34(), small_stem)


def resnet50(*, small_stem: bool = True) -> ResNet:
    return ResNet(models.resnet50(), small_stem)
