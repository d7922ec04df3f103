"""Store which image each query was, for the view `query_results`. A view can't draw episodes.

All runs on one draw of episodes share its rows. They are drawn from the dataset's labels. So a run of an
earlier release, whose dataset isn't here, gets them when that is added. Migrations call this too, so it takes
a connection and uses plain SQL.
"""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from fsl_tui.core.answers import pack
from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.errors import FileError, JobError
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.storage.db.views import DRAW, IMAGE_BLOCK
from fsl_tui.storage.workspace import Files

_BLOCKS_AT_ONCE = 128


def record(connection: Connection, files: Files | None = None, job_id: int | None = None) -> None:
    """Store the missing images of one job's answers, or of all. `files` defaults to the database's own."""
    execute = connection.exec_driver_sql
    files = files or Files(Path(str(connection.engine.url.database)).parent)
    for (content, draw), count in answered(connection, job_id).items():
        stored = execute("SELECT episode FROM query_images WHERE content = ? AND draw = ?", (content, draw))
        missing = sorted(set(range(0, count, IMAGE_BLOCK)) - set(stored.scalars()))
        spec = TargetEpisodes(target=content, count=count, **json.loads(draw))
        with suppress(FileError, JobError, ValueError):  # the dataset is gone, or can't give these episodes
            for start in range(0, len(missing), _BLOCKS_AT_ONCE):
                blocks = _blocks(files, spec, missing[start : start + _BLOCKS_AT_ONCE])
                rows = [(content, draw, *block) for block in blocks]
                execute("INSERT INTO query_images VALUES (?, ?, ?, ?, ?, ?)", rows)


def forget_unused(connection: Connection) -> None:
    """Delete the images of the episodes that no job has answered."""
    execute, counts = connection.exec_driver_sql, answered(connection)
    for content, draw in execute("SELECT DISTINCT content, draw FROM query_images").all():
        unused = "DELETE FROM query_images WHERE content = ? AND draw = ? AND episode >= ?"
        execute(unused, (content, draw, counts.get((content, draw), 0)))


def answered(connection: Connection, job_id: int | None = None) -> dict[tuple[str, str], int]:
    """Return the most test episodes that a job has answered, by the target's content and the draw."""
    jobs = "true" if job_id is None else f"id = {job_id}"
    query = f"""
        SELECT json_extract(spec, '$.episodes.target'), {DRAW}, max(json_extract(spec, '$.episodes.count'))
        FROM jobs WHERE {jobs} AND EXISTS (SELECT 1 FROM answers WHERE job_id = id)
            AND json_extract(spec, '$.episodes.validation_classes') IS NULL
        GROUP BY 1, 2"""
    return {(content, draw): count for content, draw, count in connection.exec_driver_sql(query) if content}


def _blocks(files: Files, spec: TargetEpisodes, firsts: list[int]) -> list[tuple[int, int, int, bytes]]:
    """Draw the blocks that start at these episodes, and return the last four columns of each."""
    target = ImageSet.open(files.dataset(spec.target))
    episodes = target_episodes(target, spec, np.add.outer(firsts, np.arange(IMAGE_BLOCK)).ravel())
    bits, blocks = target.info.n_images.bit_length(), []
    for place, first in enumerate(firsts):
        block = episodes[place * IMAGE_BLOCK : (place + 1) * IMAGE_BLOCK]
        slots = int(block.counts.max())
        blocks.append((first, slots, bits, pack(block.query[..., :slots].ravel(), bits)))
    return blocks
