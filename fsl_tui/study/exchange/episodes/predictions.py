"""Read a predictions file: one row for each query, with `episode`, `image` and `label`."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from fsl_tui.core.datasets.readers.csv_lines import Line, read_lines, separator_of
from fsl_tui.core.errors import InputError, require_regular
from fsl_tui.core.randomness import Indices
from fsl_tui.study.exchange.episodes.draws import MAX_ROWS, Draw, images_of
from fsl_tui.study.exchange.episodes.faults import Faults, quoted
from fsl_tui.study.exchange.episodes.folders import EPISODES, IMAGES
from fsl_tui.study.exchange.episodes.labels import Labels
from fsl_tui.study.exchange.episodes.pictures import file_name

COLUMNS = ("episode", "image", "label")
_MOST_BYTES = 200 * MAX_ROWS
_SAMPLED_CHARACTERS = 2**16
_ANSWERS = re.compile(
    r"(y[\W_]?)?(pred(icted|ictions?|s)?|hat|guess|answer)([\W_]?(label|class))?|label[\W_]?pred\w*"
)
_REMEDY = f"It needs one row for each query of {EPISODES}, with one of that episode's labels."


def read_predictions(path: Path, every: Sequence[Draw], wanted: Sequence[Draw]) -> list[Indices]:
    """For each of `wanted`, shaped like its `episodes.query`. Rows of the other draws are passed over."""
    sheet = _Sheet(every, wanted)
    for line, cells in _rows(path):
        sheet.take(line, *cells)
    for draw in wanted:
        for episode, row, slot in np.argwhere(draw.episodes.real & (sheet.lines[draw] == 0)).tolist():
            image = sheet.names[draw.episodes.query[episode, row, slot]]
            sheet.faults.add("Missing rows", f"episode {draw.first + episode}, {IMAGES}/{image}")
    answered = {draw.seed for draw in wanted if sheet.lines[draw].any()}
    one_seed = len(answered) == 1 < len({draw.seed for draw in wanted})
    sheet.faults.check(
        path, _REMEDY + (f" To score one seed, add --seed {min(answered)}." if one_seed else "")
    )
    return [sheet.answers[draw] for draw in wanted]


def base_name(path: str) -> str:
    """A program may have made the path absolute, or spelt it as Windows does."""
    return path.replace("\\", "/").rpartition("/")[2].strip().lower()


class _Sheet:
    """The answers so far, and the line that gave each."""

    def __init__(self, every: Sequence[Draw], wanted: Sequence[Draw]) -> None:
        data = every[0].data
        self.names = {number: file_name(data, number) for number in images_of(every).tolist()}
        self.answers = {draw: np.zeros_like(draw.episodes.query) for draw in wanted}
        self.lines = {draw: np.zeros_like(draw.episodes.query) for draw in wanted}
        self.faults, self._every, self._labels = Faults(), every, Labels(data.info.class_names)
        self._numbers = {name: number for number, name in self.names.items()}
        self._class = cache(self._labels.number)
        self._episode = lru_cache(maxsize=2**15)(self._find_episode)

    def take(self, line: int, episode_cell: str, image_cell: str, label: str) -> None:
        if (found := self._episode(episode_cell)) is None:
            last = self._every[-1].numbers[-1]
            self._foreign(line, f"there is no episode {quoted(episode_cell)}, only 0 to {last}")
            return
        draw, episode, slots, classes = found
        if draw not in self.answers:
            return
        image, named = self._numbers.get(base_name(image_cell), -1), f"episode {draw.first + episode}"
        if image not in slots:
            what = (
                "is a support image, not a query,"
                if image in draw.episodes.support[episode]
                else "isn't a query"
            )
            self._foreign(line, f"{quoted(image_cell)} {what} of {named}")
            return
        place = (episode, *divmod(slots[image], draw.episodes.query.shape[2]))
        if first := self.lines[draw][place]:
            self.faults.add(
                "Repeated rows", f"line {line} repeats line {first} ({named}, {quoted(image_cell)})"
            )
            return
        self.lines[draw][place] = line
        if (given := self._class(label)) in classes:
            self.answers[draw][place] = classes.index(given)
        else:
            self.faults.add(
                "Unknown labels", f"line {line}, where {self._why_unknown(label, named, classes)}"
            )

    def _find_episode(self, cell: str) -> tuple[Draw, int, dict[int, int], list[int]] | None:
        """Its draw, its place there, its queries' slots by image, and its classes."""
        with suppress(ValueError):
            if (number := float(cell)).is_integer() and 0 <= number <= self._every[-1].numbers[-1]:
                draw = self._every[bisect_right(self._every, number, key=lambda own: own.first) - 1]
                episode = int(number) - draw.first
                slots = dict(zip(draw.queries(episode).tolist(), draw.slots(episode).tolist(), strict=True))
                return draw, episode, slots, draw.episodes.classes[episode].tolist()
        return None

    def _foreign(self, line: int, why: str) -> None:
        self.faults.add("Unexpected rows", f"line {line}, where {why}")

    def _why_unknown(self, label: str, episode: str, classes: Sequence[int]) -> str:
        if not label:
            return "the label is empty"
        if rivals := self._labels.rivals(label):
            return f"{quoted(label)} may be {' or '.join(rivals)}, so keep the apostrophe"
        known = ", ".join(self._labels.written[number] for number in classes[:5]) + ", …" * (len(classes) > 5)
        index = label.isdecimal() and len(label) < 4 and int(label) < len(classes)
        hint = "; write the label itself, and not its place in the episode" * index
        return f"{quoted(label)} isn't a class of {episode} ({known}){hint}"


def _rows(path: Path) -> Iterator[Line]:
    """The cells of COLUMNS. A title, a comment or a repeated header is no row."""
    name, text = str(path), _text(path)
    sample = text[:_SAMPLED_CHARACTERS]
    separator = separator_of(".csv", sample, lambda cell: cell.casefold() in COLUMNS) or ","
    lines = read_lines(name, text, separator)
    header = _header(name, lines)
    columns = [[cell.casefold() for cell in header].index(column) for column in COLUMNS]
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {number} of {name} has {len(cells)} cells where {len(header)} are expected. "
                f"Put quotation marks round a label that contains {separator!r}."
            )
        if cells != header and sum(map(bool, cells)) > 1:
            yield number, [cells[n] if n < len(cells) else "" for n in columns]


def _text(path: Path) -> str:
    require_regular(path)
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is over {_MOST_BYTES / 1e9:g} GB, the limit for predictions.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} isn't UTF-8 text. Save it again in that encoding, which spreadsheets call 'CSV UTF-8'."
        ) from None


def _header(name: str, lines: Iterator[Line]) -> list[str]:
    needed = f"It needs a header with the columns {', '.join(COLUMNS)}."
    for _, cells in lines:
        keys = [cell.casefold() for cell in cells]
        if len(set(keys) & set(COLUMNS)) < 2:
            continue
        for column in COLUMNS:
            if keys.count(column) != 1:
                raise InputError(f"{name} has {keys.count(column) or 'no'} columns headed {column}. {needed}")
        for other in filter(_ANSWERS.fullmatch, keys):
            raise InputError(
                f"{name} has both a column label and a column {other}, so label may hold the true classes. "
                f"Put your model's answers under label, and remove {other}."
            )
        return cells
    raise InputError(f"{name} has no header. {needed}")
