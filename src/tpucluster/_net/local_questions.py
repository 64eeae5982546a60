"""Asking whoever listens on a local name one question."""

import contextlib
from typing import TypeVar

from tpucluster._base.deadline import Deadline
from tpucluster._net import local_names, wire

T = TypeVar("T")

_LONGEST_ANSWER = 1 << 20


def ask(name: str, question: wire.Record, answer_type: type[T], seconds: float) -> T | None:
    """The first message of that type. None if none comes within ``seconds``."""
    deadline = Deadline(seconds)
    decoder = wire.Decoder(wire.by_type([answer_type]), _LONGEST_ANSWER)
    connection = local_names.connect(name)
    if connection is None:
        return None
    with connection, contextlib.suppress(OSError, wire.ProtocolError):
        connection.send(wire.encode(question))
        while not deadline.expired():
            connection.settimeout(deadline.allow(seconds, at_least=0.01))
            data = connection.recv(_LONGEST_ANSWER)
            answers: list[T] = decoder.feed(data)
            if answers or not data:
                return next(iter(answers), None)
    return None
