"""The process of one emulated host: real JAX on the CPU, reporting to its Host."""

import contextlib
import functools
import importlib
import inspect
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import tpucluster
from tpucluster._bringup import internals
from tpucluster._host import paths
from tpucluster._startup.activation import after_import
from tpucluster._startup.scripts import run_like_python
from tpucluster.testing._layout import LOOPBACK

_PLACE = ("process_id", "num_processes", "coordinator_address")


class _Parent:
    """The way to the Host that started this process."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._control = socket.socket(fileno=descriptor)
        self.pid_of_host = os.getpid()  # A child that the program forks is no host.
        self._go = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def report(self, **facts: object) -> None:
        self._control.sendall(json.dumps(facts, default=str).encode() + b"\n")

    def wait_for_go(self) -> None:
        if not self._go.is_set():
            self.report(ready=True)
            self._go.wait()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while self._control.recv(64):
                self._go.set()
        os.killpg(os.getpid(), signal.SIGKILL)  # The parent is gone, and nobody else would.


def main() -> None:
    parent = _Parent(int(sys.argv[1]))
    job = json.loads(sys.argv[2])
    # A test runner in the background hands down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    if job.get("is_in_real_pod"):  # An emulated failure is not that pod's last state.
        paths.TERMINATION_LOG = Path(os.devnull)

    def prepare() -> None:
        if not job["stock"]:
            tpucluster.install()
        _observe_initialize(parent, job["timeout"])

    fit_jax_when_imported()
    after_import("jax", prepare)
    if job["command"]:
        _run_program(parent, job["command"])
    else:
        parent.report(total=_connect_and_sum(job["arguments"], job["timeout"]))
        time.sleep(job["lifetime"])


def _run_program(parent: _Parent, command: list[str]) -> None:
    """Run the command, and report a failure at once, since the exit may hang in JAX's barrier."""
    try:
        run_like_python(command)
    except (Exception, SystemExit) as error:
        code = error.code if isinstance(error, SystemExit) else 1
        status = code % 256 if isinstance(code, int) else int(code is not None)
        if status and os.getpid() == parent.pid_of_host:
            parent.report(status=status, failed_at=time.monotonic(), traceback=_traceback(error))
        raise


def _traceback(error: BaseException) -> str | None:
    if isinstance(error, SystemExit):
        return None
    trace = error.__traceback__
    for _ in (_run_program, run_like_python):
        trace = trace and trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace))


def _observe_initialize(parent: _Parent, timeout: int) -> None:
    state_class = internals.private("distributed").State
    original = state_class.initialize
    signature = inspect.signature(original)
    retries: list[object] = []
    _count_retries(retries)

    @functools.wraps(original)
    def initialize(state: Any, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(state, *args, **kwargs)
        default = signature.parameters["initialization_timeout"].default
        if bound.arguments.get("initialization_timeout", default) == default:
            bound.arguments["initialization_timeout"] = timeout
        parent.wait_for_go()
        retries.clear()
        parent.report(called_at=time.monotonic())
        outcome: dict[str, object] = {}
        try:
            original(*bound.args, **bound.kwargs)
            outcome = {name: getattr(state, name) for name in _PLACE}
        except BaseException as error:
            public = {name: each for name, each in vars(error).items() if not name.startswith("_")}
            outcome = {"error_type": type(error).__name__, "error": str(error)}
            outcome["error_attributes"] = public
            raise
        finally:
            parent.report(returned_at=time.monotonic(), retries=len(retries), **outcome)

    state_class.initialize = initialize


def _count_retries(retries: list[object]) -> None:
    """Add each retry of a metadata request to the list."""
    client: Any = importlib.import_module("tpucluster.clusters").MetadataClient
    report_retry = client._report_retry

    def count(self: object, read: object) -> None:
        retries.append(read)
        report_retry(self, read)

    client._report_retry = count


def _connect_and_sum(arguments: dict[str, Any], timeout: int) -> int:
    importlib.import_module("jax").distributed.initialize(**arguments)
    state = internals.private("distributed").global_state
    # Compiling takes the CPU from hosts that are still connecting, and would spoil their times.
    state.client.wait_at_barrier("connected", timeout * 1000)
    gather = importlib.import_module("jax.experimental.multihost_utils").process_allgather
    return int(gather(state.process_id + 1).sum())


def fit_jax_when_imported() -> None:
    """Make a real JAX on the CPU behave like one on a host of the pod."""
    after_import("jax", functools.partial(_fit, "TPU_SKIP_MDS_QUERY" in os.environ))


def _fit(was_skipping_metadata: bool) -> None:
    jax = importlib.import_module("jax")
    if not was_skipping_metadata:
        os.environ.pop("TPU_SKIP_MDS_QUERY", None)  # JAX sets it when it sees no chips.
    importlib.import_module("requests")  # JAX would import it while the fault's clock runs.
    # Older releases ignore the variable, and pods must not share one port.
    stock = internals.private("clusters.cloud_tpu_cluster")
    stock.coordinator_port = os.environ.get("JAX_COORDINATOR_PORT", stock.coordinator_port)
    try:
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
    except AttributeError:
        jax.config.update("jax_cpu_enable_gloo_collectives", True)
    # Left alone, gloo looks this machine's name up and listens on that address.
    lib = internals.private("lib")
    extension = getattr(lib, "_jax", None) or lib.xla_extension
    make_gloo = extension.make_gloo_tcp_collectives

    def make_on_loopback(distributed_client: Any, **options: Any) -> Any:
        # An older JAX asks for it even in a script that has not connected.
        options["hostname"] = LOOPBACK
        return distributed_client and make_gloo(distributed_client, **options)

    extension.make_gloo_tcp_collectives = make_on_loopback


if __name__ == "__main__":
    main()
