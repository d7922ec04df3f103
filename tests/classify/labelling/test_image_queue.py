"""The order of the images, and the keys of the classes."""

import pytest

from fsl_tui.classify.labelling.folder import key_for
from fsl_tui.classify.labelling.image_queue import GLANCE, ImageQueue
from fsl_tui.classify.labelling.messages import Candidate


@pytest.mark.parametrize(("later", "following"), [(GLANCE / 2, 1), (2 * GLANCE, 7)])
def test_a_new_order_counts_only_once_it_could_be_seen(later, following):
    line = ImageQueue()
    line.offer(map(Candidate, [0, 1, 2]), now=0)
    line.offer(map(Candidate, [7, 8, 0]), now=10)
    assert line.current == Candidate(0)
    line.forward(typed=10 + later)
    assert line.current == Candidate(following)


def test_keys_come_from_the_names_and_differ():
    keys = {}
    for name in ["cat", "cow", "sea_cow", "quail", "Élan", "7", "猫", *(f"n{n}" for n in range(60))]:
        keys[name] = key_for(name, keys)
    assert list(keys.values())[:7] == [*"cosue7a"]
    given = [key for key in keys.values() if key]
    assert len(given) == len(set(given)) == 52
    assert "q" not in given
