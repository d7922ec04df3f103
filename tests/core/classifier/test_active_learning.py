import pytest
import torch

from fsl_tui.core.classifier.active_learning import FacilityLocation


@pytest.mark.parametrize("seed", range(5))
def test_lazy_greed_is_plain_greed_and_swaps_never_lose(seed):
    random = torch.Generator().manual_seed(seed)
    likeness, (covered, weights) = torch.rand(20, 40, generator=random), torch.rand(2, 40, generator=random)

    def value(chosen):
        return float(likeness[chosen].amax(0).maximum(covered) @ weights)

    plain = []
    for _ in range(5):
        plain.append(max(set(range(1, 20)) - set(plain), key=lambda own: value([*plain, own])))
    cover = FacilityLocation(likeness, covered, weights)
    assert cover.extend([], 5, barred={0}) == plain
    swapped = cover.improve(plain)
    assert len(set(swapped)) == 5 and value(swapped) >= value(plain)
