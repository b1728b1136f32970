"""Where Tercet keeps what it can make again: decoded frames, surveys of videos, and compiled code."""

import os
from pathlib import Path

import platformdirs

MODELS = "tercet-models"
"""Copies of packed models, and of those from the hub."""


def cache_root() -> Path:
    return Path(os.environ.get("TERCET_CACHE") or platformdirs.user_cache_dir("tercet"))


def private_folder(name: str) -> Path:
    """A folder of the cache that only its owner can enter: it may hold patients' images."""
    folder = cache_root() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder
