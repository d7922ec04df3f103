"""Fetch a publisher's file, and make sure that it is that file, whole.

`urlretrieve` takes no timeout, so a silent server would hang it.
"""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.catalogue import Download
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import OFFLINE_VARIABLE, is_offline
from fsl_tui.core.feedback import DOWNLOADING, Progress

_SILENT_SECONDS = 60
_BY_HAND = "Try again, or fetch it yourself and use `fsl-tui data add`."


def fetch(download: Download, folder: Path, progress: Progress) -> None:
    """Write the file into `folder`, which the caller discards on any failure."""
    if is_offline():
        raise InputError(f"{OFFLINE_VARIABLE} forbids downloads. Unset it to fetch {download.url}.")
    try:
        cause = _copy(download, folder / download.file_name, progress)
    except HTTPError as error:
        error.close()
        cause = f"the server answered {error.code} {error.reason}"
    except URLError as error:
        cause = f"the server can't be reached ({error.reason})"
    except (HTTPException, ConnectionError, TimeoutError) as error:
        cause = f"the transfer was cut off ({error})"
    except InputError as error:
        cause = str(error).removesuffix(".")
    if cause:
        raise JobError(f"Can't download {download.url}: {cause}. {_BY_HAND}")


def _copy(download: Download, path: Path, progress: Progress) -> str | None:
    """Copy the download to `path`, and return what is wrong with it, if anything."""
    digest, done = hashlib.md5(usedforsecurity=False), 0
    request = Request(download.url, headers={"User-Agent": "fsl-tui"})
    with urlopen(request, timeout=_SILENT_SECONDS) as response, path.open("wb") as file:
        total = response.length
        limits.check_unpacked(total or 0)
        while chunk := response.read(2**16):
            if done == 0 and chunk.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                return "a web page came in place of the file, as from a proxy or a sign-in form"
            done += len(chunk)
            limits.check_unpacked(done)
            digest.update(chunk)
            file.write(chunk)
            progress(f"{DOWNLOADING} {download.file_name}", done, total)
    if total is not None and done < total:
        return f"the transfer was cut off after {done:,} of {total:,} bytes"
    if download.md5 and digest.hexdigest() != download.md5:
        return f"its MD5 checksum is {digest.hexdigest()}, and the publisher's is {download.md5}"
    return None
