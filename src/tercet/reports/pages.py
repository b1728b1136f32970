"""Filling in the page templates. Everything put into one is escaped."""

from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2

from tercet.console import clock
from tercet.files import write_text


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("tercet.reports", "assets")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters |= {"clock": clock, "url": quote}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def write_page(path: Path, template: str, **values: object) -> None:
    write_text(path, _templates().get_template(template).render(**values))
