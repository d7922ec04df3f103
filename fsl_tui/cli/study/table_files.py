"""Recognise the files that `table` and `compare` write.

A whole file must match, so a paper or a note into which a table was pasted isn't taken for one.
"""

import re
from pathlib import Path

from fsl_tui.storage.files import OutputKind

_MOST_BYTES = 2**24
_TITLE = r"(Accuracy in percent with 95\\?% intervals|A is .*? by accuracy in percent)"
_PARAGRAPH = r"(.+\n)++"
_END = r"\\end\{table\}"
_FORMATS = {
    "csv": r"(method,transductive,.* complete|target,n_way,k_shot,difference,low,high,.*)\n[\s\S]*",
    "json": r'\[\n(  \{("method": .*, "ci95": |"target": .*, "p_uncorrected": ).*\n)++\]\n',
    "latex": rf"\\begin\{{table\}}\[t\]\n\\caption\{{{_TITLE}((?!{_END})[\s\S])*+{_END}\n",
    "markdown": rf"(\|.*\|\n)++\n{_TITLE}.*\n",
    "text of table": rf"Accuracy in percent with 95% intervals.*\n\n{_PARAGRAPH}\n{_PARAGRAPH}",
    "text of compare": rf"A is {_PARAGRAPH}\nTarget .* Verdict\n{_PARAGRAPH}(\n{_PARAGRAPH}){{2}}",
}


def _is_table(path: Path) -> bool:
    if path.stat().st_size > _MOST_BYTES:
        return False
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return any(re.fullmatch(pattern, text) for pattern in _FORMATS.values())


TABLE_FILE = OutputKind("a table that `table` or `compare` wrote", _is_table)
