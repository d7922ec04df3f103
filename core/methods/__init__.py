"""The three metric-based networks of section 4.2, one a file."""

import torch

from core.methods.base import Method
from core.methods.matching import MatchingNetwork
from core.methods.prototypical import PrototypicalNetwork
from core.methods.relation import RelationNetwork
from core.spec import Arch, Network
from core.streams import Stream

METHODS: dict[Arch, type[Method]] = {
    Arch.PROTO: PrototypicalNetwork,
    Arch.MATCHING: MatchingNetwork,
    Arch.RELATION: RelationNetwork,
}


def build(network: Network, device: torch.device) -> Method:
    """Initial weights are drawn on the CPU, so that a seed means the same on every device."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(Stream.named("weights", network.seed).seed)
        model = METHODS[network.arch](network)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
