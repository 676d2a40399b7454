"""Write the files that let asv track a loader in the user's repository. Runs in the command."""

import importlib.metadata
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jinja2

from feedbench.history.env_vars import options_for
from feedbench.history.init.options import Options
from feedbench.measure.resolve import as_flags, gpu_counts, resolve
from feedbench.model.atomic import write_new
from feedbench.model.errors import UsageError
from feedbench.report import terminal
from feedbench.system.git import GitError, Repository, git
from feedbench.system.logs import tolerate

_SUITE_FOLDER = "asv_benchmarks"  # asv imports all of it, and a `benchmarks` may hold scripts.
_WORKFLOW = ".github/workflows/feedbench.yml"


def main(options: Options) -> int:
    for line in _set_up(options.target, options.scenario, options.workflow):
        terminal.console().print(terminal.plain(line), soft_wrap=True)
    return 0


def _set_up(target: str, given: Mapping[str, Any], with_workflow: bool) -> Iterator[str]:
    """Write all the files or none, and yield the lines to show the user."""
    options = {
        name: value
        for name, value in given.items()
        if value not in (None, {}) and value is not False
    }
    counts = list(dict.fromkeys(gpu_counts(options.pop("gpus", "1"))))
    device = options.pop("device", "emulated")
    for kind in (device, "cpu", "emulated"):
        scenario, *_ = [resolve(target, options_for(kind, options) | {"gpus": n}) for n in counts]
        if scenario.command:  # A script is tracked on emulated GPUs only.
            break
    repository = Repository.around(Path.cwd())
    file = Path(scenario.module)
    tracked = file.is_absolute() and file.resolve().is_relative_to(repository.root)
    if tracked:
        target = os.path.relpath(file) + target[target.index(".py:") + len(".py") :]
    wanted = _asv_files(repository, target, counts, options)
    if with_workflow:
        words = [target, f"--gpus={counts[0]}", *as_flags(options_for(device, options))]
        path = Path(os.path.relpath(repository.root / _WORKFLOW))
        wanted[path] = _workflow(repository, words, device)
    yield from _write(wanted)
    if any(os.path.isabs(word) and word.endswith((".py", ".sh")) for word in scenario.command):
        yield "Name the script by a relative path, so that the suite works in other clones too."
    if tracked and not git(Path.cwd(), "ls-files", "--", f":(literal){file}"):
        yield f"Commit {os.path.relpath(file)}: asv measures commits, and skips those that lack it."
    if repository.is_shallow:
        yield "This clone is shallow. For its older commits, run git fetch --unshallow."
    if with_workflow and not _own_source():
        yield "On GitHub, set the repository variable FEEDBENCH_SOURCE to feedbench's git URL."
    if with_workflow and device == "cuda":
        yield f"In {_WORKFLOW}, set runs-on to a runner that has a GPU."
    prefix = f"FEEDBENCH_DEVICE={device} " * (device != "emulated")
    yield f"Next: {prefix}asv run --interleave-rounds --steps 20 ALL && feedbench dashboard"


def _asv_files(
    repository: Repository, target: str, counts: list[int], options: Mapping[str, Any]
) -> dict[Path, str]:
    config = {
        "version": 1,
        "project": repository.root.name,
        "repo": os.path.relpath(repository.root),
        "branches": ["HEAD"],
        "plugins": [".feedbench.history.plugin"],
        "environment_type": "feedbench",
        "build_command": [],
        "install_command": [],
        "uninstall_command": [],
        "launch_method": "spawn",
        "benchmark_dir": _SUITE_FOLDER,
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
        "html_dir": ".asv/html",
    }
    suite = _render("loader.py", targets=repr([target]), gpus=counts, options=repr(dict(options)))
    return {
        Path("asv.conf.json"): json.dumps(config, indent=4) + "\n",
        Path(_SUITE_FOLDER, "__init__.py"): "",
        Path(_SUITE_FOLDER, "loader.py"): suite,
        Path(".asv", ".gitignore"): "*\n",
    }


def _write(wanted: Mapping[Path, str]) -> Iterator[str]:
    try:
        present = [path for path in wanted if os.path.lexists(path)]
        if other := [
            str(path)
            for path in present
            if not path.is_file() or path.read_bytes() != wanted[path].encode()
        ]:
            raise UsageError(
                f"init never overwrites, and these exist with other content: {', '.join(other)}. "
                "Nothing was written. Edit them, move them, or run init in a subfolder."
            )
        for path in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, content in wanted.items():
            if path not in present:
                write_new(path, content.encode())
            yield f"{'kept' if path in present else 'wrote'} {path}"
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None


def _workflow(repository: Repository, words: list[str], device: str) -> str:
    """Return a GitHub Actions workflow that runs `feedbench check` with these arguments."""
    branch, source = _main_branch(repository), _own_source()
    texts = [branch, source, str(repository.inside), *words]
    if odd := [text for text in texts if "${{" in text or not text.isprintable()]:
        raise UsageError(f"--workflow: {odd[0]!r} cannot stay plain text in a workflow")
    fallback = " || '{}'".format(source.replace("'", "''")) if source else ""
    return _render(
        "workflow.yml",
        branch=json.dumps(re.sub(r"([*?+!\[\]])", r"\\\1", branch)),
        branch_text=branch,
        folder=json.dumps(str(repository.inside)),
        site=json.dumps(str(repository.inside / ".asv/site")),
        source=json.dumps(f"${{{{ vars.FEEDBENCH_SOURCE{fallback} }}}}"),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        requirements=_requirements(repository),
        device=device,
        checks=[shlex.join(words)],
    )


def _main_branch(repository: Repository) -> str:
    with tolerate(GitError):
        head = git(repository.root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        return head.removeprefix("origin/")
    known = [name for name in ("main", "master") if repository.commit(f"refs/heads/{name}")]
    return known[0] if known else git(repository.root, "branch", "--show-current") or "main"


def _requirements(repository: Repository) -> str:
    paths = Path("requirements.txt"), repository.root / "requirements.txt"
    return next((os.path.relpath(path) for path in paths if path.is_file()), "")


def _own_source() -> str:
    """Return the git URL that feedbench came from: a bare name could fetch another package."""
    with tolerate(importlib.metadata.PackageNotFoundError, KeyError, ValueError):
        distribution = importlib.metadata.distribution("feedbench")
        origin = json.loads(distribution.read_text("direct_url.json") or "")
        url = urlsplit(origin["url"])
        if url.scheme == "https" and not url.username:
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""


def _render(name: str, **values: Any) -> str:
    source = files(__package__).joinpath("templates", f"{name}.jinja").read_text("utf-8")
    # Square brackets delimit, since a workflow has braces of its own.
    made = jinja2.Environment("[%", "%]", "[[", "]]", trim_blocks=True, keep_trailing_newline=True)
    return made.from_string(source).render(values)
