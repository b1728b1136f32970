"""Loading users' own code, named as `module:Name`. Only a recipe or an option can name it, never a model's files."""

import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

from tercet.errors import TercetError, suggestion
from tercet.files import digest

_REFERENCE = re.compile(r"(.+):([^\W\d]\w*)")


def is_reference(text: object) -> bool:
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def located(reference: str, folder: Path) -> str:
    """Give a reference its module's absolute path, if that is a file in `folder`, so that any process can find it."""
    module, name = reference.rsplit(":", 1)
    path = folder / (module if module.endswith(".py") else f"{module}.py")
    return f"{path.resolve()}:{name}" if path.is_file() else reference


def resolve(reference: str, base: type | None = None) -> Any:
    """Import `module:Name` or `path/to/module.py:Name`. A module may also be in the working folder."""
    if not is_reference(reference):
        raise TercetError(f"Expected module:Name, such as my_method:MyModel; found '{reference}'.")
    where, name = located(reference, Path()).rsplit(":", 1)
    file = Path(where) if where.endswith(".py") else None
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(file.stem if file else where)
    except ImportError as error:
        raise TercetError(
            f"Could not import '{where}' ({error}). Put it beside the recipe or in the working folder, or install it."
        ) from None
    if file and Path(module.__file__ or "").resolve() != file.resolve():
        raise TercetError(f"{file}: has the name of another module, {module.__file__ or file.stem}. Rename it.")
    if not callable(found := getattr(module, name, None)):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise TercetError(f"'{where}' has no class or function '{name}'. {suggestion(name, public)}")
    if base and not (isinstance(found, type) and issubclass(found, base)):
        raise TercetError(f"{reference}: expected a subclass of tercet.{base.__name__}.")
    return found


def code_id(reference: str) -> str:
    """Hash a reference's name and its module's source, so that an edit counts as another method and a move does not."""
    file = getattr(inspect.getmodule(resolve(reference)), "__file__", None)
    return digest(reference.rsplit(":", 1)[1], Path(file).read_bytes() if file else b"")


def require_fit(reference: str, /, *arguments: Any, **options: Any) -> None:
    try:
        inspect.signature(resolve(reference)).bind(*arguments, **options)
    except TypeError as error:
        raise TercetError(f"{reference}: does not fit the recipe's options ({error}).") from None


def construct(reference: str, base: type | None, /, *arguments: Any, **options: Any) -> Any:
    """Instantiate a user's class with Tercet's arguments and the recipe's options."""
    found = resolve(reference, base)
    require_fit(reference, *arguments, **options)
    return found(*arguments, **options)
