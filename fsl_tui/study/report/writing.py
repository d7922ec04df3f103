"""Put a report together in a folder."""

import base64
import html
import re
import shlex
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import resources
from importlib.metadata import version
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from fsl_tui.core.datasets.importing import Progress, unwatched
from fsl_tui.storage.files import OutputKind
from fsl_tui.storage.folders import check_folder, together, unfinished
from fsl_tui.storage.reading import RunState
from fsl_tui.study.advice import calibrations
from fsl_tui.study.display import display
from fsl_tui.study.exchange.bundles.pinning import study_file
from fsl_tui.study.lab import Lab
from fsl_tui.study.report import drawing, gains, heatmaps, selection, summaries
from fsl_tui.study.report.exhibit import Exhibit
from fsl_tui.study.results import chance, mixing
from fsl_tui.study.results.budgets import Runs, by_budget
from fsl_tui.study.results.labels import GENERATED
from fsl_tui.study.results.learner_names import find_one_learner
from fsl_tui.tables import report_table
from fsl_tui.tables.escaping import latex_text
from fsl_tui.tables.sheets import tabulars

PAGE, STUDY, DOCUMENT = "report.html", "study.toml", "tables.tex"
_MOST_NAMED, _LANDSCAPE_LETTERS = 5, 150
_MARK = re.compile(r'<meta name="generator" content="fsl-tui \d')
_PARTS = ("figures", "tables")
_EXHIBIT_FILES = ("figures/{}.png", "figures/{}.pdf", "tables/{}.csv", "tables/{}.tex")
_CONTENTS = {  # of an exhibit's files, by their extension
    ".png": rb"\x89PNG.*?Matplotlib.*",
    ".pdf": rb"%PDF.*?Matplotlib.*",
    ".csv": rb"\xef\xbb\xbf.*",
    ".tex": rb"\\begin\{tabular\}.*\\end\{tabular\}\s*",
}
_PACKAGES = r"""\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs,longtable}"""
_PREAMBLE = rf"""% Names in other scripts than Latin need lualatex, and a font that has them.
\documentclass{{article}}
{_PACKAGES}
\begin{{document}}
\footnotesize\setlength{{\tabcolsep}}{{3pt}}
"""


@dataclass(frozen=True)
class Report:
    page: Path
    exhibits: list[Exhibit]
    notes: list[str]


def write_report(
    lab: Lab,
    folder: str | Path,
    setting_id: int | None = None,
    targets: Collection[str] = (),
    progress: Progress = unwatched,
    arch: str | None = None,
) -> Report:
    """Of one budget: that of `setting_id`, or else the one with the most results.

    `arch` names the one learner that the paper's figures are to cover.
    """
    stored, folder = lab.runs(), Path(folder)
    earlier = _EarlierReport(folder)
    kind = OutputKind("a file as an earlier report wrote it", earlier.wrote)
    check_folder(folder, kind, [PAGE, STUDY, DOCUMENT])
    learner = None if arch is None else find_one_learner((item.key.learner for item in stored), arch)
    (runs, *_), other_settings = by_budget(stored, lab.accuracies, setting_id, targets, learner)
    sections = {
        "Tables": list(summaries.exhibits(runs)),
        "Gains": list(gains.exhibits(runs)),
        "Source selection": list(selection.exhibits(runs, calibrations.load(lab.files.calibrations))),
    }
    mixed = _mixed(runs)
    sections = {title: [_noted(each, mixed) for each in own] for title, own in sections.items()}
    sections["Heatmaps"] = list(heatmaps.exhibits(runs.heatmaps()))
    sections = {title: [_filed(each, lab.study) for each in own] for title, own in sections.items()}
    exhibits = [exhibit for own in sections.values() for exhibit in own]
    check_folder(folder, kind, (name.format(exhibit.name) for exhibit in exhibits for name in _EXHIBIT_FILES))
    with together(folder, kind, PAGE, earlier.exhibit_files()) as staged:
        notes = _write(lab, stored, runs, other_settings, sections, staged, progress)
    return Report(folder / PAGE, exhibits, notes)


def _write(
    lab: Lab,
    stored: Sequence[RunState],
    runs: Runs,
    other_settings: Sequence[int],
    sections: Mapping[str, Sequence[Exhibit]],
    folder: Path,
    progress: Progress,
) -> list[str]:
    """Gives the notes for the reader."""
    exhibits = [exhibit for own in sections.values() for exhibit in own]
    for part in _PARTS:
        (folder / part).mkdir()
    pictures, notes = {}, _learners_left_out(runs)
    with warnings.catch_warnings(record=True) as caught, matplotlib.rc_context(drawing.STYLE):
        warnings.simplefilter("always")
        for done, exhibit in enumerate(exhibits):
            progress("Drawing", done, len(exhibits))
            pictures[exhibit.name] = _write_files(exhibit, folder)
    if any("missing from" in str(warning.message) for warning in caught):
        notes.append(
            "The figures' font lacks some letters of your names. Set font.family in a matplotlibrc file."
        )
    notes += filter(None, [chance.warning(runs.by_key.values())])
    notes += _mixed(runs)
    if other_settings:
        others = " or ".join(map(str, other_settings))
        notes.append(
            f"This report covers one budget: {display.budget_words(runs.setting)}. For the other budgets, "
            f"give --setting {others}."
        )

    beside = set(runs.published_beside)
    study = study_file(
        [*runs.pretrained, *(item for item in stored if item.key in beside)], lab.parts, lab.study
    )
    names = {name for data in runs.datasets for name in data.names}
    (folder / STUDY).write_text(study, encoding="utf-8")
    (folder / DOCUMENT).write_text(_document(exhibits), encoding="utf-8")
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = (
        jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        .from_string(template)
        .render(
            version=version("fsl-tui"),
            budget=display.budget_words(runs.setting),
            sections=sections,
            pictures=pictures,
            tables=report_table,
            notes=notes
            + [f"{GENERATED} marks generated data."] * any(data.generated for data in runs.datasets),
            datasets=[item for item in lab.data.listing() if item.name in names],
            study=study,
        )
    )
    (folder / PAGE).write_text(page, encoding="utf-8")
    return notes


def _mixed(runs: Runs) -> list[str]:
    beside = set(runs.published_beside)
    shown = [*runs.by_key.values(), *(item for item in runs.published if item.key in beside)]
    return mixing.notes(mixing.machines_of(shown), "This report's results")


def _noted(exhibit: Exhibit, notes: Sequence[str]) -> Exhibit:
    """Add the notes to its caption, unless it has no results."""
    return exhibit if exhibit.table is None else replace(exhibit, caption=" ".join([exhibit.caption, *notes]))


def _filed(exhibit: Exhibit, study: str | None) -> Exhibit:
    """The runs that it lacks must join the study, or its next report would lack them too."""
    named = f"fsl-tui enqueue --name {shlex.quote(study)}" if study else "fsl-tui enqueue"
    return replace(exhibit, commands=[own.replace("fsl-tui enqueue", named, 1) for own in exhibit.commands])


def _learners_left_out(runs: Runs) -> list[str]:
    others = [
        learner for learner, cells in sorted(runs.results.items()) if cells and learner not in runs.learners
    ]
    if not others:
        return []
    covered, rest = (", ".join(map(runs.label, own)) for own in (runs.learners, others[:_MOST_NAMED]))
    rest += f" and {len(others) - _MOST_NAMED} more" * (len(others) > _MOST_NAMED)
    return [
        f"The paper's figures and the table of strategies cover {covered}. They leave out {rest}, which the "
        f"other tables and the heatmaps show. For the figures of one of those, give its name: "
        f"--arch {shlex.quote(str(others[0]))}."
    ]


class _EarlierReport:
    """Its page says which of the folder's files it wrote. The others are the user's."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _page(self) -> str:
        """The page's text, with that of one which a killed process was about to move in."""
        paths = filter(Path.is_file, [self._folder / PAGE, *unfinished(self._folder, PAGE)])
        return "".join(filter(_MARK.search, map(_text, paths)))

    def wrote(self, path: Path) -> bool:
        if path.name == PAGE:
            return bool(_MARK.search(_text(path)))
        if path.name == DOCUMENT:
            return _PACKAGES in _text(path)
        if path.name == STUDY:
            return self._is_cut_off() or f"<pre>{_text(path)}</pre>" in html.unescape(self._page)
        listed = self._is_cut_off() or f'<h3 id="{path.stem}">' in self._page
        return listed and bool(re.fullmatch(_CONTENTS.get(path.suffix, b""), path.read_bytes(), re.DOTALL))

    def exhibit_files(self) -> Iterator[Path]:
        for path in (path for part in _PARTS for path in self._folder.glob(f"{part}/*")):
            if path.is_file() and f'<h3 id="{path.stem}">' in self._page and self.wrote(path):
                yield path

    def _is_cut_off(self) -> bool:
        """Release 0.1.0 left an empty page when the disk filled."""
        page, parts = self._folder / PAGE, (self._folder / part for part in _PARTS)
        return page.is_file() and not page.stat().st_size and all(map(Path.is_dir, parts))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _write_files(exhibit: Exhibit, folder: Path) -> str | None:
    """Gives its picture, for the page."""
    if exhibit.table is not None:
        (folder / f"tables/{exhibit.name}.csv").write_bytes(report_table.to_csv(exhibit.table).encode())
        (folder / f"tables/{exhibit.name}.tex").write_text(_latex(exhibit), encoding="utf-8")
    if exhibit.draw is None:
        return None
    figure, path = Figure(layout="constrained"), folder / f"figures/{exhibit.name}.png"
    exhibit.draw(figure)
    figure.savefig(path, dpi=200)
    figure.set_layout_engine("none")  # laying out is the slow part, and once is enough
    figure.savefig(path.with_suffix(".pdf"))
    return base64.b64encode(path.read_bytes()).decode()


def _latex(exhibit: Exhibit, in_document: bool = False) -> str:
    if exhibit.grid:
        return (
            "\n\\medskip\n" + tabulars(exhibit.grid, _LANDSCAPE_LETTERS)
            if in_document
            else tabulars(exhibit.grid)
        )
    assert exhibit.table is not None
    return report_table.to_latex(exhibit.table, "longtable" if in_document else "tabular")


def _document(exhibits: Sequence[Exhibit]) -> str:
    parts = (
        f"\\section*{{{latex_text(e.title)}}}\n{latex_text(e.caption)}\n" + _latex(e, in_document=True)
        for e in exhibits
        if e.table is not None
    )
    return _PREAMBLE + "\n".join(parts) + "\\end{document}\n"
