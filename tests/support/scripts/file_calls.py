"""Make random calls on a few names, and print each one's outcome and what the folder then holds."""

import errno
import os
import random
import stat
import sys

TOP = os.getcwd()
NAMES = ["a", "b", "d", "e", "link", "far"]
draws = random.Random(int(sys.argv[1]))


def path():
    names = draws.choices(NAMES, k=draws.choice([1, 1, 1, 2, 2, 3]))
    if draws.random() < 0.1:
        names[:0] = [draws.choice(NAMES), "."]
    return os.path.join(draws.choice(["", "", TOP]), *names)


def write(name, mode):
    with open(name, mode) as file:
        file.write(f"<{mode} {len(name)}>" if not os.path.isabs(name) else "<whole>")


def read(name):
    with open(name) as file:
        return file.read()


def described(name, follows=False):
    status = os.stat(name, follow_symlinks=follows)
    return stat.filemode(status.st_mode), stat.S_ISREG(status.st_mode) and status.st_size


def visit(name):
    os.chdir(name)
    try:
        return os.path.relpath(os.getcwd(), TOP), sorted(os.listdir()), sorted(os.listdir(".."))
    finally:
        os.chdir(TOP)


def by_descriptor(name, inner):
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.close(os.open(inner, os.O_WRONLY | os.O_CREAT, 0o640, dir_fd=folder))
        return sorted(os.listdir(folder)), os.stat(inner, dir_fd=folder).st_size
    finally:
        os.close(folder)


def set_time(name):
    if os.path.isfile(name):
        os.utime(name, (5, 7))
        return os.stat(name).st_mtime
    return None


def whole(name):
    if os.path.islink(name):
        return "->", os.readlink(name)
    if os.path.isdir(name):
        return {each: whole(f"{name}/{each}") for each in sorted(os.listdir(name))}
    return described(name), read(name)


CALLS = {
    "write": lambda: write(path(), draws.choice(["w", "a", "x", "r+"])),
    "read": lambda: read(path()),
    "stat": lambda: described(path(), draws.random() < 0.5),
    "access": lambda: os.access(path(), os.R_OK),
    "list": lambda: sorted((each.name, each.is_dir()) for each in os.scandir(path())),
    "mkdir": lambda: os.mkdir(path()),
    "rmdir": lambda: os.rmdir(path()),
    "unlink": lambda: os.unlink(path()),
    "rename": lambda: os.rename(path(), path()),
    "symlink": lambda: os.symlink(draws.choice([*NAMES, "d/a"]), path()),
    "truncate": lambda: os.truncate(path(), draws.choice([0, 2])),
    "chmod": lambda: os.path.isfile(name := path()) and os.chmod(name, 0o700),
    "utime": lambda: set_time(path()),
    "chdir": lambda: visit(path()),
    "openat": lambda: by_descriptor(path(), draws.choice(NAMES)),
}
for _ in range(400):
    call = draws.choice([*CALLS])
    try:
        print(call, CALLS[call]())
    except OSError as error:
        # Where a rename is wrong in two ways, which one is named depends on the file system.
        number = errno.ENOENT if error.errno == errno.ENOTDIR else error.errno
        print(call, "failed" if call == "rename" else errno.errorcode[number])
print(whole(TOP), whole(f"{TOP}/../outside"))
