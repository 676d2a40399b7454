"""Build a Recording from constructed records, by way of the format that probes write."""

import json

from feedbench.model.recording import Recording
from feedbench.model.records import Ending


def recording(result, *ranks, whole_epochs=0):
    """Each of `ranks` is a list of that rank's records, of any kinds."""
    listed = [(rank, each) for rank, records in enumerate(ranks) for each in records]
    lines = [
        json.dumps([type(each).__name__, rank, [each]], default=int) + "\n"
        for rank, each in [*listed, (0, Ending(whole_epochs))]
    ]
    return Recording(result, ["".join(lines).encode()])
