"""The size past which a sample is refused. A few bytes can declare any size, so check it first."""

MAX_SAMPLE_BYTES = 2**30


def check_size(count: int, what: str) -> None:
    if not 0 <= count <= MAX_SAMPLE_BYTES:
        most = f"{MAX_SAMPLE_BYTES >> 30} GiB"
        raise ValueError(f"expected {what} of at most {most}, but it has {count:,} bytes")
