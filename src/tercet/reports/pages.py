"""Filling in the page templates. Everything put into one is escaped."""

from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2

from tercet import wording
from tercet.errors import counted
from tercet.files import write_text


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("tercet.reports", "assets")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters |= {"moment": wording.moment, "lasting": wording.length, "spoken": wording.spoken}
    templates.filters |= {"url": quote, "counted": counted}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def page(template: str, **values: object) -> str:
    return _templates().get_template(template).render(**values)


def write_page(path: Path, template: str, **values: object) -> None:
    write_text(path, page(template, **values))
