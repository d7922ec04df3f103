"""Users' text stays text, in a terminal, a spreadsheet, Markdown and LaTeX."""

import re

from fsl_tui.study.exchange.episodes.labels import without_codes

_UNESCAPED_IN_JSON = re.compile("[\x7f-\x9f]")
_MARKDOWN = str.maketrans({character: "\\" + character for character in "\\`*_[]<>|&~$#"})
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # Braces keep these from being read as options of the \\ before them, or as ligatures.
    | {character: "{" + character + "}" for character in "[]*`'"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}"}
    | {"Δ": r"$\Delta$", "α": r"$\alpha$", "±": r"$\pm$", "−": "$-$", "†": r"\dag{}", "‡": r"\ddag{}"}
)


def printable(text: str) -> str:
    """Line breaks and terminal escapes in users' text are shown, not obeyed."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plain_cell(value: object, decimals: int = 4) -> str:
    """A value of a query, for a table."""
    if isinstance(value, float):
        return f"{value:.{decimals}f}" if value == 0 or abs(value) >= 1e-3 else f"{value:.3g}"
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return "" if value is None else printable(str(value))


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text.

    A CSV file is also printed in terminals, so their codes are spelt out.
    """
    if isinstance(value, bytes):
        return value.hex()
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + without_codes(value)


def json_text(encoded: str) -> str:
    """JSON with the same meaning, and without the terminal codes that `json.dumps` lets through."""
    return _UNESCAPED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


def markdown_text(text: str) -> str:
    return printable(text).translate(_MARKDOWN)


def latex_text(text: str) -> str:
    return printable(text).translate(_LATEX).replace("--", "-{}-").replace("--", "-{}-")
