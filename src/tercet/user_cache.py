"""Where Tercet keeps what it can make again: decoded frames, surveys of videos, and compiled code."""

import os
from pathlib import Path

import platformdirs

MODELS = "tercet-models"
"""The cache folder for copies of packed models and of models from the hub."""


def cache_root() -> Path:
    return Path(os.environ.get("TERCET_CACHE") or platformdirs.user_cache_dir("tercet"))


def private_folder(name: str) -> Path:
    """Return a folder of the cache, made so that only its owner can enter it, since it may hold patients' images."""
    folder = cache_root() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder
