"""Choose where a command keeps the writes that it holds back."""

import os
import tempfile

from feedbench.system import host
from feedbench.system.scratch import ON_DISK, Scratch

_IN_MEMORY = ("tmpfs", "ramfs")


def is_temporary_folder_in_memory() -> bool:
    """Whether writes that were held in the temporary folder would take memory, and need not."""
    can_move = os.access(ON_DISK, os.W_OK) and host.file_system(ON_DISK) not in _IN_MEMORY
    return can_move and host.file_system(tempfile.gettempdir()) in _IN_MEMORY


def scratch_on_disk() -> Scratch:
    return Scratch(ON_DISK if is_temporary_folder_in_memory() else None)
