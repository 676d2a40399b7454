"""What can be wrong with a dataset."""

from feedbench.model.codes import Code

# What NumPy, h5py and the decoders raise on data of the wrong type, shape, size or depth.
UNREADABLE = (OSError, ValueError, TypeError, LookupError, ArithmeticError, EOFError, RuntimeError)


class DatasetError(ValueError):
    """The path holds no dataset that can be used."""


class BadFileError(ValueError):
    """One sample cannot be read. The message starts with where it is."""

    finding_code = Code.BAD_FILE


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
