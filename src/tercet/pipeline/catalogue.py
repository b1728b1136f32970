"""The recipes and sweeps that come with Tercet."""

from pathlib import Path

from tercet.errors import TercetError, suggestion
from tercet.files import PathLike, read_yaml

FEATURE_RECIPE = "features"
DEFAULT_RECIPE = "tercet"


def built_in(kind: str = "recipe") -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parents[1] / f"{kind}s").glob("*.yaml"))}


def recipes(kind: str = "recipe") -> dict[str, str]:
    """Return the description of each built-in recipe or sweep, by name."""
    return {name: read_yaml(path)["description"] for name, path in built_in(kind).items()}


def find_file(name: PathLike, kind: str = "recipe") -> Path:
    """Return the path of a built-in recipe or sweep, or of the user's own file."""
    known = built_in(kind)
    path = known.get(str(name).lower(), Path(name))
    if not path.is_file():
        raise TercetError(f"'{name}' is neither a built-in {kind} nor a file. {suggestion(str(name), known)}")
    return path
