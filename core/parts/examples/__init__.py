"""The files that `fsl-tui parts new` copies. They are users' code: nothing imports them."""

from importlib import resources

from fsl_tui.core.specs.parts import PartKind

NAMES = {
    PartKind.BACKBONE: "Net",
    PartKind.METHOD: "Cosine",
    PartKind.HEAD: "score",
    PartKind.ADAPTATION: "Finetune",
}


def example(kind: PartKind) -> str:
    """Return the source of the example of this kind."""
    return resources.files(__name__).joinpath(f"{kind}.py").read_text(encoding="utf-8")
