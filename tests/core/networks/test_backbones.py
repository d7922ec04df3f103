import pytest
import torch
from easyfsl.modules.feat_resnet12 import feat_resnet12
from torchvision import models

from fsl_tui.core.learners.learner import build
from fsl_tui.core.networks.module_backbone import resnet18
from fsl_tui.core.networks.resnet12 import ResNet12
from fsl_tui.core.specs.choices import CONV4, Arch
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.parts import PartKind, built_in

# The channels and the side of each block's maps, for an image of 16 pixels.
BLOCKS = {
    CONV4: [(64, 8), (64, 4), (64, 2), (64, 1)],
    "resnet12": [(64, 8), (160, 4), (320, 2), (640, 1)],
    "resnet18": [(64, 16), (128, 8), (256, 4), (512, 2)],
    "resnet34": [(64, 16), (128, 8), (256, 4), (512, 2)],
    "resnet50": [(256, 16), (512, 8), (1024, 4), (2048, 2)],
}


@pytest.mark.parametrize("name", built_in(PartKind.BACKBONE))
@torch.no_grad()
def test_a_backbone_takes_its_smallest_image_and_its_blocks_can_be_hooked(name):
    size = built_in(PartKind.BACKBONE)[name].smallest_image
    model, seen = build(Network.of(Arch.PROTO, name, 0, size), torch.device("cpu")).eval(), []
    for block in getattr(model.encoder, "module", model.encoder).blocks:
        block.register_forward_hook(lambda _, __, maps: seen.append(tuple(maps.shape[1:3])))
    assert model.embed(torch.rand(2, size, size, 1)).shape == (2, 1, 1, BLOCKS[name][-1][0])
    assert seen == BLOCKS[name]


@pytest.mark.parametrize(
    ("ours", "theirs"), [(ResNet12, feat_resnet12), (lambda: resnet18(small_stem=False), models.resnet18)]
)
@torch.no_grad()
def test_a_resnet_equals_the_usual_one_with_the_same_weights(ours, theirs):
    ours, theirs = ours(), theirs()
    theirs.fc = torch.nn.Identity()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.rand(3, 3, 36, 36, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(images), theirs(images))
