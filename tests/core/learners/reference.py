"""The three networks as their papers write them: float32, three channels, one episode, no shortcuts."""

import torch
from torch import nn


def _block(channels, padding=1, pool=True):
    layers = [nn.Conv2d(channels, 64, 3, padding=padding, bias=False), nn.BatchNorm2d(64), nn.ReLU()]
    return nn.Sequential(*layers, *([nn.MaxPool2d(2)] if pool else []))


class Reference(nn.Module):
    def __init__(self, arch, fast):
        super().__init__()
        self.arch = arch
        if arch == "relation":
            self.encoder = nn.Sequential(
                _block(3, 0), _block(64, 0), _block(64, 1, False), _block(64, 1, False)
            )
            self.head = nn.Sequential(
                _block(128),
                _block(64),
                nn.Flatten(),
                nn.Linear(256, 8),
                nn.ReLU(),
                nn.Linear(8, 1),
                nn.Sigmoid(),
            )
        else:
            self.encoder = nn.Sequential(_block(3), _block(64), _block(64), _block(64))
        self.load_state_dict(dict(zip(self.state_dict(), fast.state_dict().values(), strict=True)))

    def embed(self, images):
        """images: uint8, (images, 40, 40, 1 or 3)."""
        return self.encoder(
            torch.as_tensor(images).expand(-1, -1, -1, 3).permute(0, 3, 1, 2).contiguous() / 255
        )

    def compare(self, support, query):
        """support: (way, shot, *feature). Probabilities, or for Relation its scores: (queries, way)."""
        if self.arch == "proto":
            distances = [[((q - shots.mean(0)) ** 2).sum() for shots in support] for q in query]
            return (-torch.stack([torch.stack(row) for row in distances])).softmax(1)
        if self.arch == "matching":
            cosines = torch.stack(
                [torch.cosine_similarity(q.flatten(), support.flatten(2), dim=-1) for q in query]
            )
            attention = (10 * cosines).exp()
            return attention.sum(2) / attention.sum((1, 2))[:, None]
        pairs = torch.stack([torch.cat([shots.sum(0), q]) for q in query for shots in support])
        return self.head(pairs).view(len(query), len(support))

    def loss(self, outputs, labels):
        if self.arch == "relation":
            return ((outputs - nn.functional.one_hot(labels)) ** 2).mean()
        return -outputs[range(len(labels)), labels].log().mean()

    def episode(self, images, support, query):
        """support: (way, shot) and query: (way, queries) are image numbers, embedded in one batch."""
        features = self.embed(images[[*support.ravel(), *query.ravel()]])
        return self.compare(features[: support.size].unflatten(0, support.shape), features[support.size :])
