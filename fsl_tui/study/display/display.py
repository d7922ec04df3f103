# ruff: noqa
"""To be deleted: use phrases and heatmap_table."""

from fsl_tui.study.display.heatmap_table import *
from fsl_tui.study.display.heatmap_table import colour_scale, source_rows, SourceRow
from fsl_tui.study.display.phrases import *
from fsl_tui.tables.colours import SCALE_COLOURS as SCALE_COLOURS
from fsl_tui.tables.colours import ColourScale
from fsl_tui.tables.terminal import cut as cut

rows = source_rows
Row = SourceRow


class Scale(ColourScale):
    of = staticmethod(colour_scale)
