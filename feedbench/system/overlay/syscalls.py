"""Every system call that is trapped or refused, with its numbers and its arguments."""

import platform
from typing import NamedTuple

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000

MACHINE = platform.machine()


class Syscall(NamedTuple):
    """`action` names its handler. `places` has the position of each argument, by its name."""

    name: str
    number: int
    action: str
    places: dict[str, int]
    implied: dict[str, int]  # Fixed values for arguments that only related calls take.


_NO_FOLLOW = {"at_flags": AT_SYMLINK_NOFOLLOW}
_CREAT_FLAGS = 0o1101  # O_WRONLY | O_CREAT | O_TRUNC

# Name, number on x86-64 and on AArch64, action, arguments, and implied values. `dir` is the
# descriptor from which `path` starts. With no `path`, the call is about that descriptor itself.
_TRAPPED: list[tuple[str, int, int | None, str, str, dict[str, int]]] = [
    ("open", 2, None, "open", "path flags mode", {}),
    ("creat", 85, None, "open", "path mode", {"flags": _CREAT_FLAGS}),
    ("openat", 257, 56, "open", "dir path flags mode", {}),
    ("stat", 4, None, "query", "path stat", {}),
    ("lstat", 6, None, "query", "path stat", _NO_FOLLOW),
    ("newfstatat", 262, 79, "query", "dir path stat at_flags", {}),
    ("statx", 332, 291, "query", "dir path at_flags mask statx", {}),
    ("statfs", 137, 43, "query", "path statfs", {}),
    ("access", 21, None, "query", "path mode", {}),
    ("faccessat", 269, 48, "query", "dir path mode", {}),
    ("faccessat2", 439, 439, "query", "dir path mode at_flags", {}),
    ("readlink", 89, None, "query", "path out size", _NO_FOLLOW),
    ("readlinkat", 267, 78, "query", "dir path out size", _NO_FOLLOW),
    ("getxattr", 191, 8, "query", "path name out size", {}),
    ("lgetxattr", 192, 9, "query", "path name out size", _NO_FOLLOW),
    ("listxattr", 194, 11, "query", "path out size", {}),
    ("llistxattr", 195, 12, "query", "path out size", _NO_FOLLOW),
    ("getdents64", 217, 61, "list_folder", "dir out size", {}),
    ("getcwd", 79, 17, "working_folder", "out size", {}),
    ("chdir", 80, 49, "use", "path", {}),
    ("execve", 59, 221, "use", "path", {}),
    ("execveat", 322, 281, "use", "dir path argv envp at_flags", {}),
    ("inotify_add_watch", 254, 27, "use", "instance path", {}),
    ("connect", 42, 203, "connect", "socket address size", {}),
    ("bind", 49, 200, "bind", "socket address size", {}),
    ("mkdir", 83, None, "make_folder", "path mode", {}),
    ("mkdirat", 258, 34, "make_folder", "dir path mode", {}),
    ("mknod", 133, None, "make_node", "path mode", {}),
    ("mknodat", 259, 33, "make_node", "dir path mode", {}),
    ("symlink", 88, None, "make_symlink", "target path", {}),
    ("symlinkat", 266, 36, "make_symlink", "target dir path", {}),
    ("link", 86, None, "link", "path new_path", {}),
    ("linkat", 265, 37, "link", "dir path new_dir new_path at_flags", {}),
    ("rename", 82, None, "rename", "path new_path", {}),
    ("renameat", 264, 38, "rename", "dir path new_dir new_path", {}),
    ("renameat2", 316, 276, "rename", "dir path new_dir new_path flags", {}),
    ("unlink", 87, None, "remove", "path", {}),
    ("rmdir", 84, None, "remove", "path", {"at_flags": AT_REMOVEDIR}),
    ("unlinkat", 263, 35, "remove", "dir path at_flags", {}),
    ("truncate", 76, 45, "truncate", "path size", {}),
    ("chmod", 90, None, "set_attribute", "path mode", {}),
    ("fchmod", 91, 52, "set_attribute", "dir mode", {}),
    ("fchmodat", 268, 53, "set_attribute", "dir path mode", {}),
    ("fchmodat2", 452, 452, "set_attribute", "dir path mode at_flags", {}),
    ("chown", 92, None, "set_attribute", "path user group", {}),
    ("fchown", 93, 55, "set_attribute", "dir user group", {}),
    ("lchown", 94, None, "set_attribute", "path user group", _NO_FOLLOW),
    ("fchownat", 260, 54, "set_attribute", "dir path user group at_flags", {}),
    ("utime", 132, None, "set_attribute", "path times", {}),
    ("utimes", 235, None, "set_attribute", "path times", {}),
    ("futimesat", 261, None, "set_attribute", "dir path times", {}),
    ("utimensat", 280, 88, "set_attribute", "dir path times at_flags", {}),
    ("setxattr", 188, 5, "set_attribute", "path name value size flags", {}),
    ("lsetxattr", 189, 6, "set_attribute", "path name value size flags", _NO_FOLLOW),
    ("fsetxattr", 190, 7, "set_attribute", "dir name value size flags", {}),
    ("removexattr", 197, 14, "set_attribute", "path name", {}),
    ("lremovexattr", 198, 15, "set_attribute", "path name", _NO_FOLLOW),
    ("fremovexattr", 199, 16, "set_attribute", "dir name", {}),
]

# These could change a file unseen, or change what a path means. They fail as they do on a kernel
# that lacks them, and so does any call that is newer than this table.
_REFUSED = [
    ("pivot_root", 155, 41),
    ("chroot", 161, 51),
    ("acct", 163, 89),
    ("mount", 165, 40),
    ("umount2", 166, 39),
    ("swapon", 167, 224),
    ("open_by_handle_at", 304, 265),
    ("setns", 308, 268),
    ("io_uring_setup", 425, 425),
    ("move_mount", 429, 429),
    ("openat2", 437, 437),
]
NEWEST = 462  # mseal. The next ones, such as setxattrat, have older equivalents.

_IS_X86 = MACHINE == "x86_64"
IOCTL = 16 if _IS_X86 else 29
SECCOMP = 317 if _IS_X86 else 277
TKILL = 200 if _IS_X86 else 130
REFUSED = [x86 if _IS_X86 else arm for _, x86, arm in _REFUSED]
TRAPPED = {
    number: Syscall(name, number, action, {n: at for at, n in enumerate(names.split())}, implied)
    for name, x86, arm, action, names, implied in _TRAPPED
    if (number := x86 if _IS_X86 else arm) is not None
}
