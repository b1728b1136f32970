"""Reading text, JSON and YAML with clear errors, and writing files whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tercet.errors import TercetError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 2**30
_PIECES, _PIECE_BYTES = 16, 65_536
_PARTIAL = ".partial-"


def as_path(given: object, what: str = "a path") -> Path:
    if not isinstance(given, str | os.PathLike):
        raise TercetError(f"Expected {what}, as text or a Path; found {type(given).__name__}.")
    return Path(given)


def read_text(path: Path) -> str:
    if not path.is_file():
        raise TercetError(f"{path}: no such file.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise TercetError(f"{path}: a text file may hold at most 1 GiB. Split it by video.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TercetError(f"{path}: expected UTF-8 text. Save it again as UTF-8 (in Excel: 'CSV UTF-8').") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise TercetError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise TercetError(f"{path}: has lists that are nested too deeply, or a number that is too long.") from None


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """Read a YAML file. With `as_text`, every value stays a string, so that a video named 010 is not read as 8."""
    try:
        text = read_text(path)
        _require_unique_keys(path, yaml.compose(text, yaml.BaseLoader), set())
        return yaml.load(text, yaml.BaseLoader if as_text else yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise TercetError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None


def _require_unique_keys(path: Path, node: yaml.Node | None, visited: set[int]) -> None:
    """Refuse a mapping that repeats a key, since PyYAML would silently keep the last value."""
    if not isinstance(node, yaml.CollectionNode) or id(node) in visited:
        return
    visited.add(id(node))
    keys: set[str] = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else enumerate(node.value):
        if isinstance(key, yaml.ScalarNode):
            if key.value in keys:
                raise TercetError(f"{path}, line {key.start_mark.line + 1}: has '{key.value}' twice. Join the two.")
            keys.add(key.value)
        _require_unique_keys(path, value, visited)


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read one of Tercet's own JSON files, refusing another kind of file or one from a later Tercet."""
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != kind or not isinstance(content.get("version"), int):
        raise TercetError(f'{path}: expected an object with "format": "{kind}" and a version.')
    if content["version"] > version:
        raise TercetError(
            f"{path}: has format version {content['version']}, and this Tercet reads up to {version}. Upgrade Tercet."
        )
    return content


def children(folder: Path) -> list[Path]:
    """Return a folder's entries in name order, without hidden files and editors' lock files."""
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith((".", "~$", "__MACOSX"))]  # noqa: PTH208


def child(folder: Path, *names: str) -> Path | None:
    """Return the folder's entry with the first of these names that exists, in any letter case, or None."""
    entries = {entry.name.casefold(): entry for entry in children(folder)} if folder.is_dir() else {}
    return next((entries[name.casefold()] for name in names if name.casefold() in entries), None)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def partial_path(folder: Path, suffix: str = "") -> Path:
    """Return a new, hidden path in the folder, for a file or folder that is still being written."""
    return folder / f"{_PARTIAL}{uuid.uuid4().hex[:12]}{suffix}"


def partials_in(folder: Path) -> list[Path]:
    return list(folder.glob(f"{_PARTIAL}{'[0-9a-f]' * 12}*"))


def remove_partial(folder: Path) -> None:
    """Delete what killed writers left behind. The caller holds the folder's lock."""
    for leftover in partials_in(folder):
        remove(leftover)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write a file at. It takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path.parent, path.suffix)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def digest(*parts: object) -> str:
    """Return a short, stable hash of bytes and of anything that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:24]


def file_stamp(path: Path) -> tuple[str, int, int, int]:
    """Return a file's path, size and timestamps, as a stamp that changes whenever the file does."""
    status = path.stat()
    return str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_print(path: Path) -> str:
    """Fingerprint a large file by hashing its size and evenly spaced pieces of its content."""
    size, chunks = path.stat().st_size, []
    with path.open("rb") as file:
        for offset in np.linspace(0, max(size - _PIECE_BYTES, 0), _PIECES, dtype=np.int64):
            file.seek(int(offset))
            chunks.append(file.read(_PIECE_BYTES))
    return digest(size, *chunks)
