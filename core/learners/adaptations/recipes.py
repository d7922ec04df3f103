"""What each IDA recipe means, as a specification.

The augmented recipe is ours. Its numbers were chosen with benchmarks/tuning.py, on training-side classes
only.
"""

from fsl_tui.core.specs.choices import Recipe
from fsl_tui.core.specs.jobs import Adaptation, Optimiser, Views
from fsl_tui.core.specs.parts import Outside, Part, PartSettings
from fsl_tui.core.specs.runs import Setting

AUGMENTED_VIEWS = Views(crop_scale=(0.5, 1.0), rotation=15)
AUGMENTED_QUERIES = 1


def adaptation_spec(
    setting: Setting, recipe: Part, settings: PartSettings | None = None, rate: float | None = None
) -> Adaptation:
    if isinstance(recipe, Outside):  # it chooses its own episodes, views and optimiser
        return Adaptation(recipe=recipe, steps=setting.adapt_steps, settings=settings)
    if recipe == Recipe.PAPER:
        return Adaptation(
            steps=setting.adapt_steps, queries=setting.train_queries, optimiser=Optimiser(rate=rate or 1e-4)
        )
    return Adaptation(
        recipe=recipe,
        steps=setting.adapt_steps,
        queries=AUGMENTED_QUERIES,
        optimiser=Optimiser(rate=rate or 1e-3),
        views=AUGMENTED_VIEWS,
    )
