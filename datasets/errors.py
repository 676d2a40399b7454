"""What can be wrong with a dataset."""


class DatasetError(ValueError):
    """The path holds no dataset that can be used."""


class BadFileError(ValueError):
    """One file cannot be read. The message starts with its path."""

    finding_code = "bad-file"
