"""Fill in one of the files under `templates/`."""

from importlib.resources import files
from typing import Any

import jinja2


def render(name: str, **values: Any) -> str:
    source = files(__package__).joinpath("templates", f"{name}.jinja").read_text("utf-8")
    # Square brackets delimit, since a workflow has braces of its own.
    made = jinja2.Environment("[%", "%]", "[[", "]]", trim_blocks=True, keep_trailing_newline=True)
    return made.from_string(source).render(values)
