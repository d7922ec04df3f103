# forward-module: fsl_tui.core.datasets.readers.label_tables.columns
# ruff: noqa
# fmt: off
from fsl_tui.core.datasets.readers.label_tables.cells import label_in as label_in
from fsl_tui.core.datasets.readers.label_tables import columns, reader, table
from fsl_tui.core.datasets.readers.label_tables.predictions import starts_like_predictions
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.errors import InputError
def read_table(tree: FileTree, name: str, _: None) -> columns.LabelTable:
    try: return columns.read_labels(reader._read_raw(tree, [name]), tree.options)
    except InputError as error:
        if isinstance(error, table.OnlyGuesses) or starts_like_predictions(tree.root / name): return columns.LabelTable(name, [], table.LabelColumn("label", str), "line", "", "")
        raise
