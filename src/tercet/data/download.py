"""Fetching the open CholecT50 challenge validation set."""

import http.client
import urllib.request
import zipfile
from pathlib import Path

from tercet.console import progress
from tercet.data.load import layout
from tercet.errors import TercetError
from tercet.files import PathLike, as_path, children, partial_path, remove
from tercet.folders import require_empty, whole_folder

URL = "https://s3.unistra.fr/camma_public/datasets/cholect50/CholecT50-Challenge-Validation.zip"
LICENCE = """\
The CholecT50 challenge validation set is by CAMMA, University of Strasbourg.
Its licence is CC BY-NC-SA 4.0: https://creativecommons.org/licenses/by-nc-sa/4.0/
You must give credit, may not use it commercially, and must share what you derive from it on the same terms.
Cite: Nwoye et al., "Rendezvous", Medical Image Analysis 78 (2022)."""
MAX_BYTES = 20 * 2**30
_TIMEOUT_S = 60


def download(out: PathLike, *, accept_licence: bool = False, url: str = URL) -> Path:
    """Download and unpack the set as the dataset folder `out`. `url` can name a mirror."""
    folder = as_path(out)
    require_empty(folder)
    if not accept_licence:
        raise TercetError(
            "The licence, CC BY-NC-SA 4.0, was not accepted (--accept-licence), so nothing was downloaded."
        )
    with whole_folder(folder) as staging:
        archive, unpacked = partial_path(staging), partial_path(staging)
        _fetch(url, archive)
        for entry in children(_unpack(url, archive, unpacked)):
            entry.rename(staging / entry.name)
        remove(archive)
        remove(unpacked)
    return folder


def _fetch(url: str, path: Path) -> None:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with progress("Downloading (MB)", -(-size // 2**20) or None) as advance:
                while chunk := response.read(2**20):
                    file.write(chunk)
                    advance(1)
                    if max(size, file.tell()) > MAX_BYTES:
                        raise TercetError(f"{url}: is over {MAX_BYTES // 2**30} GiB, so it is not this set.")
            if file.tell() < size:
                raise TercetError(f"{url}: the download stopped at {file.tell():,} of {size:,} bytes. Try again.")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise TercetError(
            f"Could not download {url} ({error}). Check the connection, or give a mirror with --url."
        ) from None


def _unpack(url: str, archive: Path, folder: Path) -> Path:
    """Extract the archive, and return the dataset's folder within it."""
    try:
        with zipfile.ZipFile(archive) as opened:
            if sum(entry.file_size for entry in opened.infolist()) > MAX_BYTES:
                raise TercetError(f"{url}: unpacks to over {MAX_BYTES // 2**30} GiB, so it is not this set.")
            opened.extractall(folder)  # Drops ".." and leading slashes from names.
    except zipfile.BadZipFile as error:
        raise TercetError(f"{url}: did not give a sound ZIP archive ({error}). Try again.") from None
    for candidate in [folder, *sorted(folder.glob("*/")), *sorted(folder.glob("*/*/"))]:
        if layout(candidate):
            return candidate
    raise TercetError(f"{url}: the archive holds no dataset: expected labels/*.json beside videos/.")
