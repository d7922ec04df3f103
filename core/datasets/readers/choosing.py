"""Images that aren't examples are taken out first, so that every layout is read without them.

These are left out with a note, unless `--keep-all` is given:

- masks: `1_mask.png` beside `1.png`, or the folders `masks/` and `ground_truth/`;
- thumbnails and altered copies: `1_thumb.jpg` or `1_flipped.jpg` beside `1.jpg`;
- other renderings of the set: `grayscale/cat/` beside `color/cat/`, or `1_depth.png` beside `1_rgb.png`. If
  none is clearly the original, the user is asked to choose;
- a tree inside itself: `cells/cells/cat/` beside `cells/cat/`;
- a folder such as `all/`, with the other folders' images again;
- unlabelled images: `unlabelled/`, `unsorted/` or `to_label/`.

They are recognised by their names, their places and the pixels of a few, so `mask` and `no_mask` stay
classes. If `augmented/cat/` lies beside `original/cat/` and the pixels don't tell, you must choose.
"""

from fsl_tui.core.datasets.readers import globs
from fsl_tui.core.datasets.readers.copies import set_copies_aside
from fsl_tui.core.datasets.readers.hints import Hints
from fsl_tui.core.datasets.readers.masks import set_masks_aside
from fsl_tui.core.datasets.readers.names import is_glyph_archive
from fsl_tui.core.datasets.readers.renderings import set_renderings_aside
from fsl_tui.core.datasets.readers.sorted_folders import set_sorted_aside
from fsl_tui.core.datasets.readers.tree import Tree


def choose_examples(tree: Tree, hints: Hints) -> None:
    if not tree.images and not tree.allow_outside:
        return
    globs.choose(tree, hints.include, hints.exclude)
    set_sorted_aside(tree, hints.include)
    if tree.images and not hints.keep_all and not is_glyph_archive(tree):
        set_copies_aside(tree)
        set_masks_aside(tree)
        set_renderings_aside(tree)
