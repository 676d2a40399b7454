"""Scores feedbench's findings on loaders whose faults are known by construction.

Usage: python tools/score_cases.py [--cases FOLDER] [--keep FOLDER] [WORD...]

A case is right if its findings have every code in `expect` and none in `forbid`, and a leak's rate
is within 20%. WORDs choose the cases whose target or expected code holds one of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

RATE_TOLERANCE = 0.2
FEEDBENCH = Path(sys.executable).with_name("feedbench")


def mistakes(case: dict[str, Any], findings: list[dict[str, Any]]) -> list[str]:
    codes = {finding["code"] for finding in findings}
    wrong = [f"missed {code}" for code in case["expect"] if code not in codes]
    wrong += [f"false {code}" for code in case["forbid"] if code in codes]
    if truth := case.get("bytes_per_sample"):
        rates = [f["evidence"].get("bytes_per_sample") for f in findings if f["code"] == "leak"]
        wrong += [
            f"{rate or 0:,.0f} B a sample, not {truth:,}"
            for rate in rates
            if abs((rate or 0) - truth) > RATE_TOLERANCE * truth
        ]
    return wrong


def attempt(case: dict[str, Any], folder: Path, result: Path) -> list[str]:
    result.unlink(missing_ok=True)  # An earlier run's must not be scored.
    command = [FEEDBENCH, case["command"], case["target"], *case["args"], "--json", result]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not result.exists():
        return [f"exit {ended.returncode} and no result: {' '.join(ended.stderr.split())[-200:]}"]
    return mistakes(case, json.loads(result.read_text())["findings"])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("cases"))
    parser.add_argument("--keep", type=Path, help="a folder for each case's result")
    parser.add_argument("words", nargs="*")
    args = parser.parse_args()
    cases = json.loads((args.cases / "cases.json").read_text())
    if args.words:
        cases = [
            case
            for case in cases
            if any(
                word in name for word in args.words for name in [case["target"], *case["expect"]]
            )
        ]
    if not cases:
        parser.error("no case matches")
    right = 0
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(args.keep or scratch).resolve()
        results.mkdir(parents=True, exist_ok=True)
        for case in cases:
            began = time.monotonic()
            wrong = attempt(case, args.cases, results / f"{case['target'].replace(':', '.')}.json")
            took = time.monotonic() - began
            print(f"{case['target']:52}{took:4.0f} s  {'; '.join(wrong) or 'ok'}", flush=True)
            right += not wrong
    print(f"{right} of {len(cases)} right")
    return int(right < len(cases))


if __name__ == "__main__":
    sys.exit(main())
