"""An asv matrix, for each entry of which the plugin makes an environment."""

import json
import zipfile

import pytest

from tests.history.init.test_init import ONE_ROUND, init
from tests.history.init.test_init import repo as repo
from tests.support.repositories import HOLDER

pytestmark = pytest.mark.slow


def test_a_matrix_installs_only_what_differs(repo, tmp_path):
    repo.git("rm", "train/holder.py")
    repo.commit("Take it from a package")
    for mib in (1, 61):
        with zipfile.ZipFile(tmp_path / f"holder-{mib}.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("holder.py", HOLDER.format(mib=mib))
            info = f"holder-{mib}.0.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: holder\nVersion: {mib}.0\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    init(repo)
    config = json.loads((repo.root / "train/asv.conf.json").read_text())
    config["matrix"] = {"req": {"holder": ["1.0", "61.0"]}}
    repo.write({"train/asv.conf.json": json.dumps(config)})
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    status, output = repo.asv("run", *ONE_ROUND, inside="train", **offline)
    assert status == 0, output
    old, new = (
        repo.stored("HEAD", f"*holder{v}*")["peak_memory"]["result"][0] for v in (1.0, 61.0)
    )
    assert new - old == pytest.approx(60 * 2**20, rel=0.05)
