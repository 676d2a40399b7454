"""The commands and their flags. Nothing here starts a run or imports a framework."""

import importlib.metadata
import re
import sys

import pytest

import feedbench

# A flag that takes a value ends in `=`. The release has no short flags.
SHARED = """--workload= --data= --gpus= --device= --model= --step= --feed= --batch-size= --workers=
--step-time= --host-share= --steps= --epochs= --samples= --seed= --set= --cold --skip-bad --id-key=
--memory-limit= --timeout="""
FLAGS = {
    "run": f"{SHARED} --json= --html=",
    "compare": f"{SHARED} --python= --rounds= --json= --html= --csv= --markdown=",
    "diagnose": f"{SHARED} --json= --html=",
    "check": f"{SHARED} --base= --max-slowdown= --max-memory= --max-time= --strict --json= "
    "--markdown=",
    "init": f"{SHARED} --workflow",
    "watch": "--pid= --step-pattern= --memory-limit= --json= --html=",
    "doctor": "--require-gpu --since= --timeout= --json=",
    "inspect": "--json=",
    "dashboard": "--config= --branch= --html= --json=",
}
# Names, then a placeholder after one space. Prose comes after two, and wraps to a deeper indent.
OPTION = re.compile(r"^ {1,4}(-[\w-]+(?:(?:, | / )-[\w-]+)*)( \S)?", re.MULTILINE)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command, user):
    listed = {
        name + "=" * bool(value)
        for names, value in OPTION.findall(user.feedbench(command, "--help"))
        for name in re.split(", | / ", names)
    }
    assert {"--help", *FLAGS[command].split()} <= listed


def test_the_help_lists_every_command(user):
    assert set(FLAGS) <= set(re.findall(r"^ +(\w+)", user.feedbench("--help"), re.MULTILINE))


def test_each_way_to_start_it_gives_the_version(user):
    [script] = importlib.metadata.entry_points(group="console_scripts", name="feedbench")
    assert script.value == "feedbench.cli:main"
    call = "import sys; from feedbench.cli import main; sys.exit(main())"
    for start in (["feedbench"], [sys.executable, "-m", "feedbench"], [sys.executable, "-c", call]):
        assert user.run(*start, "--version") == f"feedbench {feedbench.__version__}\n"


@pytest.mark.parametrize(
    "words",
    [
        *(command for command in FLAGS if command != "doctor"),  # No argument, or no asv.conf.json.
        "no-such-command",
        "run loaders.py:sound loaders.py:sound",
        "run loaders.py:sound --no-such-flag",
        "run loaders.py:sound --gpus 0",
        "run absent.py:build",
        "run loaders.py:sound --json loaders.py/result.json",
        "inspect absent-folder",
        "doctor --since absent.json",
        "watch -- ./absent-program",
    ],
)
def test_bad_usage_is_status_2(words, user):
    with user.start(sys.executable, "-m", "feedbench", *words.split()) as command:
        errors = command.communicate(timeout=300)[1]
    assert command.returncode == 2, errors
    assert errors and "Traceback" not in errors
