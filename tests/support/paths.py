"""Where the project and the tests' own files are."""

from pathlib import Path

SUPPORT = Path(__file__).parent
LOADERS = SUPPORT / "loaders"
ROOT = SUPPORT.parent.parent
STORED_RUN = ROOT / "tests/released/stored/json/earlier/run.json"
