import torch
import torch.nn.functional as F

from fsl_tui.core.classifier.features import FeatureSet
from fsl_tui.core.classifier.head import SupportSet

GOOD, NOISE = FeatureSet("good", ""), FeatureSet("noise", "")
MEANS = torch.randn(8, 30, generator=torch.Generator().manual_seed(99))


def toy(sizes, seed=0, spread=0.6):
    """One member sees the classes, and the other sees noise."""
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    good, noise = torch.randn(2, len(labels), 30, generator=torch.Generator().manual_seed(seed))
    features = {GOOD: F.normalize(MEANS[labels] + spread * good), NOISE: F.normalize(noise)}
    return SupportSet(features, labels, torch.arange(len(labels)))
