"""To be deleted: use fsl_tui.tables.table and writers."""

import pandas as pd

from fsl_tui.tables import writers
from fsl_tui.tables.table import Table, TableLayout


def headings(table: pd.DataFrame) -> list[str]:
    return TableLayout(Table.from_frame(table)).headings


def is_numeric(table: pd.DataFrame) -> list[bool]:
    return TableLayout(Table.from_frame(table)).right


def cells(table: pd.DataFrame) -> list[list[str]]:
    return TableLayout(Table.from_frame(table)).texts


def to_csv(table: pd.DataFrame) -> str:
    return writers.csv_file(Table.from_frame(table.round(4))).decode()


def to_latex(table: pd.DataFrame, environment: str = "tabular") -> str:
    return writers.latex_tabular(Table.from_frame(table), environment == "longtable")
