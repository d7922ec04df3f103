"""A table as text: for the page, for CSV and for LaTeX. Users' names stay text in each."""

import csv
import io

import pandas as pd

from fsl_tui.tables.escaping import latex_text, spreadsheet_cell


def headings(table: pd.DataFrame) -> list[str]:
    """An interval stands beside its figure, so it needs no name of its own."""
    return ["±" if name.startswith("±") else name for name in table.columns]


def is_numeric(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]


def cells(table: pd.DataFrame) -> list[list[str]]:
    return [
        [
            "" if pd.isna(value) else f"{value:z.1f}" if isinstance(value, float) else str(value)
            for value in row
        ]
        for row in table.itertuples(index=False)
    ]


def to_csv(table: pd.DataFrame) -> str:
    """With the mark without which Excel misreads UTF-8."""
    text = io.StringIO()
    rows = [tuple(table.columns), *table.round(4).itertuples(index=False, name=None)]
    csv.writer(text).writerows(
        ["" if pd.isna(value) else spreadsheet_cell(value) for value in row] for row in rows
    )
    return "\ufeff" + text.getvalue()


def to_latex(table: pd.DataFrame, environment: str = "tabular") -> str:
    """It needs the booktabs package."""
    numeric = is_numeric(table)

    def line(values: list[str], figures: list[bool]) -> str:
        parts = (
            f"${v}$" if figure and v else latex_text(v) for v, figure in zip(values, figures, strict=True)
        )
        return " & ".join(parts) + r" \\"

    columns = "".join("r" if figure else "l" for figure in numeric)
    head = [
        rf"\begin{{{environment}}}{{{columns}}}",
        r"\toprule",
        line(headings(table), [False] * len(numeric)),
    ]
    body = [line(row, numeric) for row in cells(table)]
    head += [r"\midrule\endhead" if environment == "longtable" else r"\midrule"]  # on every page
    return "\n".join([*head, *body, r"\bottomrule", rf"\end{{{environment}}}", ""])
