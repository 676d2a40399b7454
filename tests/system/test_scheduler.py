"""What is read of the cores."""

from feedbench.system import scheduler

STAT = """\
cpu  900 0 300 5000 10 0 70 90 0 0
cpu0 100 20 30 2500 5 0 35 40 0 0
cpu1 800 0 270 2500 5 0 35 50 0 0
intr 1 2 3
"""


def test_only_the_launchs_own_cores_count(tmp_path):
    (tmp_path / "stat").write_text(STAT)
    assert scheduler.core_seconds({0}, str(tmp_path / "stat")) == (1.5, 0.4)
