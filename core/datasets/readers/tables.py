# forward-module: fsl_tui.core.datasets.readers.label_tables.reader
# ruff: noqa
# fmt: off
from fsl_tui.core.datasets.readers.label_tables.reader import CSV_SUFFIXES as CSV_SUFFIXES
from fsl_tui.core.datasets.readers.label_tables.matching import label_images
labelled_images = label_images
