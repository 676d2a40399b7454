"""Run one fault trial. The exit status is 1 if feedbench fails it."""

import argparse
import os
import sys
from collections.abc import Sequence

from tools.faults import disks, fuzz, kills, race, scripts, workers

_TRIALS = {
    "kills": kills,
    "disks": disks,
    "race": race,
    "workers": workers,
    "scripts": scripts,
    "fuzz": fuzz,
}
_DEFAULT_RUNS = {"kills": 100, "workers": 100, "scripts": 50}
# They mount disks or look for files left in /dev/shm, which must then be theirs alone.
_ISOLATED = ("kills", "disks", "race")


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.faults", description=__doc__)
    choices = parser.add_subparsers(dest="trial", metavar="TRIAL", required=True)
    for name, module in _TRIALS.items():
        about = module.__doc__ or ""
        options = choices.add_parser(name, help=about.splitlines()[0], description=about)
        options.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
        if name in _DEFAULT_RUNS:
            options.add_argument("--runs", type=int, default=_DEFAULT_RUNS[name])
            options.add_argument("--seed", type=int, default=0)
    fuzz.add_options(choices.choices["fuzz"])
    args = parser.parse_args(words)
    if args.trial in _ISOLATED and not args.isolated:
        _restart_with_private_mounts(words)
    faults = _TRIALS[args.trial].run(args)
    print(f"\nFaults: {len(faults)}", *faults, sep="\n")
    return 1 if faults else 0


def _restart_with_private_mounts(words: Sequence[str]) -> None:
    private = 'mount -t tmpfs tmpfs /dev/shm && exec "$@" --isolated'
    as_root = ["--map-root-user"] if os.getuid() else []
    again = sys.executable, "-m", "tools.faults", *words
    os.execvp("unshare", ["unshare", *as_root, "--mount", "sh", "-c", private, "sh", *again])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
