"""The options of `feedbench dashboard`."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.model.options import option, output_file


@dataclass(frozen=True, kw_only=True)
class Options:
    """Build the history page from asv's results, and name the commits that changed them."""

    config: Path | None = option(None, "asv's settings (default: asv.conf.json).", "FILE")
    branch: str | None = option(None, "The branch to follow (default: asv's first).", "NAME")
    html: Path | None = output_file("the page (default: dashboard.html in asv's html_dir)")
    json: Path | None = output_file("the changes as JSON")
