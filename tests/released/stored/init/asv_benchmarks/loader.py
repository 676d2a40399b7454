"""What asv tracks in this repository. Each commit's loader is measured by today's feedbench."""

import feedbench


class Loader(feedbench.Suite):
    version = "1"  # Raise it when the options change, to start a new history.
    params = (['loader.py:build'], [1])  # Targets and GPU counts. Adding some keeps the history.

    def options(self, gpus):
        return {'step_time': 0.001, 'epochs': 3}
