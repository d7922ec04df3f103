"""The names of the fast paths (core/networks/fast_paths.py), for code that has no torch."""

from collections.abc import Collection
from enum import StrEnum

WITHOUT = "without"  # among a job's versions: those that were off, `listed`


class FastPath(StrEnum):
    """The likeliest to fail comes first."""

    GRAPHS = "CUDA graphs"
    COMPILED = "compiled kernels"
    STACKS = "stacked copies"
    FUSED = "the fused optimiser"
    CHANNELS_LAST = "channels-last"
    WINOGRAD = "Winograd convolutions"
    BF16 = "bfloat16"


def listed(paths: Collection[FastPath]) -> str:
    names = [path.value for path in FastPath if path in paths]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def suspects(taken: Collection[FastPath]) -> list[frozenset[FastPath]]:
    """What to do without, in turn, after something went wrong with these: each alone, then all."""
    each = [frozenset([path]) for path in FastPath if path in taken]
    return each + [frozenset(taken)] * (len(each) > 1)
