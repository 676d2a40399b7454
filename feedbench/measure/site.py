"""Where the ranks run, when that is not this Python in this folder."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Interpreter:
    """Another Python.

    `absent` are the modules that a reader may need and it lacks. `borrowed` are paths in this
    Python that stand in for some more.
    """

    executable: str
    version: str
    packages: dict[str, str]
    absent: frozenset[str]
    borrowed: tuple[str, ...]


@dataclass(frozen=True)
class Site:
    """`moved` is a repository and a checkout of it, whose code then stands in for the first's."""

    python: Interpreter | None = None
    folder: str | None = None
    moved: tuple[str, str] | None = None
    variables: dict[str, str] = field(default_factory=dict)


HERE = Site()
