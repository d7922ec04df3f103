"""The study that `fsl-tui demo` runs: built-in data, at a budget of a minute or two on two cores."""

from fsl_tui.core.specs.study import Study

_DATASETS = ("organamnist-sample", "digits", "glyphs", "shapes")

DEMO = Study(
    targets=_DATASETS,
    sources=_DATASETS,
    pretrain_episodes=120,
    test_episodes=100,
    adapt_episodes=3,
    adapt_steps=30,
)
