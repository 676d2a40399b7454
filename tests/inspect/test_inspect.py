"""What `feedbench inspect` reports of sound data."""

import pytest

from tests.support import stores
from tests.support.stores import COUNT, inspected


@pytest.mark.parametrize("store", stores.STORES, ids=lambda store: store.__name__)
def test_a_format_is_detected_and_counted(tmp_path, store):
    (root := tmp_path / "my data [1]").mkdir()
    found = inspected(
        store(root) if store not in (stores.tfrecords, stores.tars) else store(tmp_path)
    )
    kind, workloads = stores.STORES[store]
    assert (found.format, found.samples, found.bad_files) == (kind, COUNT, [])
    assert set(found.workloads) >= set(workloads)


@pytest.mark.slow
def test_an_untidy_folder(command, untidy):
    done = command("inspect", untidy)
    assert (done.status, done.result["kind"], done.result["schema"]) == (0, "inspect", 1)
    assert (done.result["samples"], done.result["classes"], done.result["bad_files"]) == (12, 2, [])
    assert done.result["decoded_bytes"] == (11 * 96 * 64 + 9 * 3) * 3
