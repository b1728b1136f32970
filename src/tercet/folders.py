"""Locking output folders, and writing to them safely.

A command holds its folder while it runs, clears what a killed run left there, and deletes only files that it wrote.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tercet.errors import TercetError, listing
from tercet.files import children, digest, partial_path, partials_in, read_versioned, remove, write_json

_LOCK = ".in-use-"


@contextmanager
def held(folder: Path, settings: object = None, *, below: Sequence[str] = (), private: bool = False) -> Iterator[None]:
    """Make the folder if need be, and refuse it to other commands until the block ends.

    Commands that give equal `settings` may share it, as those that train a run's folds do. `below` has the patterns
    of subfolders that the command also writes to. A folder that was made here and stays empty is removed again.
    """
    if folder.is_file():
        raise TercetError(f"{folder}: is a file. Give a folder.")
    is_new, token = not folder.exists(), uuid.uuid4().hex[:12]
    folder.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
    shared = f"{_LOCK}{digest(token if settings is None else settings)}-"
    lock = folder / f"{shared}{token}"
    try:
        with FileLock(lock):
            # Listed before the locks are: whoever is still writing one of these then shows among the holders.
            places = [folder, *(place for pattern in below for place in folder.glob(pattern))]
            leftovers = [path for place in places for path in partials_in(place)]
            others = [path for path in folder.glob(f"{_LOCK}*") if path != lock and _is_held(path)]
            if any(not path.name.startswith(shared) for path in others):
                raise TercetError(
                    f"{folder}: another Tercet command is writing here{', with other settings' * bool(settings)}. "
                    "Wait for it to end, or choose another folder."
                )
            for path in [] if others else leftovers:
                remove(path)
            yield
    finally:
        remove(lock)
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _is_held(lock: Path) -> bool:
    """Return whether a lock's command is still running. If not, delete the lock file, which the system has freed."""
    try:
        with FileLock(lock, timeout=0):
            pass
    except Timeout:
        return True
    remove(lock)
    return False


def require_empty(folder: Path) -> None:
    """Refuse a file or a non-empty folder. Hidden entries, such as `.git`, do not count and are never deleted."""
    if folder.is_file() or (folder.is_dir() and children(folder)):
        raise TercetError(f"{folder}: already exists and is not empty. Choose another folder, or delete it.")


@contextmanager
def whole_folder(folder: Path, *, private: bool = False, ledger: tuple[str, str] | None = None) -> Iterator[Path]:
    """Yield an empty place to write in. What it holds moves into `folder` only if the block succeeds.

    The folder must be empty, unless there is a `ledger`: the name and format of a file that lists what was written, so
    that the next call can replace exactly that. With `private`, only their owner can read the files.
    """
    with held(folder, private=private), ExitStack() as stack:
        earlier = _replaceable(folder, ledger)
        staging = partial_path(folder)
        staging.mkdir(0o700)
        stack.callback(remove, staging)
        yield staging
        for path in staging.rglob("*") if private else []:
            path.chmod(0o700 if path.is_dir() else 0o600)
        written = _files(staging)
        _write_ledger(folder, ledger, earlier | written)  # Whatever a kill leaves from here on is listed.
        delete_written(folder, earlier)
        _move_in(staging, folder)
        _write_ledger(folder, ledger, written)


def delete_written(folder: Path, names: Iterable[str]) -> None:
    """Delete these files of a folder, and any subfolder that is empty without them."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()


def _files(folder: Path) -> set[str]:
    """Return the relative path of every non-hidden file, at any depth. A link counts as a file, whatever its target."""
    found = set()
    for entry in children(folder):
        is_folder = entry.is_dir() and not entry.is_symlink()
        found |= {f"{entry.name}/{name}" for name in _files(entry)} if is_folder else {entry.name}
    return found


def _replaceable(folder: Path, ledger: tuple[str, str] | None) -> set[str]:
    if ledger is None or not (folder / ledger[0]).exists():
        require_empty(folder)
        return set()
    present = _files(folder) - {ledger[0]}
    if added := present - set(read_versioned(folder / ledger[0], ledger[1], 1).get("files", [])):
        raise TercetError(
            f"{folder}: holds {listing(sorted(added))}, which Tercet did not write. Move that, or use another folder."
        )
    return present


def _write_ledger(folder: Path, ledger: tuple[str, str] | None, files: set[str]) -> None:
    if ledger:
        write_json(folder / ledger[0], {"format": ledger[1], "version": 1, "files": sorted(files)})


def _move_in(source: Path, target: Path) -> None:
    for entry in list(source.iterdir()):
        if entry.is_dir() and (target / entry.name).is_dir():
            _move_in(entry, target / entry.name)
        else:
            entry.replace(target / entry.name)
