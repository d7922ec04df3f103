"""The study that `fsl-tui demo` runs: built-in data, at a budget of a minute or two on two cores."""

from fsl_tui.core.specs.study import Study

_DATASETS = ("organamnist-sample", "digits", "glyphs", "shapes")

DEMO = Study(
    targets=_DATASETS,
    sources=_DATASETS,
    pretrain_episodes=300,
    test_episodes=300,
    adapt_episodes=4,
    adapt_steps=90,
    seeds=1,
)
