"""The reference pipelines. Raise a class's `version` when its options change."""

from feedbench.history import suite


class Classify(suite.Suite):
    version = "1"
    params = (["tfdata", "torch", "paddle"], [1, 4, 8])

    def options(self, gpus: int) -> dict[str, object]:
        return {"workload": "classify", **suite.fixed_epochs(gpus, batch_size=32, samples=2048)}
