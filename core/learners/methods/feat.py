"""Ye, Hu, Zhan and Sha 2020, Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions.

It trains with self-attention among the class means, and a contrastive term. Like the authors' Conv-4, it
takes each channel's maximum over the map. As in their code, the contrastive term compares an image's plain
features with the adapted centres. With the same weights, its distances are easyfsl's.

The defaults are those of the authors' Conv-4 at five shots. A study that trains on one shot gets their values
for that: `temperature` 64, `contrastive_weight` 1 and `contrastive_temperature` 16. They give none for other
shots. `attention_rate` multiplies the learning rate of the attention.

The authors start from a backbone that is trained by classification, and we start from random weights. From
there, their tenfold rate can cost accuracy: on glyphs it gave 93%, and `attention_rate=1` gave 97%.
Untrained, its attention is random too, so that row needs another head.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.learners.heads import squared_distances, weighted_means
from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.specs.jobs import Network

_ATTENTION_DROPOUT = 0.1


class SetAttention(nn.Module):
    """The set-to-set function: one head of self-attention, added to its input and normalised."""

    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(size, size, bias=False) for _ in range(3))
        self.out, self.dropout, self.norm = nn.Linear(size, size), nn.Dropout(dropout), nn.LayerNorm(size)
        for layer in (self.query, self.key, self.value, self.out):
            nn.init.xavier_normal_(layer.weight)

    def forward(self, points: Tensor, together: Tensor | None = None) -> Tensor:
        """Adapt points of (episodes, points, D). `together` marks the pairs in one set: by default, all."""
        projected = self.query(points), self.key(points), self.value(points)
        mixed = F.scaled_dot_product_attention(*projected, together, _ATTENTION_DROPOUT * self.training)
        adapted: Tensor = self.norm(points + self.dropout(self.out(mixed)))
        return adapted


class FEAT(Method):
    stackable = False  # dropout draws from the global generator, so a copy's draws would depend on the stack

    def __init__(
        self,
        network: Network,
        shape: Shape,
        *,
        temperature: float = 32.0,
        contrastive_weight: float = 0.1,
        contrastive_temperature: float = 64.0,
        attention_rate: float = 10.0,
        dropout: float = 0.5,
    ) -> None:
        super().__init__(network, shape)
        self.attention = SetAttention(shape[2], dropout)
        self.temperature, self.rate_factor = temperature, attention_rate
        self.contrastive_weight, self.contrastive_temperature = contrastive_weight, contrastive_temperature

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Return the negative squared distance to each class mean, after attention among the means."""
        return -squared_distances(_pooled(query), self.attention(_pooled(support).mean(2))) / self.temperature

    def episode_loss(self, support: Tensor, query: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        loss, scores = super().episode_loss(support, query, labels)
        episodes, way, shot = support.shape[:3]
        known = torch.arange(way, device=labels.device).repeat_interleave(shot).expand(episodes, -1)
        points = torch.cat([_pooled(support).flatten(1, 2), _pooled(query)], dim=1)
        contrast = self.contrastive_loss(points, torch.cat([known, labels.view(episodes, -1)], dim=1), way)
        return loss + self.contrastive_weight * contrast, scores

    def contrastive_loss(self, points: Tensor, labels: Tensor, way: int) -> Tensor:
        """Adapt each class's images as a set, and return the loss of telling the sets apart."""
        adapted = self.attention(points, labels[:, :, None] == labels[:, None])
        members = labels[:, None] == torch.arange(way, device=labels.device)[:, None]
        distances = squared_distances(points, weighted_means(adapted, members.float()))
        return F.cross_entropy(-distances.flatten(0, 1) / self.contrastive_temperature, labels.flatten())


def _pooled(maps: Tensor) -> Tensor:
    """Take each channel's maximum, as the authors do. Attention on whole maps would need more weights."""
    return maps.float().amax((-3, -2))
