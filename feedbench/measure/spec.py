"""What the command tells a supervisor to launch: the Scenario, and where its ranks run."""

from dataclasses import dataclass, field
from typing import Any

from feedbench.measure.protocol import Diagnostics
from feedbench.model.result import Environment
from feedbench.model.scenario import Scenario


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
    """The ranks' Python, working folder and extra variables. The defaults are the command's own.

    `moved` is a repository and a checkout of it, whose code is then imported in its place.
    """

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


@dataclass(frozen=True)
class LaunchSpec:
    """The loader must take the `explicit` arguments, and gets `defaults` where it has none.

    `scratch` is this launch's folder, inside the command's own.
    """

    scenario: Scenario
    environment: Environment
    explicit: dict[str, Any]
    defaults: dict[str, Any]
    scratch: str
    env: LaunchEnv
    cluster: Cluster
    diagnostics: Diagnostics | None
    epoch_steps: int | None = None
