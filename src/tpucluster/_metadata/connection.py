"""One kept-alive HTTP connection whose every request ends on time.

A time-out in requests applies to each read, and not at all to DNS. So a request runs on a thread
of its own, and the caller shuts the socket down under it when the time is up.
"""

import contextlib
import functools
import socket
import weakref
from typing import Any, NamedTuple

import requests
import urllib3
from requests.adapters import HTTPAdapter

from tpucluster._net import sockets
from tpucluster._settings import MAX_INPUT_BYTES
from tpucluster._threads import call_within
from tpucluster._values.text import printable

_MAX_CAUSES = 10


class Reply(NamedTuple):
    status: int
    body: bytes | None  # None when it is over the size limit.


class NoReplyError(Exception):
    def __init__(self, cause: str, *, timed_out: bool = False, server_found: bool = True) -> None:
        super().__init__(cause)
        self.timed_out = timed_out
        self.server_found = server_found


class Connection:
    def __init__(self) -> None:
        self._socket = _SocketHandle()
        # An adapter without a Session has no proxies, redirects, cookies or netrc to turn off.
        self._adapter = HTTPAdapter(max_retries=0)
        pool = functools.partial(_Pool, handle=self._socket)
        self._adapter.poolmanager.pool_classes_by_scheme = {"http": pool}
        self._finalize = weakref.finalize(self, _close, self._socket, self._adapter)

    @property
    def closed(self) -> bool:
        return not self._finalize.alive

    def close(self) -> None:
        self._finalize()

    def get(self, url: str, seconds: float) -> Reply:
        """Fetch ``url``. A failure closes this connection for good."""
        try:
            reply = call_within(seconds, lambda: self._get(url, seconds), self._socket.cut)
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            self.close()
            raise self._diagnose(error, seconds) from None
        if reply.body is None:
            self.close()
        return reply

    def _get(self, url: str, seconds: float) -> Reply:
        request = requests.Request("GET", url, headers={"Metadata-Flavor": "Google"}).prepare()
        with self._adapter.send(request, stream=True, timeout=seconds, proxies={}) as response:
            response.raw.enforce_content_length = True  # urllib3 1.x accepts a cut-off body.
            if (response.raw.length_remaining or 0) > MAX_INPUT_BYTES:
                return Reply(response.status_code, None)
            body = bytearray()
            for chunk in response.iter_content(1 << 16):
                body += chunk
                if len(body) > MAX_INPUT_BYTES:
                    return Reply(response.status_code, None)
            return Reply(response.status_code, bytes(body))

    def _diagnose(self, error: BaseException, seconds: float) -> NoReplyError:
        if isinstance(error, requests.exceptions.ChunkedEncodingError):
            return NoReplyError("the reply was cut short")
        for _ in range(_MAX_CAUSES):
            if isinstance(error, TimeoutError):
                cause = f"timed out after {seconds:.2g} s"
                return NoReplyError(cause, timed_out=True, server_found=self._socket.was_connected)
            if isinstance(error, socket.gaierror):
                return NoReplyError("the name did not resolve in DNS", server_found=False)
            if isinstance(error, OSError) and error.strerror:
                return NoReplyError(error.strerror, server_found=isinstance(error, ConnectionError))
            if (inner := error.__cause__ or error.__context__) is None:
                break
            error = inner
        return NoReplyError(f"no valid HTTP reply ({printable(str(error), 80)})")


class _SocketHandle:
    """Lets another thread end a read. A requests time-out restarts with each byte that drips in."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._is_cut = False

    @property
    def was_connected(self) -> bool:
        return self._socket is not None

    def adopt(self, connected: socket.socket) -> None:
        self._socket = sockets.track(connected)
        if self._is_cut:
            self.cut()

    def cut(self) -> None:
        self._is_cut = True
        if self._socket is not None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()


class _HttpConnection(urllib3.connection.HTTPConnection):
    def __init__(self, *args: Any, handle: _SocketHandle, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._handle = handle

    def connect(self) -> None:
        super().connect()
        self._handle.adopt(self.sock)


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _HttpConnection


def _close(handle: _SocketHandle, adapter: HTTPAdapter) -> None:
    adapter.close()
    handle.close()
