"""Overrides of nested settings, as made by a recipe that extends another, by a member, and by `--set`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tercet import plugins
from tercet.errors import TercetError

Overrides = Mapping[str, Any] | Sequence[str]
"""Values by dotted path, or `path=value` strings as on the command line."""


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge changes into nested settings, key by key. A group with a different `kind` replaces the old group."""
    result = dict(base)
    for key, value in changes.items():
        old = result.get(key)
        nested = isinstance(old, dict) and isinstance(value, dict) and value.get("kind") in (None, old.get("kind"))
        result[key] = merged(result[key], value) if nested else value
    return result


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise TercetError(f"Expected --set KEY=VALUE, such as --set epochs=5; found '{override}'.")
        try:
            parsed[key.strip()] = yaml.safe_load(text)
        except yaml.YAMLError:
            raise TercetError(f"--set {key}: cannot read the value '{text}'. Write a list as [1, 2].") from None
    return parsed


def forget(settings: Any, path: Sequence[str]) -> None:
    """Remove a setting from the members and teachers that have their own, so that the general one applies."""
    groups = [group for key in ("distill", "unlabelled") if isinstance(group := settings.get(key), dict)]
    inner = [*(settings.get("members") or []), *(group.get("teacher") for group in groups)]
    for own in (each for each in inner if isinstance(each, dict)):
        forget(own, path)
        holder: Any = own
        for key in path[:-1]:
            holder = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.pop(path[-1], None)


def updated(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the settings with the changes applied. Each change is keyed by its dotted path."""
    try:
        config = OmegaConf.create(settings, flags={"allow_objects": True})
        for key, value in changes.items():
            OmegaConf.update(config, key, value, merge=False)
    except (OmegaConfBaseException, TypeError, IndexError) as error:
        raise TercetError(f"Cannot apply the settings {', '.join(changes)}: {str(error).splitlines()[0]}.") from None
    result: Any = OmegaConf.to_container(config, resolve=False)
    return result


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def mapped(settings: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Return a copy of the settings in which each value, at any depth, is replaced by `change(key, value)`."""
    if isinstance(settings, dict):
        return {name: mapped(inner, change, name) for name, inner in settings.items()}
    if isinstance(settings, list):
        return [mapped(inner, change, key) for inner in settings]
    return change(key, settings)


def with_code(settings: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of the settings with `change` applied to each `module:Name` reference."""
    keys = "loss", "objective", "sampler", "kind"
    return mapped(settings, lambda key, value: change(value) if key in keys and plugins.is_reference(value) else value)
