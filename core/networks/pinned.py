"""The commit and the files of each built-in network, so that a change on the hub changes no result."""

from dataclasses import dataclass

from fsl_tui.core.specs.published import ModelFile
from fsl_tui.core.specs.published_names import DINOV2, REPOSITORIES, SIGLIP2


@dataclass(frozen=True)
class Pinned:
    revision: str
    files: dict[str, tuple[str, int]]  # each one's SHA-256 and size

    def file(self, name: str) -> ModelFile:
        sha256, size = self.files[name]
        return ModelFile(name=name, sha256=sha256, size=size)


PINNED = {
    REPOSITORIES[DINOV2]: Pinned(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        {
            "config.json": ("1809f83e3bdb1609a501a610ad4a742f4fd8ae44d72ca4aa0df52d1f2ac8628d", 547),
            "preprocessor_config.json": (
                "14e780d86fa1861f8751f868d7f45425b5feb55c38ca26f152ca5097ab30f828",
                436,
            ),
            "model.safetensors": (
                "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
                88_249_960,
            ),
        },
    ),
    REPOSITORIES[SIGLIP2]: Pinned(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        {
            "config.json": ("fe8b5fe6d5734360678fd71c11c21e1ea3364bd8598d34295d9206335973ffd7", 253),
            "preprocessor_config.json": (
                "9b36b57ebaf20f09bf4c22100ccc21877ea6bfe5aead0c00c59f8af8ccefacfc",
                394,
            ),
            "tokenizer.json": (
                "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322",
                34_363_039,
            ),
            "model.safetensors": (
                "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
                1_500_800_904,
            ),
        },
    ),
}
