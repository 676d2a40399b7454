"""Publish a constructed history with asv, and read the files of its site."""

import json
import subprocess
import sys


def publish(root, *words, **settings):
    """Run `asv publish`, with these settings added to the configuration."""
    path = root / "asv.conf.json"
    plugins = {"plugins": [".feedbench.history.publisher"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | plugins | settings))
    command = [sys.executable, "-m", "asv", "publish", "--no-pull", *words]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def regressions(root):
    """Return the rows of asv's Regressions tab: name, commit before if a range, commit, factor."""
    hashes = json.loads((root / "html/index.json").read_text())["revision_to_hash"]
    rows = json.loads((root / "html/regressions.json").read_text())["regressions"]
    assert all((root / "html" / row[1]).exists() for row in rows)
    return [
        (row[0], hashes.get(str(previous)), hashes[str(revision)], after / before)
        for row in rows
        for previous, revision, before, after in row[6]
    ]
