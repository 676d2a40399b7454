"""Write the files that let asv track a loader in the user's repository."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedbench.commands.init import workflow
from feedbench.commands.init.options import Options
from feedbench.commands.init.template import render
from feedbench.history.env_vars import options_for
from feedbench.measure.resolve import as_flags, gpu_counts, resolve
from feedbench.model.credentials import redacted
from feedbench.model.errors import UsageError
from feedbench.model.files.atomic import write_new
from feedbench.report import terminal
from feedbench.system.git import Repository, git

_SUITE_FOLDER = "asv_benchmarks"  # asv imports every file, and `benchmarks` may hold scripts.


def main(options: Options) -> int:
    for line in _set_up(options):
        terminal.console().print(terminal.plain(line), soft_wrap=True)
    return 0


def _set_up(given: Options) -> Iterator[str]:
    """Write all the files or none, and yield the lines to show the user."""
    target, pages, with_workflow = given.target, given.pages, given.workflow or given.pages
    options = {
        name: value
        for name, value in given.scenario.items()
        if value not in (None, {}) and value is not False
    }
    counts = list(dict.fromkeys(gpu_counts(options.pop("gpus", "1"))))
    device = options.pop("device", "emulated")
    for kind in (device, "cpu", "emulated"):
        scenario, *_ = [resolve(target, options_for(kind, options) | {"gpus": n}) for n in counts]
        if scenario.workload != "classify" and "workload" not in target:
            options["workload"] = scenario.workload  # A suite does not take it from the data.
        if scenario.command:  # A script is tracked on emulated GPUs only.
            break
    _refuse_secrets([target, *as_flags(options)])
    if storage := options.pop("storage", None):  # In the target, it has a series of its own.
        target += f"{',' if ':' in target else ':'}storage={storage}"
    repository = Repository.around(Path.cwd())
    file = Path(scenario.module)
    tracked = file.is_absolute() and file.resolve().is_relative_to(repository.root)
    if tracked:
        target = os.path.relpath(file) + target[target.index(".py:") + len(".py") :]
    wanted = _asv_files(repository, target, counts, options)
    if with_workflow:
        words = [target, f"--gpus={counts[0]}", *as_flags(options_for(device, options))]
        path = Path(os.path.relpath(repository.root / workflow.PATH))
        wanted[path] = workflow.content(repository, words, device, pages)
    yield from _write(wanted)
    if any(os.path.isabs(word) and word.endswith((".py", ".sh")) for word in scenario.command):
        yield "Name the script by a relative path, so that the suite works in other clones too."
    if tracked and not git(Path.cwd(), "ls-files", "--", f":(literal){file}"):
        yield f"Commit {os.path.relpath(file)}: asv measures commits, and skips those that lack it."
    if repository.is_shallow:
        yield "This clone is shallow. For its older commits, run git fetch --unshallow."
    if with_workflow:
        yield from workflow.left_to_do(device, pages)
    prefix = f"FEEDBENCH_DEVICE={device} " if device != "emulated" else ""
    yield f"Next: {prefix}asv run --interleave-rounds --steps 20 ALL && feedbench dashboard"


def _refuse_secrets(words: list[str]) -> None:
    if secret := next((word for word in words if redacted(word) != word), None):
        raise UsageError(
            f"{redacted(secret)} holds credentials, and init's files are to be committed, so "
            "nothing was written. Put them in the environment: export the variable before `asv "
            "run`, and in the workflow set it under `env:` from a repository secret. If the script "
            "needs a flag, let a shell fill it in: -- sh -c 'python train.py --token \"$TOKEN\"'."
        )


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
    suite = render("loader.py", targets=repr([target]), gpus=counts, options=repr(dict(options)))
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
