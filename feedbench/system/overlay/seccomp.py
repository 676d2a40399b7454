"""Install the seccomp filter, and exchange its notifications with the kernel.

See seccomp_unotify(2). A rank imports this, so it needs only the standard library.
"""

import ctypes
import errno
import fcntl
import os
import struct

from feedbench.system.logs import tolerate
from feedbench.system.overlay import syscalls
from feedbench.system.overlay.syscalls import Syscall

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_NO_NOTIFICATION = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("QqiI")

# Classic BPF. An instruction is its code, how far to jump if true and if false, and its operand.
_Instruction = tuple[int, int, int, int]
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW = _RETURN, 0, 0, 0x7FFF0000
_NOTIFY = _RETURN, 0, 0, 0x7FC00000
_FAIL = _RETURN, 0, 0, 0x00050000 | errno.ENOSYS
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # Offsets in struct seccomp_data.
_SHORTCUT = 0xFEEDBE9C  # In the upper half of a first argument, as shortcut.c puts it.
# What chattr uses. These work on a descriptor that is open only for reading.
_ATTRIBUTE_IOCTLS = (0x40086602, 0x401C5820)

Notification = tuple[int, ...]  # Its id, the thread, the call's number, and six arguments.


def checked(result: int) -> int:
    """Return a C function's result, or raise its error."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def install() -> int:
    """Put this thread and all that it starts under the filter, and return its listener."""
    if syscalls.MACHINE not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"the system calls of {syscalls.MACHINE} are not known")
    instructions = _program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    # Without _SPEC_ALLOW, kernels before 5.16 turn on mitigations that slow all computing.
    flags = _NEW_LISTENER | _SPEC_ALLOW
    listener = libc.syscall(
        syscalls.SECCOMP, _SET_MODE_FILTER, flags | _WAIT_KILLABLE_RECV, program
    )
    if listener < 0 and ctypes.get_errno() == errno.EINVAL:  # That flag came with Linux 5.19.
        listener = libc.syscall(syscalls.SECCOMP, _SET_MODE_FILTER, flags, program)
    return checked(listener)


def _program() -> list[_Instruction]:
    rules = {number: _rule_for(call) for number, call in syscalls.TRAPPED.items()}
    rules |= {number: [_FAIL] for number in syscalls.REFUSED}
    first, second = _ATTRIBUTE_IOCTLS
    rules[syscalls.IOCTL] = [
        _load_argument(1),
        (_IF_EQUAL, 1, 0, first),
        (_IF_EQUAL, 0, 1, second),
        _FAIL,
        _ALLOW,
    ]
    native = _ARCHITECTURES[syscalls.MACHINE]
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, native), _FAIL]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_ABOVE, 0, 1, syscalls.NEWEST), _FAIL]
    for number, rule in rules.items():
        program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    return [*program, _ALLOW]


def _rule_for(call: Syscall) -> list[_Instruction]:
    rule = [(_LOAD, 0, 0, _ARGUMENTS + 4), (_IF_EQUAL, 0, 1, _SHORTCUT), _ALLOW]
    if call.action == "query" and "at_flags" in call.places:  # This is how fstat is called.
        flags = _load_argument(call.places["at_flags"])
        rule += [flags, (_IF_ANY_BIT, 0, 1, syscalls.AT_EMPTY_PATH), _ALLOW]
    return [*rule, _NOTIFY]


def _load_argument(place: int) -> _Instruction:
    return _LOAD, 0, 0, _ARGUMENTS + 8 * place


class Notifications:
    """The holder's end of a filter. A method raises `FileNotFoundError` if the call is over."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # From Linux 6.6, the caller can hand its core straight to the holder and get it back.
        with tolerate(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Notification:
        return _NOTIFICATION.unpack(fcntl.ioctl(self.descriptor, _RECEIVE, _NO_NOTIFICATION))

    def let_through(self, call_id: int) -> None:
        fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(call_id, 0, 0, _CONTINUE))

    def answer(self, call_id: int, result: int) -> None:
        """End the call with a result, which is negative for an error's number."""
        fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(call_id, result, min(0, result), 0))

    def give(self, call_id: int, descriptor: int, flags: int) -> int:
        """Copy a descriptor into the caller, and return its number there."""
        request = bytearray(struct.pack("QIIII", call_id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        return fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, request)
