"""The commands that the docs show, run in order in a user's project, on less work."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from feedbench.datasets.index.detect import open_source
from feedbench.datasets.source import Dataset
from feedbench.model.codes import Code
from tests.support.paths import ROOT
from tests.support.quick_guard import FRAMEWORKS
from tests.support.stores import picture

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

NOT_RUN = {
    r"make |source |(uv )?pip (install|list)|git clone": "it installs, or is the test command",
    r"python (-m )?tools": "it is a benchmark of minutes",
    r"torchrun |first=|srun ": "it needs several hosts; tests/run/test_hosts.py has two",
    r"FEEDBENCH_GRID": "it needs feedbench's own repository, as in tests/history/test_asv.py",
    r"feedbench run examples/segmentation\S+ (?!.*--workers.*--feed)": "the last has all the flags",
    r"feedbench run tfdata:cache=none": "it differs from the one before only in a setting",
    r".* --data '?(s3|gs)://": "it needs a store; tests/run/test_storage.py has one",
    r"feedbench tune|.* --host ": "it makes many launches; tests/tune/test_tune.py runs both",
    r"feedbench (?!watch).* -- python": "tests/profile/test_scripts.py runs each on a script",
}
# Each makes a command quick, or stands in for what this host lacks.
EDITS = {
    r"--gpus [\d,]+": "--gpus 1",
    r"--samples \d+": "--samples 64",
    r"--step-time [\d.]+": "--step-time 0.001",
    r"workers=1\|2\|4": "workers=1|2",
    r"(?<=--device )cuda|(?<=DEVICE=)cuda": "cpu",
    r"--model resnet50": "--batch-size 2",
    r"^(feedbench (run|diagnose|profile|check|init) (?!.*--epochs).*)": r"\1 --epochs 2",
    r"^(feedbench compare .*?)( --rounds \d)?$": r"\1 --rounds 1 --epochs 1 --step-time 0",
    r"(native_parser.py:build:\S+) (?=--epochs)": r"\1 --samples 64 ",
    r"(segmentation_reader.py:build)": r"\1:startup=0,samples=16",
    r"^(feedbench (run|compare) (?!.*(--samples|examples/|loader.py)).*)": r"\1 --samples 16",
    r"^(feedbench (check) .*)": r"\1 --max-time 1",
    r"\basv (run|continuous)": r"asv \1 --attribute rounds=1",
    r"OLD\.\.NEW": "HEAD~1..HEAD",
    r"--base v[\d.]+": "--base HEAD~2",
    r"~/envs/\w+": sys.prefix,
    r"--nproc-per-node 8": "--standalone --nproc-per-node 1",
    r"--pid 4242": "--pid $(sleep 2 >/dev/null 2>&1 & echo $!)",
}
# Where the host, and not the command, decides between 0 and 1.
MAY_FIND_A_FAULT = r"--require-gpu|asv (continuous|find)"

LOADER = """
import numpy as np

def build(rank, world_size, epoch, data=None, batch_size=4):
    ids = np.random.default_rng(epoch).permutation(64)[rank::world_size]
    for start in range(0, len(ids), batch_size):
        yield {"id": ids[start : start + batch_size]}
"""
TRAIN = """
def make_step(device):
    return lambda batch: 1.0

if __name__ == "__main__":
    print("batch_cost: 0.01")
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Those of `sh` blocks, and of the `$` lines of transcripts."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    words = (re.sub(r"(^|\s)#.*", "", line).split() for line in lines)
    return [" ".join(each) for each in words if each]


def quickened(command):
    for pattern, replacement in EDITS.items():
        command = re.sub(pattern, replacement, command)
    return command


def shape(command):
    """Commands that differ only in numbers and settings' values are run once."""
    return re.sub(r"=[^\s,]+|(?<= )[\d.]+\b", "", command)


def shell(command, project):
    path = f"{project.parent}/env/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"HOME": str(project.parent), "PATH": path, "HF_HUB_OFFLINE": "1"}
    return subprocess.run(
        ["bash", "-c", command], cwd=project, env=variables, capture_output=True, text=True
    )


@pytest.fixture
def project(tmp_path):
    """A repository of three commits, in a home that has photos."""
    root = tmp_path / "project"
    shutil.copytree(ROOT / "examples", root / "examples")
    for index in range(16):
        (folder := tmp_path / "photos" / "train" / f"class{index % 2}").mkdir(0o755, True, True)
        picture(index).save(folder / f"{index}.jpg")
    (root / "photos").symlink_to(tmp_path / "photos")
    (root / "loader.py").write_text(LOADER)
    (root / "train.py").write_text(TRAIN)
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm Change --allow-empty"
    shell(f"git init -qb main && git add . && {commit} && {commit} && {commit}", root)
    return root


def with_a_history(project):
    """The same one in ci/, and on a branch, for the dashboard's options."""
    setup = "feedbench init {}loader.py:build --epochs 1 --step-time 0 && asv run --quick"
    steps = "git branch release", setup.format(""), "mkdir ci", "cd ci", setup.format("../")
    assert shell(" && ".join(steps), project).returncode == 0


def with_a_suite(project):
    assert shell("feedbench init loader.py:build --epochs 1", project).returncode == 0


def with_no_framework(project):
    """Each `doctor` would import all three. The README's does."""
    venv.create(root := project.parent / "env", symlinks=True)
    [site] = root.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(FRAMEWORKS):
            (site / entry.name).symlink_to(entry)
    (root / "bin/feedbench").write_text(f'#!/bin/sh\nexec "{root}/bin/python" -m feedbench "$@"')
    (root / "bin/feedbench").chmod(0o755)


SETUP = {
    "dashboard.md": with_a_history,
    "doctor.md": with_no_framework,
    "gpus.md": with_a_suite,
}


@pytest.fixture(scope="module")
def already_run():
    return set()


@pytest.mark.slow
@pytest.mark.usefixtures("little_default_data")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_a_pages_commands_run(page, project, already_run, request):
    if any(re.search("torchrun|cuda", command) for command in commands(page)):
        request.getfixturevalue("only_loopback")
    SETUP.get(page.name, lambda _: None)(project)
    for shown in commands(page):
        command = quickened(shown)
        if shape(command) in already_run or any(re.match(pattern, shown) for pattern in NOT_RUN):
            continue
        done = shell(command, project)
        allowed = (0, 1) if re.search(MAY_FIND_A_FAULT, command) else (0,)
        assert done.returncode in allowed, f"{command}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr
        already_run.add(shape(command))


@pytest.mark.slow
def test_the_python_examples_run(project):
    [measuring] = [each for each in blocks(ROOT / "docs/measuring.md", "python") if "run(" in each]
    [training] = blocks(ROOT / "docs/fastloader.md", "python")
    (project / "loader.py").write_text(LOADER.replace("data=None", "size"))
    shutil.copytree(project / "photos/train", project / "photos/val")
    script = f"""
{training.replace("range(90)", "range(2)")}
assert images.shape == (16, 3, 224, 224)
{measuring.replace("gpus=4", "epochs=1")}
assert feedbench.Result.load("result.json").status == "ok"
"""
    subprocess.run([sys.executable, "-c", script], cwd=project, check=True)


@pytest.mark.slow
def test_the_example_of_a_reader_delivers_each_sample_once(project):
    [example] = blocks(ROOT / "docs/architecture.md", "python")
    exec(example, defined := {})
    Dataset(open_source(str(project / "photos"), project, ("image",))).save(project / "index")
    common = {"workload": "classify", "samples": 16, "batch_size": 4, "workers": 0, "seed": 0}
    ranks = [defined["build"](rank, 2, 0, data=project / "index", **common) for rank in (0, 1)]
    assert sorted(id for rank in ranks for batch in rank for id in batch["id"]) == [*range(16)]


@pytest.mark.slow
def test_the_tools_and_make_targets_that_are_named_exist():
    text = "".join(page.read_text() for page in PAGES)
    for module in set(re.findall(r"python (?:-m )?tools[./](\w+)", text)):
        assert list(ROOT.glob(f"tools/{module}*")), module
    targets = set(re.findall(r"(?:^|`)make (\w+)", text, re.MULTILINE))
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_no_block_of_commands_hides_from_these_tests():
    for page in PAGES:
        fences = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        unmarked = "".join(body for language, body in fences if not language)
        assert not re.search(r"^(\$ )?(feedbench|asv|python|make) ", unmarked, re.MULTILINE), page


def test_the_table_of_findings_has_every_code_and_no_other():
    section = (ROOT / "docs/reference.md").read_text().split("\n## Findings\n")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert sorted(re.findall(r"`(.*?)`", first_cells)) == sorted(Code)
