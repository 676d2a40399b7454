"""Which scratch folders count as abandoned."""

import json

from feedbench.system import scratch


def test_only_this_hosts_unlocked_folders_are_abandoned(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch.Scratch() as in_use:
        host, boot, pids = json.loads((in_use / ".owner").read_text())
        owners = {
            "dead": [host, boot, pids],
            "before-a-restart": [host, "another boot", pids],
            "another-container": ["elsewhere", boot, "other pids"],
            "another-host": ["elsewhere", "another boot", pids],
            "damaged": 7,
        }
        for name, owner in owners.items():
            (tmp_path / f"feedbench-{name}").mkdir()
            (tmp_path / f"feedbench-{name}/.owner").write_text(json.dumps(owner))
        (tmp_path / "feedbench-checkout").mkdir()
        found = {each.path.name: each.may_have_processes for each in scratch.abandoned()}
    assert found == {
        "feedbench-dead": True,
        "feedbench-before-a-restart": False,
        "feedbench-another-container": False,
    }
