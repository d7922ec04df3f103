"""What we are measured against: easyfsl 1.5.0 and a plain adaptation loop, on textbook float32 networks.

They get our initial weights and our episodes, with the images already in memory as floats.
"""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from easyfsl import utils
from easyfsl.methods import FewShotClassifier, PrototypicalNetworks, RelationNetworks
from easyfsl.samplers import TaskSampler
from torch import nn
from torch.utils.data import DataLoader

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.episodes import Episodes
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.learners.methods.relation import RelationNetwork
from fsl_tui.core.networks.resnet12 import ResNet12


def block(channels: int = 64, padding: int = 1, pool: bool = True) -> nn.Module:
    convolution = nn.Conv2d(channels, 64, 3, padding=padding, bias=False)
    return nn.Sequential(
        convolution, nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2) if pool else nn.Identity()
    )


def counterpart(ours: Learner, shot: int) -> FewShotClassifier:
    if isinstance(ours.method, RelationNetwork):
        encoder = nn.Sequential(block(3, 0), block(padding=0), block(pool=False), block(pool=False))
        judge = [nn.Flatten(), nn.Linear(256, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid()]
        head = nn.Sequential(block(128), block(), *judge)
        peer = RelationNetworks(encoder, feature_dimension=64, relation_module=head)
    else:
        peer = PrototypicalNetworks(nn.Sequential(block(3), block(), block(), block(), nn.Flatten()))
    peer.load_state_dict(dict(zip(peer.state_dict(), ours.state_dict().values(), strict=True)))
    if isinstance(ours.method, RelationNetwork):
        head[0][0].weight.data[:, :64] *= shot  # easyfsl averages the shots, which the paper sums
    return peer.to(next(ours.parameters()).device)


def resnet12_learner() -> FewShotClassifier:
    """The same layers as ours. easyfsl's own `resnet12` has strided blocks, and so is another network."""
    return PrototypicalNetworks(ResNet12())


def as_floats(data: ImageSet) -> list[tuple[torch.Tensor, int]]:
    images = torch.from_numpy(data.images).expand(-1, -1, -1, 3).permute(0, 3, 1, 2).contiguous() / 255
    return list(zip(images, data.labels.tolist(), strict=True))


class GivenTasks(TaskSampler):
    """easyfsl's sampler on our episodes. Its own constructor passes an argument that torch now refuses."""

    def __init__(self, episodes: Episodes) -> None:
        assert (episodes.counts[:, 0] == episodes.query.shape[2]).all(), "easyfsl needs episodes of one size"
        self.n_tasks, self.n_way, self.n_shot = episodes.support.shape
        self.n_query = episodes.query.shape[2]
        self._tasks = np.concatenate([episodes.support, episodes.query], 2).reshape(self.n_tasks, -1)

    def __iter__(self):
        return iter(self._tasks.tolist())


def loader(items, episodes: Episodes) -> DataLoader:
    tasks = GivenTasks(episodes)
    return DataLoader(items, batch_sampler=tasks, collate_fn=tasks.episodic_collate_fn)


def pretrain(peer: FewShotClassifier, items, episodes: Episodes, device: torch.device) -> None:
    """The loop of easyfsl's notebook on episodic training."""
    optimiser = torch.optim.Adam(peer.train().parameters(), lr=1e-3, weight_decay=1e-6)
    for support, known, query, labels, _ in loader(items, episodes):
        optimiser.zero_grad()
        peer.process_support_set(support.to(device), known.to(device))
        loss = F.cross_entropy(peer(query.to(device)), labels.to(device))
        loss.backward()
        optimiser.step()
        loss.item()


def evaluate(peer: FewShotClassifier, items, episodes: Episodes, device: torch.device) -> float:
    return utils.evaluate(peer, loader(items, episodes), str(device), use_tqdm=False)


def evaluate_cached(peer: FewShotClassifier, items, episodes: Episodes, device: torch.device) -> float:
    """easyfsl's fast way: embed the test images, then run episodes on the features."""
    used = np.union1d(episodes.support, episodes.query).tolist()
    batches = DataLoader([items[number] for number in used], batch_size=25 if device.type == "cpu" else 1024)
    table = utils.predict_embeddings(batches, peer.backbone.eval(), str(device))
    features = dict(zip(used, zip(table.embedding, table.class_name, strict=True), strict=True))
    return evaluate(PrototypicalNetworks(), features, episodes, device)


def plain_update(encoder: nn.Module, optimiser: torch.optim.Optimizer, episode: torch.Tensor) -> None:
    """ProtoNet as its paper has it. episode: (way, shot + 1, 3, size, size), each class's query last."""
    features = encoder(episode.flatten(0, 1)).unflatten(0, episode.shape[:2])
    distances = (features[:, -1, None] - features[:, :-1].mean(1)).square().sum(-1)
    optimiser.zero_grad()
    F.cross_entropy(-distances, torch.arange(len(episode), device=episode.device)).backward()
    optimiser.step()


def plain_pretrain(encoder: nn.Module, items, episodes: Episodes, device: torch.device) -> None:
    """easyfsl's ProtoNet is another method: its distances aren't squared, and queries are a batch apart."""
    optimiser = torch.optim.Adam(encoder.train().parameters(), lr=1e-3, weight_decay=1e-6)
    for numbers in np.concatenate([episodes.support, episodes.query], 2):
        images = torch.stack([items[number][0] for number in numbers.ravel()])
        plain_update(encoder, optimiser, images.unflatten(0, numbers.shape).to(device))


def adapt(peer: FewShotClassifier, items, episode: Episodes, steps: int, device: torch.device) -> float:
    """IDA on one episode, which easyfsl lacks. Returns the accuracy after the last of three stages."""
    peer = copy.deepcopy(peer)
    optimiser = torch.optim.Adam(peer.parameters(), lr=1e-4, weight_decay=1e-6)
    _, way, shot = episode.support.shape
    support = torch.stack([items[number][0] for number in episode.support.ravel()]).to(device)
    for _ in range(3):
        peer.train()
        for _ in range(math.ceil(steps / 3)):
            drawn = torch.randint(shot, (way, shot + 1)) + shot * torch.arange(way)[:, None]
            plain_update(peer.backbone, optimiser, support[drawn])
        accuracy = evaluate(peer, items, episode, device)
    return accuracy
