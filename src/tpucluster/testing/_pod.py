"""An emulated pod: a metadata server and a real JAX process for each host."""

import contextlib
import math
import os
import socket
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._base.sourced import bad_argument
from tpucluster._base.text import printable
from tpucluster._errors import ConfigurationError
from tpucluster._net.sockets import reserve_port
from tpucluster._startup.commands import check_command
from tpucluster.testing._host import Host, PodResult, wait_for_all
from tpucluster.testing._layout import ENVIRONMENTS, Layout, without_real_cluster
from tpucluster.testing._metadata_server import Acceptor, Fault, MetadataServer, check_number

MAX_HOSTS = 256
_STARTUP_SECONDS = 30.0
_STARTUP_SECONDS_PER_HOST = 5.0  # Importing JAX without bytecode, on a busy machine.
_SECONDS_AFTER_FAILURE = 3.0


class Pod:
    """``hosts`` hosts in each of ``slices`` slices. Leaving the ``with`` block ends every part.

    Hosts are numbered by the rank that they should get.

    Args:
        environment: ``"gce"``, ``"gce-multislice"`` or ``"gke"``.
        fault: For every host's metadata server. Its clock restarts when the host first calls
            ``initialize()``, so that importing JAX does not use it up.
        missing: Hosts that ``run()`` does not start.
        late: Seconds by which ``run()`` delays some hosts' ``initialize()``.
        duplicate: Hosts that are given another host's identity, as ``{host: other}``.
        port_taken: Whether another program holds the coordinator's port.
        stock: Run JAX without tpucluster.
        timeout: The ``initialization_timeout`` of a program that gives none. A host is killed
            when it has run for this long plus a start-up allowance.
        env: More variables for every host.
        devices_per_host: How many CPU devices each host's JAX has.
    """

    def __init__(
        self,
        hosts: int = 4,
        *,
        slices: int | None = None,
        environment: str = "gce",
        fault: Fault | None = None,
        missing: Collection[int] = (),
        late: Mapping[int, float] | None = None,
        duplicate: Mapping[int, int] | None = None,
        port_taken: bool = False,
        stock: bool = False,
        timeout: float = 60,
        env: Mapping[str, str] | None = None,
        devices_per_host: int | None = None,
    ) -> None:
        self._layout = _checked_layout(hosts, slices, environment)
        self.size = self._layout.hosts * self._layout.slices
        self._missing = set(missing)
        self._late = dict(late or {})
        self._duplicate = dict(duplicate or {})
        for host in (*self._missing, *self._late, *self._duplicate, *self._duplicate.values()):
            self._check_host(host)
        for seconds in self._late.values():
            check_number("A late host's delay", seconds, 0, 1e6)
        check_number("The time-out", timeout, 1, 1e6)
        self._fault = fault
        self._port_taken = port_taken
        self._stock = stock
        self._timeout = math.ceil(timeout)
        self._env = dict(env or {})
        if devices_per_host is not None:
            check_number("devices_per_host", devices_per_host, 1, 256, whole=True)
            flags = self._env.get("XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
            count = f"--xla_force_host_platform_device_count={devices_per_host}"
            self._env.update(
                XLA_FLAGS=f"{flags} {count}".strip(), JAX_NUM_CPU_DEVICES=str(devices_per_host)
            )
        self._parts = contextlib.ExitStack()
        self.port = 0  # The coordinator's.
        self.servers: tuple[MetadataServer, ...] = ()

    def __enter__(self) -> "Pod":
        with contextlib.ExitStack() as parts:
            self.port = parts.enter_context(reserve_port()).getsockname()[1]
            if self._port_taken:
                parts.callback(Acceptor(self.port, socket.socket.close).close)
            self.servers = tuple(
                parts.enter_context(MetadataServer(attributes, fault=self._fault_of(host)))
                for host in range(self.size)
                for attributes in [self._layout.attributes(self._duplicate.get(host, host))]
            )
            self._parts = parts.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._parts.close()
        self.port = 0

    def environ(self, host: int) -> dict[str, str]:
        """The whole environment of ``host``, for starting a process of your own there."""
        self._check_host(host)
        if not self.port:
            raise ConfigurationError("The pod is not running.", fix="Use it as: with Pod() as pod:")
        return {
            **without_real_cluster(os.environ),
            "JAX_PLATFORMS": "cpu",
            "JAX_FORCE_TPU_INIT": "1",
            "JAX_COORDINATOR_PORT": str(self.port),
            "GCE_METADATA_IP": self.servers[host].address,
            **self._layout.variables(self._duplicate.get(host, host)),
            **self._env,
        }

    def start(
        self,
        host: int,
        command: Sequence[str | os.PathLike[str]] = (),
        *,
        arguments: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        stock: bool | None = None,
        hold: bool = False,
    ) -> Host:
        """Start one host.

        Args:
            command: What would follow ``python``: a script, ``-m`` or ``-c``, and arguments. The
                default program calls ``initialize(**arguments)`` and sums across the pod.
            hold: Stop it just before ``initialize()``, until ``Host.release()``.
        """
        is_stock = self._stock if stock is None else stock
        environ = self.environ(host)
        if is_stock and "TPUCLUSTER_ENABLE" not in self._env:
            environ.pop("TPUCLUSTER_ENABLE", None)  # The image's own switch would hook it anyway.
        environ.update(env or {})
        startup = _STARTUP_SECONDS + _STARTUP_SECONDS_PER_HOST * self.size
        job = {
            "command": _checked_command(command),
            "is_in_real_pod": Settings().in_kubernetes,
            "arguments": dict(arguments or {}),
            "stock": is_stock,
            "timeout": self._timeout,
            "lifetime": startup + self._timeout + max(self._late.values(), default=0),
        }

        def restart_fault() -> None:
            if self._fault is not None:
                self.servers[host].set_fault(self._fault_of(host))

        started = Host(host, self._layout.address(host), job, environ, restart_fault, hold)
        self._parts.callback(started.kill)
        return started

    def run(
        self,
        command: Sequence[str | os.PathLike[str]] = (),
        *,
        arguments: Mapping[str, Any] | None = None,
    ) -> PodResult:
        """Start the hosts, let them call ``initialize()`` together, and wait for them.

        A few seconds after a host's program has failed, those that are still running are killed.
        """
        numbers = [host for host in range(self.size) if host not in self._missing]
        with contextlib.ExitStack() as running:
            hosts = {}
            for number in numbers:
                hosts[number] = self.start(number, command, arguments=arguments, hold=True)
                running.callback(hosts[number].kill)
            for host in hosts.values():
                host.wait_until_ready()
            since = Deadline(math.inf)
            for number in sorted(numbers, key=lambda number: self._late.get(number, 0)):
                since.sleep(max(0, self._late.get(number, 0) - since.elapsed()))
                hosts[number].release()
            results = wait_for_all(list(hosts.values()), self._grace())
        total = None if command else self.size * (self.size + 1) // 2
        outcomes = [(r.process_id, r.num_processes, r.returncode, r.total) for r in results]
        expected = [(rank, self.size, 0, total) for rank in range(self.size)]
        return PodResult(hosts=results, ok=outcomes == expected)

    def _grace(self) -> float:
        with contextlib.suppress(ConfigurationError):  # The hosts raise that themselves.
            exit_after = Settings(self.environ(0)).exit_after
            if exit_after is not None:
                return 2 * _SECONDS_AFTER_FAILURE + exit_after
        return _SECONDS_AFTER_FAILURE

    def _fault_of(self, host: int) -> Fault | None:
        return self._fault and replace(self._fault, seed=self._fault.seed * MAX_HOSTS + host)

    def _check_host(self, host: int) -> None:
        check_number("The host's number", host, 0, self.size - 1, whole=True)


def _checked_command(command: object) -> list[str]:
    words = [command] if isinstance(command, str | os.PathLike) else command
    items: list[Any] = list(words) if isinstance(words, Iterable) else [words]
    is_one_line = isinstance(command, str) and " " in command and not os.path.exists(command)
    if is_one_line or not all(isinstance(word, str | os.PathLike) for word in items):
        raise ConfigurationError(
            f"The command is {printable(repr(command))}, which is not a list of strings.",
            fix='Give what would follow `python`, such as ["train.py", "--steps", "1"].',
        )
    if checked := [os.fspath(word) for word in items]:
        check_command(checked)
    return checked


def _checked_layout(hosts: int, slices: int | None, environment: str) -> Layout:
    if environment not in ENVIRONMENTS:
        fix = f"Give one of {', '.join(ENVIRONMENTS)}."
        raise bad_argument("The environment", environment, fix)
    fewest = 2 if environment == "gce-multislice" else 1
    slices = fewest if slices is None else slices
    check_number("The number of hosts", hosts, 1, MAX_HOSTS // fewest, whole=True)
    check_number("The number of slices", slices, fewest, MAX_HOSTS // hosts, whole=True)
    is_multislice = environment == "gce" and slices > 1
    return Layout(hosts, slices, "gce-multislice" if is_multislice else environment)
