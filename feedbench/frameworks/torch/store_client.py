"""An all-gather over torchrun's store, in a child process so that the command never imports torch.

It answers each line of JSON with the list of every host's value, or with an error as a string.
"""

import json
import os
import sys
from datetime import timedelta

from feedbench.system import procfs

LIMIT_S = 300


def main() -> None:
    procfs.die_with_parent()
    try:
        from torch.distributed import rendezvous

        store, index, hosts = next(rendezvous("env://", timeout=timedelta(seconds=LIMIT_S)))
        prefix = f"feedbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
        for number, line in enumerate(sys.stdin):
            store.set(f"{prefix}/{number}/{index}", line)
            values = [json.loads(store.get(f"{prefix}/{number}/{each}")) for each in range(hosts)]
            print(json.dumps(values), flush=True)
    except Exception as error:
        print(json.dumps(str(error).partition("\n")[0]), flush=True)
