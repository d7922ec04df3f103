"""A published network's features of some classes of a dataset."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fsl_tui.core.datasets.larger import LARGER_FILE, open_view
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.core.specs.published import EmbedPublishedSpec
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench

# The planner can't run the network, so it guesses from the weights' size. Much of a larger file is for text.
_LOADING, _IMAGE_PER_BYTE, _MOST_BYTES = 5.0, 1e-9, 350_000_000


class EmbedPublished(Kind[EmbedPublishedSpec]):
    spec_type, makes = EmbedPublishedSpec, Files.array

    def datasets(self) -> Iterable[str]:
        return [self.spec.embedding.dataset]

    def other_files(self, files: Files) -> Iterable[Path]:
        own = self.spec.embedding
        weights = [files.weights / own.network.digest / file.name for file in own.network.files]
        return [*weights, files.dataset(own.dataset) / LARGER_FILE] if own.larger else weights

    def work(self, infos: Infos) -> float:
        own = self.spec.embedding
        images = sum(infos[own.dataset].class_sizes[number] for number in self.spec.classes)
        size = min(_MOST_BYTES, sum(file.size for file in own.network.weights))
        return costs.JOB + _LOADING + images * size * _IMAGE_PER_BYTE

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.networks.embedding import IMAGES_PER_CALL, embed_all
        from fsl_tui.core.networks.libraries import fetch, load_encoder

        own, files = self.spec.embedding, bench.files
        bench.use_float32()
        data, device = bench.dataset(own.dataset), bench.compute.device
        numbers = np.flatnonzero(np.isin(data.labels, self.spec.classes))
        with (
            open_view(files.dataset(own.dataset), own.larger)
            if own.larger
            else nullcontext(lambda number: from_array(data.images[number]))
        ) as picture:
            folder = fetch(own.network, files.weights)
            encode = load_encoder(own.network, folder, device, files.parts, own.image_size)
            values = embed_all(encode, picture, numbers, IMAGES_PER_CALL[device.type], bench.monitor)
        bench.save_array(self.spec.key, values.numpy())
        return Produced()


KIND = EmbedPublished
