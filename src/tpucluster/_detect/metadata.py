"""Reading metadata keys: the cache, the retries, the deadline, and what the error says.

A read has three outcomes: a value, absent, or an error. ``KeyRead`` decides what each reply means,
``Connection`` makes each request end on time, and tenacity waits between attempts.
"""

import contextlib
import functools
import itertools
import math
import time
import urllib.parse
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, overload

import tenacity

from tpucluster._base.address import parse_address
from tpucluster._base.deadline import Deadline, jittered
from tpucluster._base.log import Progress, debug
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import convert
from tpucluster._base.text import counted, printable, quoted, trim
from tpucluster._detect.connection import Connection, HttpReply, TransientError
from tpucluster._errors import MetadataError

# A key may be 404 early in boot, so one 404 is not believed, nor one 301, 400 or 403.
_DENIAL_SECONDS = 3.0
_DENIAL_REPLIES = 3
# Containers often lack the name; IPv6-only VMs lack the second address.
_DEFAULT_ADDRESSES = ("metadata.google.internal", "169.254.169.254", "[fd20:ce::254]")
_FIRST_WAIT = 0.05
_LONGEST_WAIT = 2.0
_OVERTIME = 0.3  # The attempt made at the deadline needs some time to be answered.

_SKIP_FIX = (
    "To start without the server, set TPU_SKIP_MDS_QUERY=1, TPU_WORKER_HOSTNAMES and TPU_WORKER_ID "
    "(`tpucluster env` prints them while it is up)."
)
_WAIT_FIX = "To wait longer, raise TPUCLUSTER_METADATA_DEADLINE."
T = TypeVar("T")


class PermanentError(Exception):
    """An attempt has failed for good. The arguments are the cause and the fix."""


class KeyRead:
    """The attempts at one key."""

    def __init__(self, key: str, path: str, parse: Callable[[str], Any]) -> None:
        self.key = key
        self.path = path
        self.start = time.monotonic()
        self.attempts = 0
        self.addresses: dict[str, None] = {}
        self.last_cause = ""
        self._parse = parse
        self._values: dict[str, Any] = {}
        # Outside attributes/, a key is there from boot, and so a 404 is believed at once.
        self._denial_seconds = _DENIAL_SECONDS if path.startswith("attributes/") else 0
        self._denials: list[float] = []

    def parsed(self, text: str) -> Any:
        try:
            if not trim(text):
                raise ValueError("it is blank")
            if text not in self._values:  # A long list is slow to parse twice.
                self._values[text] = self._parse(text)
            return self._values[text]
        except ValueError as error:
            cause = f"the reply {quoted(text, 80)} is unusable: {printable(str(error))}"
            raise TransientError(cause) from None

    def until_denial_is_final(self) -> float:
        """Seconds until a denial would be final; infinite when none is pending."""
        left = self._denials[0] + self._denial_seconds - time.monotonic() if self._denials else 0
        return left if left > 0 else math.inf

    def interpret(self, reply: HttpReply) -> str | None:
        """The reply's text, or None for an absent key. Raises TransientError or PermanentError."""
        cause = f"HTTP {reply.status}"
        check_address = "Check that GCE_METADATA_IP, if set, points at the metadata server."
        if reply.status == 200:
            if reply.body is None:
                raise PermanentError("the reply is larger than 1 MiB", check_address)
            try:
                text = reply.body.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise TransientError("the reply is not UTF-8") from None
            self.parsed(text)
            return text
        if reply.status in (301, 400, 403, 404):
            if not self._denial_has_lasted():
                raise TransientError(cause)
            if reply.status == 404:
                return None
        if reply.status == 403:
            raise PermanentError(
                f"{cause} (forbidden)",
                "Check that the endpoint is enabled and that no proxy intercepts its traffic.",
            )
        if reply.status in (408, 429) or reply.status >= 500:
            raise TransientError(cause)
        raise PermanentError(cause, check_address)

    def _denial_has_lasted(self) -> bool:
        self._denials.append(time.monotonic())
        lasted = self._denials[-1] - self._denials[0]
        repeated = len(self._denials) >= _DENIAL_REPLIES and lasted >= self._denial_seconds
        return repeated or not self._denial_seconds


class MetadataClient(contextlib.AbstractContextManager["MetadataClient"]):
    """Reads instance attributes: each key once, over one connection.

    Get one from ``BaseTpuCluster.metadata()``. During a bring-up all its reads share one deadline.
    At any other time each read has its own, and one that failed is tried afresh.
    """

    def __init__(self, settings: Settings | None = None, limit: Deadline | None = None) -> None:
        self._settings = settings or Settings()
        self._limit = limit  # Set while reads share a deadline, which it also caps.
        self._deadline: Deadline | None = None
        self._budget = 0.0  # These two are set with each deadline.
        self._attempt_seconds = 0.0
        self._connection: Connection | None = None
        self._disconnect: Callable[[], object] = lambda: None  # Also run when this is collected.
        self._progress = Progress()
        self._outcomes: dict[str, str | MetadataError | None] = {}

    @overload
    def get(self, key: str) -> str | None: ...
    @overload
    def get(self, key: str, parse: Callable[[str], T]) -> T | None: ...
    def get(self, key: str, parse: Callable[[str], Any] = str.strip) -> Any:
        """The value of ``instance/attributes/KEY``, passed through ``parse``.

        Returns None when the key is absent or TPU_SKIP_MDS_QUERY is set. A blank reply, or one for
        which ``parse`` raises ValueError, is retried like an outage. An outage that outlasts the
        deadline raises MetadataError.
        """
        path = f"attributes/{urllib.parse.quote(key, safe='')}"
        return self._get(KeyRead(key, path, parse))

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. A later read opens another."""
        self._disconnect()

    def _get(self, read: KeyRead) -> Any:
        if self._settings.skips_metadata:
            return None
        is_stale = self._limit is None and isinstance(self._outcomes.get(read.path), MetadataError)
        if read.path not in self._outcomes or is_stale:
            self._outcomes[read.path] = self._fetch(read)
        outcome = self._outcomes[read.path]
        if isinstance(outcome, MetadataError):
            raise outcome
        try:
            return None if outcome is None else read.parsed(outcome)
        except TransientError as error:  # An earlier read of this key had a laxer parser.
            raise self._error(read, str(error), "Correct the attribute.") from None

    @functools.cached_property
    def _addresses(self) -> list[str]:
        """The addresses to try, the current one first."""
        chosen = self._settings.first("GCE_METADATA_IP", "GCE_METADATA_HOST")
        if chosen is None:
            return list(_DEFAULT_ADDRESSES)
        address = convert(
            chosen,
            lambda text: parse_address(text.removeprefix("http://").rstrip("/")),
            "Set it to the metadata server's host or host:port, or unset it.",
        )
        return [str(address.value)]

    def _fetch(self, read: KeyRead) -> str | MetadataError | None:
        if self._limit is None or self._deadline is None:
            self._budget, self._attempt_seconds = time_limits(self._settings)
            seconds = self._limit.allow(self._budget) if self._limit else self._budget
            self._deadline = Deadline(seconds)
            self._progress = Progress()
        deadline = self._deadline
        waits = (min(_FIRST_WAIT * 2 ** min(n, 16), _LONGEST_WAIT) for n in itertools.count())

        def wait(retry_state: object) -> float:  # Older tenacity passes it by name.
            return deadline.allow(min(jittered(next(waits)), read.until_denial_is_final()))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=wait,
            stop=lambda retry_state: deadline.expired(),
            before_sleep=lambda retry_state: self._report_retry(read),
            reraise=True,
        )
        try:
            return retrying(self._attempt, read, deadline)
        except TransientError:
            fix = _WAIT_FIX if deadline.seconds >= self._budget else ""  # Else it is not ours.
            return self._error(read, read.last_cause, fix, retryable=True)
        except PermanentError as error:
            return self._error(read, *error.args)

    def _attempt(self, read: KeyRead, deadline: Deadline) -> str | None:
        read.attempts += 1
        address = self._addresses[0]
        read.addresses[address] = None
        if self._connection is None or not self._connection.leads_to(address):
            self._disconnect()
            self._connection = Connection(address)
            self._disconnect = weakref.finalize(self, self._connection.close)
        time_left = max(deadline.end + _OVERTIME - time.monotonic(), 0.05)
        seconds = min(self._attempt_seconds, time_left)
        try:
            path = f"/computeMetadata/v1/instance/{read.path}"
            return read.interpret(self._connection.get(path, seconds))
        except TransientError as error:
            self._disconnect()  # A server that is in trouble may be about to close it.
            if error.timed_out and read.last_cause and seconds < self._attempt_seconds:
                raise  # Cut off by the deadline, so no new cause.
            read.last_cause = str(error)
            if error.timed_out:
                self._attempt_seconds *= 2
            if not error.server_found:
                self._addresses.append(self._addresses.pop(0))
            raise

    def _report_retry(self, read: KeyRead) -> None:
        key = printable(read.key)
        debug(f"retrying {key}: {read.last_cause}")
        if read.last_cause != "HTTP 404":
            self._progress.report(lambda: f"still retrying metadata key {key}: {read.last_cause}")

    def _error(self, read: KeyRead, cause: str, fix: str, retryable: bool = False) -> MetadataError:
        return MetadataError(
            f"Could not read {quoted(read.key)} from the metadata server at "
            f"{' or '.join(read.addresses or self._addresses)} "
            f"({counted(read.attempts, 'attempt')} in {time.monotonic() - read.start:.1f} s).",
            f"Last cause: {cause}.",
            fix=f"{fix} {_SKIP_FIX}".lstrip(),
            key=read.key,
            attempts=read.attempts,
            retryable=retryable,
            _last_cause=read.last_cause,
        )


def time_limits(settings: Settings) -> tuple[float, float]:
    """The seconds for all attempts together, and for the first."""
    return settings.metadata_deadline, settings.metadata_timeout


def share_deadline(client: MetadataClient, limit: Deadline | None) -> None:
    """Give the reads from now on one deadline, within ``limit``; or with None, one each."""
    client._limit = limit
    client._deadline = None


def is_forbidden(error: MetadataError) -> bool:
    return vars(error).get("_last_cause") == "HTTP 403" and not error.retryable


def has_made_requests(client: MetadataClient) -> bool:
    return bool(client._outcomes)


def read_instance_status(client: MetadataClient, name: str) -> str | None:
    status: str | None = client._get(KeyRead(name, name, str.strip))
    return status
