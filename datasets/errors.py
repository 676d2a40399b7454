"""The errors that reading a dataset raises, and the limit on a sample's size."""

from feedbench.model.codes import Code

# What NumPy, h5py and the decoders raise on data of the wrong type, shape, size or depth.
UNREADABLE = (OSError, ValueError, TypeError, LookupError, ArithmeticError, EOFError, RuntimeError)
MAX_SAMPLE_BYTES = 2**30


class DatasetError(ValueError):
    """The path holds no dataset that can be used."""


class BadFileError(ValueError):
    """One sample cannot be read. The message starts with where it is."""

    finding_code = Code.BAD_FILE


class StoreError(Exception):
    """A store refused or failed. It is not in UNREADABLE, so no sample is skipped for it."""


class AccessRefused(StoreError):
    """S3 also gives this answer for an absent object, if the user may not list its folder."""


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


def check_size(count: int, what: str) -> None:
    """Refuse an oversized sample before it is allocated: a few bytes can declare any size."""
    if not 0 <= count <= MAX_SAMPLE_BYTES:
        most = f"{MAX_SAMPLE_BYTES >> 30} GiB"
        raise ValueError(f"expected {what} of at most {most}, but it has {count:,} bytes")
