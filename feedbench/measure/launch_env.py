"""Where the ranks run: in which Python and folder, and beside which other hosts."""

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
class LaunchEnv:
    """`moved` is a repository and a checkout of it, whose code then stands in for the first's."""

    python: Interpreter | None = None
    folder: str | None = None
    moved: tuple[str, str] | None = None
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cluster:
    """This host's number, every host's address, and descriptors of its connections to them.

    Host 0 is connected to all the others in order, and they only to it. `launch` numbers the
    launches that have used those connections.
    """

    index: int
    addresses: tuple[str, ...]
    links: tuple[int, ...] = ()
    launch: int = 0


DEFAULT_ENV = LaunchEnv()
ONE_HOST = Cluster(0, ("127.0.0.1",))
