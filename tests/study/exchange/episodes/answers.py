"""Outside scores for tests of what stores and shows them."""

import numpy as np

from fsl_tui.study.exchange.submission import Submission
from tests.helpers import TINY


def store_outside(
    lab, arch, target="a", seed=0, right=0.7, replace=False, transductive=False, name=None, **fields
):
    """Each query is answered rightly with the chance `right`. `fields` are a Study's."""
    (draw,) = lab.outside.draw(
        lab.outside.select(target, None, False, print, **TINY | {"seeds": None, "seed": seed} | fields)
    )
    wrong = np.random.default_rng(seed).random(draw.episodes.query.shape) >= right
    predicted = (np.arange(draw.setting.n_way)[:, None] + wrong) % draw.setting.n_way
    submission = Submission(lab.outside, arch, name, transductive, replace)
    return submission.store_predictions([draw], [predicted])[0]
