"""The options of a connection."""

import socket

from tpucluster._net import sockets

TCP_USER_TIMEOUT = getattr(socket, "TCP_USER_TIMEOUT", 18)


def test_a_silent_host_is_given_up_though_python_lacks_the_options_name(monkeypatch):
    monkeypatch.delattr(socket, "TCP_USER_TIMEOUT", raising=False)
    with socket.socket() as connection:
        sockets.keep_alive(connection, 45)
        assert connection.getsockopt(socket.IPPROTO_TCP, TCP_USER_TIMEOUT) == 45_000
