"""How feature maps lie in a stack of copies of one network (core/engine/stacking.py)."""

from torch import Tensor


def side_by_side(maps: Tensor, copies: int) -> Tensor:
    """(copies x maps, height, width, channels) to (maps, copies x channels, height, width), channels last."""
    return maps.unflatten(0, (copies, -1)).permute(1, 2, 3, 0, 4).flatten(3).permute(0, 3, 1, 2)  # type: ignore[no-any-return]


def in_turn(maps: Tensor, copies: int) -> Tensor:
    """The inverse of `side_by_side`. With one copy, neither moves any data."""
    return maps.unflatten(1, (copies, -1)).permute(1, 0, 3, 4, 2).flatten(0, 1)  # type: ignore[no-any-return]
