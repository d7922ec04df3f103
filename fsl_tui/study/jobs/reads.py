"""Which of a workspace's files a job may read."""

from pathlib import Path

from fsl_tui.core.datasets.dataset import FINGERPRINTS_FILE, IMAGES_FILE, INFO_FILE, LABELS_FILE
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs.kinds import kind_of


def files_read(spec: JobSpec, files: Files) -> set[Path]:
    kind, names = kind_of(spec), (INFO_FILE, IMAGES_FILE, LABELS_FILE, FINGERPRINTS_FILE)
    images = {files.dataset(content) / name for content in kind.datasets() for name in names}
    made = {path for needed in kind.needs() if (path := kind_of(needed).output(files))}
    code = {path for part in outside_parts(spec) for path in (files.parts / part.digest).rglob("*")}
    return images | made | {path for path in (*code, *kind.other_files(files)) if path.is_file()}
