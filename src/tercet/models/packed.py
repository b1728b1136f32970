"""Opening a model that came as one file, or from the hub. Only its two files are taken, and only into the cache."""

import re
import shutil
import zipfile
import zlib
from functools import cache
from pathlib import Path

import huggingface_hub

from tercet.errors import TercetError
from tercet.files import atomic, digest, file_stamp
from tercet.user_cache import MODELS, private_folder

SPEC = "model.json"
WEIGHTS = "weights.safetensors"
CARD = "README.md"
_MOST_BYTES = 16 * 2**30
_MOST_GROWTH, _SMALL_BYTES = 20, 2**26
"""Limits on an unpacked file. Weights hardly compress, so a large file that expands many times is no model's."""


def unpacked(path: Path) -> Path:
    folder = private_folder(MODELS) / digest(file_stamp(path))
    if (folder / SPEC).exists():
        return folder
    try:
        with zipfile.ZipFile(path) as archive:
            for member in map(archive.getinfo, (WEIGHTS, SPEC)):  # The second shows that both are whole.
                if member.file_size > min(max(_MOST_GROWTH * path.stat().st_size, _SMALL_BYTES), _MOST_BYTES):
                    raise TercetError(f"{path}: unpacks to {member.file_size:,} bytes, which is too much for a model.")
                with archive.open(member) as packed, atomic(folder / member.filename) as file, file.open("wb") as out:
                    shutil.copyfileobj(packed, out)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError):
        raise TercetError(
            f"{path}: not a model, or a damaged one. Give a file from `tercet pack`, or RUN/model."
        ) from None
    return folder


def require_repository(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise TercetError(f"Expected a repository as OWNER/NAME; found '{name}'.")


@cache
def fetched(repository: str) -> Path:
    require_repository(repository)
    try:
        spec = Path(huggingface_hub.hf_hub_download(repository, SPEC, cache_dir=(folder := private_folder(MODELS))))
        huggingface_hub.hf_hub_download(repository, WEIGHTS, revision=spec.parent.name, cache_dir=folder)
    except Exception as error:  # The hub's client raises many kinds.
        raise TercetError(
            f"Could not fetch a Tercet model from the hub's '{repository}' ({type(error).__name__}). "
            "Check its name and, if it is private, run `hf auth login`."
        ) from error
    return spec.parent
