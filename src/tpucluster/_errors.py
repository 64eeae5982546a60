"""Problems, and the exceptions that carry them.

A problem is worded once, by the code that finds it. An exception, a warning and a doctor's finding
are views of the same ``Problem``.
"""

_LONGEST_FOREIGN = 2000  # Of the text of an exception that is not ours.


class Problem:
    """A cause, any details, and the fix."""

    def __init__(self, *lines: str, fix: str = "", retryable: bool = False) -> None:
        self.cause, *self.details = [line for line in lines if line] or [""]
        self.fix = fix
        self.retryable = retryable  # Whether a relaunch may cure it.

    @classmethod
    def of(cls, error: BaseException) -> "Problem":
        """The problem that an exception describes, whether or not it is ours."""
        if isinstance(error, TpuClusterError):
            return cls(*error._lines, fix=error._fix, retryable=error.retryable)
        try:
            return cls(" ".join(str(error)[:_LONGEST_FOREIGN].split()))
        except Exception:  # Its own __str__ has failed.
            return cls()

    @property
    def message(self) -> str:
        return " ".join([self.cause, *self.details])

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()


class TpuClusterError(Exception):
    """The base of every tpucluster error. Its message gives the cause, then the fix.

    It is not a RuntimeError, because many scripts swallow those around ``initialize()``.
    """

    __module__ = "tpucluster"
    _defaults: dict[str, object] = {"_retryable": False}  # noqa: RUF012

    def __init__(
        self, *lines: str, fix: str = "", retryable: bool | None = None, **facts: object
    ) -> None:
        super().__init__("\n  ".join(line for line in (*lines, fix) if line))
        self._lines = lines
        self._fix = fix
        # Never on the class: Ray re-raises an error as a subclass that asks the original only for
        # the attributes that it cannot find itself.
        vars(self).update(self._defaults, **facts)
        self._retryable: bool = vars(self)["_retryable"] if retryable is None else retryable

    @property
    def retryable(self) -> bool:
        """Whether launching the job again, unchanged, may cure it."""
        return self._retryable

    def __init_subclass__(cls, **defaults: object) -> None:
        """A class gives its attributes' defaults as keywords."""
        cls._defaults = {**cls._defaults, **defaults}
        if cls.__module__ == __name__:  # Tracebacks and pickles then use the public name.
            cls.__module__ = "tpucluster"


class ConfigurationError(TpuClusterError):
    """An argument, variable, file or metadata value is malformed, missing or out of range."""


class NotOnTpuError(TpuClusterError):
    """This machine has no TPU chips."""


class ClusterNotFoundError(TpuClusterError, ValueError):
    """This TPU host has no list of its slice's processes. JAX raises ValueError here too."""


class MetadataError(TpuClusterError, _retryable=True, key="", attempts=0):
    """The metadata server gave no usable answer for ``key``."""

    key: str
    attempts: int


class HostsMissingError(TpuClusterError, _retryable=True, missing_ranks=(), missing_hosts=()):
    """Some processes did not arrive in time.

    ``missing_hosts`` holds the addresses of those ``missing_ranks`` that this host knows.
    """

    missing_ranks: tuple[int, ...]
    missing_hosts: tuple[str, ...]


class CoordinatorUnreachableError(HostsMissingError, address="", reason=""):
    """Process 0 is the missing one.

    ``reason`` is ``"dns"``, ``"refused"``, ``"dropped"`` or ``"unresponsive"``.
    """

    address: str
    reason: str


class CoordinatorUnresolvedError(CoordinatorUnreachableError, RuntimeError):
    """Process 0's name has no DNS record. JAX raises RuntimeError here, and callers match on it."""


class HostConflictError(TpuClusterError, _retryable=True, reason="", ranks=(), hosts=(), pids=()):
    """Two processes cannot be in one job. Each tuple has one item for each of the two.

    ``reason`` is ``"rank"``, ``"count"``, ``"version"`` or ``"earlier-run"``. It is
    ``"program"`` if the hosts do not run the same thing, and the tuples then have the odd hosts.
    """

    reason: str
    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    pids: tuple[int, ...]


class PortInUseError(TpuClusterError, _retryable=True, port=0, pid=None):
    """Something else holds the coordinator's ``port``; ``pid`` is None when it is hidden."""

    port: int
    pid: int | None


def add_to_message(error: Exception, text: str) -> None:
    """Append a line to the error's text. A note would be lost, as JAX re-raises it as text."""
    if isinstance(error, OSError) and error.strerror:
        error.strerror += f"\n{text}"
    else:
        error.args = (f"{error}\n{text}",)
