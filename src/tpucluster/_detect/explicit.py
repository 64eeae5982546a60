"""The values that the caller gave, as arguments of initialize() or as overrides."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tpucluster._base.address import Address, GrpcTarget, parse_port, parse_target
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import Sourced, convert, in_range
from tpucluster._base.text import trim
from tpucluster._host.packages import default_port

MAX_PROCESSES = 1 << 20
OVERRIDES = {
    "coordinator_address": "JAX_COORDINATOR_ADDRESS",
    "num_processes": "TPUCLUSTER_NUM_PROCESSES",
    "process_id": "TPUCLUSTER_PROCESS_ID",
}
_THIS_HOST = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")


class ExplicitValues:
    """What the caller gave: arguments to initialize(), then our override variables."""

    def __init__(self, settings: Settings, arguments: Mapping[str, Any]) -> None:
        self._settings = settings
        self.all_arguments = arguments
        self.arguments: dict[str, Sourced[Any]] = {
            name: value if isinstance(value, Sourced) else Sourced(value, f"argument {name}")
            for name, value in arguments.items()
            if name in OVERRIDES and value not in (None, "")
        }

    def has(self, name: str) -> bool:
        return name in self.arguments or bool(self._settings.text(OVERRIDES[name]))

    @property
    def own_override(self) -> Sourced[str] | None:
        """The first override that is set and that only tpucluster reads."""
        return self._settings.first(OVERRIDES["num_processes"], OVERRIDES["process_id"])

    @property
    def opts_in(self) -> bool:
        """Whether our own variables complete the set, which makes any machine ours to start."""
        return all(map(self.has, OVERRIDES)) and self.own_override is not None

    @cached_property
    def coordinator(self) -> Sourced[Address] | None:
        text = self._text("coordinator_address")
        fix = "Give process 0's host or host:port, with an IPv6 address in brackets."
        return convert(text, parse_target, fix) if text else None

    @cached_property
    def num_processes(self) -> Sourced[int] | None:
        return self._number("num_processes", 1, "Give the number of processes in the whole job.")

    @cached_property
    def process_id(self) -> Sourced[int] | None:
        return self._number("process_id", 0, "Give this process's rank, counting from 0.")

    @property
    def names_another_host(self) -> bool:
        """Whether a coordinator is given that could be anywhere but here."""
        given = self.coordinator
        is_elsewhere = given is not None and given.value.host.lower() not in _THIS_HOST
        return is_elsewhere and not isinstance(given and given.value, GrpcTarget)

    @property
    def port_variable(self) -> Sourced[str] | None:
        text = self._settings.first("JAX_COORDINATOR_PORT")
        return None if text is None or is_service_link(text.value) else text

    @property
    def leaves_port_open(self) -> bool:
        """Whether nothing that was given names the coordinator's port."""
        in_address = self.coordinator is not None and self.coordinator.value.port
        return not (in_address or self.port_variable or self.bind_address(None).port)

    @cached_property
    def port(self) -> Sourced[int]:
        """For a coordinator address that has none."""
        text = self.port_variable
        if text is None:
            return Sourced(default_port(), "JAX's default")
        return convert(text, parse_port, "Set it to the same free port on every host, or unset it.")

    def bind_address(self, port: int | None) -> Address:
        """Where JAX's service will listen."""
        text = self._settings.first("JAX_COORDINATOR_BIND_ADDRESS")
        if argument := self.all_arguments.get("coordinator_bind_address"):
            text = Sourced(str(argument), "argument coordinator_bind_address")
        fix = "Give an address of this host, as host:port."
        bind = convert(text, parse_target, fix).value if text else Address("::")
        return bind if isinstance(bind, GrpcTarget) else Address(bind.host, bind.port or port)

    def _text(self, name: str) -> Sourced[str] | None:
        if argument := self.arguments.get(name):
            return Sourced(trim(str(argument.value)), argument.source)
        return self._settings.first(OVERRIDES[name])

    def _number(self, name: str, lowest: int, fix: str) -> Sourced[int] | None:
        text = self._text(name)
        return in_range(text, lowest, MAX_PROCESSES, fix) if text else None


def is_service_link(port: str) -> bool:
    """A Kubernetes Service named jax-coordinator puts its own URL into JAX_COORDINATOR_PORT."""
    return port.startswith(("tcp://", "udp://", "sctp://"))
