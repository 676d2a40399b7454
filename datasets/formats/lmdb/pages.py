"""Check an LMDB's tree. The library maps the file and trusts it, so damage is a bus error."""

import os
import struct

# The layout of data version 1, which LMDB 0.9 writes, on a 64-bit little-endian host.
_SIGNATURE = struct.pack("<II", 0xBEEFC0DE, 1)
_META = struct.Struct("<16x8s16xI44x4xH34xQQQ")  # Signature, page size, flags, root, last, commit.
_PAGE = struct.Struct("<10xHH2x")  # Kind, and where its table of nodes ends.
_NODE = struct.Struct("<IHH")  # A value's size or a child's number, flags, and the key's size.
_NUMBER = struct.Struct("<Q")
_BRANCH, _LEAF = 1, 2
_BIG_VALUE, _DUPLICATES = 1, 4
_NO_PAGE = 2**64 - 1


def check(path: bytes) -> bool:
    """Raise ValueError if a page of keys is damaged, and return whether the version is known.

    The file may end before its last page: pages that were freed at once are never written.
    """
    with open(path, "rb", buffering=0) as file:
        try:
            return _check_tree(file.fileno(), os.path.getsize(path))
        except struct.error:
            raise ValueError("a page is damaged or cut short") from None


def _check_tree(file: int, end: int) -> bool:
    first = _META.unpack(os.pread(file, _META.size, 0))
    signature, page_size = first[:2]
    if signature != _SIGNATURE:
        return False  # The library reads another version, or says that it cannot.
    if not 2**9 <= page_size <= 2**16:
        raise ValueError(f"its page size is {page_size}")
    second = _META.unpack(os.pread(file, _META.size, page_size))
    _, latest_size, flags, root, last, _ = max(first, second, key=lambda meta: meta[-1])
    if latest_size != page_size:
        raise ValueError("its two headers disagree")
    pending, seen = [] if root == _NO_PAGE else [root], {0, 1}
    while pending:
        if (number := pending.pop()) in seen or number > last:
            raise ValueError(f"page {number} is out of place")
        seen.add(number)
        page = os.pread(file, page_size, number * page_size)
        if len(page) < page_size:
            raise ValueError("it is truncated")
        pending += _children(page, end, may_repeat_keys=bool(flags & _DUPLICATES))
    return True


def _children(page: bytes, end: int, may_repeat_keys: bool) -> list[int]:
    kind, table_end = _PAGE.unpack_from(page)
    count = (table_end - _PAGE.size) // 2
    if kind & 0x6F not in (_BRANCH, _LEAF) or count < 1:  # The other bits are bookkeeping.
        raise ValueError("a page of keys is damaged")
    children = []
    for at in struct.unpack_from(f"<{count}H", page, _PAGE.size):
        size, flags, key_size = _NODE.unpack_from(page, at)
        value_at = at + _NODE.size + key_size
        if kind & _BRANCH:
            children.append(size | flags << 32)
            fits = value_at <= len(page)
        elif flags & _DUPLICATES and not may_repeat_keys:
            fits = False
        elif flags & _BIG_VALUE:
            fits = _NUMBER.unpack_from(page, value_at)[0] * len(page) + _PAGE.size + size <= end
        else:
            fits = value_at + size <= len(page)
        if not fits:
            raise ValueError("it is truncated, or a key or a value runs past its end")
    return children
