"""Tell whether anything in a folder has changed."""

import os
from pathlib import Path


def snapshot(*folders):
    """Each name, with its bytes or target, its mode and its times."""
    found = {}
    for folder in folders:
        inside = (Path(top, name) for top, subs, files in os.walk(folder) for name in subs + files)
        for path in (Path(folder), *inside):
            status = path.lstat()
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            found[path] = content, status.st_mode, status.st_mtime_ns, status.st_ctime_ns
    return found
