"""Unpack zip and tar archives as plain files, none of them outside the folder given.

`extractall` has no limit on size, and lets a second file of the same name replace the first without a word.
"""

import gzip
import lzma
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.sort_record import RECORD
from fsl_tui.core.datasets.walk import check_depth, is_ignored, is_image, walk
from fsl_tui.core.errors import InputError

_ZIP_ENDINGS = (".zip", ".tm")  # the second is a project of Teachable Machine
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)
_ENCRYPTED = 0x1
_BY_HAND = "Unpack it yourself, and add the folder."


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ZIP_ENDINGS + _TAR_ENDINGS)


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    try:
        (_unzip if archive.suffix.lower() in _ZIP_ENDINGS else _untar)(archive, folder)
    except _DAMAGE as error:
        detail = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"{archive.name} isn't a whole archive ({detail}). Download or pack it again."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"the names in {archive.name} aren't in UTF-8. {_BY_HAND}") from None
    except NotImplementedError as error:
        raise InputError(f"{archive.name} can't be unpacked here ({error}). {_BY_HAND}") from None


def unpack_together(root: Path, archives: list[str], folder: Path) -> None:
    """Unpack the `archives` below `root`, each under its name, which may be a class's or a part's."""
    if len(archives) == 1:
        unpack(root / archives[0], folder)
        return
    folder.mkdir()
    series = Counter(map(_unnumbered, archives))
    for archive in archives:
        with tempfile.TemporaryDirectory(dir=folder.parent) as apart:
            unpack(root / archive, Path(apart))
            names = list(walk(Path(apart)))
            place = _place(archive, names, numbered=series[_unnumbered(archive)] > 1)
            records = [record.relative_to(apart).as_posix() for record in Path(apart).rglob(f"{RECORD}*")]
            for name in (*names, *records):
                if (path := folder / place / name).exists():
                    raise InputError(
                        f"two of its archives hold {name}. Unpack them yourself, and add the folder."
                    )
                path.parent.mkdir(parents=True, exist_ok=True)
                Path(apart, name).rename(path)


def _place(archive: str, names: list[str], numbered: bool) -> str:
    """Return the folder for an archive's files. One that brings its folder, or is a volume, gets no new one.

    Teachable Machine saves the class cat as cat-samples.zip.
    """
    stem = re.sub(r"(?i)(\.tar)?\.\w+$", "", archive)
    parent, _, title = stem.rpartition("/")
    brings_folder = all(name.casefold().startswith(f"{title.casefold()}/") for name in names)
    is_volume = numbered and not part_named(title) and all("/" in name for name in filter(is_image, names))
    return parent if brings_folder or is_volume else re.sub(r"(?<=[^/])-samples$", "", stem)


def _unnumbered(archive: str) -> str:
    return re.sub(r"\d+", "", archive)


def _unzip(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:  # macOS doesn't declare its UTF-8
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        limits.check_count(len(members))
        limits.check_unpacked(size)
        limits.check_room(size, folder)
        if any(member.flag_bits & _ENCRYPTED for member in members):
            raise InputError(f"it is protected by a password. {_BY_HAND}")
        names = [_inside(member.filename) for member in members]
        for member, name in zip(members, names, strict=True):
            if member.filename.endswith(("/", "\\")):
                _make_folder(folder, name)
            else:
                with archive.open(member) as content:
                    _write(content, folder, name)


def _untar(path: Path, folder: Path) -> None:
    """Unpack a tar. It has no index, so each member is checked as its header comes by."""
    links: dict[str, str] = {}
    size = 0
    with tarfile.open(path) as archive:
        for number, member in enumerate(archive, 1):
            name = _inside(member.name)
            size += member.size
            limits.check_count(number)
            limits.check_unpacked(size)
            if member.issym() or member.islnk():
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = _inside(posixpath.join(start, member.linkname))
            elif member.isdir():
                _make_folder(folder, name)
            elif member.isfile() and (content := archive.extractfile(member)):
                limits.check_room(member.size, folder)
                _write(content, folder, name)
        # tarfile takes a cut or damaged header for the end. Reading on also has gzip check its sum.
        assert archive.fileobj
        if archive.fileobj.read(2**20)[: tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end is missing")
    for name, target in links.items():
        if (folder / target).is_file():
            size += (folder / target).stat().st_size
            limits.check_unpacked(size)
            with (folder / target).open("rb") as linked:
                _write(linked, folder, name)


def _inside(member: str) -> str:
    """Return a member's path with slashes, and refuse one that points outside the archive's folder."""
    name = posixpath.normpath(member.replace("\\", "/"))
    if PureWindowsPath(name).anchor or name.partition("/")[0] == "..":
        raise InputError(f"it points outside its own folder, at {member!r}, so none of it is used.")
    check_depth(name)
    return name


def _make_folder(folder: Path, name: str) -> None:
    """Make a folder even if it stays empty, so that an empty class can be named in a note."""
    with suppress(FileExistsError, NotADirectoryError):
        (folder / name).mkdir(parents=True, exist_ok=True)


def _write(content: IO[bytes], folder: Path, name: str) -> None:
    if any(is_ignored(step) and not step.startswith(RECORD) for step in name.split("/")):
        return
    path = folder / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as out:
            shutil.copyfileobj(content, out)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"it holds {name} twice. {_BY_HAND}") from None
