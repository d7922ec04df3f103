"""A published network as a backbone to train: which of its weights train, and the frozen part before those.

It always runs in evaluation mode, so it has no dropout, and BatchNorm keeps its published statistics. The
blocks before the first that trains are its *frozen part*. What that makes of an image never changes, so it
can be computed once and stand in for the image. Such *activations* travel as a map of 1 x 1.
"""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.utils._pytree import tree_map_only

from fsl_tui.core.errors import JobError, raise_if_out_of_memory
from fsl_tui.core.networks.base import Backbone, Layers, differ, trial_images
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.tuning import LORA_RANK, tune_parts


class TunableBackbone(Backbone):
    """Wraps a loaded network. `tune` is a value of `--set tune`, and `embed` takes images or activations.

    Its state dict has only the weights that train, and its copies share the others.
    """

    def __init__(self, network: Backbone, tune: str | None) -> None:
        super().__init__()
        self.network, self.image_size, self.part = network, network.image_size, network.part
        self.frozen_blocks = _choose_weights(network, tune)
        self._shares_frozen = True
        self.register_state_dict_post_hook(_drop_frozen)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_add_frozen)  # type: ignore[no-untyped-call]
        self._shape = Backbone.shape(network, self.image_size)
        self.eval()

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return self.network.blocks

    def shape(self, image_size: int) -> tuple[int, int, int]:
        return self._shape

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def prepare(self, pictures: Sequence[Image.Image]) -> Tensor:
        return self.network.prepare(pictures)

    def runs_in(self, device: torch.device, dtype: torch.dtype) -> bool:
        return self.network.runs_in(device, dtype)

    def why_unsound(self, device: torch.device, pictures: Sequence[Image.Image] = ()) -> str | None:
        return self.network.why_unsound(device, pictures)

    def read_from(self, block: int) -> None:
        """End the frozen part before this block, counted from 1."""
        vars(self).pop("_cut", None)
        self.frozen_blocks = min(self.frozen_blocks, block - 1)

    def release(self) -> None:
        """Assume nothing to be frozen, since a user's adaptation may change any weight."""
        self.read_from(1)
        self._shares_frozen = False

    @property
    def frozen_tensors(self) -> dict[str, Tensor]:
        """The weights and statistics that never change."""
        tensors = self.network.state_dict(keep_vars=True).items() if self._shares_frozen else ()
        return {f"network.{name}": tensor for name, tensor in tensors if not tensor.requires_grad}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo |= {id(shared): shared for shared in (*self.frozen_tensors.values(), self._cut)}
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__dict__, memo))  # type: ignore[no-untyped-call]
        return twin

    @cached_property
    def _cut(self) -> "_Cut | None":
        return _Cut.tried(self.network, self.frozen_blocks) if self.frozen_blocks else None

    @property
    def activation_size(self) -> int:
        """The number of an image's activations. It is 0 if the network can't be cut after a frozen part."""
        return self._cut.example.numel() if self._cut else 0

    def activations(self, images: Tensor) -> Tensor:
        """Run the frozen part. The result is (N, 1, 1, activation_size), in the images' precision."""
        assert self._cut
        return self._cut.before(self.network, images)

    def embed(self, images: Tensor) -> Tensor:
        with self._after_frozen_part(images) as given:
            return self.network.embed(given)

    def embed_layers(self, images: Tensor, numbers: Collection[int] | None = None) -> tuple[Tensor, Layers]:
        if numbers is None or min(numbers, default=len(self.blocks)) <= self.frozen_blocks:
            return self.network.embed_layers(images, numbers)
        with self._after_frozen_part(images) as given:
            return self.network.embed_layers(given, numbers)

    @contextmanager
    def _after_frozen_part(self, images: Tensor) -> Iterator[Tensor]:
        """Yield what to give the network. Images take the same way as activations, so both round alike."""
        if not self._cut:
            yield images
            return
        with self._cut.after(
            self.network, images if images.shape[1] == 1 else self.activations(images)
        ) as blank:
            yield blank


def _drop_frozen(backbone: TunableBackbone, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name in backbone.frozen_tensors:
        del state[prefix + name]


def _add_frozen(backbone: TunableBackbone, state: dict[str, Any], prefix: str, *_: object) -> None:
    state.update({prefix + name: tensor for name, tensor in backbone.frozen_tensors.items()})


# Choosing the weights that train


def _choose_weights(network: Backbone, tune: str | None) -> int:
    """Freeze all but the weights that `tune` names. Return how many blocks come before the first of those."""
    (kind, number), blocks = tune_parts(tune), network.blocks
    network.requires_grad_(kind == "all" or not (tune or blocks))
    if kind == "last":
        if number and number > len(blocks):
            raise JobError(
                f"--set tune={tune} is impossible: the network has {count(len(blocks), 'block')}. Use fewer, "
                "or tune=all."
            )
        frozen = max(0, len(blocks) - (number or max(1, len(blocks) // 3)))
        for block in blocks[frozen:]:
            block.requires_grad_()
        return frozen
    if kind == "lora":
        _add_lora(network, number or LORA_RANK)
    for layer in filter(_normalises, network.modules()) if kind == "norm" else ():
        layer.requires_grad_()
    if not any(weight.requires_grad for weight in network.parameters()):
        raise JobError(f"--set tune={tune} would train nothing in this network. Use tune=all.")
    return 0


def _normalises(layer: nn.Module) -> bool:
    """The libraries write many normalisation layers of their own, which share only a word of their names."""
    return isinstance(layer, _NormBase) or type(layer).__name__.endswith(("Norm", "Norm2d"))


def _add_lora(network: Backbone, rank: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # it imports transformers

    inside = set(chain.from_iterable(block.modules() for block in network.blocks or [network]))
    layers = {name: layer for name, layer in network.named_modules() if layer in inside}
    # nn.MultiheadAttention never calls its subclass of Linear, and LoRA can't follow grouped convolutions.
    names = [name for name, layer in layers.items() if type(layer) is nn.Linear] or [
        name for name, layer in layers.items() if isinstance(layer, nn.Conv2d) and layer.groups == 1
    ]
    if names:
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=names), network)


# Cutting any network in two


class _Reached(BaseException):
    """Stops a forward pass. It is no Exception, so that nothing on the way takes it for a failure."""


@dataclass(frozen=True, eq=False)
class _Cut:
    """A network cut before one of its blocks, without knowledge of its code.

    The first half is a forward pass that stops at the block. The second half is a pass in which the earlier
    modules return zeros at once, and the block gets the first half's result in the place of its input.
    """

    block: int  # counted from 0
    example: Tensor  # the block's input, for one image
    skipped: dict[str, Any]  # what each earlier module returns for one image, by its name

    @classmethod
    @torch.no_grad()
    def tried(cls, network: Backbone, block: int) -> "_Cut | None":
        """Return the cut, or None unless its halves give what the whole network does."""
        images = trial_images(network.image_size).to(next(network.parameters()).device)
        outputs: dict[str, Any] = {}
        try:
            with ExitStack() as hooks:
                for name, module in network.named_modules():
                    if any(True for _ in module.parameters()):
                        keep = partial(lambda name, _, __, output: outputs.update({name: output}), name)
                        hooks.enter_context(module.register_forward_hook(keep))
                example = _input_of(network, block, images[:1])
            outermost = {name: outputs[name] for name in outputs if name.rpartition(".")[0] not in outputs}
            cut = cls(block, example, outermost)
            with cut.after(network, cut.before(network, images[-2:])) as blank:
                halves = network.embed(blank)
            return None if differ(network.embed(images[-2:]), halves, 1e-4) else cut
        except Exception as error:  # a block may take several inputs, or not one for each image
            raise_if_out_of_memory(error)
            return None

    @torch.no_grad()
    def before(self, network: Backbone, images: Tensor) -> Tensor:
        return _input_of(network, self.block, images).reshape(len(images), 1, 1, -1).to(images.dtype)

    @contextmanager
    def after(self, network: Backbone, activations: Tensor) -> Iterator[Tensor]:
        """Yield blank images. The network's next pass over them gives the features of the activations."""
        example, images = self.example, len(activations)
        given = example.new_empty(images, *example.shape[1:])
        if example.ndim == 4 and example.is_contiguous(memory_format=torch.channels_last):
            given = given.contiguous(memory_format=torch.channels_last)
        given.copy_(activations.view(given.shape))
        waiting = [given]

        def zeros(name: str, *_: object, **__: object) -> object:
            return tree_map_only(
                Tensor, lambda t: t.new_zeros(images * len(t), *t.shape[1:]), self.skipped[name]
            )

        def swap(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            patches.close()  # a module may be called again later
            return waiting.pop(), *inputs[1:]

        with ExitStack() as patches:
            for name in self.skipped:
                attributes = vars(network.get_submodule(name))
                patches.callback(attributes.pop, "forward")
                attributes["forward"] = partial(zeros, name)
            with network.blocks[self.block].register_forward_pre_hook(swap):
                side = network.image_size
                yield activations.new_zeros(()).expand(images, side, side, 3)
        if waiting:
            raise JobError("The network didn't run the blocks that train, so there is no result.")


def _input_of(network: Backbone, block: int, images: Tensor) -> Tensor:
    inputs: list[Tensor] = []

    def stop(_: nn.Module, given: tuple[Tensor, ...]) -> None:
        inputs.extend(given)
        raise _Reached

    with network.blocks[block].register_forward_pre_hook(stop), suppress(_Reached):
        network.embed(images)
    return inputs[0]
