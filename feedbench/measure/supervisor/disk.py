"""Tell when a run failed because its scratch folder had no room."""

import errno
import os
import tempfile
from pathlib import Path

from feedbench.measure.supervisor.failure import RunFailed
from feedbench.model.codes import Code

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_TRIED_BYTES = 2**20


def is_named_in(error: str) -> bool:
    return any(os.strerror(number) in error for number in _NO_ROOM)


def fault(scratch: str) -> RunFailed | None:
    """By writing, since free space shows neither a quota nor a lack of inodes."""
    try:
        with tempfile.TemporaryFile(dir=scratch) as file:
            file.write(bytes(_TRIED_BYTES))
    except OSError as error:
        if error.errno in _NO_ROOM:
            folder = str(Path(scratch).parent.parent)
            message = (
                f"The run could not write in {folder}: {error.strerror}. Free some space, or set "
                "TMPDIR to another disk."
            )
            return RunFailed(Code.DISK_FULL, message, folder=folder)
    return None
