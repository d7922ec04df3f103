"""Say where a study's data, parts or weights aren't the ones that it pins."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.errors import InputError
from fsl_tui.core.networks.finding import FoundNetwork
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.specs.pins import DATA, PARTS, WEIGHTS, Pin
from fsl_tui.storage.dataset_store import DatasetStore

_DIFFERENCES = {DATA: "other images, labels or size", PARTS: "other code", WEIGHTS: "other weights"}


def pin_notes(
    pins: Iterable[Pin],
    data: DatasetStore,
    datasets: Iterable[Dataset],
    snapshots: Iterable[Snapshot],
    networks: Mapping[str, FoundNetwork],
) -> Iterator[str]:
    """The last three are what the study uses."""
    used = [
        *((DATA, dataset.name, dataset.info.content) for dataset in datasets),
        *((PARTS, own.manifest.name, own.manifest.part.digest) for own in snapshots),
        *((WEIGHTS, typed, found.network.weights_hash) for typed, found in networks.items()),
    ]
    idle = []
    for pin in sorted(set(pins)):
        name = pin.name
        if pin.kind == DATA:
            with suppress(InputError):
                name = data.resolve(name)
        hashes = {found for kind, own, found in used if (kind, own) == (pin.kind, name)}
        idle += [] if hashes else [pin.name]
        for found in sorted(found for found in hashes if not pin.holds(found)):
            yield (
                f"{pin.name} isn't the version that the study file pins: it has {_DIFFERENCES[pin.kind]} "
                f"here. Its hash is {found[: len(pin.digits)]}, not {pin.digits}, so its runs don't repeat "
                "the pinned study."
            )
    if idle:
        yield f"Pinned, but not used by these runs: {', '.join(idle)}."
