# forward: delete this file once study/jobs calls `scored(head, episodes, looked_up(...), monitor)`
# ruff: noqa
# mypy: ignore-errors
from fsl_tui.core.engine.evaluation import Lookup as Lookup  # forward
from fsl_tui.core.engine.evaluation import answers as answers  # forward
from fsl_tui.core.engine.evaluation import looked_up, scored
from fsl_tui.core.engine.evaluation import raw_pixel_accuracies as raw_pixel_accuracies  # forward
from typing import Any

_VALUES_AT_ONCE = 0


def evaluate(features: Any, episodes: Any, head: Any, compute: Any, monitor: Any) -> Any:
    return scored(head, episodes, looked_up(features, episodes, compute), monitor)
