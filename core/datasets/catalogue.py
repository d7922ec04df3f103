"""The datasets of the paper's Table 1, and the names that they go by."""

import unicodedata
from dataclasses import dataclass

from core.datasets.dataset import Provenance


@dataclass(frozen=True)
class Entry:
    name: str
    acronym: str
    provenance: Provenance
    stand_in: str | None = None  # a built-in dataset that serves while this one is absent


ORGANAMNIST = Entry(
    "organamnist",
    "oMNIST",
    Provenance(
        domain="medical imaging",
        origin="OrganAMNIST",
        credit="Yang et al. 2023, MedMNIST v2; Bilic et al., LiTS; Xu et al. 2019",
        terms="CC BY 4.0",
    ),
    stand_in="organamnist-sample",
)

CATALOGUE = (ORGANAMNIST,)


def folded(name: str) -> str:
    """Names are one name when they differ only in letter case or in how accents are encoded."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def find_entry(name: str) -> Entry | None:
    wanted = folded(name).removesuffix(".")
    return next((entry for entry in CATALOGUE if wanted in (entry.name, folded(entry.acronym))), None)
