"""The costs that `--storage` names, and the secrets of URLs."""

import pytest

import feedbench
from feedbench.measure.resolve import resolve
from feedbench.model.credentials import redacted
from feedbench.model.emulated_storage import parse


@pytest.mark.parametrize(
    ("text", "latency_s", "bandwidth"),
    [
        ("S3", 0.025, 70e6),
        ("latency=30ms,bandwidth=80MB/s", 0.03, 80e6),
        ("nfs, latency=500 us", 0.0005, 120e6),
        ("bandwidth=1GiB/s", 0.025, 2**30),
    ],
)
def test_costs_change_a_presets(text, latency_s, bandwidth):
    assert parse(text)[:2] == pytest.approx((latency_s, bandwidth))


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("fast", {"storage": "gcs"}, "give s3, nfs, or costs"),
        ("fast", {"storage": "latency=30"}, "not a time such as 30ms"),
        ("fast", {"storage": "bandwidth=80Mb/s"}, "not a rate in bytes"),
        ("fast", {"storage": "latncy=3ms"}, "latency"),
        ("fast", {"storage": "s3", "data": "s3://a/b"}, "in a real one"),
        (f"{__file__}:parse", {"storage": "s3"}, "for the built-in readers"),
    ],
)
def test_storage_that_cannot_be_emulated_is_refused(target, options, words):
    with pytest.raises(feedbench.UsageError, match=f"--storage.*{words}"):
        resolve(target, options)


def test_a_targets_commas_do_not_part_its_costs():
    scenario = resolve("fast:storage=latency=30ms,prefetch=2,bandwidth=80MB/s", {})
    assert (parse(scenario.storage)[:2], scenario.settings) == ((0.03, 80e6), {"prefetch": 2})


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("https://host/a.tar?X-Amz-Signature=5ecre7&b=5ecre7 failed", "/a.tar?REDACTED failed"),
        ("https://anna:5ecre7@host/a.tar", "@host/a.tar"),
        ("https://anna:5ecre7@5ecre7@host/a.tar", "@host/a.tar"),
        ("fast:data=https://host/a.tar?k=5ecre7,prefetch=2", ",prefetch=2"),
        ("Max retries exceeded with url: /a.tar?se=1&sig=5ecre7 (Caused by", "(Caused by"),
    ],
)
def test_a_urls_secrets_are_hidden_and_the_rest_is_kept(text, kept):
    [shown] = redacted({"said": [text]})["said"]
    assert "5ecre7" not in shown and kept in shown


@pytest.mark.parametrize("text", ["s3://bucket/train-?????-of-00010", "why? anna@host"])
def test_a_pattern_is_no_secret(text):
    assert redacted(text) == text
