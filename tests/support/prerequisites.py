"""What a test does on a host that lacks something it needs."""

import os

import pytest


def lacking(reason):
    """Skip the test, except in CI, where a skip would go unseen."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
