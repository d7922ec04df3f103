"""The order of the images, and the keys of the classes."""

import pytest

from fsl_tui.tui.classify.keys import key_for
from fsl_tui.tui.classify.line import GLANCE, Line
from fsl_tui.tui.classify.messages import Card


@pytest.mark.parametrize(("later", "following"), [(GLANCE / 2, 1), (2 * GLANCE, 7)])
def test_a_new_order_counts_only_once_it_could_be_seen(later, following):
    line = Line()
    line.offer(map(Card, [0, 1, 2]), now=0)
    line.offer(map(Card, [7, 8, 0]), now=10)
    assert line.current == Card(0)
    line.forward(typed=10 + later)
    assert line.current == Card(following)


def test_keys_come_from_the_names_and_differ():
    keys = {}
    for name in ["cat", "cow", "sea_cow", "quail", "Élan", "7", "猫", *(f"n{n}" for n in range(60))]:
        keys[name] = key_for(name, keys)
    assert list(keys.values())[:7] == [*"cosue7a"]
    given = [key for key in keys.values() if key]
    assert len(given) == len(set(given)) == 52
    assert "q" not in given
