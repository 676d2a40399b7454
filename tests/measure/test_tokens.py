"""Telling a batch's tokens from its padding, as users' loaders mark them."""

import numpy as np
import pytest

from feedbench.measure.rank.tokens import TokenCounter
from tests.support import stores

IDS = np.array([[5, 6, 7, 8], [9, 4, 0, 0], [3, 0, 0, 0]])
MASK, LENGTHS = (IDS > 0).astype(np.int64), np.array([4, 2, 1])
FLAT = IDS[IDS > 0]


@pytest.mark.parametrize(
    ("batch", "wanted"),
    [
        ({"input_ids": IDS, "attention_mask": MASK, "labels": IDS}, (7, 12)),
        ({"input_ids": IDS[:, ::-1], "attention_mask": MASK[:, ::-1]}, (7, 12)),
        ({"src": IDS, "src_key_padding_mask": IDS == 0}, (7, 12)),
        ({"token_ids": IDS, "padding_mask": IDS > 0}, (7, 12)),
        ((IDS, MASK, np.array([0, 1, 0])), (7, 12)),
        ({"tokens": IDS, "lengths": LENGTHS}, (7, 12)),
        ((IDS.T, LENGTHS), (7, 12)),
        ({"input_ids": FLAT, "cu_seqlens": np.array([0, 4, 6, 7])}, (7, 7)),
        ({"input_ids": np.append(FLAT, 0)[None], "cu_seqlens": np.array([0, 4, 7])}, (7, 8)),
        # Nothing here marks padding, and an id of 0 may be a token.
        ((IDS, IDS), None),
        ((IDS, np.array([0, 1, 0])), None),
        ({"input_ids": IDS, "loss_mask": 1 - MASK}, None),
        ({"image": np.zeros((3, 8, 8), "f4"), "boxes": IDS, "mask": MASK}, None),
    ],
)
def test_tokens_are_counted_only_where_the_batch_marks_them(batch, wanted):
    assert TokenCounter().count([batch]) == wanted


@pytest.mark.slow
def test_a_run_reports_tokens_and_padding(command):
    done = command("run", "texts.py:padded", "--gpus=2", "--epochs=3", "--step-time=0.002")
    metrics = done.result["metrics"]
    assert (metrics["tokens"], metrics["padding_fraction"]) == (2 * 3 * 10 * 24, 0.25)
    assert metrics["tokens_per_s"] == pytest.approx(6 * metrics["samples_per_s"])
    assert "25% of a batch is padding" in done.output


@pytest.mark.slow
def test_short_rows_are_not_passed_off_under_the_published_step(command, tmp_path):
    done = command("run", "fast", "--workload=text", "--data", stores.jsonl(tmp_path), "--epochs=1")
    tokens = sum(len(stores.token_ids(index)) for index in range(stores.COUNT))
    assert done.result["metrics"]["tokens"] == tokens
    assert done.finding("assumed-step")["evidence"]["places_per_sample"] == pytest.approx(9)


@pytest.mark.slow
def test_a_mapped_token_file_is_not_a_leak(command, tmp_path):
    with (tmp_path / "train.bin").open("wb") as file:
        file.write(np.random.default_rng(0).bytes(2**28))
    words = "--data", tmp_path / "train.bin", "--epochs=3", "--step-time=0.002"
    done = command("diagnose", "texts.py:mapped", *words)
    assert done.result["checks"][0]["outcome"] == "passed", done.output
    assert done.result["metrics"]["added_memory_bytes"] < 2**25  # It touches up to 256 MiB.
    assert not {"leak", "memory-growth", "cache-growth"} & {
        f["code"] for f in done.result["findings"]
    }
