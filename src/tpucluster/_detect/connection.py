"""An HTTP connection to the metadata server, whose requests end on time.

It is the standard library's, which has no proxies, redirects, cookies or netrc to turn off.
"""

import contextlib
import http.client
import socket
from typing import NamedTuple

from tpucluster._base.settings import MAX_INPUT_BYTES
from tpucluster._base.text import printable
from tpucluster._base.threads import call_within
from tpucluster._net import sockets


class HttpReply(NamedTuple):
    """What the server has answered."""

    status: int
    body: bytes | None  # None when it is over the size limit.


class TransientError(Exception):
    """An attempt has failed in a way that may pass."""

    def __init__(self, cause: str, *, timed_out: bool = False, server_found: bool = True) -> None:
        super().__init__(cause)
        self.timed_out = timed_out
        self.server_found = server_found


class Connection:
    """One connection that is kept alive, until it is cut or the server closes it.

    A socket's time-out applies to each read, and not at all to DNS. So a request runs on a thread
    of its own, and the socket is shut down when the time is up.
    """

    def __init__(self, address: str) -> None:
        self.is_cut = False
        self._address = address
        self._http = http.client.HTTPConnection(address)
        self._socket: socket.socket | None = None

    def leads_to(self, address: str) -> bool:
        return address == self._address and not self.is_cut

    def close(self) -> None:
        self._cut()
        if self._socket is not None:
            self._socket.close()

    def get(self, path: str, seconds: float) -> HttpReply:
        """Fetch ``path``. A failure closes this connection for good."""
        try:
            return call_within(seconds, lambda: self._get(path, seconds), self._cut)
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            raise self._diagnose(error, seconds) from None

    def _cut(self) -> None:
        """End a read on another thread, which each byte that drips in would prolong."""
        self.is_cut = True
        if self._socket is not None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _get(self, path: str, seconds: float) -> HttpReply:
        if self._socket is None:
            self._http.timeout = seconds
            self._http.connect()
            self._socket = sockets.track(self._http.sock)
        if self.is_cut:  # The time ran out while it dialled.
            self.close()
        self._socket.settimeout(seconds)
        self._http.request("GET", path, headers={"Metadata-Flavor": "Google"})
        with self._http.getresponse() as response:
            reply = HttpReply(response.status, _body_of(response))
        if reply.body is None or response.will_close:
            self.close()
        return reply

    def _diagnose(self, error: Exception, seconds: float) -> TransientError:
        if isinstance(error, http.client.IncompleteRead):
            return TransientError("the reply was cut short")
        if isinstance(error, TimeoutError):
            cause = f"timed out after {seconds:.2g} s"
            return TransientError(cause, timed_out=True, server_found=bool(self._socket))
        if isinstance(error, socket.gaierror):
            return TransientError("the name did not resolve in DNS", server_found=False)
        if isinstance(error, OSError) and error.strerror:
            return TransientError(error.strerror, server_found=isinstance(error, ConnectionError))
        return TransientError(f"no valid HTTP reply ({printable(str(error), 80)})")


def _body_of(response: http.client.HTTPResponse) -> bytes | None:
    """None if it is over the size limit."""
    if response.getheader("Content-Encoding", "identity") != "identity":
        raise ValueError("it has an encoding that was not asked for")
    if (response.length or 0) > MAX_INPUT_BYTES:
        return None
    body = response.read(MAX_INPUT_BYTES + 1)
    if response.length:  # More was announced.
        raise http.client.IncompleteRead(body)
    return body if len(body) <= MAX_INPUT_BYTES else None
